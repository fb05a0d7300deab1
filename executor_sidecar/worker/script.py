"""Compiling and running code as `__main__`."""

import ast
import asyncio
import builtins
import contextvars
import inspect
import sys
import threading
import types
from contextlib import suppress
from typing import Any, TypeVar

from executor_sidecar.worker import awaiting, drawing, garbage, own_source, rewriting, shapes
from executor_sidecar.worker.bridge import Bridge, ToolError
from executor_sidecar.worker.failures import TimeLimitReached
from executor_sidecar.worker.plan import Plan
from executor_sidecar.worker.tools import Tools
from executor_sidecar.worker.validation import Validator

NO_VALUE: Any = object()
_REPLACED_MAIN = sys.modules["__main__"]  # Its frames are still below us.
_T = TypeVar("_T")


class Script:
    """The `__main__` module of a worker. Rewritten code reaches this object's helpers as a built-in."""

    awaitable = staticmethod(awaiting.awaitable)
    scheduler = staticmethod(awaiting.scheduler)
    starter = staticmethod(awaiting.starter)

    def __init__(self, plan: Plan, bridge: Bridge) -> None:
        self._validator = Validator(plan)
        sys.modules["__main__"] = main = types.ModuleType("__main__")
        self.globals = vars(main)
        self.globals["__builtins__"] = builtins
        self._bridge = bridge
        self._tools = Tools(bridge)
        self.files: list[str] = []  # One name a step.
        self.source = own_source.OwnSource()
        self._statements: list[ast.stmt] = []
        self._earlier_ids: dict[str, int] = {}
        self._uses_tools = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._earlier_result = self._final_expression = NO_VALUE
        setattr(builtins, rewriting.HELPERS, self)
        builtins.ToolError = ToolError  # type: ignore[attr-defined]  # Where pickle looks for it.

    def compile_verbatim(self, source: str) -> types.CodeType:
        sys.argv = ["-c"]
        for name in ("tools", "display"):  # Left by the rehearsal.
            vars(builtins).pop(name, None)
        self.files.append("<string>")
        return compile(source, "<string>", "exec", dont_inherit=True)

    def compile(self, source: str, inputs: dict[str, Any]) -> types.CodeType:
        if not self.files:
            sys.argv = [own_source.FILE]
            builtins.tools = self._tools  # type: ignore[attr-defined]  # What `del tools` falls back on.
            builtins.display = drawing.display  # type: ignore[attr-defined]
            self.globals.update(tools=self._tools, ToolError=ToolError, __file__=own_source.FILE)
        self.globals.update(inputs)
        self._earlier_result, self._final_expression = self.globals.get("result", NO_VALUE), NO_VALUE
        filename = f"<step {len(self.files) + 1}>" if self.files else "<script>"
        self.files.append(filename)
        self.source.add(filename, source)
        self._earlier_ids = dict(zip(self.globals, map(id, self.globals.values()), strict=False))

        tree = _parse(source, filename)
        self._validator.check(tree, source)
        self._statements = tree.body if "result" in source else []
        if "IPython" in source:
            from executor_sidecar.worker import ipython_display

            ipython_display.redirect_imports(tree)
        if "pytest.main" in source:
            own_source.prepare_for_pytest(tree, source)
        self._uses_tools = self._uses_tools or "tools" in source
        if self._uses_tools and ("async" in source or "await" in source):
            rewriting.overlap_tool_calls(tree)
        if self._earlier_result is not NO_VALUE or "global" in source:
            rewriting.note_assignments_to_result(tree)
        if self._bridge.look_ahead:
            self._bridge.look_ahead.guard_decisions(tree, self)
        rewriting.keep_final_expression(tree)
        code: types.CodeType = compile(tree, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        self.source.write(filename, source)
        return code

    def run(self, code: types.CodeType) -> None:
        if not code.co_flags & inspect.CO_COROUTINE:
            exec(code, self.globals)
            return
        if self._loop is None:  # One loop for a whole session, as its tasks and locks belong to it.
            self._loop = asyncio.new_event_loop()
        task = self._loop.create_task(eval(code, self.globals), context=contextvars.copy_context())
        try:
            self._loop.run_until_complete(task)
        finally:
            task.cancel()  # An interrupted step mustn't go on during the next.
            task.add_done_callback(lambda task: task.cancelled() or task.exception())

    def run_verbatim(self, code: types.CodeType) -> None:
        """An error goes to sys.excepthook. On Python 3.11, only that adds "Did you mean"."""
        try:
            exec(code, self.globals)
        except (SystemExit, TimeLimitReached):
            raise
        except BaseException as error:
            frames = error.__traceback__.tb_next if error.__traceback__ else None
            sys.excepthook(type(error), error.with_traceback(frames), frames)
            raise

    @property
    def has_lost_tools(self) -> bool:
        return self.globals.get("tools", self._tools) is not self._tools

    def result(self) -> Any:
        """The `result` that this step assigned, or NO_VALUE."""
        result = self.globals.get("result", NO_VALUE)
        return NO_VALUE if result is self._earlier_result else result

    def final_expression(self) -> Any:
        """The value of this step's last statement, or NO_VALUE."""
        return NO_VALUE if self._final_expression is None else self._final_expression

    def means_result_as_value(self) -> bool:
        """A script that goes on to use `result`, and ends on something else, has it as a variable of its own."""

        def uses(statements: list[ast.stmt], kind: type[ast.expr_context]) -> bool:
            nodes = (node for statement in statements for node in ast.walk(statement))
            return any(isinstance(n, ast.Name) and n.id == "result" and isinstance(n.ctx, kind) for n in nodes)

        ends_on_it = uses(self._statements[-1:], ast.Store) or self._final_expression is self.result()
        return ends_on_it or not uses(self._statements, ast.Load)

    def describe_variables(self) -> list[str]:
        """The variables that this step set, with their shapes."""
        earlier = self._earlier_ids
        return shapes.describe(
            {
                name: item
                for name, item in self.globals.copy().items()
                if earlier.get(name) != id(item) and name.isidentifier()
            }
        )

    def keep(self, value: object) -> None:
        self._final_expression = value

    def assigned(self, value: _T) -> _T:
        self._earlier_result = NO_VALUE
        return value

    def join_threads(self) -> None:
        if threading.active_count() > 1:
            threading._shutdown()  # type: ignore[attr-defined]

    def release(self) -> None:
        """Drop the script's objects, newest first, so that files left open are flushed."""
        threading.excepthook = lambda arguments: None  # Daemon threads are about to lose their globals.
        self._final_expression = None
        for name in reversed(list(self.globals)):
            self.globals.pop(name, None)
        garbage.collect()


def _parse(source: str, filename: str) -> ast.Module:
    with suppress(SyntaxError):
        return ast.parse(source, filename)
    from executor_sidecar.worker import magics

    return magics.parse(source, filename)
