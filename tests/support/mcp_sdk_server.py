"""An MCP server as people write one with the official SDK, of either release, served from a thread on loopback."""

import asyncio
import json
import socket
from contextlib import contextmanager
from typing import Annotated

from pydantic import BaseModel, Field
from starlette.responses import JSONResponse, PlainTextResponse
from support.http_servers import running

try:
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
except ImportError:
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as MCPServer
    from mcp.server.fastmcp.exceptions import ToolError


class Room(BaseModel):
    name: str
    seats: int


def build(calls, cancelled, **options):
    server = MCPServer("rooms", log_level="CRITICAL", **options)

    @server.tool()
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        calls.append("add")
        return a + b

    @server.tool()
    def room() -> Room:
        return Room(name="Oak", seats=4)

    @server.tool()
    def rooms() -> list[Room]:
        return [room()]

    @server.tool()
    def as_text() -> str:
        return json.dumps({"seats": 4})

    @server.tool()
    async def hang() -> None:
        calls.append("hang")
        try:
            await asyncio.sleep(100)
        except asyncio.CancelledError:
            cancelled.append("hang")
            raise

    @server.tool()
    async def me(context: Context) -> list[str]:
        """The caller's token and session."""
        headers = context.request_context.request.headers
        await asyncio.sleep(0.01)
        return [headers.get("authorization", "")[-3:], headers.get("mcp-session-id", "")]

    @server.tool()
    def quote(context: Context, fail: bool) -> str:
        text = f"you sent {context.request_context.request.headers['authorization']}"
        if fail:
            raise ToolError(text)
        return text

    @server.tool()
    def route(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})], context: Context) -> str:
        return context.request_context.request.headers["mcp-param-region"]

    @server.tool()
    async def grow(context: Context) -> None:
        server.add_tool(room, name="grown")
        await context.notify_tools_changed()

    return server


@contextmanager
def serving(calls, port=0, token=None, transport="http", not_found=404, cancelled=None, only_2026=False):
    """Yields the URL. Leaving the block drops every connection, as a crash would."""
    server = build(calls, [] if cancelled is None else cancelled)
    inner = server.streamable_http_app() if transport == "http" else server.sse_app()

    async def app(scope, receive, send):
        if token and scope["type"] == "http" and (b"authorization", f"Bearer {token}".encode()) not in scope["headers"]:
            return await PlainTextResponse("no", 401)(scope, receive, send)
        if only_2026 and scope["type"] == "http" and (b"mcp-protocol-version", b"2026-07-28") not in scope["headers"]:
            error = {"code": -32022, "message": "Unsupported protocol version", "data": {"supported": ["2026-07-28"]}}
            return await JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)(scope, receive, send)

        async def send_with_status(message):
            await send(message | {"status": not_found} if message.get("status") == 404 else message)

        return await inner(scope, receive, send_with_status)

    with running(app, socket.create_server(("127.0.0.1", port))) as origin:
        yield f"{origin}/{'mcp' if transport == 'http' else 'sse'}"
