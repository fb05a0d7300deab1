"""multiprocessing.Pool on threads."""

import concurrent.futures
import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from concurrent.futures import FIRST_COMPLETED, Future
from itertools import islice
from typing import Any, Self

from executor_sidecar.worker.processes.executor import ProcessPoolExecutor

Function = Callable[..., Any]
_CHUNKS_A_WORKER = 4
_CHUNKS_AHEAD = 1000  # Of an iterable that has no length, and so may have no end.


class Pool:
    """Takes the arguments of the real one."""

    def __init__(
        self,
        processes: int | None = None,
        initializer: Function | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
        context: object = None,
    ) -> None:
        self._processes = (os.cpu_count() or 1) if processes is None else processes
        if self._processes < 1:
            raise ValueError("Number of processes must be at least 1")
        self._executor = _Workers(self._processes, None, initializer, initargs)
        self._open, self._terminated = True, False
        self._partly_submitted: list[Results] = []

    def apply(self, func: Function, args: Iterable[Any] = (), kwds: Mapping[str, Any] | None = None) -> Any:
        """One call's result."""
        return self.apply_async(func, args, kwds).get()

    def apply_async(
        self,
        func: Function,
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] | None = None,
        callback: Function | None = None,
        error_callback: Function | None = None,
    ) -> "AsyncResult":
        """Start one call."""
        future = self._submit(func, *args, **(kwds or {}))
        return AsyncResult([future], future.result, callback, self._until_terminated(error_callback))

    def map(self, func: Function, iterable: Iterable[Any], chunksize: int | None = None) -> Any:
        """A list of results, in order."""
        return self.map_async(func, iterable, chunksize).get()

    def map_async(self, func: Function, iterable: Iterable[Any], *args: Any, **options: Any) -> "AsyncResult":
        """Start `map`."""
        return self.starmap_async(func, zip(iterable), *args, **options)

    def starmap(self, func: Function, iterable: Iterable[Iterable[Any]], chunksize: int | None = None) -> Any:
        """`map`, with several arguments a call."""
        return self.starmap_async(func, iterable, chunksize).get()

    def starmap_async(
        self,
        func: Function,
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        callback: Function | None = None,
        error_callback: Function | None = None,
    ) -> "AsyncResult":
        """Start `starmap`."""
        calls = list(iterable)
        futures = self._submit_chunks(func, calls, chunksize or -(-len(calls) // (_CHUNKS_A_WORKER * self._processes)))
        return AsyncResult(
            futures,
            lambda: [item for future in futures for item in future.result()],
            callback,
            self._until_terminated(error_callback),
        )

    def imap(self, func: Function, iterable: Iterable[Any], chunksize: int = 1) -> "Results":
        """Results in order, each as soon as it is ready."""
        return self._imap(func, iterable, chunksize, ordered=True)

    def imap_unordered(self, func: Function, iterable: Iterable[Any], chunksize: int = 1) -> "Results":
        """Results in the order in which they are ready."""
        return self._imap(func, iterable, chunksize, ordered=False)

    def close(self) -> None:
        """Take no more calls."""
        while self._open and self._partly_submitted:
            self._partly_submitted.pop().submit_rest()
        self._open = False
        self._executor.shutdown(wait=False)

    def terminate(self) -> None:
        """Stop the calls that are under way, and drop the others."""
        self._open, self._terminated = False, True
        self._executor.terminate_workers()

    def join(self) -> None:
        """Wait for the calls of a closed pool."""
        if self._open:
            raise ValueError("Pool is still running")
        self._executor.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.terminate()

    def _until_terminated(self, error_callback: Function | None) -> Function | None:
        """Calls that were stopped have no error to report."""
        return error_callback and (lambda error: self._terminated or error_callback(error))

    def _imap(self, function: Function, iterable: Iterable[Any], size: int, *, ordered: bool) -> "Results":
        calls, ahead = zip(iterable), None if isinstance(iterable, Sized) else _CHUNKS_AHEAD * max(size, 1)
        results = Results(iter(lambda: self._submit_chunks(function, list(islice(calls, ahead)), size), []), ordered)
        if ahead:
            self._partly_submitted.append(results)
        return results

    def _submit(self, function: Function, /, *args: Any, **kwargs: Any) -> Future[Any]:
        if not self._open:
            raise ValueError("Pool not running")
        return self._executor.submit(function, *args, **kwargs)

    def _submit_chunks(self, function: Function, calls: list[Any], size: int) -> list[Future[Any]]:
        size = max(size, 1)
        return [self._submit(_call_each, function, calls[at : at + size]) for at in range(0, len(calls), size)]


class _Workers(ProcessPoolExecutor):
    def _at_exit(self) -> None:
        """Unlike an executor, a pool that was left open doesn't finish its calls."""
        self.terminate_workers()


def _call_each(function: Function, calls: list[Iterable[Any]]) -> list[Any]:
    return [function(*arguments) for arguments in calls]


class AsyncResult:
    """The outcome of `apply_async` or `map_async`."""

    def __init__(
        self,
        futures: list[Future[Any]],
        collect: Callable[[], Any],
        callback: Function | None,
        error_callback: Function | None,
    ) -> None:
        self._collect, self._callback, self._error_callback = collect, callback, error_callback
        self._value: Any = None
        self._error: BaseException | None = None
        self._ready = threading.Event()
        self._counting = threading.Lock()
        self._left = len(futures) + 1
        for future in futures:
            future.add_done_callback(self._count_down)
        self._count_down()

    def _count_down(self, *ended: Future[Any]) -> None:
        with self._counting:
            self._left -= 1
            if self._left:
                return
        try:
            try:
                self._value = self._collect()
            except BaseException as error:
                self._error = error
            if self._error is None and self._callback:
                self._callback(self._value)
            elif self._error is not None and self._error_callback:
                self._error_callback(self._error)
        finally:
            self._ready.set()

    def ready(self) -> bool:
        """Whether every call has ended."""
        return self._ready.is_set()

    def successful(self) -> bool:
        """Whether none raised."""
        if not self.ready():
            raise ValueError(f"{self!r} not ready")
        return self._error is None

    def wait(self, timeout: float | None = None) -> None:
        """Wait until it is ready, or for the timeout."""
        self._ready.wait(timeout)

    def get(self, timeout: float | None = None) -> Any:
        """The result, or the first call's exception."""
        if not self._ready.wait(timeout):
            raise sys.modules["multiprocessing"].TimeoutError
        if self._error is not None:
            raise self._error
        return self._value


class Results:
    """The iterator of `imap`. It goes on after a call that raised."""

    def __init__(self, batches: Iterator[list[Future[Any]]], ordered: bool) -> None:
        self._batches, self._ordered = batches, ordered
        self._at_hand: list[Any] = []
        self._begin_batch()

    def submit_rest(self) -> None:
        """Read the iterable to its end, before the pool closes."""
        self._batches = iter(list(self._batches))

    def __iter__(self) -> Self:
        return self

    def __next__(self, timeout: float | None = None) -> Any:
        if not self._at_hand:
            self._at_hand = self._next_chunk(timeout).result()[::-1]
        return self._at_hand.pop()

    next = __next__

    def _begin_batch(self) -> None:
        batch = next(self._batches, [])
        self._left = OrderedDict.fromkeys(batch)
        self._chunks = iter(batch) if self._ordered else concurrent.futures.as_completed(batch)

    def _next_chunk(self, timeout: float | None) -> Future[Any]:
        if not self._left:
            self._begin_batch()
        if self._left and timeout is not None:
            candidates = list(islice(self._left, 1 if self._ordered else None))
            if not concurrent.futures.wait(candidates, timeout, FIRST_COMPLETED).done:
                raise sys.modules["multiprocessing"].TimeoutError
        del self._left[chunk := next(self._chunks)]
        return chunk


def patch_pool(pool: Any) -> None:
    """Patches multiprocessing.pool. ThreadPool derives from the real class, and goes on using its machinery."""
    real = pool.Pool
    pool.Pool = type("Pool", (Pool, real), {"__module__": pool.__name__, "_state": None, "_pool": ()})

    def start_threads(self: Any, processes: int | None = None, initializer: Any = None, initargs: Any = ()) -> None:
        real.__init__(self, processes, initializer, initargs)

    pool.ThreadPool.__init__ = start_threads
