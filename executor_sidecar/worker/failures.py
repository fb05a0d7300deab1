"""Turning a script's exception into an outcome, with the script's own lines and none of our frames."""

import errno
import os
import re
import socket
import sys
import traceback

from executor_sidecar.frames import Failure, Outcome
from executor_sidecar.worker.bridge import ToolError
from executor_sidecar.worker.validation import RejectedError

OUR_FILES = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MAX_TEXT = 32_000
_REFUSAL = (
    "The sandbox refused this. A script has no network, starts no processes (use threads) and reaches "
    "no files outside its working directory (use relative paths); call the host's functions through `tools`."
)
_ELSEWHERE = (
    "Use the working directory, by a relative path such as 'out.csv': the run's files are there, "
    "and those written there are returned."
)
_NOT_INSTALLED = "A script can't install packages; the application names them in the run's `libraries`."
# Where notebooks and other sandboxes keep a user's files.
_USUAL_FOLDER = re.compile(r"""[\s'"(]/(mnt|content|data|home|kaggle|outputs?|workspace|Users)\b""")
_MAX_FILES_NAMED = 10


class TimeLimitReached(BaseException):
    """Raised in the script at its deadline. `except Exception` doesn't catch it."""

    __module__ = "builtins"


def rejection(error: BaseException) -> Outcome:
    """The outcome of code that was refused or didn't compile."""
    if isinstance(error, RejectedError):
        return Outcome("REJECTED", 1, Failure("ValidationError", _cut(str(error)), error.line))
    message, line = (error.msg, error.lineno or 0) if isinstance(error, SyntaxError) else (str(error), 0)
    text = "".join(traceback.format_exception_only(error))
    message = message or "the code is too complex to compile"
    return Outcome("REJECTED", 1, Failure(type(error).__name__, _cut(message), max(line, 0), _cut(text)))


def outcome_of(error: BaseException, script_files: list[str]) -> Outcome:
    if isinstance(error, SystemExit):
        return _exit_outcome(error, script_files)
    failure = _describe(error, script_files)
    if isinstance(error, TimeLimitReached):
        return Outcome("TIMEOUT", 1, failure)
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return Outcome("OUT_OF_MEMORY", 1, failure)
    if _was_refused(error):
        failure.message += f". {_REFUSAL}"
    elif _looked_elsewhere(error, failure):
        failure.message += f". {_ELSEWHERE}{_files_at_hand()}"
    elif isinstance(error, ModuleNotFoundError) and _is_a_package(error.name):
        failure.message += f". {_NOT_INSTALLED}"
    elif isinstance(error, OSError) and error.errno == errno.EFBIG:
        failure.message += ". The file is past the run's limit (max_disk_bytes)."
    return Outcome("ERROR", 130 if isinstance(error, KeyboardInterrupt) else 1, failure)


def _exit_outcome(error: SystemExit, script_files: list[str]) -> Outcome:
    code = error.code or 0 if isinstance(error.code, int | None) else 1
    if not isinstance(error.code, int | None):
        print(error.code, file=sys.stderr)
    if code & 0xFF == 0:
        return Outcome()
    failure = _describe(error, script_files)
    if isinstance(error.code, int):
        failure.message = f"the script exited with code {code}"
    failure.traceback = ""
    return Outcome("ERROR", code & 0xFF, failure)


def _describe(error: BaseException, script_files: list[str]) -> Failure:
    report = traceback.TracebackException.from_exception(error)
    pending = [report]
    while pending:
        part = pending.pop()
        part.stack[:] = _without_our_frames(part.stack, script_files)
        pending += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    lines = [frame.lineno or 0 for frame in report.stack if frame.filename in script_files[-1:]]
    name = next(kind.__name__ for kind in type(error).__mro__ if not kind.__name__.startswith("_"))
    return Failure(name, _cut(str(report)), lines[-1] if lines else 0, _cut("".join(report.format())))


def _without_our_frames(stack: traceback.StackSummary, script_files: list[str]) -> list[traceback.FrameSummary]:
    """Drop our frames, the library frames that lead from ours to the script, and those that ours end in."""
    scripted = [index for index, frame in enumerate(stack) if frame.filename in script_files]
    ours = [index for index, frame in enumerate(stack) if frame.filename.startswith(OUR_FILES)]
    first = scripted[0] if scripted and ours and ours[0] == 0 else 0
    bridge = (index for index in ours if stack[index].filename.endswith("bridge.py"))
    return [frame for frame in stack[first : next(bridge, None)] if not frame.filename.startswith(OUR_FILES)]


def _was_refused(error: BaseException | None) -> bool:
    for _ in range(10):
        if error is None or isinstance(error, ToolError):
            return False
        if isinstance(error, socket.gaierror) or (isinstance(error, PermissionError) and error.errno):
            return True
        error = error.__cause__ or error.__context__
    return False


def _looked_elsewhere(error: BaseException, failure: Failure) -> bool:
    """Whether a path was missing because it lies outside the run's directories."""
    if isinstance(error, ToolError):
        return False
    if isinstance(error, FileNotFoundError) and isinstance(error.filename, str):
        own = os.path.expanduser("~").removesuffix(".home")  # The working directory, and the start of the other.
        return os.path.isabs(error.filename) and not error.filename.startswith(own)
    # Libraries such as pandas, DuckDB and sqlite3 have errors of their own, and some don't name the path.
    is_about_files = isinstance(error, OSError) or failure.type in ("FileCreateError", "IOException")
    if "unable to open database" in failure.message:
        return bool(_USUAL_FOLDER.search(failure.traceback.replace('File "', "")))
    return is_about_files and bool(_USUAL_FOLDER.search(failure.message))


def _files_at_hand() -> str:
    try:
        names = sorted(os.listdir())
    except OSError:
        return ""
    more = ", ..." if len(names) > _MAX_FILES_NAMED else ""
    return f" It holds {', '.join(map(repr, names[:_MAX_FILES_NAMED]))}{more}." if names else ""


def _is_a_package(name: str | None) -> bool:
    return name is not None and "." not in name and name != "tools" and name not in sys.stdlib_module_names


def _cut(text: str) -> str:
    if len(text) > _MAX_TEXT:
        half = _MAX_TEXT // 2
        text = f"{text[:half]}\n[... {len(text) - _MAX_TEXT:,} characters dropped ...]\n{text[-half:]}"
    return text.encode(errors="backslashreplace").decode()
