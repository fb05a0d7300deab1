"""What to tell the host about how a run ended."""

import re
import signal
from contextlib import suppress
from pathlib import Path

from executor_sidecar.frames import Failure, Outcome
from executor_sidecar.wire import executor_pb2 as pb

# Rust, C++ and Node.js abort when an allocation fails.
_ALLOCATION_FAILED = re.compile(rb"memory allocation|out of memory|bad_alloc|allocation failed|\bOOM\b", re.IGNORECASE)


def crash(message: str, exit_code: int = 137) -> Outcome:
    return Outcome("CRASHED", exit_code, Failure("Crash", message))


def outcome_of_exit(code: int | None, stderr: bytes, *, oom_killer_ran: bool) -> Outcome:
    """The outcome of a worker whose link closed without a report. `code` is None if it still runs."""
    if code is None:
        return crash("the script closed the descriptor that connects it to the executor")
    if code == 0:
        return Outcome()
    exit_code = code if code > 0 else 128 - code
    if _ALLOCATION_FAILED.search(stderr) or (code == -signal.SIGKILL and oom_killer_ran):
        return Outcome("OUT_OF_MEMORY", exit_code)
    if code > 0:
        return Outcome("ERROR", code, Failure("SystemExit", f"the script exited with code {code}"))
    return crash(f"the process was ended by signal {-code} ({signal.strsignal(-code)})", exit_code)


class OomKills:
    """The kernel doesn't say who sent a SIGKILL, but it counts those that it sent for memory."""

    def __init__(self) -> None:
        self._seen = self._count()

    def one_more(self) -> bool:
        happened = self._count() > self._seen
        self._seen += happened
        return happened

    @staticmethod
    def _count() -> int:
        with suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
                return int(found[1])
        return 0


def finished(outcome: Outcome, *, timeout: float, max_memory_bytes: int, session_alive: bool) -> pb.Finished:
    error = outcome.error or Failure("", "")
    exit_code = outcome.exit_code & 0xFF
    if outcome.status == "TIMEOUT":
        error.type, error.message = "TimeoutError", f"the run took more than its limit of {timeout:g} s"
        exit_code = 124  # As timeout(1) reports it.
    elif outcome.status == "OUT_OF_MEMORY":
        limit = f"the run needed more than its {max_memory_bytes >> 20:,} MiB of memory (max_memory_bytes)"
        error.type, error.message = "MemoryError", f"{limit}: {error.message}".removesuffix(": ")
    message = pb.Finished(status=outcome.status, exit_code=exit_code, session_alive=session_alive)
    message.variables.extend(outcome.variables)
    message.value_note = outcome.value_note
    if outcome.status != "OK":
        line = error.line if 0 <= error.line < 2**32 else 0
        message.error.CopyFrom(pb.Error(type=error.type, message=error.message, line=line, traceback=error.traceback))
    return message
