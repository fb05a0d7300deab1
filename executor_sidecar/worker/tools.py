"""`tools` and its call forms, as a script sees them."""

import asyncio
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from typing import Any

from executor_sidecar.worker.bridge import Bridge, Call, ToolError


class Tools:
    """The host's tools, by subscript or attribute. Only the host knows which names exist."""

    def __init__(self, bridge: Bridge) -> None:
        self.__bridge = bridge

    def __getitem__(self, name: str) -> "Tool":
        if not isinstance(name, str):
            raise TypeError(f"a tool's name is a string, not {type(name).__name__}")
        return Tool(self.__bridge, name)

    def __getattr__(self, name: str) -> "Tool":
        if name.startswith("_") and name not in ("__list__", "__schema__", "__search__", "__continue__"):
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return (entry["name"] for entry in self["__list__"].run()["tools"])

    def __repr__(self) -> str:
        return "<tools; list them with tools['__list__'].run()>"


class Tool:
    def __init__(self, bridge: Bridge, name: str) -> None:
        self._bridge = bridge
        self._name = name

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the tool and return its result."""
        (call,) = self._bridge.start(self._name, [(args, kwargs)])
        return self._bridge.result(call)

    __call__ = run

    def run_async(self, /, *args: Any, **kwargs: Any) -> "Pending":
        """Start the call and return an awaitable."""
        calls = self._bridge.start(self._name, [(args, kwargs)])
        return Pending(self._bridge, calls, lambda: self._bridge.result(calls[0]))

    def map(self, items: Iterable[Any], return_exceptions: bool = False) -> list[Any]:
        """Call the tool concurrently, once for each dict of arguments. Results keep that order."""
        results: list[Any] = self.map_async(items, return_exceptions).result()
        return results

    def map_async(self, items: Iterable[Any], return_exceptions: bool = False) -> "Pending":
        arguments = [((), dict(item)) if isinstance(item, Mapping) else ((item,), {}) for item in items]
        calls = self._bridge.start(self._name, arguments)

        def outcome(call: Call) -> Any:
            try:
                return self._bridge.result(call)
            except ToolError as error:
                if return_exceptions:
                    return error
                raise

        return Pending(self._bridge, calls, lambda: [outcome(call) for call in calls])

    def __getattr__(self, name: str) -> "Tool":
        """Reach `server.tool` as tools.server.tool."""
        if name.startswith("_"):
            raise AttributeError(name)
        return Tool(self._bridge, f"{self._name}.{name}")

    def __repr__(self) -> str:
        return f"<tool {self._name!r}>"


class Pending(Coroutine[Any, Any, Any]):
    """Calls under way. It is a coroutine so that asyncio.run and create_task take it."""

    def __init__(self, bridge: Bridge, calls: list[Call], collect: Callable[[], Any]) -> None:
        self._bridge = bridge
        self._calls = calls
        self._collect = collect
        self._steps = self.__await__()
        self.implicit = False

    def result(self) -> Any:
        for call in self._calls:
            self._bridge.wait(call)
        return self._collect()

    def __await__(self) -> Generator[Any, None, Any]:
        try:
            for call in self._calls:
                if future := self._bridge.future_for(call):
                    yield from future
        except asyncio.CancelledError:
            self._bridge.abandon(self._calls)
            raise
        return self._collect()

    def send(self, value: None) -> Any:
        return self._steps.send(value)

    def throw(self, *error: Any) -> Any:
        return self._steps.throw(error[0] if len(error) == 1 else error[1])

    def close(self) -> None:
        self._steps.close()

    def __repr__(self) -> str:
        return "<a tool call that has not been awaited>"
