"""From a Start to what a supervisor and a worker are told."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from msgspec import msgpack, structs

from executor_sidecar.conversation.orders import Ask, Claim, Preload
from executor_sidecar.conversation.refusals import RefusalError, invalid
from executor_sidecar.conversation.workspace import DiskFullError, FilesError, Workspace
from executor_sidecar.frames import Job, Kind, frames
from executor_sidecar.wire import PIECE_BYTES
from executor_sidecar.wire.messages import Limits, Start

if TYPE_CHECKING:
    from executor_sidecar.settings.executor import ExecutorSettings

_TENANT_LIMITS = ("max_concurrent_runs", "max_sessions")  # The executor's settings of these names are for all tenants.
_MAX_LABEL_LENGTH = 1000
_MAX_WHEELS = 250
_MAX_DEPTH = 8  # Runs that are nested deeper share this depth's slots.
# The first row that matches wins.
_PRELOADS: list[tuple[set[str], Preload]] = [
    ({"scipy", "seaborn", "sklearn"}, "science"),
    ({"matplotlib"}, "plots"),
    ({"numpy", "pandas"}, "frames"),
]
_HEAVY_IMPORT = re.compile(r"(?:import|from|,)[ \t]*(numpy|pandas|matplotlib|scipy|seaborn|sklearn)\b")


class Terms:
    """An executor's settings, as they bear on each run."""

    def __init__(self, settings: ExecutorSettings) -> None:
        self.settings = settings
        self._agree = lru_cache(64)(self._lower_of_each)

    def ask_for(self, start: Start, run: int, worker: int) -> Ask:
        """Check a run, and word the request for its place. `worker` is its session's, or 0. Raises RefusalError."""
        if start.env and any(not name or "=" in name or "\0" in name + value for name, value in start.env.items()):
            raise invalid("a name in env is empty or holds '=', or a name or value holds a NUL")
        if len(start.tenant) > _MAX_LABEL_LENGTH or len(start.wheels) > _MAX_WHEELS:
            raise invalid(f"a tenant may have {_MAX_LABEL_LENGTH:,} characters, and a run {_MAX_WHEELS} libraries")
        if len(start.code) > (limit := self.settings.max_code_length):
            reason = f"the code is {len(start.code):,} characters; the limit is {limit:,} (max_code_length)"
            raise RefusalError("REJECTED", reason)
        depth = start.depth and min(start.depth, _MAX_DEPTH)
        claim = Claim(start.tenant, depth, self._agree(start.limits), start.session and not worker, start.stored)
        label = start.correlation_id[:_MAX_LABEL_LENGTH]
        if worker:
            return Ask(run, claim, False, label, worker, "", False, [])
        if start.language == "JAVASCRIPT":
            return Ask(run, claim, False, label, 0, "", True, [])
        return Ask(
            run, claim, False, label, 0, _preload_for(start.code) or _preload_for_frames(start), False, start.wheels
        )

    def timeouts(self, start: Start, limits: Limits) -> tuple[float, float]:
        """The script's own seconds, and those with the time for a replay added."""
        wanted = start.timeout if start.timeout > 0 else self.settings.code_timeout
        replay = start.replay_time if start.replay_time > 0 else 0
        return min(wanted, limits.max_timeout), min(wanted + replay, limits.max_timeout)

    def _lower_of_each(self, asked: Limits) -> Limits:
        agreed = structs.asdict(asked)
        for name, wanted in agreed.items():
            if name not in _TENANT_LIMITS:
                ceiling = getattr(self.settings, name)
                agreed[name] = wanted if 0 < wanted < ceiling else ceiling
        return Limits(**agreed)


def _preload_for(code: str) -> Preload:
    """What to have loaded before this code runs. A wrong guess costs only time."""
    if "import" not in code:
        return ""
    imported = set(filter(_is_installed, _HEAVY_IMPORT.findall(code)))
    return next((preload for triggers, preload in _PRELOADS if imported & triggers), "")


def _preload_for_frames(start: Start) -> Preload:
    """A script that is given a frame needn't import pandas."""
    may_get_one = b"keep_frames" in start.dialect and (start.inputs or start.session or "tools" in start.code)
    return "frames" if may_get_one and _is_installed("pandas") else ""


@cache
def _is_installed(package: str) -> bool:
    try:
        return find_spec(package) is not None
    except ValueError:  # The application has put a stand-in in sys.modules.
        return True


def write_files(files: Iterable[tuple[str, Iterable[bytes]]], limits: Limits, workspace: Workspace) -> Iterator[int]:
    """Write a run's files, and yield the size of each piece when it is written. Raises RefusalError."""
    size = 0
    for count, (name, pieces) in enumerate(files, 1):
        if count > limits.max_file_count:
            raise invalid(f"there are more than {limits.max_file_count:,} files (max_file_count)")
        try:
            with workspace.create(name) as file:
                for piece in pieces:
                    if (size := size + len(piece)) > limits.max_files_bytes:
                        raise invalid(f"files are past the limit of {limits.max_files_bytes:,} bytes (max_files_bytes)")
                    file.write(piece)
                    yield len(piece)
        except DiskFullError as error:
            raise RefusalError("RESOURCE_EXHAUSTED", f"the executor's disk is full: {error}") from None
        except FilesError as error:
            raise invalid(str(error)) from None


def check_prelude(inputs_size: int, clock_size: int, limits: Limits) -> None:
    """Raise RefusalError if a run's inputs, or the clock readings that it repeats, are too large."""
    room = limits.max_value_bytes - inputs_size
    if room < -1024 or room - clock_size < -32 * PIECE_BYTES:
        raise invalid(f"inputs are past the limit of {limits.max_value_bytes:,} bytes (max_value_bytes)")


def opening_frames(start: Start, limits: Limits, timeout: float) -> list[bytes | memoryview]:
    """The frames that start a run in its worker. Raises RefusalError."""
    job = Job(
        code=start.code,
        language=start.language,
        env=start.env,
        seed=start.seed or os.urandom(32),
        session=start.session,
        max_value_bytes=limits.max_value_bytes,
        max_tool_calls=limits.max_tool_calls,
        timeout=timeout,
        stored=start.stored,
        hurried=start.hurried,
        looks_ahead=start.looks_ahead,
        dialect=start.dialect,
    )
    opening = []
    if start.inputs or start.clock:
        check_prelude(len(start.inputs), sum(map(len, start.clock)), limits)
        opening += frames(Kind.INPUTS, start.inputs) if start.inputs else []
        opening += [frame for readings in start.clock for frame in frames(Kind.CLOCK, readings)]
    return opening + frames(Kind.JOB, msgpack.encode(job))
