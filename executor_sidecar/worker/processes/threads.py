"""A thread that passes for a process."""

import functools
import logging
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any

from executor_sidecar.worker.processes.copying import copied
from executor_sidecar.worker.termination import Life, Terminated, shielded

_local = threading.local()


def pose_as(process: object) -> None:
    """Make `current_process()` give this in the calling thread."""
    _local.process = process


def patch_process(process: Any) -> None:
    """Patches multiprocessing.process."""
    main = process.current_process()
    process.current_process = lambda: getattr(_local, "process", main)
    process.parent_process = lambda: main if hasattr(_local, "process") else None
    # Processes would each have their own copy of a handler's lock.
    logging.Handler.handle = shielded(logging.Handler.handle)  # type: ignore[method-assign]
    set_handler, report = signal.signal, sys.unraisablehook

    @functools.wraps(set_handler)
    def set_own_handler(signalnum: int, handler: Any) -> Any:
        """Workers often ignore Ctrl-C, which only the main thread may do. Nothing sends them these two signals."""
        if hasattr(_local, "process") and signalnum in (signal.SIGINT, signal.SIGTERM):
            return signal.getsignal(signalnum)
        return set_handler(signalnum, handler)

    def report_others(unraisable: Any) -> None:
        """A finaliser swallows Terminated. The thread then stops when it next reaches shielded code."""
        if unraisable.exc_type is not Terminated:
            report(unraisable)

    signal.signal, sys.unraisablehook = set_own_handler, report_others


class Popen:
    """What multiprocessing.Process starts, joins and terminates. The thread is a daemon, so it holds nothing up."""

    @shielded
    def __init__(self, process: Any) -> None:
        __import__("multiprocessing.util")  # Its exit handler joins the processes that are left.
        self.returncode: int | None = None
        self._life = Life()
        self._ended = threading.Event()
        self._connections: list[Any] = []
        self.sentinel, self._alive = os.pipe()
        # The thread gets a twin, with its own copies of the arguments and of what a subclass has added.
        twin = object.__new__(type(process))
        vars(twin).update({name: copied(item, self._own) for name, item in vars(process).items()}, _popen=self)
        self._thread = threading.Thread(target=self._run, args=(twin,), name=process.name, daemon=True)
        self._thread.start()
        self.pid = self._thread.native_id

    def _own(self, item: Any) -> Any:
        """Each side closes its own copy of a pipe's end."""
        if type(item).__name__ != "Connection" or item.closed:
            return item
        self._connections.append(type(item)(os.dup(item.fileno()), item.readable, item.writable))
        return self._connections[-1]

    def _run(self, process: Any) -> None:
        pose_as(process)
        with suppress(Terminated):
            try:
                code = self._life.run(lambda: _exit_code_of(process))
            finally:
                for connection in self._connections:
                    connection.close()
            self._end(code)

    def _end(self, code: int) -> None:
        if (alive := vars(self).pop("_alive", None)) is not None:  # Only the first ending counts.
            self.returncode = code
            os.close(alive)
            self._ended.set()

    def poll(self, flag: int = 0) -> int | None:
        """The exit code, or None while it runs."""
        return self.returncode

    def wait(self, timeout: float | None = None) -> int | None:
        """The exit code, or None after the timeout."""
        self._ended.wait(timeout)
        return self.returncode

    @shielded
    def terminate(self, number: int = signal.SIGTERM) -> None:
        """Stop it, and report the end that this signal would have given."""
        self._life.terminate()
        self._end(-number)

    def kill(self) -> None:
        """Stop it, as by SIGKILL."""
        self.terminate(signal.SIGKILL)

    def interrupt(self) -> None:
        """Stop it, as by SIGINT."""
        self.terminate(signal.SIGINT)

    def close(self) -> None:
        """Free the sentinel."""
        if (sentinel := vars(self).pop("sentinel", None)) is not None:
            os.close(sentinel)

    __del__ = close


def _exit_code_of(process: Any) -> int:
    try:
        process.run()
    except SystemExit as exit:
        if isinstance(exit.code, int | None):
            return exit.code or 0
        print(exit.code, file=sys.stderr)
        return 1
    except Exception as error:
        print(f"Process {process.name}:", file=sys.stderr)
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        return 1
    return 0
