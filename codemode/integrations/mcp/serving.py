"""Codemode as an MCP server: `execute` and `search_tools`, in front of every tool of a client."""

import base64
import hmac
import ipaddress
import json
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TextIO

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import BaseModel, Field, ValidationError

from codemode._util import steps, threads
from codemode._util.text import jsonable
from codemode._util.version import VERSION
from codemode.catalogue.search import search_text
from codemode.errors import CodemodeError
from codemode.integrations.runner import Runner, Script
from codemode.result import ToolCall

_SEARCH = "Find the tools that scripts can call, by what they do. Returns their Python signatures, best first."
_NOBODY_TO_ASK = (
    "ERROR: a call needs a person's approval, and this MCP client can't ask for it through elicitation. "
    "The script has ended."
)


class _Search(BaseModel):
    query: str = Field(description="What you want to do, in a few words.")
    limit: int = Field(10, ge=1, le=100)


def build_server(runner: Runner) -> Any:
    async def list_tools() -> types.ListToolsResult:
        description = await threads.in_thread(lambda: runner.description)
        tools = [
            {"name": "execute", "description": description, "inputSchema": Script.model_json_schema()},
            {
                "name": "search_tools",
                "description": _SEARCH,
                "inputSchema": _Search.model_json_schema(),
                "annotations": {"readOnlyHint": True},
            },
        ]
        return types.ListToolsResult.model_validate({"tools": tools})

    async def call_tool(request: Any, name: str, arguments: dict[str, Any] | None) -> types.CallToolResult:
        try:
            if name == "execute":
                return await _execute(runner, request, Script.model_validate(arguments or {}).code)
            if name == "search_tools":
                search = _Search.model_validate(arguments or {})
                searching = partial(search_text, runner.client.registry.view, runner.client.config)
                return _result(await threads.in_thread(partial(searching, search.query, search.limit)))
            problem = f"no tool {name!r}; there are execute and search_tools, and scripts call the rest"
        except ValidationError as error:
            problem = "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
        except CodemodeError as error:
            problem = str(error)
        return _result(f"ERROR: {problem}", failed=True)

    make: Any = partial(Server, "codemode", version=VERSION)
    if not hasattr(Server, "call_tool"):  # Release 2 takes handlers as arguments, and release 1 through decorators.
        return make(
            on_list_tools=lambda request, params: list_tools(),
            on_call_tool=lambda request, params: call_tool(request, params.name, params.arguments),
        )
    server = make()
    server.list_tools()(list_tools)
    server.call_tool(validate_input=False)(lambda name, arguments: call_tool(server.request_context, name, arguments))
    return server


async def _execute(runner: Runner, request: Any, code: str) -> types.CallToolResult:
    answer = await steps.run_async(runner.run(code, None))
    while continuation := answer.result.continuation:
        ids = [call.id for call in answer.result.pending]
        approved = await _ask(request, answer.result.pending)
        if approved is None:
            return _result(f"{_NOBODY_TO_ASK}\n\n{answer.text}", answer.result.images, failed=True)
        approve, deny = (ids, []) if approved else ([], ids)
        printed = answer.result.stdout, answer.result.stderr
        answer = await steps.run_async(runner.resume(continuation, *printed, approve=approve, deny=deny))
    return _result(answer.text, answer.result.images, failed=answer.failed)


async def _ask(request: Any, pending: list[ToolCall]) -> bool | None:
    """Put the calls to the client's user. None if that can't be done."""
    if not request.session.check_client_capability(types.ClientCapabilities(elicitation=types.ElicitationCapability())):
        return None
    # As ASCII JSON, so that no argument can pose as a line of the question.
    calls = "\n".join(f"{call.name} {json.dumps(jsonable(call.arguments))}" for call in pending)
    form = {
        "type": "object",
        "properties": {"approve": {"type": "boolean", "title": "Approve"}},
        "required": ["approve"],
    }
    try:
        reply = await request.session.elicit(f"A script asks to make these calls:\n{calls}", form, request.request_id)
    except Exception:  # Whatever went wrong, the model must still learn which calls were made.
        return None
    return bool(reply.action == "accept" and (reply.content or {}).get("approve") is True)


def _result(text: str, images: list[bytes] | None = None, *, failed: bool = False) -> types.CallToolResult:
    content = [{"type": "text", "text": text}]
    content += [
        {"type": "image", "mimeType": "image/png", "data": base64.b64encode(png).decode()} for png in images or ()
    ]
    return types.CallToolResult.model_validate({"content": content, "isError": failed})


async def serve_stdio(server: Any, stdin: TextIO, stdout: TextIO) -> None:
    async with stdio_server(anyio.wrap_file(stdin), anyio.wrap_file(stdout)) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def serve_http(server: Any, listener: socket.socket, token: str | None) -> None:
    import uvicorn
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
    from mcp.server.transport_security import TransportSecuritySettings
    from starlette.applications import Starlette
    from starlette.datastructures import Headers
    from starlette.responses import PlainTextResponse
    from starlette.routing import Route

    # Without a token, any web page could reach loopback through the user's browser, under a name of its own.
    address = ipaddress.ip_address(listener.getsockname()[0])
    hosts = [f"{host}:*" for host in ("localhost", f"[{address}]" if address.version == 6 else address)]
    security = TransportSecuritySettings(
        enable_dns_rebinding_protection=not token, allowed_hosts=hosts, allowed_origins=[f"http://{h}" for h in hosts]
    )
    manager = StreamableHTTPSessionManager(server, security_settings=security)

    class Endpoint:
        async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            if token and not (scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), token.encode())):
                refusal = PlainTextResponse("send Authorization: Bearer <token>", 401, {"WWW-Authenticate": "Bearer"})
                await refusal(scope, receive, send)
            else:
                await manager.handle_request(scope, receive, send)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with manager.run():
            yield

    app = Starlette(routes=[Route("/mcp", Endpoint())], lifespan=lifespan)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=3)).run([listener])
