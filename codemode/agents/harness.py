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
from types import CodeType
from typing import Any

_TESTS, _SCRIPT = "<tests>", "<script>"
_STARTED = "__tests_started__"
_EXIT = re.compile(r"\b(exit|quit|SystemExit|main)\b")


def run_tests(tests: str, names: list[str], module: str, namespace: dict[str, Any]) -> dict[str, Any]:
    """The verdict: `failure` is None, or the fields of a ScriptError."""
    for alias in {"solution", module} - sys.stdlib_module_names:
        sys.modules[alias] = sys.modules["__main__"]
    started = namespace[_STARTED] = set[str]()
    linecache.cache[_TESTS] = (len(tests), None, [f"{line}\n" for line in tests.split("\n")], _TESTS)
    _flush_open_files(namespace)
    try:
        unittest_ran = _run_top_level(tests, namespace)
        for name in [name for name in names if name in namespace and name not in started]:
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


def _compile(tests: str) -> CodeType:
    """Each test function notes that it has started, so that those left over can be called, and none twice."""
    tree = ast.parse(tests, _TESTS)
    methods = {member for node in ast.walk(tree) if isinstance(node, ast.ClassDef) for member in node.body}
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name[:4] == "test" and node not in methods:
            (note,) = ast.parse(f"{_STARTED}.add({node.name!r})").body
            node.body.insert(ast.get_docstring(node) is not None, ast.increment_lineno(note, node.lineno - 1))
    code: CodeType = compile(tree, _TESTS, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    return code


def _run_top_level(tests: str, namespace: dict[str, Any]) -> bool:
    """Returns whether `unittest.main` has run. Only the tests themselves may end early."""
    try:
        _finish(eval(_compile(tests), namespace))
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
        _call(test)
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
        _call(method)


def _call(test: Any) -> None:
    outcome = _finish(test())
    if outcome is False:
        raise AssertionError(f"{test.__name__} returned False")
    if inspect.isgenerator(outcome):  # None of its body has run yet.
        list(outcome)


def _finish(value: object) -> object:
    return asyncio.run(value) if inspect.iscoroutine(value) else value


def _describe(error: BaseException) -> list[Any]:
    report = traceback.TracebackException.from_exception(error)
    while report.stack and report.stack[0].filename not in (_TESTS, _SCRIPT):
        del report.stack[0]
    lines = [frame.lineno for frame in report.stack if frame.filename == _SCRIPT]
    message = str(report)
    if isinstance(error, SystemExit):
        message = f"the code exited ({error.code!r}) before the tests had all passed"
    return [type(error).__name__, message, lines[-1] if lines else None, "".join(report.format())]
