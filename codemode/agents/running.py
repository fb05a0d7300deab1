"""One script, run in a working directory and reported as a process would be."""

import os
from collections.abc import Collection
from typing import Any

from codemode._util import steps
from codemode.agents.directory import copy_back, copy_in, with_line
from codemode.client import Codemode, host_of
from codemode.result import ExecutionResult, RunEvent, Status
from codemode.runs.host import Host
from codemode.runs.reporting import reported
from codemode.runs.run import run_once


def run_script(
    client: Codemode,
    code: str,
    *,
    directory: str | os.PathLike[str] | None = None,
    allowed_libraries: Collection[str] | None = None,
    **options: Any,
) -> ExecutionResult:
    """`options` are those of `build_request`."""
    result = run_allowing(client, allowed_libraries, code, files=copy_in(directory, client.config), **options)
    if directory is not None:
        copy_back(result, directory)
    return result


def run_allowing(client: Codemode, allowed: Collection[str] | None, code: str, **options: Any) -> ExecutionResult:
    """One run that may install the `allowed` libraries."""
    host = allowing(client, allowed)
    return steps.run_for_caller(reported(host, RunEvent(code), run_once(host, code, **options)))


def allowing(client: Codemode, libraries: Collection[str] | None) -> Host:
    """The client's side of a run that may install these libraries; None leaves the setting as it is."""
    host = host_of(client)
    if libraries is not None:
        host.config = host.config.model_copy(update={"allowed_libraries": list(libraries)})
    return host


def configured_libraries(client: Codemode) -> list[str] | None:
    """The setting allowed_libraries, where someone has set it. No default of ours may widen it."""
    return client.config.allowed_libraries if "allowed_libraries" in client.config.model_fields_set else None


def exit_code(result: ExecutionResult) -> int:
    """As a process would give it: never 0 for a run that didn't succeed."""
    return 0 if result.success else result.exit_code or 1


def explained_stderr(result: ExecutionResult, *, has_traceback: bool = False) -> str:
    """What the script wrote, then a traceback as Python prints it, or what ended the run."""
    error, stderr = result.error, result.stderr
    if result.status is Status.AWAITING_APPROVAL:
        names = ", ".join(sorted({call.name for call in result.pending}))
        return with_line(stderr, f"The script stopped at a call that needs approval ({names}); set an approver.")
    if error is None or error.type == "SystemExit":
        return stderr
    if error.traceback and not has_traceback:
        stderr = with_line(stderr, error.traceback)
    if not error.traceback or result.status not in (Status.ERROR, Status.REJECTED):
        return with_line(stderr, str(error))
    # The executor may have added advice to the message. It goes first, so that the last line stays Python's.
    last_line = error.traceback.rstrip().rpartition("\n")[2].removeprefix(f"{error.type}: ")
    advice = error.message.partition(f"{last_line}. ")[2]
    return f"{advice}\n{stderr}" if advice else stderr
