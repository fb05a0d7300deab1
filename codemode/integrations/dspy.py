"""Codemode as the interpreter of `dspy.RLM` and `dspy.Flex`."""

# DSPy's with_callbacks is hinted to take a FunctionType, which mypy takes no method for.
# mypy: disable-error-code="type-var"

import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self

from codemode._util import threads
from codemode._util.extras import needing
from codemode.client import Codemode, describe
from codemode.errors import CodemodeError
from codemode.integrations.lending import check_options
from codemode.integrations.repl.editing import SYNTAX_ERRORS, without_first_line
from codemode.integrations.repl.session import Function, Repl
from codemode.result import Status

with needing("dspy"):
    from dspy.primitives.code_interpreter import CodeExecutionError, CodeInterpreterError, FinalOutput
    from dspy.utils.callback import BaseCallback, with_callbacks

__all__ = ["CodemodeInterpreter", "interpreter_factory"]

_RUNNING = (
    "Code runs as real CPython in a sandbox, with no network and no subprocess. Variables, imports and files are "
    "kept from one step to the next. The provided tools and SUBMIT are global functions."
)
_PRELUDE = 'if "__dspy_guest_spec" in globals(): '  # How the line begins that RLM puts before each step.


def interpreter_factory(
    client: Codemode, tool_filter: Iterable[str] | None = None, *, timeout: float | None = None
) -> Callable[[], "CodemodeInterpreter"]:
    """For `dspy.RLM(..., interpreter_factory=)` or `dspy.configure`. The options are those of `CodemodeInterpreter`."""
    names = check_options(client, tool_filter, timeout)

    def factory() -> CodemodeInterpreter:  # A function, since DSPy's optimizers deep-copy their modules.
        return CodemodeInterpreter(client, names, timeout=timeout)

    factory.execution_instructions = describe(client, names, session=True, opening=_RUNNING)  # type: ignore[attr-defined]
    return factory


class CodemodeInterpreter:
    """A `dspy.CodeInterpreter` over one session.

    Args:
        tool_filter: Which of the client's own tools the code may call through `tools`. None means all.
        timeout: Seconds for each step. Sub-queries of a model count, so the default is the executor's ceiling.
        tools, output_fields, callbacks: As in DSPy's own interpreters. Each may be changed between steps.
    """

    def __init__(
        self,
        client: Codemode,
        tool_filter: Iterable[str] | None = None,
        *,
        timeout: float | None = None,
        tools: dict[str, Callable[..., Any]] | None = None,
        output_fields: list[dict[str, Any]] | None = None,
        callbacks: list[BaseCallback] | None = None,
    ) -> None:
        names = check_options(client, tool_filter, timeout)
        self.tools = dict(tools or {})
        self.output_fields = output_fields
        self.callbacks = list(callbacks or [])
        self._client = client
        self._repl = Repl(client, names, finish="SUBMIT", timeout=timeout or math.inf)
        self._defined: object = None
        self._ended = False

    @with_callbacks
    def start(self) -> None:
        """Start the worker now. The first step would otherwise do it."""
        with self._ready():
            self._repl.start()

    def provide_dspy(self) -> None:
        """Sub-agents import dspy in the sandbox. Without it there, DSPy doesn't offer them to the model."""
        with self._ready():
            if "dspy" not in self._client.packages():
                raise CodeExecutionError("dspy isn't installed in the executor; add it to its image")

    @with_callbacks
    def execute(self, code: str, variables: dict[str, Any] | None = None) -> Any:
        """Run one step. Gives a `FinalOutput` after `SUBMIT`, else its final expression, else what it printed."""
        variables = dict(variables or {})
        if "tools" in variables:  # A run's inputs can't take this name, but a signature's fields can.
            self._repl.assign({"tools": variables.pop("tools")})
        with self._ready():
            step = self._repl.run(code, variables)
        result = step.result
        self._ended |= result.session_lost
        if step.finished:
            return FinalOutput(step.answer)
        if result.session_lost:  # DSPy asks that an interpreter never starts again unnoticed.
            raise CodeInterpreterError(result.text)
        if result.error:
            if _PRELUDE in code:
                step = replace(step, result=replace(result, error=without_first_line(result.error)))
            is_syntax = result.status is Status.REJECTED and result.error.type in SYNTAX_ERRORS
            raise (SyntaxError if is_syntax else CodeExecutionError)(step.text)
        return (result.stdout + result.stderr).rstrip("\n") or None if result.value is None else result.value

    __call__ = execute

    @with_callbacks
    def invoke_tool(self, tool_name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Call one of `tools` for the script."""
        return threads.settle(self.tools[tool_name](*args, **kwargs))

    @with_callbacks
    def shutdown(self) -> None:
        """End the worker, for good. The client stays open."""
        self._ended = True
        self._repl.close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()

    @contextmanager
    def _ready(self) -> Iterator[None]:
        """Notices changed tools and fields, and reports our errors as the kind that DSPy expects."""
        if self._ended:
            raise CodeInterpreterError("this interpreter was shut down, or its session was lost; make a new one")
        fields = [field["name"] for field in self.output_fields or [{"name": "output"}]]
        try:
            if (self.tools, fields) != self._defined:
                functions = {name: Function(partial(self._invoke, name), tool) for name, tool in self.tools.items()}
                self._repl.define(functions | {"SUBMIT": Function(_submit(fields))})
                self._defined = (dict(self.tools), fields)
            yield
        except CodemodeError as error:
            raise CodeInterpreterError(str(error)) from error

    def _invoke(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.invoke_tool(name, list(args), kwargs)


def _submit(fields: list[str]) -> Callable[..., dict[str, Any]]:
    def submit(**outputs: Any) -> dict[str, Any]:
        """End the task with these outputs."""
        return outputs

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in fields]
    submit.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return submit
