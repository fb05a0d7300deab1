"""The tools of a registry, and the read-only view of them that everything above the registry works with."""

import sys
import threading
import warnings
from collections.abc import Iterable
from typing import Any

from codemode._util.names import listed
from codemode.errors import ComponentAlreadyExistsError, ComponentNotFoundError, InputError
from codemode.registry.near import near_names
from codemode.registry.tools import ToolSpec

META_TOOLS = ("__list__", "__schema__", "__search__")
CONTINUE = "__continue__"  # Begins a second try. It isn't listed, and a tool of that name wins.
ANEW = ".anew"  # After a tool's name, makes the call whatever an earlier try did.
_MAX_LEVEL = 20


class Shelf:
    """Holds the tools. Only a registry and its sources of tools, such as MCP servers, change it."""

    def __init__(self) -> None:
        self.specs: dict[str, ToolSpec] = {}
        self.sources: dict[str, Any] = {}
        self.version = 0
        self._lock = threading.Lock()

    def replace(self, old: list[ToolSpec], new: list[ToolSpec], overwrite: bool = False) -> None:
        """All or nothing. A name that stays is never missing in between."""
        specs = self.specs
        with self._lock:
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
            self.version += bool(arriving or leaving)


class View:
    """A live, read-only view of a shelf. `scope` holds the names that it may show; None means all."""

    def __init__(self, shelf: Shelf, scope: frozenset[str] | None = None) -> None:
        self._shelf = shelf
        self.scope = scope

    @property
    def origin(self) -> object:
        """The same object for all views of one registry: a weak key for whatever is derived from its tools."""
        return self._shelf

    @property
    def version(self) -> int:
        """Grows with each change to the registry."""
        return self._shelf.version

    def __contains__(self, name: object) -> bool:
        return name in self._shelf.specs and (self.scope is None or name in self.scope)

    def names(self) -> list[str]:
        """The names of the tools, sorted."""
        names = self._shelf.specs.copy().keys()
        return sorted(names if self.scope is None else names & self.scope)

    def get(self, name: str) -> ToolSpec | None:
        """The tool of that name, if the view shows one."""
        return self._shelf.specs.get(name) if self.scope is None or name in self.scope else None

    def spec(self, name: str) -> ToolSpec:
        """The tool of that name. Raises ComponentNotFoundError, with the names that come close."""
        if spec := self.get(name):
            return spec
        raise self._not_found(name)

    def without_anew(self, written: str) -> tuple[str, int]:
        """The tool that a name such as `send.anew` means, and how many times it has that ending."""
        name, level = written, 0
        while name.endswith(ANEW) and name not in self and level < _MAX_LEVEL:
            name, level = name.removesuffix(ANEW), level + 1
        return (name, level) if name in self else (written, 0)

    def specs(self) -> list[ToolSpec]:
        """The tools, in the order of their names."""
        return [spec for name in self.names() if (spec := self._shelf.specs.get(name))]

    def unscoped(self) -> dict[str, ToolSpec]:
        """All of the registry's tools, for an index that its views share."""
        return self._shelf.specs.copy()

    def scoped(self, names: Iterable[str]) -> "View":
        """A view of the tools with these names. It is never wider than this one."""
        wanted = frozenset(listed(names, "a scope"))
        return View(self._shelf, wanted if self.scope is None else wanted & self.scope)

    def filtered(self, tool_filter: Iterable[str] | None) -> "View":
        """The view for a caller's `tool_filter`. Warns of a name that no tool has."""
        if tool_filter is None:
            return self
        names = listed(tool_filter, "tool_filter")
        for name in names:
            if name not in self and name not in META_TOOLS:
                warnings.warn(f"tool_filter: {self._not_found(name)}", stacklevel=_callers_level())
        return self.scoped(names)

    def _not_found(self, name: str) -> ComponentNotFoundError:
        """It draws only on this view, so a hidden tool looks like one that doesn't exist."""
        name = str(name)[:200]
        near = " or ".join(map(repr, near_names(name, self.names())))
        hint = f"did you mean {near}?" if near else "tools['__list__'].run() lists those there are"
        return ComponentNotFoundError(f"no tool {name!r}; {hint}")


def _callers_level() -> int:
    """The stack level of the first frame outside this package, for a warning."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "codemode":
        frame, level = frame.f_back, level + 1
    return level
