"""Managers without a server process. They hand out the objects themselves, which threads can share."""

import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, Self

from executor_sidecar.worker.processes.copying import Shared, shared

_OF_MULTIPROCESSING = "Barrier BoundedSemaphore Condition Event JoinableQueue Lock Pool RLock Semaphore"


class _Dict(dict[Any, Any], Shared):
    """Like a proxy, it gives lists and not views, so another thread may change it meanwhile."""

    def keys(self) -> Any:
        return list(super().keys())

    def values(self) -> Any:
        return list(super().values())

    def items(self) -> Any:
        return list(super().items())


class _List(list[Any], Shared):
    pass


class _Set(set[Any], Shared):
    pass


class _Namespace(types.SimpleNamespace, Shared):
    pass


class _Value(Shared):
    def __init__(self, typecode: object, value: Any, lock: bool = True) -> None:
        self.value = value

    def get(self) -> Any:
        return self.value

    def set(self, value: Any) -> None:
        self.value = value


class _Serverless:
    """The methods that replace BaseManager's."""

    @classmethod
    def register(cls, typeid: str, callable: Any = None, *args: object, **options: object) -> None:
        setattr(cls, typeid, lambda self, *given, **named: shared(callable(*given, **named)))

    def start(self, initializer: Callable[..., object] | None = None, initargs: Iterable[Any] = ()) -> None:
        if initializer:
            initializer(*initargs)

    def shutdown(self, *ignored: object) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    __exit__ = join = shutdown


def patch_managers(managers: Any) -> None:
    """Patches multiprocessing.managers."""
    for name in ("register", "start", "shutdown", "join", "__enter__", "__exit__"):
        setattr(managers.BaseManager, name, vars(_Serverless)[name])

    multiprocessing = sys.modules["multiprocessing"]
    makers: dict[str, Any] = {name: getattr(multiprocessing, name) for name in _OF_MULTIPROCESSING.split()}
    makers |= {"dict": _Dict, "list": _List, "set": _Set, "Namespace": _Namespace, "Value": _Value}
    makers |= {"Queue": makers["JoinableQueue"], "Array": lambda typecode, sequence: _List(sequence)}
    for name, make in makers.items():
        setattr(managers.SyncManager, name, staticmethod(make))

    memory = managers.SharedMemoryManager
    memory.__init__ = managers.BaseManager.__init__  # Its own starts a process that tracks the blocks.
    memory.SharedMemory = lambda self, size: managers.shared_memory.SharedMemory(create=True, size=size)
    memory.ShareableList = lambda self, sequence: managers.shared_memory.ShareableList(sequence)
