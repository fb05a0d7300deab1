"""One connection to an MCP server, from its start to its end. Everything here runs on one event loop."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
from mcp import ClientSession, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

from codemode._util.version import VERSION
from codemode.sources.mcp.definitions import Definition

_T = TypeVar("_T")
_PING_SECONDS = 5.0


class SessionExpiredError(ConnectionError):
    """The server has forgotten the session, and turned the request away unread."""


class Link:
    """The SDK's contexts must be entered and left by one task, so a task of its own holds them."""

    def __init__(self, definition: Definition, on_tools_changed: Callable[[], object]) -> None:
        self._definition = definition
        self._on_tools_changed = on_tools_changed
        self._ready: asyncio.Future[ClientSession] = asyncio.get_running_loop().create_future()
        self._ended = asyncio.Event()
        self._expired = False
        self._hung_up = False
        self._cause = ""
        self._gone = "the process exited; see its stderr" if definition.command else "the connection was lost"
        self._requests: set[asyncio.Future[Any]] = set()
        self._scope: anyio.CancelScope | None = None
        self._holder = asyncio.create_task(self._hold())

    @property
    def usable(self) -> bool:
        return not (self._ended.is_set() or self._expired or self._hung_up)

    async def list_tools(self) -> list[dict[str, Any]]:
        async def every_page() -> list[dict[str, Any]]:
            session = await asyncio.shield(self._ready)
            tools: list[dict[str, Any]] = []
            cursors: list[str] = []
            while True:
                params = types.PaginatedRequestParams(cursor=cursors[-1]) if cursors else None
                page = _plain(await session.list_tools(params=params))
                tools += page["tools"]
                if not (cursor := page.get("nextCursor")):
                    return tools
                if cursor in cursors:
                    raise RuntimeError("its list of tools goes round in a circle")
                cursors.append(cursor)

        return await self._request(every_page(), "start_timeout")

    async def call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        return _plain(await self._request(self._ready.result().call_tool(name, arguments), "call_timeout"))

    async def close(self, patience: float = 0) -> None:
        if self._requests and patience:
            await asyncio.wait(self._requests, timeout=patience)
        self._end("the connection was closed")
        await asyncio.wait([self._holder])

    async def _request(self, request: Awaitable[_T], limit: str) -> _T:
        seconds = getattr(self._definition, limit)
        answer, ended = asyncio.ensure_future(request), asyncio.ensure_future(self._ended.wait())
        self._requests.add(answer)
        try:
            await asyncio.wait([answer, ended], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                return answer.result()
        except Exception as error:
            code = getattr(getattr(error, "error", None), "code", 0)  # The releases name this class differently.
            if self._expired and abs(code) == -types.INVALID_REQUEST:  # Release 1 drops the sign.
                raise SessionExpiredError("it no longer knows the session") from None
            if not self._ended.is_set() and code != types.CONNECTION_CLOSED:
                raise RuntimeError(self._cause or self._reason(error)) from None
            raise ConnectionError(self._cause or self._reason(error)) from None
        finally:
            self._requests.discard(answer)
            answer.cancel()
            ended.cancel()
        if self._ended.is_set():
            raise ConnectionError(self._cause)
        raise TimeoutError(f"no answer in {seconds:g} s ({limit})")

    def _end(self, cause: str) -> None:
        self._cause = self._cause or cause
        self._ended.set()
        if self._scope:
            self._scope.cancel()

    def _reason(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, FileNotFoundError) and [error.filename] == (self._definition.command or [])[:1]:
            return self._definition.missing_program()
        if status := getattr(getattr(error, "response", None), "status_code", None):
            return f"it answered HTTP {status}"  # The error's own text has the URL, which may hold a key.
        return self._gone if str(error) in ("", "Connection closed") else str(error)

    async def _hold(self) -> None:
        try:
            async with self._transport() as (incoming, outgoing, *_):  # noqa: SIM117
                # Cancelling inside the transport leaves its own shutdown, which ends the process, undisturbed.
                async with anyio.create_task_group() as group:
                    self._scope = group.cancel_scope
                    if self._ended.is_set():
                        return
                    relay, relayed = anyio.create_memory_object_stream[Any]()
                    group.start_soon(self._relay, incoming, relay)
                    client = types.Implementation(name="codemode", version=VERSION)
                    with relayed:
                        async with ClientSession(
                            relayed, outgoing, message_handler=self._on_message, client_info=client
                        ) as session:
                            await session.initialize()
                            self._ready.set_result(session)
                            await self._watch(session)
        except Exception as error:
            self._end(self._reason(error))
        finally:
            self._end(self._gone)

    async def _relay(self, incoming: Any, relay: Any) -> None:
        """The SDK doesn't say when a server has gone. Knowing it before the next call saves that call."""
        with relay, suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            async for message in incoming:
                await relay.send(message)
        self._hung_up = True
        await asyncio.sleep(0.01)  # Lets a last answer arrive, and a failing transport give its own reason.
        self._end(self._gone)

    async def _watch(self, session: ClientSession) -> None:
        """Release 1 would wait without end for an HTTP answer that was cut off. A ping shows the server gone."""
        while True:
            await asyncio.sleep(_PING_SECONDS)
            if self._expired:
                self._end("it no longer knows the session")
            elif self._requests and self._definition.url:
                with suppress(Exception), anyio.move_on_after(_PING_SECONDS):
                    await session.send_ping()

    async def _on_message(self, message: Any) -> None:
        if isinstance(getattr(message, "root", message), types.ToolListChangedNotification):
            self._on_tools_changed()

    async def _on_response(self, response: Any) -> None:
        request, status = response.request, response.status_code
        if request.method == "POST" and status in (400, 404) and "mcp-session-id" in request.headers:
            self._expired = True
            response.status_code = 404  # As the protocol has it. Servers on older SDKs say 400.
        elif request.method == "POST" and status >= 400 and not self._ready.done():
            self._cause = f"it answered HTTP {status} {response.reason_phrase}"

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        how = self._definition
        if how.command:
            process = StdioServerParameters(command=how.command[0], args=how.command[1:], env=how.env, cwd=how.cwd)
            # Not sys.stderr: a notebook replaces that with something that a process can't inherit.
            async with stdio_client(process, sys.__stderr__ or sys.stderr) as streams:
                yield streams
        elif how.transport == "sse":
            async with sse_client(str(how.url), headers=how.headers, sse_read_timeout=how.call_timeout) as streams:
                yield streams
        else:
            async with create_mcp_http_client(how.headers) as http:
                http.timeout = type(http.timeout)(how.start_timeout, read=None)
                http.event_hooks["response"].append(self._on_response)
                async with streamable_http_client(str(how.url), http_client=http) as http_streams:
                    yield http_streams


def _plain(model: Any) -> dict[str, Any]:
    """As on the wire, where the two releases agree on names."""
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)  # type: ignore[no-any-return]
