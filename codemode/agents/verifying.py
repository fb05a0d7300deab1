"""Running a script with a caller's tests.

They are two steps of one session, so a script that exits can't skip the tests. A pass is the harness's
verdict, which it gives after the last test: an exit code or printed text is never taken for one.
"""

import ast
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources
from typing import Any, Self

from codemode.agents import calling
from codemode.agents.running import allowing
from codemode.client import Codemode
from codemode.core import source
from codemode.errors import CodemodeError, InputError
from codemode.result import ExecutionResult, ScriptError, Status

# The script may have taken the name of any built-in.
_STEP = """\
__builtins__.exec(_harness["source"], _harness)
result = _harness["run_tests"](_harness["tests"], _harness["uncalled"], __builtins__.globals())
"""
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_EXITED = ScriptError("SystemExit", "the code exited before the tests had all passed")


@dataclass(frozen=True)
class Tests:
    source: str
    uncalled: list[str]
    """The test functions and classes that the source defines and never uses."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Refuse tests that no script could pass, or that any would."""
        if not isinstance(text, str):
            raise InputError(f"tests must be Python source in a string, not {type(text).__name__}")
        text = source.clean(text)
        try:
            tree = source.syntax_tree(text)
        except (SyntaxError, ValueError) as error:
            raise InputError(f"the tests aren't valid Python: {error}".replace("<codemode source>, ", "")) from None
        bases = {base for node in ast.walk(tree) if isinstance(node, ast.ClassDef) for base in node.bases}
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in bases}
        uncalled = [
            node
            for node in tree.body
            if (isinstance(node, _Function) and node.name.startswith("test") and node.name not in used)
            or (isinstance(node, ast.ClassDef) and _methods(node) and (node.bases or node.name.startswith("Test")))
        ]
        for node in uncalled:
            for function in _methods(node) if isinstance(node, ast.ClassDef) else [node]:
                _refuse_fixtures(function, is_method=function is not node)
        if not uncalled and all(map(_only_defines, tree.body)):
            raise InputError("the tests check nothing: give assert statements, test_ functions or unittest classes")
        return cls(text, [node.name for node in uncalled])


def run_with_tests(
    client: Codemode, code: str, tests: Tests, libraries: list[str], allowed: list[str], **options: Any
) -> ExecutionResult:
    """One result for both steps, which share `timeout`."""
    with client.session(libraries=libraries) as session:
        first = allowing(session._prepare(code, None, None, options), allowed)
        script = calling.perform(first, session._take_turn)
        if not script.success or script.session_lost:
            return replace(_failed(script, _EXITED) if script.success else script, session_lost=False)
        harness = {"source": _harness_source(), "tests": tests.source, "uncalled": tests.uncalled}
        rest = {"inputs": {"_harness": harness}, "timeout": max(first.time_left(), 0.001)}
        try:
            checks = calling.perform(session._prepare(_STEP, None, None, rest), session._take_turn)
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


def _methods(node: ast.ClassDef) -> list[_Function]:
    return [member for member in node.body if isinstance(member, _Function) and member.name.startswith("test")]


def _refuse_fixtures(function: _Function, *, is_method: bool) -> None:
    required = function.args.args[is_method : len(function.args.args) - len(function.args.defaults)]
    supplied = any("pytest" not in ast.unparse(decorator) for decorator in function.decorator_list)  # As by mock.patch.
    if required and not supplied:
        raise InputError(
            f"tests, line {function.lineno}: {function.name} takes {required[0].arg!r}, "
            "and pytest's fixtures and parameters aren't available here"
        )


def _only_defines(node: ast.stmt) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, _Function | ast.ClassDef | ast.Import | ast.ImportFrom)
