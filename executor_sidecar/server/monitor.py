"""Watching from outside what resource limits miss: read-only memory, threads and the sum of all files."""

from __future__ import annotations

import os
import re
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from executor_sidecar.frames import Failure, Outcome
from executor_sidecar.server.workspace import FilesError, walk
from executor_sidecar.server.zygotes import Worker

if TYPE_CHECKING:
    from executor_sidecar.settings.executor import ExecutorSettings

_INTERVAL = 0.05
_MAX_THREADS = 256
_MARGIN = 1.05
_MAX_HIDDEN_FILES = 2
_STATUS_FIELDS = re.compile(rb"^(RssAnon|VmPTE|VmSwap|Threads):\s*(\d+)", re.MULTILINE)


class Watched(Protocol):
    worker: Worker

    def end(self, outcome: Outcome) -> None: ...
    def enforce_deadline(self) -> None: ...


class Monitor:
    def __init__(self, settings: ExecutorSettings, *, confined: bool) -> None:
        self._settings = settings
        self._confined = confined
        self._runs: set[Watched] = set()
        self._busy = threading.Event()
        threading.Thread(target=self._watch, name="monitor", daemon=True).start()

    def add(self, run: Watched) -> None:
        self._runs.add(run)
        if not self._busy.is_set():
            self._busy.set()

    def remove(self, run: Watched) -> None:
        self._runs.discard(run)

    def _watch(self) -> None:
        due: dict[Watched, float] = {}  # When to look at each run's disk again.
        while self._busy.wait():
            time.sleep(_INTERVAL)
            self._busy.clear()
            due = {run: due.get(run, 0) for run in self._runs.copy()}
            for run in due:
                self._busy.set()
                run.enforce_deadline()
                if self._confined and (outcome := self._inspect(run, due)):
                    run.end(outcome)

    def _inspect(self, run: Watched, due: dict[Watched, float]) -> Outcome | None:
        outcome = None
        with suppress(OSError):  # The worker has just ended.
            if outcome := self._check_process(run.worker):
                return outcome
            if (began := time.monotonic()) >= due[run]:
                outcome = self.check_disk(run.worker)
                due[run] = began + 10 * (time.monotonic() - began)  # A tenth of our time, at most.
        return outcome

    def _check_process(self, worker: Worker) -> Outcome | None:
        with open(f"/proc/{worker.pid}/status", "rb") as file:
            status = {name: int(number) for name, number in _STATUS_FIELDS.findall(file.read())}
        threads = status.pop(b"Threads", 0)
        # The margin lets RLIMIT_DATA come first, with a MemoryError that the script can handle.
        if sum(status.values()) << 10 > worker.max_data_bytes * _MARGIN:
            return Outcome("OUT_OF_MEMORY", 137)
        if threads > _MAX_THREADS:
            return _past_limit(f"a run may have {_MAX_THREADS} threads")
        return None

    def check_disk(self, worker: Worker) -> Outcome | None:
        max_entries = 5 * self._settings.max_file_count
        used = 0
        try:
            for entries, status in enumerate(_files_of(worker), 1):
                used += status.st_blocks * 512
                if used > self._settings.max_disk_bytes:
                    return _past_limit(
                        f"a run may keep {self._settings.max_disk_bytes:,} bytes on disk (max_disk_bytes)"
                    )
                if entries > max_entries:
                    return _past_limit(f"a run may keep {max_entries:,} files on disk (5 times max_file_count)")
        except FilesError as error:
            return _past_limit(str(error))
        return None


def _files_of(worker: Worker) -> Iterator[os.stat_result]:
    for directory in (worker.work, worker.home):
        for _, status in walk(directory):
            yield status
    unlinked = {}
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{worker.pid}/fd"):
            with suppress(OSError):
                status = os.stat(f"/proc/{worker.pid}/fd/{descriptor}")
                if stat.S_ISREG(status.st_mode) and status.st_nlink == 0:
                    unlinked[status.st_ino] = status
    yield from unlinked.values()
    # Only root can learn the size of a deleted file that a mapping alone keeps, so their number is limited.
    maps = Path(f"/proc/{worker.pid}/maps").read_bytes()
    mapped = re.findall(rb"(\d+) +%b.* \(deleted\)$" % re.escape(os.fsencode(worker.work)), maps, re.MULTILINE)
    if len(set(map(int, mapped)) - unlinked.keys()) > _MAX_HIDDEN_FILES:
        raise FilesError(f"a run may keep {_MAX_HIDDEN_FILES} deleted files through mappings alone")


def _past_limit(message: str) -> Outcome:
    return Outcome("ERROR", 137, Failure("LimitError", message))
