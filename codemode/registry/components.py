"""The tools that scripts may call."""

import copy
import importlib
import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from codemode.errors import InputError
from codemode.registry.foreign import is_foreign
from codemode.registry.tools import Approval, Schema, ToolOptions, ToolSpec, is_marked
from codemode.registry.view import Shelf, View

if TYPE_CHECKING:
    from codemode.sources.mcp.servers import McpServer

_Tool = TypeVar("_Tool")


class ComponentRegistry:
    """Tools by name. It may be shared by threads, and changed while runs are under way."""

    def __init__(self) -> None:
        self._shelf = Shelf()
        self.view = View(self._shelf)

    def register_tool(
        self,
        name: str,
        tool: Any,
        description: str | None = None,
        input_schema: Schema | None = None,
        output_schema: Schema | None = None,
        overwrite: bool = False,
        requires_approval: Approval | None = None,
        *,
        read_only: bool | None = None,
        idempotent: bool | None = None,
    ) -> None:
        """Register a function, an object with `run` or a framework's tool. What isn't given comes from the tool."""
        options = ToolOptions(name, description, input_schema, output_schema, requires_approval, read_only, idempotent)
        self._add(ToolSpec(tool, options), overwrite)

    def register(
        self,
        tool: _Tool,
        *,
        overwrite: bool = False,
        requires_approval: Approval | None = None,
        read_only: bool | None = None,
        idempotent: bool | None = None,
    ) -> _Tool:
        """Register a tool under its own name. This also works as a decorator."""
        options = ToolOptions(requires_approval=requires_approval, read_only=read_only, idempotent=idempotent)
        self._add(ToolSpec(tool, options), overwrite)
        return tool

    def discover_tools(self, module: object) -> list[str]:
        """Register what `@tool` marks, and frameworks' tools, in a module (or its name) or on any object."""
        if isinstance(module, list | tuple | set | dict | os.PathLike):  # It would find nothing, and say nothing.
            raise InputError(
                f"discover_tools takes a module, its name or an object, not a {type(module).__name__}; "
                "for a collection of tools, call register on each"
            )
        holder = importlib.import_module(module) if isinstance(module, str) else module
        names = [name for name, found in inspect.getmembers_static(holder) if is_marked(found) or is_foreign(found)]
        specs = [ToolSpec(getattr(holder, name), ToolOptions()) for name in names]
        self._refuse_if_scoped()
        self._shelf.replace([], specs)
        return list(dict.fromkeys(spec.name for spec in specs))

    def add_mcp_server(
        self,
        name: str,
        command: Sequence[str | os.PathLike[str]] | None = None,
        *,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        transport: Literal["stdio", "http", "sse"] | None = None,
        requires_approval: bool | Iterable[str] = False,
        call_timeout: float | None = None,
        start_timeout: float | None = None,
    ) -> "McpServer":
        """Start an MCP server, or connect to one, and register its tools as `name.tool`.

        `requires_approval` is True for all of them, or holds the server's own names for some.
        """
        from codemode.sources.mcp import definitions, servers

        self._refuse_if_scoped()
        definition = definitions.Definition.checked(
            f"MCP server {name!r}",
            command=command,
            url=url,
            env=env,
            cwd=cwd,
            headers=headers,
            transport=transport,
            requires_approval=requires_approval,
            call_timeout=call_timeout,
            start_timeout=start_timeout,
        )
        return servers.add(self._shelf, {name: definition})[0]

    def add_mcp_servers(self, path: str | os.PathLike[str]) -> "list[McpServer]":
        """Add each server in the `mcpServers` block of an MCP client's JSON file, or of a codemode.yaml."""
        from codemode.sources.mcp import definitions, servers

        self._refuse_if_scoped()
        return servers.add(self._shelf, definitions.read(Path(path).expanduser()))

    def get_tool(self, name: str) -> Any:
        """The object that was registered."""
        return self.view.spec(name).source

    def list_tools(self) -> list[str]:
        """The names of the tools, sorted."""
        return self.view.names()

    def scoped(self, names: Iterable[str]) -> Self:
        """A live, read-only view of the tools with these names. A view of a view is never wider."""
        narrower = copy.copy(self)
        narrower.view = self.view.scoped(names)
        return narrower

    def __contains__(self, name: object) -> bool:
        return name in self.view

    def _refuse_if_scoped(self) -> None:
        if self.view.scope is not None:
            raise InputError("a scoped view is read-only; register the tool on the registry that it came from")

    def _add(self, spec: ToolSpec, overwrite: bool) -> None:
        self._refuse_if_scoped()
        self._shelf.replace([], [spec], overwrite)


def shelf_of(registry: ComponentRegistry) -> Shelf:
    """For code that adds tools on a registry's behalf."""
    return registry._shelf
