"""What to tell the host about how a run ended."""

import re
import signal

from executor_sidecar.conversation.refusals import RefusalError
from executor_sidecar.frames import Failure, Outcome
from executor_sidecar.wire import messages
from executor_sidecar.wire.messages import Finished, Limits, Usage

_TIMED_OUT = 124  # As timeout(1) reports it.
# Rust, C++ and Node.js abort when an allocation fails.
_ALLOCATION_FAILED = re.compile(rb"memory allocation|out of memory|bad_alloc|allocation failed|\bOOM\b", re.IGNORECASE)


def crash(message: str, exit_code: int = 137) -> Outcome:
    """The outcome of a run that ended in a way no script should."""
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


def finished(outcome: Outcome, timeout: float, limits: Limits, usage: Usage, *, session_alive: bool) -> Finished:
    """A run's last message. The outcome may be a script's forgery, so its numbers are brought into range."""
    exit_code, failure = outcome.exit_code & 0xFF, None
    if outcome.status != "OK":
        error = outcome.error or Failure("", "")
        line = error.line if 0 <= error.line < 2**32 else 0
        failure = messages.Failure(error.type, error.message, line, error.traceback)
        if outcome.status == "TIMEOUT":
            failure.type, failure.message = "TimeoutError", f"the run took more than its limit of {timeout:g} s"
            exit_code = _TIMED_OUT
        elif outcome.status == "OUT_OF_MEMORY" and error.type == "SharedMemory":  # It was ended for others' sake.
            failure.type = "MemoryError"
        elif outcome.status == "OUT_OF_MEMORY":
            limit = f"the run needed more than its {limits.max_memory_bytes >> 20:,} MiB of memory (max_memory_bytes)"
            failure.type, failure.message = "MemoryError", f"{limit}: {error.message}".removesuffix(": ")
    return Finished(outcome.status, exit_code, failure, session_alive, usage, outcome.variables, outcome.value_note)


def rejected(refusal: RefusalError, *, session_alive: bool) -> Finished:
    """The last message of a run that was refused, in a conversation that goes on."""
    kind = "ValidationError" if refusal.code == "REJECTED" else refusal.code
    return Finished("REJECTED", 1, messages.Failure(kind, str(refusal)), session_alive)


def stopped(*, session_alive: bool) -> Finished:
    """The last message of a run that was stopped before its script had started."""
    failure = messages.Failure("TimeoutError", "the run was stopped before it began")
    return Finished("TIMEOUT", _TIMED_OUT, failure, session_alive)
