"""Runs a caller's tests inside the sandbox, after the script and among its globals.

The host never imports this file. It sends the text, so this may use the standard library alone.
"""

import ast
import asyncio
import inspect
import io
import linecache
import re
import sys
import traceback
from contextlib import suppress
from typing import Any

_TESTS, _SCRIPT = "<tests>", "<script>"
_EXIT = re.compile(r"\b(exit|quit|SystemExit|main)\b")


def run_tests(tests: str, uncalled: list[str], namespace: dict[str, Any]) -> dict[str, Any]:
    """The verdict: `failure` is None, or the fields of a ScriptError. `uncalled` are tests that nothing calls."""
    sys.modules["solution"] = sys.modules["__main__"]
    linecache.cache[_TESTS] = (len(tests), None, [f"{line}\n" for line in tests.split("\n")], _TESTS)
    _flush_open_files(namespace)
    try:
        unittest_ran = _run_top_level(tests, namespace)
        for name in uncalled:
            if failure := _run_test(namespace[name], unittest_ran):
                return {"failure": failure}
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        return {"failure": _describe(error)}
    finally:
        _flush_open_files(namespace)
    return {"failure": None}


def _flush_open_files(namespace: dict[str, Any]) -> None:
    """As the end of the script would have."""
    for value in list(namespace.values()):
        if isinstance(value, io.IOBase):
            with suppress(OSError, ValueError):
                value.flush()


def _run_top_level(tests: str, namespace: dict[str, Any]) -> bool:
    """Returns whether `unittest.main` has run. Only the tests themselves may end early."""
    try:
        _finish(eval(compile(tests, _TESTS, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace))
    except SystemExit as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = [frame for frame in frames if frame.filename == _TESTS][-1]
        if error.code or any(frame.filename == _SCRIPT for frame in frames) or not _EXIT.search(last.line or ""):
            raise
        return frames[-1].filename.endswith("unittest/main.py")
    return False


def _run_test(test: Any, unittest_ran: bool) -> list[Any] | None:
    unittest = sys.modules.get("unittest")
    if not isinstance(test, type):
        _finish(test())
    elif not (unittest and issubclass(test, unittest.TestCase)):
        for name in filter(lambda name: name.startswith("test"), dir(test)):
            _run_method(test(), name)
    elif not unittest_ran:
        outcome = unittest.TestResult()
        unittest.defaultTestLoader.loadTestsFromTestCase(test).run(outcome)
        if not outcome.wasSuccessful():
            problems = outcome.errors + outcome.failures
            report = "".join(f"{case}\n{text}" for case, text in problems)
            return ["AssertionError", f"{len(problems)} of {outcome.testsRun} tests failed", None, report]
    return None


def _run_method(instance: Any, name: str) -> None:
    if callable(method := getattr(instance, name)):
        if set_up := getattr(instance, "setup_method", None):
            set_up(*[method][: len(inspect.signature(set_up).parameters)])
        _finish(method())


def _finish(value: object) -> None:
    if inspect.iscoroutine(value):
        asyncio.run(value)


def _describe(error: BaseException) -> list[Any]:
    report = traceback.TracebackException.from_exception(error)
    while report.stack and report.stack[0].filename not in (_TESTS, _SCRIPT):
        del report.stack[0]
    lines = [frame.lineno for frame in report.stack if frame.filename == _SCRIPT]
    message = str(report)
    if isinstance(error, SystemExit):
        message = f"the code exited ({error.code!r}) before the tests had all passed"
    return [type(error).__name__, message, lines[-1] if lines else None, "".join(report.format())]
