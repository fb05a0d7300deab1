"""ProcessPoolExecutor on threads.

Processes each have their own globals, so tasks often seed `random` or keep a connection in one. Threads would mix
those up, and gain nothing while tasks only compute. So one thread runs the tasks until a task waits, as for a tool
or a sleep. From then on they overlap.
"""

import atexit
import functools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any

from executor_sidecar.worker import repeatable, stalls
from executor_sidecar.worker.processes import threads
from executor_sidecar.worker.processes.copying import copied
from executor_sidecar.worker.termination import Life, shielded

_MAX_THREADS = 64
_LOOK_SECONDS = 0.01
_LOOKS_UNTIL_WAITING = 5
_LOOKS_UNTIL_STARVING = 500  # A task may be spinning until another has run.
_WAITS = frozenset({"acquire", "poll", "recv", "select", "sleep", "wait"})
_WAITING_MODULES = ("multiprocessing.", "selectors", "threading", "executor_sidecar.worker.hurrying")

_Task = tuple[Future[Any], Callable[[], Any]]
_Begun = tuple[Future[Any], Life]


class ProcessPoolExecutor(Executor):
    """Takes the arguments of the real one."""

    __module__ = "concurrent.futures.process"

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._max_workers = max_workers or os.cpu_count() or 1
        self._initializer, self._initargs = initializer, tuple(initargs)
        self._changed = threading.Condition()
        self._tasks: deque[_Task] = deque()
        # Whoever takes a future out of here settles it: its thread, or the one that terminates the pool.
        self._running: dict[threading.Thread, _Begun] = {}
        self._settling: dict[threading.Thread, _Begun] = {}
        self._threads: list[threading.Thread] = []
        self._overlapping = self._closed = False
        self._broken: BaseException | None = None
        atexit.register(self._at_exit)

    @shielded
    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Queue a call, on copies of its arguments."""
        call = functools.partial(copied(fn), *map(copied, args), **{name: copied(kwargs[name]) for name in kwargs})
        future: Future[Any] = Future()
        with self._changed:
            if self._broken:
                raise self._broken
            if self._closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._tasks.append((future, repeatable.in_new_strand(call)))
            if (count := len(self._threads)) < min(self._max_workers, _MAX_THREADS):
                self._threads.append(threading.Thread(target=self._serve, args=(count,), daemon=True))
                self._threads[-1].start()
            self._changed.notify_all()
        return future

    def map(self, fn: Callable[..., Any], *iterables: Iterable[Any], **options: Any) -> Iterator[Any]:
        """As `Executor.map`."""
        if options.get("chunksize", 1) < 1:
            raise ValueError("chunksize must be >= 1.")
        return super().map(fn, *iterables, **options)

    @shielded
    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls."""
        with self._changed:
            self._closed = True
            while cancel_futures and self._tasks:
                self._tasks.popleft()[0].cancel()
            self._changed.notify_all()
            if wait and threading.current_thread() not in self._threads:  # A callback can't wait for itself.
                self._changed.wait_for(lambda: not (self._tasks or self._running or self._settling))
                atexit.unregister(self._at_exit)

    @shielded
    def terminate_workers(self) -> None:
        """Stop the calls that are under way, and drop the others."""
        self.shutdown(wait=False, cancel_futures=True)
        with self._changed:
            running, self._running = self._running, {}
            for _, life in running.values():
                life.terminate()
            self._changed.notify_all()
        for future, _ in running.values():
            future.set_exception(_broken_pool("the pool was terminated"))
        self.shutdown()

    kill_workers = terminate_workers

    def _at_exit(self) -> None:
        self.shutdown()

    def _serve(self, index: int) -> None:
        self._begin_worker(index)
        life, initialised = Life(), False
        while task := self._next_task(index, life):
            future, call = task
            try:
                initialised = initialised or life.run(self._initialise)
                outcome = functools.partial(future.set_result, copied(life.run(call)))
            except BaseException as error:
                outcome = functools.partial(future.set_exception, error)
            self._settle(outcome)

    def _begin_worker(self, index: int) -> None:
        threads.pose_as(sys.modules["multiprocessing"].Process(name=f"ForkPoolWorker-{index + 1}"))

    def _initialise(self) -> bool:
        try:
            if self._initializer:
                self._initializer(*map(copied, self._initargs))
        except Exception as error:
            self._broken = _broken_pool(f"the pool's initializer raised {error!r}")
            raise self._broken from error
        return True

    def _settle(self, outcome: Callable[[], None]) -> None:
        thread = threading.current_thread()
        with self._changed:
            if thread not in self._running:  # It was terminated.
                return
            self._settling[thread] = self._running.pop(thread)
        with suppress(BaseException):  # A callback that exits mustn't take the thread with it.
            outcome()
        with self._changed:
            del self._settling[thread]
            if not self._tasks:
                self._changed.notify_all()

    def _next_task(self, index: int, life: Life) -> _Task | None:
        with self._changed:
            while self._tasks or not self._closed:
                if self._tasks and (index == 0 or self._overlapping):
                    task = self._tasks.popleft()
                    if task[0].set_running_or_notify_cancel():
                        self._running[threading.current_thread()] = task[0], life
                        return task
                    self._changed.notify_all()
                elif self._tasks and index == 1:
                    self._watch_first_thread()
                else:
                    self._changed.wait()
        return None

    def _watch_first_thread(self) -> None:
        """Let tasks overlap once one has used no processor time for a while, or has held up the rest for long."""
        first = self._threads[0]
        clock = time.pthread_getcpuclockid(first.ident or 0)
        task, used, idle_looks, looks = None, 0, 0, 0
        while self._tasks:
            earlier_task, earlier_used = task, used
            task, used = self._running.get(first) or self._settling.get(first), time.clock_gettime_ns(clock)
            looks = looks + 1 if task and task is earlier_task else 0
            # Under a tenth of a core counts as waiting, so that many short waits do too.
            is_idle = task and used - earlier_used < _LOOK_SECONDS * 1e8 and _may_be_waiting(first)
            idle_looks = idle_looks + 1 if is_idle else 0
            if idle_looks >= _LOOKS_UNTIL_WAITING or looks >= _LOOKS_UNTIL_STARVING:
                self._overlapping = True
                self._changed.notify_all()
                return
            self._changed.release()
            try:
                time.sleep(_LOOK_SECONDS)
            finally:
                self._changed.acquire()


def _may_be_waiting(thread: threading.Thread) -> bool:
    """On a busy machine a thread that only computes may get no core for a while. Its code tells it apart."""
    with stalls.thread_frames() as frames:
        if (frame := frames.get(thread.ident or 0)) is None:
            return False
        module, names = frame.f_globals.get("__name__", ""), frame.f_code.co_names
    return module.startswith(_WAITING_MODULES) or not _WAITS.isdisjoint(names)


class InterpreterPoolExecutor(ProcessPoolExecutor):
    """Another interpreter would have no `tools`, and would run the script again to find its functions."""

    __module__ = "concurrent.futures.interpreter"

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
    ) -> None:
        super().__init__(max_workers, None, initializer, initargs)

    def _begin_worker(self, index: int) -> None:
        """An interpreter is no process of its own."""


def _broken_pool(message: str) -> BaseException:
    error: BaseException = __import__("concurrent.futures.process").futures.process.BrokenProcessPool(message)
    return error


def patch_futures(process: Any) -> None:
    """Patches concurrent.futures.process."""
    process.ProcessPoolExecutor = ProcessPoolExecutor


def patch_interpreters(interpreter: Any) -> None:
    """Patches concurrent.futures.interpreter, of Python 3.14."""
    interpreter.InterpreterPoolExecutor = InterpreterPoolExecutor
