"""The tools that scripts may call."""

import copy
import importlib
import inspect
import threading
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, Self, TypeVar

from codemode.core.rendering import META_TOOLS
from codemode.errors import ComponentAlreadyExistsError, ComponentNotFoundError, InputError
from codemode.tools import Approval, Schema, ToolOptions, ToolSpec, is_marked

_Tool = TypeVar("_Tool")


class _Shelf:
    """What a registry shares with its views."""

    def __init__(self) -> None:
        self.specs: dict[str, ToolSpec] = {}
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
        """Register a function or an object with `run`. What isn't given comes from its hints and docstring."""
        options = ToolOptions(name, description, input_schema, output_schema, requires_approval)
        self._add(ToolSpec(tool, options), overwrite)

    def register(self, tool: _Tool, *, overwrite: bool = False, requires_approval: Approval | None = None) -> _Tool:
        """Register a tool under its own name. This also works as a decorator."""
        self._add(ToolSpec(tool, ToolOptions(requires_approval=requires_approval)), overwrite)
        return tool

    def discover_tools(self, module: object) -> list[str]:
        """Register what `@tool` marks in a module, given as such or by name, or on any object."""
        holder = importlib.import_module(module) if isinstance(module, str) else module
        names = [name for name, member in inspect.getmembers_static(holder) if is_marked(member)]
        specs = [ToolSpec(getattr(holder, name), ToolOptions()) for name in names]
        for spec in specs:
            self._add(spec, overwrite=False)
        return list(dict.fromkeys(spec.name for spec in specs))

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
        wanted = frozenset([names] if isinstance(names, str) else names)
        view._scope = wanted if self._scope is None else wanted & self._scope
        return view

    def __contains__(self, name: object) -> bool:
        return name in self._shelf.specs and (self._scope is None or name in self._scope)

    def _filtered(self, tool_filter: Iterable[str] | None) -> Self:
        """The view for one run."""
        if tool_filter is None:
            return self
        names = [tool_filter] if isinstance(tool_filter, str) else list(tool_filter)
        for name in names:
            if name not in self and name not in META_TOOLS:
                warnings.warn(f"tool_filter: {self._not_found(name)}", stacklevel=4)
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
        near = " or ".join(map(repr, get_close_matches(name, self.list_tools(), n=2)))
        hint = f"did you mean {near}?" if near else "tools['__list__'].run() lists those there are"
        return ComponentNotFoundError(f"no tool {name!r}; {hint}")

    def _add(self, spec: ToolSpec, overwrite: bool) -> None:
        if self._scope is not None:
            raise InputError("a scoped view is read-only; register the tool on the registry that it came from")
        if spec.name in META_TOOLS:
            raise InputError(f"{spec.name!r} is the name of a meta-tool")
        with self._shelf.lock:
            present = self._shelf.specs.get(spec.name)
            if present is None or overwrite:
                self._shelf.specs[spec.name] = spec
                self._shelf.version += 1
            elif present.source != spec.source or spec.requires_approval not in (False, present.requires_approval):
                raise ComponentAlreadyExistsError(
                    f"a different tool is registered as {spec.name!r}; pass overwrite=True to replace it"
                )
