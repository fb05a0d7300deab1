"""The tools that scripts may call."""

import copy
import importlib
import inspect
import os
import sys
import threading
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from codemode._util.names import listed
from codemode.errors import ComponentAlreadyExistsError, ComponentNotFoundError, InputError
from codemode.registry.foreign import is_foreign
from codemode.registry.near import near_names
from codemode.registry.tools import Approval, Schema, ToolOptions, ToolSpec, is_marked
from codemode.runs.rendering import META_TOOLS

if TYPE_CHECKING:
    from codemode.sources.mcp.servers import McpServer

_Tool = TypeVar("_Tool")


class _Shelf:
    """What a registry shares with its views."""

    def __init__(self) -> None:
        self.specs: dict[str, ToolSpec] = {}
        self.servers: dict[str, McpServer] = {}
        self.lock = threading.Lock()
        self.version = 0  # Counts changes, for what is derived from the tools.


class ComponentRegistry:
    """Tools by name. It may be shared by threads, and changed while runs are under way."""

    def __init__(self) -> None:
        self._shelf = _Shelf()
        self._scope: frozenset[str] | None = None

    def register_tool(
        self,
        name: str,
        tool: Any,
        description: str | None = None,
        input_schema: Schema | None = None,
        output_schema: Schema | None = None,
        overwrite: bool = False,
        requires_approval: Approval | None = None,
    ) -> None:
        """Register a function, an object with `run` or a framework's tool. What isn't given comes from the tool."""
        options = ToolOptions(name, description, input_schema, output_schema, requires_approval)
        self._add(ToolSpec(tool, options), overwrite)

    def register(self, tool: _Tool, *, overwrite: bool = False, requires_approval: Approval | None = None) -> _Tool:
        """Register a tool under its own name. This also works as a decorator."""
        self._add(ToolSpec(tool, ToolOptions(requires_approval=requires_approval)), overwrite)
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
        self._replace([], specs)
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
        return servers.add(self, {name: definition})[0]

    def add_mcp_servers(self, path: str | os.PathLike[str]) -> "list[McpServer]":
        """Add each server in the `mcpServers` block of an MCP client's JSON file, or of a codemode.yaml."""
        from codemode.sources.mcp import definitions, servers

        self._refuse_if_scoped()
        return servers.add(self, definitions.read(Path(path).expanduser()))

    def get_tool(self, name: str) -> Any:
        """The object that was registered."""
        return self._spec(name).source

    def list_tools(self) -> list[str]:
        """The names of the tools, sorted."""
        names = self._shelf.specs.copy().keys()
        return sorted(names if self._scope is None else names & self._scope)

    def scoped(self, names: Iterable[str]) -> Self:
        """A live, read-only view of the tools with these names. A view of a view is never wider."""
        view = copy.copy(self)
        wanted = frozenset(listed(names, "a scope"))
        view._scope = wanted if self._scope is None else wanted & self._scope
        return view

    def __contains__(self, name: object) -> bool:
        return name in self._shelf.specs and (self._scope is None or name in self._scope)

    def _filtered(self, tool_filter: Iterable[str] | None) -> Self:
        """The view for one run."""
        if tool_filter is None:
            return self
        names = listed(tool_filter, "tool_filter")
        for name in names:
            if name not in self and name not in META_TOOLS:
                warnings.warn(f"tool_filter: {self._not_found(name)}", stacklevel=_callers_level())
        return self.scoped(names)

    def _spec(self, name: str) -> ToolSpec:
        spec = self._shelf.specs.get(name)
        if spec is None or (self._scope is not None and name not in self._scope):
            raise self._not_found(name)
        return spec

    def _specs(self) -> list[ToolSpec]:
        return [spec for name in self.list_tools() if (spec := self._shelf.specs.get(name))]

    def _not_found(self, name: str) -> ComponentNotFoundError:
        """It draws only on this view, so a hidden tool looks like one that doesn't exist."""
        name = str(name)[:200]
        near = " or ".join(map(repr, near_names(name, self.list_tools())))
        hint = f"did you mean {near}?" if near else "tools['__list__'].run() lists those there are"
        return ComponentNotFoundError(f"no tool {name!r}; {hint}")

    def _refuse_if_scoped(self) -> None:
        if self._scope is not None:
            raise InputError("a scoped view is read-only; register the tool on the registry that it came from")

    def _add(self, spec: ToolSpec, overwrite: bool) -> None:
        self._refuse_if_scoped()
        self._replace([], [spec], overwrite)

    def _replace(self, old: list[ToolSpec], new: list[ToolSpec], overwrite: bool = False) -> None:
        """All or nothing. A name that stays is never missing in between."""
        specs = self._shelf.specs
        with self._shelf.lock:
            leaving = {spec.name for spec in old if specs.get(spec.name) is spec}
            arriving: dict[str, ToolSpec] = {}
            for spec in new:
                if spec.name in META_TOOLS:
                    raise InputError(f"{spec.name!r} is the name of a meta-tool")
                present = arriving.get(spec.name) or (None if spec.name in leaving else specs.get(spec.name))
                if present is None or overwrite:
                    arriving[spec.name] = spec
                elif not spec.repeats(present):
                    raise ComponentAlreadyExistsError(
                        f"a different tool is registered as {spec.name!r}; pass overwrite=True to replace it"
                    )
            specs.update(arriving)
            for name in leaving - arriving.keys():
                del specs[name]
            self._shelf.version += bool(arriving or leaving)


def _callers_level() -> int:
    """The stack level of the first frame outside this package, for a warning."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "codemode":
        frame, level = frame.f_back, level + 1
    return level
