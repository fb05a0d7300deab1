"""Codemode as the sandbox of FastMCP's `CodeMode`."""

import base64
import keyword
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from codemode._util import source
from codemode._util.extras import needing
from codemode._util.text import jsonable
from codemode.client import Codemode, derive, describe, host_of
from codemode.errors import InputError
from codemode.integrations import figures
from codemode.integrations.lending import Loan, check_options, lent
from codemode.integrations.repl import editing
from codemode.integrations.runner import Answer
from codemode.registry.view import CONTINUE
from codemode.result import ExecutionResult, ToolCall

with needing("fastmcp"):
    from fastmcp.exceptions import ToolError
    from fastmcp.tools import ToolResult
    from mcp_types import ImageContent, TextContent

__all__ = ["CodemodeSandbox"]

_RUNNING = """\
Run Python in a sandbox, with no network and no subprocess. Each script starts afresh.
`await call_tool(tool_name: str, params: dict)` calls a tool, and `asyncio.gather` makes several calls at once. \
Do as much as you can in one script, and `return` only what you need."""


class CodemodeSandbox:
    """For `CodeMode(sandbox_provider=)` and `CodeModeClient`. Each script is a run of its own, in a new process.

    Args:
        tool_filter: Which of the client's own tools the code may call through `tools`. None means all.
        timeout: Seconds for each script, its calls included.
    """

    def __init__(
        self, client: Codemode, tool_filter: Iterable[str] | None = None, *, timeout: float | None = None
    ) -> None:
        self._filter = check_options(client, tool_filter, timeout)
        self._client = client if host_of(client).approver else derive(client, approver=_nobody_to_ask)
        self._timeout = timeout

    @property
    def description(self) -> str:
        """For `CodeMode(execute_description=)`, whose default tells the model of no package."""
        return describe(self._client, self._filter, opening=_RUNNING)

    async def run(
        self,
        code: str,
        *,
        inputs: dict[str, Any] | None = None,
        external_functions: dict[str, Callable[..., Any]] | None = None,
    ) -> Any:
        """The value that the code returns or ends in; with its output and figures, a `ToolResult` that has them all.

        A script that fails raises FastMCP's `ToolError`, whose text reaches the model even where errors are masked.
        """
        functions = external_functions or {}
        if strange := [name for name in functions if not name.isidentifier() or keyword.iskeyword(name)]:
            raise InputError(f"external_functions: {strange[0]!r} can't name a Python function")
        loan = Loan(self._client, self._filter)
        loan.lend([lent(name, function) for name, function in functions.items()])
        definitions = "; ".join(f"{name} = tools[{name!r}].run_async" for name in functions)
        script = editing.with_first_line(editing.with_returns(source.clean(code)), definitions)
        result = await loan.client.run_async(script, inputs=inputs, timeout=self._timeout)
        result = replace(result, error=result.error and editing.without_first_line(result.error))
        if result.success and not _has_more_than_a_value(result):
            return jsonable(result.value)
        images, left_out = figures.for_model(result.images, in_an_error=not result.success)
        text = Answer(result).text + left_out
        if not result.success:
            raise ToolError(text)
        shown = [ImageContent(data=base64.b64encode(png).decode(), mime_type="image/png") for png in images]
        structured = jsonable(result.value) if isinstance(result.value, dict) else None
        return ToolResult([TextContent(text=text), *shown], structured)


def _nobody_to_ask(call: ToolCall) -> bool:
    """FastMCP has no way to go on from a pause, so the model mustn't be told to wait for one."""
    raise PermissionError("it needs approval, and this server has no approver")


def _has_more_than_a_value(result: ExecutionResult) -> bool:
    """After a second try, the model must hear which calls were replayed or held back."""
    is_second_try = any(call.name == CONTINUE for call in result.tool_calls)
    return bool(result.stdout or result.stderr or result.images or result.value_note or is_second_try)
