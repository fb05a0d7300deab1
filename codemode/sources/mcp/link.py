"""One connection to an MCP server, from its start to its end. Everything here runs on the sources' loop."""

import asyncio
import inspect
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

import anyio
from mcp import ClientSession, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from codemode._util.version import VERSION
from codemode.sources import loop
from codemode.sources.credentials import Secrets
from codemode.sources.mcp import exchanges, http, sdk
from codemode.sources.mcp.definitions import Definition
from codemode.sources.mcp.exchanges import Exchange, NotRunError

_PING_SECONDS = 5.0
_POLL_SECONDS = 0.25
_UNSUPPORTED_REVISION = "-32022"
_NEEDS_RELEASE_2 = (
    'it speaks only a revision of MCP, such as 2026-07-28, that needs release 2 of the SDK: pip install "mcp>=2"'
)


class Link:
    """A connection for one identity. The SDK's contexts must be entered and left by one task, so one holds them."""

    def __init__(
        self,
        definition: Definition,
        headers: dict[str, str],
        auth: Any,
        on_tools_changed: Callable[[], object],
        idle_seconds: float | None = None,
    ) -> None:
        self.secrets = Secrets()
        self.secrets.note([*headers.items(), *definition.env.items()])
        self.secrets.note_url(definition.url or "")
        if definition.auth != "oauth":  # There the path is no key, and the command that mends a login needs it.
            self.secrets.note_path(definition.url or "")
        self.used_at = time.monotonic()
        self._definition = definition
        self._headers = headers
        self._auth = auth
        self._on_tools_changed = on_tools_changed
        self._idle_seconds = idle_seconds
        self._ready: asyncio.Future[Any] = asyncio.Future()
        self._ended: asyncio.Future[None] = asyncio.Future()
        self._expired = False
        self._hung_up = False
        self._is_2026 = False
        self._cause = ""
        self._trouble = ""  # What HTTP had to say against the handshake.
        self._gone = "the process exited; see its stderr" if definition.command else "the connection was lost"
        self._exchanges = exchanges.Exchanges()
        self._requests: set[asyncio.Future[Any]] = set()
        self._scope: anyio.CancelScope | None = None
        self._holder = asyncio.create_task(self._hold())

    @property
    def usable(self) -> bool:
        """Whether a new call may use it."""
        return not (self._ended.done() or self._expired or self._hung_up)

    @property
    def busy(self) -> bool:
        """Whether it is starting, or a request is under way."""
        return bool(self._requests) or not (self._ready.done() or self._ended.done())

    @property
    def mirrors_arguments(self) -> bool:
        """Whether arguments may also travel as headers."""
        return self._is_2026 and bool(self._definition.url)

    def when_ready(self, callback: Callable[[], object]) -> None:
        """Call this after the handshake, if that succeeds."""
        self._ready.add_done_callback(lambda _: callback())

    async def session(self) -> Any:
        """Wait for the handshake."""
        self.used_at = time.monotonic()
        if not self._ready.done():
            seconds = self._definition.start_timeout
            await asyncio.wait([self._ready, self._ended], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if not self._ready.done():
            self._end(f"no answer in {self._definition.start_timeout:g} s (start_timeout)")
            raise NotRunError(self._cause)
        return self._ready.result()

    async def list_tools(self) -> list[Any]:
        """Every page of tools, as they were sent."""
        session = await self.session()
        capabilities = session.server_capabilities if sdk.SPEAKS_2026 else session.get_server_capabilities()
        if capabilities.tools is None:
            return []
        tools: list[Any] = []
        cursors: list[str] = []
        deadline = time.monotonic() + self._definition.start_timeout
        while True:
            params = types.PaginatedRequestParams(cursor=cursors[-1]) if cursors else None
            # An empty cursor is a cursor, but before 2026 some servers sent one for the end, and don't take it back.
            may_be_the_end = cursors[-1:] == [""]
            try:
                page = await self._request(Exchange("tools/list"), partial(session.list_tools, params=params), deadline)
            except RuntimeError:
                if may_be_the_end:
                    return tools
                raise
            if not isinstance(listed := page.get("tools") or [], list):
                raise RuntimeError("its list of tools isn't a list")
            tools += listed
            if not isinstance(cursor := page.get("nextCursor"), str) or (cursor in cursors and "" in cursors):
                return tools
            if cursor in cursors:
                raise RuntimeError("its list of tools goes round in a circle")
            cursors.append(cursor)

    async def call(self, tool: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
        """The result, as it was sent. Cancelling this tells the server."""
        session, deadline = await self.session(), time.monotonic() + self._definition.call_timeout
        send = partial(session.call_tool, tool["name"], arguments)
        headers = sdk.mirrored_arguments(tool["inputSchema"], arguments) if self.mirrors_arguments else {}
        while True:
            result = await self._request(Exchange("tools/call", headers), send, deadline)
            if not self._is_2026 or result.get("resultType") != "input_required":
                return result
            if result.get("inputRequests") or not isinstance(state := result.get("requestState"), str):
                raise RuntimeError("the server wants to ask a person or a model first, which a script can't answer")
            await asyncio.sleep(_POLL_SECONDS)  # It wants only to be asked again.
            send = partial(send, request_state=state)

    async def close(self, patience: float = 0) -> None:
        """End it, once the requests under way have had `patience` seconds."""
        if self._requests and patience:
            await asyncio.wait(self._requests, timeout=patience)
        self._end("the connection was closed")
        await asyncio.wait([self._holder])

    async def _request(self, exchange: Exchange, send: Callable[[], Awaitable[Any]], deadline: float) -> dict[str, Any]:
        """Raises RuntimeError for the server's own error, and ConnectionError or TimeoutError if no answer came."""

        async def through_the_sdk() -> None:
            exchanges.current.set(exchange)
            try:
                await send()
            except Exception as error:
                code = getattr(getattr(error, "error", None), "code", None)  # The releases name this class differently.
                answered = code not in (None, types.CONNECTION_CLOSED, types.PARSE_ERROR) and not self._ended.done()
                kind = RuntimeError if answered else NotRunError if exchange.id is None else ConnectionError
                exchange.settle(kind(self._cause or self._reason(error)))

        if self._ended.done():
            raise NotRunError(self._cause)
        self._requests.add(exchange.answer)
        sending = loop.spawn(through_the_sdk())
        try:
            seconds = deadline - time.monotonic()
            either: list[asyncio.Future[Any]] = [exchange.answer, self._ended]
            await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.used_at = time.monotonic()
            self._requests.discard(exchange.answer)
            self._exchanges.forget(exchange)
            if not (exchange.answer.done() and isinstance(exchange.answer.result(), dict)):
                sending.cancel()  # With this, release 2 tells the server by itself.
            if not (exchange.answer.done() or self._ended.done() or sdk.SPEAKS_2026 or exchange.id is None):
                loop.spawn(self._say_cancelled(exchange.id))
        if exchange.answer.done():
            if isinstance(answer := exchange.answer.result(), Exception):
                raise type(answer)(self.secrets.in_error(str(answer)))
            return answer
        if self._ended.done():
            raise ConnectionError(self._cause)
        limit = "call_timeout" if exchange.method == "tools/call" else "start_timeout"
        raise TimeoutError(f"no answer in {getattr(self._definition, limit):g} s ({limit})")

    async def _say_cancelled(self, request_id: Any) -> None:
        notice = {"method": "notifications/cancelled", "params": {"requestId": request_id}}
        with suppress(Exception):
            await self._ready.result().send_notification(types.CancelledNotification.model_validate(notice))

    def _end(self, cause: str) -> None:
        if not self._ended.done():
            self._cause = self.secrets.in_error(cause)
            self._ended.set_result(None)
        if self._scope:
            self._scope.cancel()

    def _reason(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, FileNotFoundError) and [error.filename] == (self._definition.command or [])[:1]:
            return self._definition.missing_program()
        if not self._ready.done():
            code = getattr(getattr(error, "error", None), "code", None)
            if not sdk.SPEAKS_2026 and _UNSUPPORTED_REVISION in f"{code} {self._trouble}":
                return _NEEDS_RELEASE_2
            if self._trouble:
                return self._trouble
        if status := getattr(getattr(error, "response", None), "status_code", None):
            # The error's own text has the URL, which may hold a key.
            remark = ", a redirect that isn't followed; give the new url" if status < 400 else ""
            return f"it answered HTTP {status}{remark}"
        return self._gone if str(error) in ("", "Connection closed") else str(error)

    async def _hold(self) -> None:
        try:
            async with self._transport() as (incoming, self._exchanges.outgoing, *_):  # noqa: SIM117
                # Cancelling inside the transport leaves its own shutdown, which ends the process, undisturbed.
                async with anyio.create_task_group() as group:
                    self._scope = group.cancel_scope
                    if self._ended.done():
                        return
                    relay, relayed = anyio.create_memory_object_stream[Any]()
                    group.start_soon(self._relay, incoming, relay)
                    client = types.Implementation(name="codemode", version=VERSION)
                    outgoing: Any = self._exchanges
                    with relayed:
                        async with ClientSession(
                            relayed, outgoing, message_handler=self._on_message, client_info=client
                        ) as session:
                            await self._greet(session)
                            self._ready.set_result(session)
                            if self._is_2026 and self._idle_seconds is None:
                                group.start_soon(self._listen, session)
                            await self._watch(session)
        except Exception as error:
            self._end(self._reason(error))
        finally:
            self._end(self._gone)

    async def _greet(self, session: Any) -> None:
        """The handshake comes first, since an older server may say nothing at all to a method that it lacks."""
        try:
            await session.initialize()
        except Exception as refusal:
            if not sdk.SPEAKS_2026:
                raise
            try:
                await session.discover()
            except Exception:
                raise refusal from None
            self._is_2026 = True

    async def _relay(self, incoming: Any, relay: Any) -> None:
        """The SDK doesn't say when a server has gone. Knowing it before the next call saves that call."""
        with relay, suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            async for item in incoming:
                if (passed := self._exchanges.received(item)) is not None:
                    await relay.send(passed)
        self._hung_up = True
        await asyncio.sleep(0.01)  # Lets a last answer arrive, and a failing transport give its own reason.
        self._end(self._gone)

    async def _watch(self, session: Any) -> None:
        """Release 1 would wait without end for an HTTP answer that was cut off. A ping shows the server gone."""
        while True:
            await asyncio.sleep(_PING_SECONDS)
            if self._expired:
                self._end("it no longer knows the session")
            elif self._requests and self._definition.url and not self._is_2026:
                with suppress(Exception), anyio.move_on_after(_PING_SECONDS):
                    await session.send_ping()
            elif self._idle_seconds and not self._requests and time.monotonic() - self.used_at > self._idle_seconds:
                self._end("the connection was idle")

    async def _listen(self, session: Any) -> None:
        """From revision 2026-07-28 on, a server tells of changes only on a stream that the client opens."""
        while getattr(session.server_capabilities.tools, "list_changed", False):
            with suppress(Exception):
                async with import_module("mcp.client.subscriptions").listen(session, tools_list_changed=True) as events:
                    self._on_tools_changed()  # The list may have changed while no stream was open.
                    async for _ in events:
                        pass  # Each reaches `_on_message` too.
            await asyncio.sleep(_PING_SECONDS)

    async def _on_message(self, message: Any) -> None:
        if isinstance(sdk.unwrapped(message), types.ToolListChangedNotification):
            self._on_tools_changed()

    def _on_trouble(self, trouble: Exception) -> None:
        self._expired |= isinstance(trouble, http.SessionExpiredError)
        self._trouble = self._trouble or str(trouble)

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        how = self._definition
        if how.command:
            process = StdioServerParameters(
                command=how.command[0], args=how.command[1:], env=how.env, cwd=how.cwd, encoding_error_handler="replace"
            )
            # Not sys.stderr: a notebook replaces that with something that a process can't inherit.
            async with stdio_client(process, sys.__stderr__ or sys.stderr) as streams:
                yield streams
            return
        timeout = sdk.httpx.Timeout(how.start_timeout, read=how.call_timeout if how.transport == "sse" else None)
        client = http.Client(
            self._headers, self._auth, timeout, how.max_response_bytes, self._exchanges, self.secrets, self._on_trouble
        )
        # Release 2 would refuse any answer of over 1 MiB.
        bounded = "max_sse_event_size" in inspect.signature(sse_client).parameters
        size: dict[str, Any] = {"max_sse_event_size": how.max_response_bytes + 1} if bounded else {}
        if how.transport == "sse":
            async with sse_client(str(how.url), httpx_client_factory=lambda *_, **__: client, **size) as streams:
                yield streams
        else:
            async with client, streamable_http_client(str(how.url), http_client=client, **size) as http_streams:
                yield http_streams
