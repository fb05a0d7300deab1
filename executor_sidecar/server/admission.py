"""How many runs and sessions there may be, and the queue for the rest."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from executor_sidecar.server.refusals import RefusalError
from executor_sidecar.wire import executor_pb2 as pb

if TYPE_CHECKING:
    from executor_sidecar.settings.executor import ExecutorSettings

_OWN_MEMORY = 512 << 20  # The sidecar and its zygotes.
_MAX_DEPTH = 8
_QUIET_SECONDS = 0.005
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Admission:
    def __init__(self, settings: ExecutorSettings, directory: str) -> None:
        runs, sessions = default_capacity(_memory_for_workers(directory), settings.max_memory_bytes)
        self.max_running = settings.max_concurrent_runs or runs
        self.max_sessions = sessions if settings.max_sessions is None else settings.max_sessions
        self._settings = settings
        self._lock = threading.Lock()
        self._queue: deque[tuple[int, threading.Event]] = deque()  # With the limit that each waits under.
        self._running = self._sessions = 0
        self._last_left = 0.0
        self.draining = False

    @property
    def is_quiet(self) -> bool:
        """Whether runs come singly, with pauses between them."""
        return not self._running and time.monotonic() - self._last_left > _QUIET_SECONDS

    def enter(self, depth: int, abandoned: Callable[[], bool]) -> None:
        """Take a slot, first come first served. Each depth has more, since the runs above it may hold all theirs."""
        limit = self.max_running * (1 + min(depth, _MAX_DEPTH))
        with self._lock:
            self._refuse_if_draining()
            if self._running < limit:
                self._running += 1
                return
            if len(self._queue) >= self._settings.max_queued_runs:
                raise _full(f"{self._running} runs are under way and {len(self._queue)} queued (max_queued_runs)")
            self._queue.append((limit, turn := threading.Event()))
        deadline = time.monotonic() + self._settings.queue_timeout
        while not (turn.wait(0.05) or self.draining or abandoned() or time.monotonic() > deadline):
            pass
        with self._lock:
            if not turn.is_set():
                self._queue.remove((limit, turn))
                self._refuse_if_draining()
                raise _full(f"no slot came free in {self._settings.queue_timeout:g} s (queue_timeout)")

    def leave(self) -> None:
        self._last_left = time.monotonic()
        with self._lock:
            for limit, turn in self._queue:
                if self._running <= limit:
                    self._queue.remove((limit, turn))
                    turn.set()
                    return
            self._running -= 1

    def open_session(self) -> None:
        with self._lock:
            if self._sessions >= self.max_sessions:
                raise _full(f"{self._sessions} sessions are open, which is the limit (max_sessions)")
            self._sessions += 1

    def close_session(self) -> None:
        with self._lock:
            self._sessions -= 1

    def load(self) -> pb.Load:
        return pb.Load(
            running=self._running,
            queued=len(self._queue),
            sessions=self._sessions,
            max_running=self.max_running,
            max_sessions=self.max_sessions,
        )

    def _refuse_if_draining(self) -> None:
        if self.draining:
            raise RefusalError(grpc.StatusCode.UNAVAILABLE, "the executor is shutting down")


def default_capacity(memory: int, per_run: int) -> tuple[int, int]:
    """Runs and sessions that fit: two thirds for runs at their limit, the rest for sessions at a quarter."""
    workers = memory / per_run
    return max(1, min(64, int(workers * 2 / 3))), max(1, min(256, int(workers * 4 / 3)))


def _memory_for_workers(directory: str) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")]
    for path in map(Path, _CGROUP_LIMITS):
        if path.exists() and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    memory = min(limits)
    return memory - _OWN_MEMORY - min(_tmpfs_size(directory), memory // 2)


def _tmpfs_size(directory: str) -> int:
    """Files on a tmpfs are memory too."""
    device = os.stat(directory).st_dev
    for mount in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}" and " - tmpfs " in mount:
            usage = os.statvfs(directory)
            return usage.f_blocks * usage.f_frsize
    return 0


def _full(reason: str) -> RefusalError:
    return RefusalError(grpc.StatusCode.RESOURCE_EXHAUSTED, f"the executor is full: {reason}")
