"""Codemode as the executor of a smolagents `CodeAgent`."""

import io
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from codemode._util.extras import needing
from codemode._util.text import shorten
from codemode.client import Codemode, describe
from codemode.integrations import figures
from codemode.integrations.lending import check_options
from codemode.integrations.repl import guest
from codemode.integrations.repl.session import Function, Repl
from codemode.result import ExecutionResult

with needing("smolagents"):
    from PIL import Image
    from smolagents.local_python_executor import (
        BASE_PYTHON_TOOLS,
        DEFAULT_MAX_LEN_OUTPUT,
        CodeOutput,
        InterpreterError,
        PythonExecutor,
    )
    from smolagents.memory import ActionStep
    from smolagents.tools import Tool

__all__ = ["CodemodeExecutor"]

_RUNNING = "Your code runs as real CPython in a sandbox, with no network and no subprocess."
# smolagents' own executor has these without an import. The built-in pow is among its tools as well.
_MATH = [name for name, function in BASE_PYTHON_TOOLS.items() if function.__module__ == "math"]


class CodemodeExecutor(PythonExecutor):
    """For `CodeAgent(tools, model, executor=)`: one session for one agent. The agent's tools stay on the host.

    Args:
        tool_filter: Which of the client's own tools the code may call through `tools`. None means all.
        timeout: Seconds for each step, tools and managed agents included.
        max_print_outputs_length: How many characters of a step's output the model gets.

    Attributes:
        last_result: The whole result of the last step, with its files and figures.
    """

    def __init__(
        self,
        client: Codemode,
        tool_filter: Iterable[str] | None = None,
        *,
        timeout: float | None = None,
        max_print_outputs_length: int = DEFAULT_MAX_LEN_OUTPUT,
    ) -> None:
        self._filter = check_options(client, tool_filter, timeout)
        self._client = client
        self._repl = Repl(client, self._filter, finish="final_answer", timeout=timeout, pictures=True, math=_MATH)
        self._figures: list[bytes] = []
        self.max_print_outputs_length = max_print_outputs_length
        self.state = {"_print_outputs": ""}  # Where the agent looks for what a failed step printed.
        self.last_result: ExecutionResult | None = None

    @property
    def instructions(self) -> str:
        """For `CodeAgent(instructions=)`: what the sandbox can import, and the client's own tools."""
        return describe(self._client, self._filter, session=True, opening=_RUNNING)

    def send_variables(self, variables: dict[str, Any]) -> None:
        """Set these globals before the next step."""
        self._repl.assign({name: guest.convert(value, guest.packed) for name, value in variables.items()})

    def send_tools(self, tools: dict[str, Tool]) -> None:
        """Make these tools and managed agents the global functions.

        The worker starts here, since the agent would show a later error of the set-up to the model, step after step.
        """
        self._repl.define({name: _function(name, tool) for name, tool in tools.items()})
        self._repl.start()

    def __call__(self, code_action: str) -> CodeOutput:
        """Run one step. A failure is an `InterpreterError`, which the agent shows to the model."""
        self.state["_print_outputs"], self._figures = "", []
        step = self._repl.run(code_action)
        result = self.last_result = step.result
        logs = self.state["_print_outputs"] = shorten(result.stdout + result.stderr, self.max_print_outputs_length)
        self._figures = result.images
        if result.error and not step.finished:
            raise InterpreterError(replace(step, result=replace(result, stdout="", stderr="")).text)
        return CodeOutput(step.answer if step.finished else result.value, logs, step.finished)

    def show_figures(self, step: ActionStep) -> None:
        """For `CodeAgent(step_callbacks=[...])`: a model that can see then gets the figures of each step."""
        images, left_out = figures.for_model(self._figures)
        self._figures = []
        if left_out:
            step.observations = (step.observations or "") + left_out
        for png in images:
            with suppress(OSError, SyntaxError):  # Pillow's errors for a damaged file, which mustn't end the task.
                step.observations_images = [*(step.observations_images or ()), _image(png)]

    def cleanup(self) -> None:
        """End the worker. The client stays open, and a later run of the agent starts afresh."""
        self._repl.close()
        self._repl.forget()


def _function(name: str, tool: Any) -> Function:
    call = partial(_call, tool, keeps_result=name == "final_answer")
    return Function(call, tool.forward, tuple(tool.inputs)) if isinstance(tool, Tool) else Function(call, tool)


def _call(tool: Any, /, *args: Any, keeps_result: bool, **kwargs: Any) -> Any:
    args = tuple(guest.convert(value, _unpacked) for value in args)
    returned = tool(*args, **{name: guest.convert(value, _unpacked) for name, value in kwargs.items()})
    return returned if keeps_result else guest.convert(returned, guest.packed)


def _unpacked(value: object) -> object:
    return value if (png := guest.png_in(value)) is None else _image(png)


def _image(png: bytes) -> Image.Image:
    """The bytes come from a script, so no other decoder of Pillow's may see them."""
    image = Image.open(io.BytesIO(png), formats=["PNG"])
    image.load()  # A damaged one fails now, and not inside the next request to the model.
    return image
