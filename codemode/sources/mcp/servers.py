"""MCP servers' tools in a registry, over connections that are kept, and opened again when they end."""

from __future__ import annotations

import asyncio
import json
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from codemode._util.extras import require
from codemode._util.text import is_unicode, jsonable
from codemode.errors import ComponentAlreadyExistsError, ConfigError
from codemode.registry.tools import ToolOptions, ToolSpec
from codemode.sources.mcp import results
from codemode.sources.mcp.definitions import Definition

if TYPE_CHECKING:
    from codemode.registry.view import Shelf
    from codemode.sources.mcp.link import Link

_T = TypeVar("_T")
_THREAD_NAME = "codemode-mcp"
_SECONDS_TO_CLOSE = 10
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process, since a thread doesn't survive a fork.
_lock = threading.RLock()
_background: set[asyncio.Task[None]] = set()


class McpServer:
    """An MCP server whose tools are in a registry. It ends with `close`, with the registry, or at exit."""

    def __init__(self, shelf: Shelf, name: str, definition: Definition) -> None:
        self.name = name
        self._shelf = shelf
        self._definition = definition
        self._specs: list[ToolSpec] = []
        self._listing: list[dict[str, Any]] = []
        self._holders = 0
        self._links: dict[int, Link] = {}  # By process: a child leaves its parent's alone.
        self._connecting: dict[int, asyncio.Lock] = {}
        self._disconnect = weakref.finalize(self, _disconnect, self._links)

    @property
    def tools(self) -> list[str]:
        """The names under which its tools are registered."""
        return sorted(spec.name for spec in self._specs)

    def close(self) -> None:
        """Take its tools out of the registry, and end its process or connection."""
        with _lock:
            if self._shelf.sources.get(self.name) is self:
                del self._shelf.sources[self.name]
        self._disconnect()
        self._shelf.replace(self._specs, [])
        self._specs = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def release(self) -> None:
        """Clients that share a registry share its servers. The last to leave closes them."""
        with _lock:
            self._holders -= 1
            last = not self._holders
        if last:
            self.close()

    async def _link(self) -> Link:
        from codemode.sources.mcp.link import Link

        async with self._connecting.setdefault(os.getpid(), asyncio.Lock()):
            if not self._disconnect.alive:
                raise ConnectionError("it was closed")
            if link := self._links.get(os.getpid()):
                if link.usable:
                    return link
                _spawn(link.close(patience=_SECONDS_TO_CLOSE))
            link = self._links[os.getpid()] = Link(self._definition, partial(_refresh_soon, weakref.ref(self)))
            try:
                self._register(await link.list_tools())
            except BaseException:
                await link.close()
                raise
            return link

    async def _refresh(self) -> None:
        try:
            self._register(await (await self._link()).list_tools())
        except Exception as error:
            if self._disconnect.alive:
                warnings.warn(f"MCP server {self.name!r}: its list of tools can't be updated: {error}", stacklevel=1)

    def _register(self, listing: list[dict[str, Any]]) -> None:
        if listing == self._listing or not self._disconnect.alive:
            return
        guarded = self._definition.requires_approval
        names = {tool["name"] for tool in listing}
        if not self._listing and not isinstance(guarded, bool) and (unknown := guarded - names):
            # A slip of the pen here would let the real tool run unasked.
            raise ConfigError(f"requires_approval names {min(unknown)!r}, but its tools are {sorted(names)[:50]}")
        specs = [
            ToolSpec(
                self._caller(tool),
                ToolOptions(
                    f"{self.name}.{tool['name']}",
                    tool.get("description") or tool.get("title") or "",
                    tool["inputSchema"],
                    results.output_schema(tool),
                    guarded if isinstance(guarded, bool) else tool["name"] in guarded,
                ),
            )
            for tool in {tool["name"]: tool for tool in listing}.values()  # Pages may overlap.
        ]
        self._shelf.replace(self._specs, specs)
        self._specs, self._listing = specs, listing

    def _caller(self, tool: dict[str, Any]) -> Callable[..., Any]:
        def call(**arguments: Any) -> Any:
            plain = jsonable(arguments)
            if not is_unicode(json.dumps(plain, ensure_ascii=False)):  # It would bring the SDK's transport down.
                raise ValueError("an argument holds a lone surrogate, which MCP can't carry, so nothing ran")
            return results.value_of(tool, _submit(self._call(tool["name"], plain)).result())

        return call

    async def _call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """A call is sent again only if the server turned it away unread."""
        from codemode.sources.mcp.link import SessionExpiredError

        for _ in range(2):
            try:
                link = await self._link()
            except Exception as error:
                raise ConnectionError(f"MCP server {self.name!r} can't be reached, so nothing ran: {error}") from None
            try:
                return await link.call(name, arguments)
            except SessionExpiredError:
                continue
            except (ConnectionError, TimeoutError) as error:
                raise type(error)(f"MCP server {self.name!r}: {error}. The call may have taken effect") from None
        raise ConnectionError(f"MCP server {self.name!r} turned the call away with HTTP 400 or 404, so nothing ran")


def add(shelf: Shelf, definitions: Mapping[str, Definition]) -> list[McpServer]:
    """Start servers side by side. If one fails, none is left behind."""
    if definitions:
        require("mcp", "codemode.sources.mcp.link")
    servers: list[McpServer] = []
    try:
        with _lock:
            for name, definition in definitions.items():
                if not (isinstance(name, str) and name):
                    raise ConfigError(f"an MCP server's name is text, not {name!r}")
                server = shelf.sources.get(name) or McpServer(shelf, name, definition)
                if server._definition != definition:
                    raise ComponentAlreadyExistsError(
                        f"a different MCP server is registered as {name!r}; close it first"
                    )
                shelf.sources[name] = server
                server._holders += 1
                servers.append(server)
        for server, started in [(server, _submit(server._link())) for server in servers]:
            try:
                started.result()
            except (OSError, RuntimeError, ConfigError) as error:
                raise ConfigError(f"MCP server {server.name!r} can't be used: {error}") from None
    except BaseException:
        for server in servers:
            server.release()
        raise
    return servers


def _submit(work: Coroutine[Any, Any, _T]) -> Future[_T]:
    """The loop is ours alone, so that no tool can block it. A connection outlives the request that opened it,
    and must not keep that request's context."""
    with _lock:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True).start()
    return Context().run(asyncio.run_coroutine_threadsafe, work, _loops[os.getpid()])


def _spawn(work: Coroutine[Any, Any, None]) -> None:
    _background.add(task := asyncio.create_task(work))
    task.add_done_callback(_background.discard)


def _refresh_soon(reference: weakref.ref[McpServer]) -> None:
    if server := reference():
        _spawn(server._refresh())


def _disconnect(links: dict[int, Link]) -> None:
    if link := links.pop(os.getpid(), None):
        closed = _submit(link.close())
        if threading.current_thread().name != _THREAD_NAME:  # The garbage collector may call this anywhere.
            with suppress(TimeoutError):
                closed.result(_SECONDS_TO_CLOSE)
