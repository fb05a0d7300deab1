"""What processes share: locks, queues and memory. The real ones need /dev/shm."""

import os
import queue
import threading
import types
from typing import Any

from executor_sidecar.worker.processes import threads
from executor_sidecar.worker.processes.copying import Shared, copied
from executor_sidecar.worker.termination import Terminated, shielded, stop_if_terminated

_RECURSIVE_MUTEX = 0


class SemLock:
    """The one primitive under all of multiprocessing's locks, events and barriers."""

    SEM_VALUE_MAX = 2**31 - 1
    name = None
    handle = 0

    def __init__(self, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> None:
        self.kind, self.maxvalue = kind, maxvalue
        self._value = value
        self._held = 0
        self._owner = 0
        self._changed = threading.Condition(threading.Lock())

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        """Take one, and return whether that was possible in time."""
        with self._changed:
            if not (self.kind == _RECURSIVE_MUTEX and self._is_mine()):
                if not self._changed.wait_for(lambda: self._value > 0, timeout if block else 0):
                    return False
                self._value -= 1
                self._owner = threading.get_ident()
            self._held += 1
            return True

    def release(self) -> None:
        """Give one back."""
        with self._changed:
            if self.kind == _RECURSIVE_MUTEX and not self._is_mine():
                raise AssertionError("attempt to release recursive lock not owned by thread")
            if self._value >= self.maxvalue:
                raise ValueError("semaphore or lock released too many times")
            self._held -= 1
            if self.kind != _RECURSIVE_MUTEX or not self._held:
                self._value += 1
                self._changed.notify_all()  # The first in line may have been terminated.

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *error: object) -> None:
        self.release()

    def _count(self) -> int:
        return self._held

    def _is_mine(self) -> bool:
        return self._held > 0 and self._owner == threading.get_ident()

    def _get_value(self) -> int:
        return self._value

    def _is_zero(self) -> bool:
        return self._value == 0


class Queue(queue.Queue[Any], Shared):
    """Also a JoinableQueue. Closing it does nothing, as each process would close only its own end."""

    get = shielded(queue.Queue.get)

    @shielded
    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        """Add a copy."""
        super().put(copied(obj), block, timeout)

    def _put(self, item: Any) -> None:
        _yield_turn_if_terminated(self.not_full)
        super()._put(item)

    def _get(self) -> Any:
        _yield_turn_if_terminated(self.not_empty)
        return super()._get()

    def close(self) -> None:
        """There is no pipe to close."""

    join_thread = cancel_join_thread = close


def _yield_turn_if_terminated(line: threading.Condition) -> None:
    """A queue wakes only one waiter, so one that was terminated must wake the next."""
    try:
        stop_if_terminated()
    except Terminated:
        line.notify()
        raise


def patch_context(context: Any) -> None:
    """Patches multiprocessing.context, for every start method."""
    vars(__import__("_multiprocessing"))["SemLock"] = SemLock
    for kind in (context.Process, context.ForkProcess, context.SpawnProcess, context.ForkServerProcess):
        kind._Popen = threads.Popen
    context.BaseContext.Queue = context.BaseContext.JoinableQueue = lambda self, maxsize=0: Queue(maxsize)


def patch_heap(heap: Any) -> None:
    """Patches multiprocessing.heap, so that Value and Array lie in a temporary file."""
    heap.Arena._dir_candidates = []


def patch_shared_memory(shared_memory: Any) -> None:
    """Patches multiprocessing.shared_memory. Blocks are temporary files, which go with the run."""

    def path(name: str) -> str:
        return os.path.expanduser(f"~/shared-{name.lstrip('/')}")

    def ignore(*args: object) -> None:
        pass

    shared_memory._posixshmem = types.SimpleNamespace(
        shm_open=lambda name, flags, mode: os.open(path(name), flags, mode),
        shm_unlink=lambda name: os.unlink(path(name)),
    )
    shared_memory.resource_tracker = types.SimpleNamespace(register=ignore, unregister=ignore)
