"""Codemode as a LangChain tool, in LangGraph or outside it."""

import sys
import warnings
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from pydantic import PrivateAttr

from codemode._util import steps
from codemode.integrations import langgraph
from codemode.integrations.runner import Runner, Script
from codemode.runs.resuming import Claim

_TAKEN_BY_DEEPAGENTS = (
    "deepagents takes a tool named 'execute' for its own shell tool, and hides it from the model. "
    "For create_deep_agent, give another name: as_langchain_tool(name='run_python')"
)


class CodemodeTool(BaseTool):
    _runner: Runner = PrivateAttr()
    _claim: Claim | None = PrivateAttr()

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[str, ...], dict[str, Any]]:
        """Passes the call's id on. InjectedToolCallId would refuse a call that has none."""
        args, kwargs = super()._to_args_and_kwargs(tool_input, tool_call_id)
        return args, kwargs | {"call_id": tool_call_id}

    def _run(self, code: str, call_id: str | None = None) -> tuple[Any, Any]:
        return self._reply(steps.run(self._call(code, call_id)), call_id)

    async def _arun(self, code: str, call_id: str | None = None) -> tuple[Any, Any]:
        return self._reply(await steps.run_async(self._call(code, call_id)), call_id)

    def _call(self, code: str, call_id: str | None) -> steps.Steps[langgraph.Outcome]:
        return langgraph.call(self._runner, self._claim, code, call_id, ensure_config().get("configurable", {}))

    def _reply(self, outcome: langgraph.Outcome, call_id: str | None) -> tuple[Any, Any]:
        text, artifact = outcome["text"], outcome["artifact"]
        if call_id is None:
            return text, artifact
        status = "error" if outcome["failed"] else "success"
        return ToolMessage(text, artifact=artifact, tool_call_id=call_id, name=self.name, status=status), artifact


def make_tool(runner: Runner, claim: Claim | None) -> BaseTool:
    """What `Codemode.as_langchain_tool` returns."""
    if runner.name == "execute" and "deepagents" in sys.modules:
        warnings.warn(_TAKEN_BY_DEEPAGENTS, stacklevel=3)
    tool = CodemodeTool(
        name=runner.name, description=runner.description, args_schema=Script, response_format="content_and_artifact"
    )
    tool._runner, tool._claim = runner, claim
    return tool
