"""MCP servers' tools in a registry, over connections that are kept, and opened again when they end."""

from __future__ import annotations

import json
import os
import warnings
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codemode._util.extras import require
from codemode._util.text import jsonable
from codemode.errors import ConfigError, OutcomeUnknownError
from codemode.registry.tools import ToolOptions, ToolSpec
from codemode.sources import loop, source
from codemode.sources.credentials import headers_for, headers_for_listing
from codemode.sources.mcp import definitions, listing, results
from codemode.sources.mcp.definitions import Definition
from codemode.sources.mcp.listing import Tool
from codemode.sources.responses import UnreadableResponseError

if TYPE_CHECKING:
    from codemode.registry.view import Shelf
    from codemode.sources.mcp.pool import Pool


class McpServer(source.Source):
    """An MCP server whose tools are in a registry. It ends with `close`, with the registry, or at exit."""

    kind = "MCP server"
    definition: Definition

    def __init__(self, shelf: Shelf, name: str, definition: Definition) -> None:
        super().__init__(shelf, name, definition)
        self._listed: list[Any] | None = None
        self._pools: dict[int, Pool] = {}  # By process: a child leaves its parent's alone.
        self._finalizer = weakref.finalize(self, _close, self._pools)

    def _start(self) -> Callable[[], object]:
        return loop.submit(self._list(again=False)).result

    def _disconnect(self) -> None:
        self._finalizer()

    def _pool(self) -> Pool:
        from codemode.sources.mcp.pool import Pool

        if not self._finalizer.alive:
            raise ConnectionError("it was closed")
        if os.getpid() not in self._pools:
            self._pools[os.getpid()] = Pool(self.name, self.definition, partial(_refresh_soon, weakref.ref(self)))
        return self._pools[os.getpid()]

    async def _list(self, again: bool = True) -> None:
        """Register the tools that the server shows to the identity of the context None."""
        from codemode.sources.mcp import sdk

        pool = self._pool()
        async with pool.listing:
            if not again and self._listed is not None:
                return
            headers, remark = await headers_for_listing(self.definition.headers)
            link = pool.link(headers, for_listing=True)
            try:
                listed = await link.list_tools()
            except ConnectionError as error:
                raise ConnectionError(f"{error}{remark}") from None
            if listed != self._listed and self._finalizer.alive:
                self._register(*listing.mended(listed, sdk.fault_in_mirroring if link.mirrors_arguments else None))
                self._listed = listed

    async def _refresh(self) -> None:
        try:
            await self._list()
        except Exception as error:
            if self._finalizer.alive:
                warnings.warn(f"{self}: its list of tools can't be updated: {error}", stacklevel=1)

    def _register(self, tools: list[Tool], remarks: list[str]) -> None:
        guarded, names = self.definition.requires_approval, {tool["name"] for tool in tools}
        if self._listed is None and isinstance(guarded, frozenset) and (unknown := guarded - names):
            # A slip of the pen here would let the real tool run unasked.
            raise ConfigError(f"requires_approval names {min(unknown)!r}, but its tools are {sorted(names)[:50]}")
        self._offer([self._spec(tool) for tool in tools])
        for remark in remarks if tools or remarks else ["it offers no tools"]:
            warnings.warn(f"{self}: {remark}", stacklevel=1)

    def _spec(self, tool: Tool) -> ToolSpec:
        hints = tool["annotations"] if self.definition.trust_annotations else {}
        read_only, guarded = hints.get("readOnlyHint") is True, self.definition.requires_approval
        if not isinstance(guarded, bool):
            guarded = not read_only if guarded == "writes" else tool["name"] in guarded
        options = ToolOptions(
            f"{self.name}.{tool['name']}",
            tool["description"],
            tool["inputSchema"],
            results.output_schema(tool),
            guarded,
            read_only,
            hints.get("idempotentHint") is True,
        )
        return ToolSpec(source.RemoteTool(partial(self._call, tool, options)), options)

    async def _call(self, tool: Tool, options: ToolOptions, arguments: dict[str, Any], context: Any) -> Any:
        plain = jsonable(arguments)
        try:
            json.dumps(plain, ensure_ascii=False).encode()
        except UnicodeEncodeError:  # It would bring the SDK's transport down.
            raise ValueError("an argument holds a lone surrogate, which MCP can't carry, so nothing ran") from None
        headers = await headers_for(self.definition.headers, context)
        return await loop.result_of(self._send(tool, options, plain, headers))

    async def _send(self, tool: Tool, options: ToolOptions, arguments: dict[str, Any], headers: dict[str, str]) -> Any:
        """A call is sent again only if the server turned it away unread, or if a second one can do no harm."""
        from codemode.sources.mcp.exchanges import NotRunError
        from codemode.sources.mcp.http import SessionExpiredError

        lost: Exception | None = None
        for is_last in (False, True):
            try:
                link = self._pool().link(headers)
                result = await link.call(tool, arguments)
            except NotRunError as error:
                if lost:
                    break
                if is_last or not isinstance(error, SessionExpiredError):
                    raise ConnectionError(f"{self} can't be reached, or refused, so nothing ran: {error}") from None
            except (ConnectionError, TimeoutError, UnreadableResponseError) as error:
                lost = error
                if not (isinstance(error, ConnectionError) and (options.read_only or options.idempotent)):
                    break
            else:
                if (failure := results.failure_of(result)) is not None:
                    raise RuntimeError(link.secrets.in_error(failure))
                return link.secrets.in_result(results.value_of(tool, result))
        assert lost
        if options.read_only:
            raise type(lost)(f"{self}: {lost}")
        raise OutcomeUnknownError(f"{self}: {lost}. The call may have taken effect") from lost


def add_server(shelf: Shelf, name: str, **options: Any) -> McpServer:
    """Start one server, from the arguments of `add_mcp_server`."""
    return add_servers(shelf, {name: Definition.checked(f"MCP server {name!r}", **options)})[0]


def add_servers_of(shelf: Shelf, path: str | os.PathLike[str]) -> list[McpServer]:
    """Start the servers that a file lists."""
    return add_servers(shelf, definitions.read(Path(path).expanduser()))


def add_servers(shelf: Shelf, listed: Mapping[str, Definition]) -> list[McpServer]:
    """Start servers side by side. If one fails, none is left behind."""
    if listed:
        require("mcp", "codemode.sources.mcp.pool")
    return source.add(shelf, McpServer, listed)


def _refresh_soon(reference: weakref.ref[McpServer]) -> None:
    if server := reference():
        loop.spawn(server._refresh())


def _close(pools: dict[int, Pool]) -> None:
    if pool := pools.pop(os.getpid(), None):
        loop.finish(pool.close())
