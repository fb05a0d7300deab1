"""What MCP servers and APIs have in common: a name, tools on a shelf, and a life that clients share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from codemode._util.locks import fork_safe_lock
from codemode.context import current_context
from codemode.errors import ComponentAlreadyExistsError, ConfigError
from codemode.sources import loop

if TYPE_CHECKING:
    from codemode.registry.tools import ToolSpec
    from codemode.registry.view import Shelf

_Source = TypeVar("_Source", bound="Source")
_lock = fork_safe_lock()


class Source(ABC):
    """Tools from elsewhere, in a registry. They leave it with `close`, which also ends their connections."""

    kind: ClassVar[str]

    def __init__(self, shelf: Shelf, name: str, definition: Any) -> None:
        self.name = name
        self.definition = definition
        self._shelf = shelf
        self._specs: list[ToolSpec] = []
        self._holders = 0

    @property
    def tools(self) -> list[str]:
        """The names under which its tools are registered."""
        return sorted(spec.name for spec in self._specs)

    def close(self) -> None:
        """Take its tools out of the registry, and end its process or connections."""
        with _lock:
            if self._shelf.sources.get(self.name) is self:
                del self._shelf.sources[self.name]
        self._disconnect()
        self._offer([])

    def release(self) -> None:
        """Clients that share a registry share its sources. The last to leave closes them."""
        with _lock:
            self._holders -= 1
            last = not self._holders
        if last:
            self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}"

    @abstractmethod
    def _start(self) -> Callable[[], object]:
        """Begin to find the tools. The function returned waits until they are registered."""

    @abstractmethod
    def _disconnect(self) -> None: ...

    def _offer(self, specs: list[ToolSpec]) -> None:
        self._shelf.replace(self._specs, specs)
        self._specs = specs


class RemoteTool:
    """One tool of a source. A run awaits `run`, so that its end cancels the call. Called directly, it blocks."""

    def __init__(self, call: Callable[[dict[str, Any], Any], Awaitable[Any]]) -> None:
        self._call = call

    async def run(self, /, **arguments: Any) -> Any:
        """Make the call for the current run's context."""
        return await self._call(arguments, current_context())

    def __call__(self, /, **arguments: Any) -> Any:
        async def call(context: Any) -> Any:
            return await self._call(arguments, context)

        return loop.submit(call(current_context())).result()


def add(shelf: Shelf, kind: type[_Source], definitions: Mapping[str, Any]) -> list[_Source]:
    """Start sources side by side. If one fails, none is left behind."""
    sources: list[_Source] = []
    try:
        with _lock:
            for name, definition in definitions.items():
                if not (isinstance(name, str) and name):
                    raise ConfigError(f"an {kind.kind}'s name is text, not {name!r}")
                source = shelf.sources.get(name) or kind(shelf, name, definition)
                if source.definition != definition:
                    raise ComponentAlreadyExistsError(
                        f"a different {source.kind} is registered as {name!r}; close it first"
                    )
                shelf.sources[name] = source
                source._holders += 1
                sources.append(source)
        for source, wait in [(source, source._start()) for source in sources]:
            try:
                wait()
            except (OSError, RuntimeError, ConfigError) as error:
                raise ConfigError(f"{source} can't be used: {error}") from None
    except BaseException:
        for source in sources:
            source.release()
        raise
    return sources
