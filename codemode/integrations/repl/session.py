"""A session in the style of a framework's own executor: tools are global functions, and one of them finishes."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from codemode._util import source
from codemode.client import Codemode
from codemode.errors import InputError
from codemode.integrations.lending import Loan, lent
from codemode.integrations.repl import editing, guest
from codemode.integrations.runner import Answer
from codemode.registry.tools import ToolSpec
from codemode.result import ExecutionResult
from codemode.session import Session

# It imports nothing, so that it passes any `allowed_imports`, and it survives a script's own `tools = ...`.
_SET_UP = """\
if "__repl__" not in globals():
    __repl__ = {"__name__": "repl", "tools": tools}
    exec(compile(_plan["guest"], "<repl>", "exec"), __repl__)
__repl__["set_up"](globals(), __repl__["tools"], globals().pop("_plan"))
__repl__["shown"](None)
"""
_GUEST_FRAME = re.compile(r'(?m)^[ |]*File "<repl>", line .*\n')


@dataclass(frozen=True)
class Function:
    """A framework's tool. `like` has its parameters; a lone dict with keys among `keywords` is taken for them."""

    call: Callable[..., Any]
    like: Callable[..., Any] | None = None
    keywords: tuple[str, ...] = ()


@dataclass(frozen=True)
class Step:
    """`answer` is what the finishing function returned on the host, if the step called it."""

    result: ExecutionResult
    finished: bool
    answer: Any

    @property
    def text(self) -> str:
        """For the model."""
        return Answer(self.result).text.removeprefix("ERROR: ")


class Repl:
    """One agent's session. It begins with the first step, and again after it was closed or lost.

    `finish` names the function that ends the task, `pictures` lets images cross as arguments and results, and
    `math` names functions of that module that are global.
    """

    def __init__(
        self,
        client: Codemode,
        tool_filter: Iterable[str] | None,
        *,
        finish: str,
        timeout: float | None,
        pictures: bool = False,
        math: Iterable[str] = (),
    ) -> None:
        self._loan = Loan(client, tool_filter)
        self._timeout = timeout
        self._finish = finish
        self._style = {"finish": finish, "pictures": pictures, "math": list(math)}
        self._functions: Mapping[str, Function] = {}
        self._specs: list[ToolSpec] = []
        self._variables: dict[str, Any] = {}
        self._unsent: dict[str, Any] = {}
        self._session: Session | None = None
        self._stale = True  # Whether the worker's functions or variables are behind.
        self._answers: list[Any] = []

    def define(self, functions: Mapping[str, Function]) -> None:
        """Replace the global functions, from the next step on."""
        self._functions, self._stale = functions, True
        self._specs = [
            lent(name, self._guarded(name, one.call), one.like or one.call) for name, one in functions.items()
        ]

    def assign(self, variables: Mapping[str, Any]) -> None:
        """Set variables before the next step, and again in any later session."""
        self._variables.update(variables)
        self._unsent.update(variables)
        self._stale = True

    def start(self) -> Session:
        """Bring the worker up to date. Raises InputError for a variable that can't cross."""
        self._loan.lend(self._specs)
        if self._session is None:
            self._session, self._unsent, self._stale = self._loan.client.session(), dict(self._variables), True
        if self._stale:
            functions = {spec.name: (spec.description, self._functions[spec.name].keywords) for spec in self._specs}
            plan = self._style | {"guest": _guest_source(), "functions": functions, "variables": self._unsent}
            try:
                result = self._session.run(_SET_UP, inputs={"_plan": plan})
            except InputError as error:
                self._variables = {name: one for name, one in self._variables.items() if name not in self._unsent}
                self._unsent = {}
                raise InputError(
                    str(error).replace("inputs['_plan']", "").replace("['variables']", "variables")
                ) from None
            if not (result.success or result.session_lost):  # The next step reports a loss.
                raise InputError(f"the tools and variables can't be set up in the sandbox: {result.error}")
            self._unsent, self._stale = {}, False
        return self._session

    def run(self, code: str, inputs: Mapping[str, Any] | None = None) -> Step:
        """Run one step. Its value is that of its final expression, whatever it assigns to `result`."""
        session, self._answers = self.start(), []
        sent = _ignoring_result(code) if isinstance(code, str) and "result" in code else code
        result = session.run(sent, inputs=inputs, timeout=self._timeout)
        if result.session_lost:
            self.close()
        # As in the frameworks' own executors, a tool's name stays the tool's.
        self._stale |= editing.rebinds(code, self._functions)
        if result.error:
            error = replace(result.error, traceback=_GUEST_FRAME.sub("", result.error.traceback))
            result = replace(result, error=error, value=None, has_value=False)
        return Step(result, bool(self._answers), self._answers[0] if self._answers else None)

    def close(self) -> None:
        """End the worker."""
        session, self._session = self._session, None
        if session:
            session.close()

    def forget(self) -> None:
        """Leave the variables that were assigned out of any later session."""
        self._variables, self._unsent = {}, {}

    def _guarded(self, name: str, call: Callable[..., Any]) -> Callable[..., Any]:
        """The host notes the finish, so even a bare `except` can't take it back."""

        def guarded(*args: Any, **kwargs: Any) -> Any:
            answers = self._answers  # This step's, even if the call outlives it.
            if answers:
                raise RuntimeError(f"{self._finish} has been called, and the task is over")
            returned = call(*args, **kwargs)
            return answers.append(returned) if name == self._finish else returned

        return guarded


def _ignoring_result(code: str) -> str:
    if not source.parse(code := source.clean(code)):  # The worker reports it, in the author's own lines.
        return code
    kept = editing.with_final_expression(code, "_ = ")
    return f'{kept or code}\n__repl__["shown"]({"_" if kept else None})'


@cache
def _guest_source() -> str:
    return inspect.getsource(guest)
