"""Running a script with a caller's tests.

They are two steps of one session, so a script that exits can't skip the tests. A pass is the harness's
verdict, which it gives after the last test: an exit code or printed text is never taken for one.
"""

import ast
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources
from typing import Any, Self, TypeGuard

from codemode._util import source, steps
from codemode.agents.running import allowing
from codemode.client import Codemode
from codemode.errors import CodemodeError, InputError
from codemode.result import ExecutionResult, ScriptError, Status
from codemode.runs.sessions import SessionState

# The script may have taken the name of any built-in.
_STEP = """\
__builtins__.exec(_harness["source"], _harness)
result = _harness["run_tests"](_harness["tests"], _harness["names"], _harness["module"], __builtins__.globals())
"""
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_EXITED = ScriptError("SystemExit", "the code exited before the tests had all passed")


@dataclass(frozen=True)
class Tests:
    """The caller's tests for `solve`."""

    source: str
    names: list[str]
    """Its test functions and classes. The harness runs those that the source doesn't run itself."""
    module: str

    @classmethod
    def parse(cls, text: str, module: str) -> Self:
        """Refuse tests that no script could pass, or that any would."""
        if not isinstance(text, str):
            raise InputError(f"tests must be Python source in a string, not {type(text).__name__}")
        text = source.clean(text)
        try:
            tree = source.syntax_tree(text)
        except (SyntaxError, ValueError) as error:
            raise InputError(f"the tests aren't valid Python: {error}".replace("<codemode source>, ", "")) from None
        top_level = list(_module_scope(tree))
        for node in top_level:
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Compare):
                raise InputError(f"tests, line {node.lineno}: this comparison checks nothing; put `assert` before it")
        names = _test_names(tree)
        if not (names or any(isinstance(node, ast.Assert | ast.Raise | ast.Call) for node in top_level)):
            raise InputError("the tests check nothing: give assert statements, test_ functions or unittest classes")
        return cls(text, names, module)


def run_with_tests(
    client: Codemode, code: str, tests: Tests, libraries: list[str], allowed: list[str], **options: Any
) -> ExecutionResult:
    """One result for both steps, which share `timeout`."""
    with closing(SessionState(allowing(client, allowed), libraries)) as session:
        script = steps.run_for_caller(session.step(code, **options))
        if not script.success or script.session_lost:
            return replace(_failed(script, _EXITED) if script.success else script, session_lost=False)
        harness = {"source": _harness_source(), "tests": tests.source, "names": tests.names, "module": tests.module}
        testing = session.step(_STEP, inputs={"_harness": harness}, timeout=max(session.time_left, 0.001))
        try:
            checks = steps.run_for_caller(testing)
        except CodemodeError as lost:  # The script's calls have happened, so they must reach the caller.
            return _failed(script, ScriptError(type(lost).__name__, f"the tests couldn't run: {lost}"))
    both = replace(
        script,
        stdout=script.stdout + checks.stdout,
        stderr=script.stderr + checks.stderr,
        truncated=script.truncated or checks.truncated,
        tool_calls=script.tool_calls + checks.tool_calls,
        files=script.files | checks.files,
        images=script.images + checks.images,
        duration_ms=script.duration_ms + checks.duration_ms,
    )
    if checks.status is Status.TIMEOUT:
        error = ScriptError("TimeoutError", f"the script and its tests took more than {options['timeout']:g} s")
        return replace(both, status=checks.status, exit_code=checks.exit_code, error=error)
    if checks.error:  # Its line may be one of our step's.
        return replace(both, status=checks.status, exit_code=checks.exit_code, error=replace(checks.error, line=None))
    match checks.value:
        case {"failure": None}:
            return both
        case {"failure": [str(kind), str(message), int() | None as line, str(traceback)]}:
            return _failed(both, ScriptError(kind, message, line, traceback))
    return _failed(both, _EXITED)


def _failed(result: ExecutionResult, error: ScriptError) -> ExecutionResult:
    return replace(result, status=Status.ERROR, exit_code=1, error=error)


@cache
def _harness_source() -> str:
    return resources.files(__package__).joinpath("harness.py").read_text(encoding="utf-8")


def _module_scope(parent: ast.AST) -> Iterator[ast.AST]:
    """What runs as the file does: inside an `if` or a `try`, but not inside a definition."""
    pending = [parent]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _Function | ast.ClassDef):
            pending += reversed(list(ast.iter_child_nodes(node)))


def _test_names(tree: ast.Module) -> list[str]:
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    names: list[str] = []
    classes_with_tests: set[str] = set()
    for node in _module_scope(tree):
        if _is_test(node):
            if not (node.name in used and _required(node)):  # Otherwise a helper, which the tests give its arguments.
                _refuse_fixtures(node, is_method=False)
                names.append(node.name)
        elif isinstance(node, ast.ClassDef):
            methods = [member for member in node.body if _is_test(member)]
            if not (methods or classes_with_tests.intersection(map(ast.unparse, node.bases))):
                continue
            classes_with_tests.add(node.name)
            if node.bases or node.name.startswith("Test"):
                for method in methods:
                    _refuse_fixtures(method, is_method=True)
                names.append(node.name)
    return list(dict.fromkeys(names))


def _is_test(node: ast.AST) -> TypeGuard[_Function]:
    return isinstance(node, _Function) and node.name.startswith("test")


def _required(function: _Function) -> list[ast.arg]:
    return function.args.args[: len(function.args.args) - len(function.args.defaults)]


def _refuse_fixtures(function: _Function, *, is_method: bool) -> None:
    required = _required(function)[is_method:]
    supplied = any("pytest" not in ast.unparse(decorator) for decorator in function.decorator_list)  # As by mock.patch.
    if required and not supplied:
        raise InputError(
            f"tests, line {function.lineno}: {function.name} takes {required[0].arg!r}, "
            "and pytest's fixtures and parameters aren't available here"
        )
