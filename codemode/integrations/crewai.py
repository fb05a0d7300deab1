"""Codemode as a CrewAI tool."""

from crewai.tools import BaseTool
from pydantic import PrivateAttr

from codemode._util import steps
from codemode.integrations.runner import Runner, Script


class CodemodeTool(BaseTool):
    _runner: Runner = PrivateAttr()

    def _run(self, code: str) -> str:
        return steps.run(self._runner.run(code, self._runner.context())).text

    async def _arun(self, code: str) -> str:
        return (await steps.run_async(self._runner.run(code, self._runner.context()))).text


def make_tool(runner: Runner) -> BaseTool:
    """What `Codemode.as_crewai_tool` returns."""
    tool = CodemodeTool(name=runner.name, description=runner.description, args_schema=Script, cache_function=_never)
    tool._runner = runner
    return tool


def _never(arguments: object = None, result: object = None) -> bool:
    """A script has effects, and its tools' answers change."""
    return False
