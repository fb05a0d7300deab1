"""What one worker uses, measured from outside, where resource limits miss it: read-only memory, buffers, all files."""

from __future__ import annotations

import _socket
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, Protocol

from executor_sidecar.conversation.workspace import FilesError, walk
from executor_sidecar.frames import Failure, Outcome
from executor_sidecar.server.capacity import read

if TYPE_CHECKING:
    from executor_sidecar.server.capacity import Resource
    from executor_sidecar.wire.messages import Limits

_MAX_THREADS = 256
_MARGIN = 1.05
_MAX_HIDDEN_FILES = 2
_LEAST_MEMORY = 2 << 20  # The pages that any worker has copied from its zygote.
_COMPUTING_SECONDS = 0.02  # Of CPU time. Until then a run that wants a core may be about to wait.
_FIRST_SURVEY_SECONDS = 0.04  # Most runs have ended by then.
_STATUS_FIELDS = re.compile(rb"\n(RssAnon|VmPTE|VmSwap|Threads):\s*(\d+)")
_DELETED_MAPPINGS = re.compile(rb"^(?:\S+ ){4}(\d+) +(.*) \(deleted\)$", re.MULTILINE)  # The inode and the path.


class Process(Protocol):
    """A worker. `max_data_bytes` is its run's limit on top of what its zygote had loaded."""

    @property
    def pid(self) -> int: ...
    @property
    def work(self) -> str: ...
    @property
    def home(self) -> str: ...
    @property
    def max_data_bytes(self) -> int: ...


class Footprint:
    """A worker that hasn't run can't have grown, so a look at one that waits costs a single system call."""

    def __init__(self, worker: Process, limits: Limits, max_file_count: int) -> None:
        self.used: dict[Resource, int] = {"memory": 0, "disk": 0, "threads": 0}
        self.cores_wanted = 1  # Its threads that compute, or would if they had a core.
        self.is_computing = self.is_surveyed = False
        self.nice_level = 0
        self._worker = worker
        self._proc = f"/proc/{worker.pid}"
        self._limits = limits
        self._max_entries = 5 * max_file_count
        self._buffers = 0
        self._first_cpu: float | None = None
        self._cpu = self._cpu_at_survey = 0.0
        self._runnable_helpers = 0
        self._survey_due = time.monotonic() + _FIRST_SURVEY_SECONDS
        self._is_runnable = False

    def measure(self) -> Outcome | None:
        """Bring the figures up to date, and return the ending of a run that is past a limit."""
        try:
            cpu = time.clock_gettime(~self._worker.pid << 3 | 2)  # As clock_getcpuclockid(3) numbers that clock.
            ran, self._cpu, self._first_cpu = cpu - self._cpu, cpu, self._first_cpu or cpu
            if surveyed := cpu != self._cpu_at_survey and (began := time.monotonic()) >= self._survey_due:
                self._cpu_at_survey, self.is_surveyed, spent = cpu, True, time.thread_time()
                self._survey()
                self._survey_due = began + 10 * (time.thread_time() - spent)  # A tenth of our time, at most.
            outcome = self._check_process() if ran or surveyed else None
        except FilesError as error:
            return past_limit(str(error))
        except OSError:  # The worker has just ended.
            self.is_surveyed = True
            return None
        self.cores_wanted = max(self._is_runnable + self._runnable_helpers, int(ran > _COMPUTING_SECONDS))
        self.is_computing = self.cores_wanted > 0 and cpu - self._first_cpu > _COMPUTING_SECONDS
        return outcome

    def _check_process(self) -> Outcome | None:
        text = read(f"{self._proc}/status")
        status = {name: int(number) for name, number in _STATUS_FIELDS.findall(text)}
        self._is_runnable = b"\nState:\tR" in text
        self.used["threads"] = status.pop(b"Threads", 0)
        memory = (sum(status.values()) << 10) + self._buffers
        inherited = self._worker.max_data_bytes - self._limits.max_memory_bytes
        self.used["memory"] = max(_LEAST_MEMORY, memory - inherited)
        # The margin lets RLIMIT_DATA come first, with a MemoryError that the script can handle.
        if memory > self._worker.max_data_bytes * _MARGIN:
            return Outcome("OUT_OF_MEMORY", 137)
        if self.used["threads"] > _MAX_THREADS:
            return past_limit(f"a run may have {_MAX_THREADS} threads")
        return None

    def _survey(self) -> None:
        """Go through its threads, its descriptors and its files. Raises FilesError past a limit."""
        worker, limit = self._worker, self._limits.max_disk_bytes
        helpers = _helpers_of(worker.pid)
        self._runnable_helpers = sum(_state_of(worker.pid, thread) == b"R" for thread in helpers)
        # Once its first thread has ended, only the others show a process's memory and descriptors.
        if helpers and _state_of(worker.pid, worker.pid) == b"Z":
            self._proc = f"/proc/{worker.pid}/task/{min(helpers)}"
        held = {(status.st_dev, status.st_ino): status for status in _descriptors_of(self._proc)}.values()
        self._buffers = sum(_buffer_bytes().get(stat.S_IFMT(status.st_mode), 0) for status in held)
        unlinked = [status for status in held if stat.S_ISREG(status.st_mode) and not status.st_nlink]
        named = (status for directory in (worker.work, worker.home) for _, status in walk(directory))
        used = 0
        for entries, status in enumerate(chain(named, unlinked), 1):
            if (used := used + status.st_blocks * 512) > limit:
                raise FilesError(f"a run may keep {limit:,} bytes on disk (max_disk_bytes)")
            if entries > self._max_entries:
                raise FilesError(f"a run may keep {self._max_entries:,} files on disk (5 times max_file_count)")
        self.used["disk"] = used
        # Only root can learn the size of a deleted file that a mapping alone keeps, so their number is limited.
        maps, work = read(f"{self._proc}/maps"), os.fsencode(worker.work)
        deleted = _DELETED_MAPPINGS.findall(maps) if b" (deleted)\n" in maps else []
        mapped = {int(inode) for inode, path in deleted if path.startswith(work)}
        if len(mapped - {status.st_ino for status in unlinked}) > _MAX_HIDDEN_FILES:
            raise FilesError(f"a run may keep {_MAX_HIDDEN_FILES} deleted files through mappings alone")


def past_limit(message: str) -> Outcome:
    """The outcome of a run that is ended at a limit other than time or memory."""
    return Outcome("ERROR", 137, Failure("LimitError", message))


@cache
def _buffer_bytes() -> dict[int, int]:
    """By type of file. The kernel doesn't tell what a buffer holds, so each counts as full. None can be enlarged."""
    probe = _socket.socket(_socket.AF_UNIX)
    try:
        size = probe.getsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF)
    finally:
        probe.close()
    # The write that fills a socket may pass its size by half.
    return {stat.S_IFSOCK: size * 3 // 2, stat.S_IFIFO: 16 * os.sysconf("SC_PAGESIZE")}


def _helpers_of(pid: int) -> set[int]:
    return set(map(int, os.listdir(f"/proc/{pid}/task"))) - {pid}


def _state_of(pid: int, thread: int) -> bytes:
    try:
        return read(f"/proc/{pid}/task/{thread}/stat").rpartition(b") ")[2][:1]
    except OSError:
        return b""


def _descriptors_of(proc: str) -> Iterator[os.stat_result]:
    with suppress(OSError):
        for descriptor in os.listdir(f"{proc}/fd"):
            with suppress(OSError):
                yield os.stat(f"{proc}/fd/{descriptor}")
