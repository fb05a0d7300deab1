"""Each adapter beside the framework's own executor: `make bench ONLY=frameworks`."""

import asyncio
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from importlib.metadata import version
from typing import Any

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from dspy.primitives.local_interpreter import LocalInterpreter
from fastmcp.experimental.transforms.code_mode import MontySandboxProvider
from pydantic_ai.models.function import FunctionModel
from smolagents import LocalPythonExecutor
from timing import latency, show

from codemode import Codemode
from codemode.integrations.dspy import CodemodeInterpreter
from codemode.integrations.fastmcp import CodemodeSandbox
from codemode.integrations.openai_agents import function_tool
from codemode.integrations.pydantic_ai import CodemodeToolset
from codemode.integrations.smolagents import CodemodeExecutor

Run = Callable[[str], Any]
LOOP = "total = 0\nfor n in range(100_000):\n    total += n % 7\ntotal"
CALLS = "total = 0\nfor n in range(100):\n    total = add(total, 1)\ntotal"
WORKS = {"2 + 2": ("2 + 2", 4, 100), "100 tool calls": (CALLS, 100, 20), "a loop of 100,000": (LOOP, 299_995, 3)}
ABILITIES = {
    "numpy": "import numpy\nint(numpy.ones(4).sum())",
    "sqlite3": "import sqlite3\nsqlite3.connect(':memory:').execute('select 4').fetchone()[0]",
    "a generator": "def some():\n    yield 4\nnext(some())",
    "match": "match [4]:\n    case [n]:\n        pass\nn",
    "its own files": "with open('four', 'w') as file:\n    file.write('4')\nint(open('four').read())",
}


def add(a: int, b: int) -> int:
    return a + b


async def add_async(a: int, b: int) -> int:
    return a + b


@contextmanager
def in_smolagents(executor: Any) -> Iterator[Run]:
    executor.send_tools({"add": add})
    yield lambda code: executor(code).output
    getattr(executor, "cleanup", bool)()


@contextmanager
def in_dspy(interpreter: Any) -> Iterator[Run]:
    interpreter.tools["add"] = add
    with interpreter:
        yield interpreter.execute


@contextmanager
def in_fastmcp(provider: Any) -> Iterator[Run]:
    with asyncio.Runner() as loop:
        functions = {"add": add_async}
        yield lambda code: loop.run(provider.run(code.replace("add(", "await add("), external_functions=functions))


def executors(client: Codemode) -> list[str]:
    """Shows the times, and gives a line on what each executor can't run.

    DSPy's default is left out: it needs Deno, which downloads Pyodide when it first starts.
    """
    lacks = []
    frameworks = {
        "smolagents": {
            "Codemode": lambda: in_smolagents(CodemodeExecutor(client)),
            "LocalPythonExecutor": lambda: in_smolagents(LocalPythonExecutor(["*"])),
        },
        "DSPy": {
            "Codemode": lambda: in_dspy(CodemodeInterpreter(client)),
            "LocalInterpreter": lambda: in_dspy(LocalInterpreter()),
        },
        "FastMCP": {
            "Codemode": lambda: in_fastmcp(CodemodeSandbox(client)),
            "MontySandboxProvider": lambda: in_fastmcp(MontySandboxProvider()),
        },
    }
    for framework, openers in frameworks.items():
        with ExitStack() as stack:
            runs = {name: stack.enter_context(opener()) for name, opener in openers.items()}
            for work, (code, expected, rounds) in WORKS.items():
                contenders = {name: lambda run=run, code=code: run(code) for name, run in runs.items()}
                show(f"{framework}: {work}", latency(contenders, expected, rounds=rounds, pause=0.02))
            for name, run in runs.items():
                failed = [what for what, code in ABILITIES.items() if not gives_four(run, code)]
                lacks.append(f"{framework}, {name}: can't run {', '.join(failed)}" if failed else "")
        if framework != "FastMCP":  # There, each script is a first step.
            for work, code in (("2 + 2", "2 + 2"), ("numpy", ABILITIES["numpy"])):
                contenders = {name: lambda one=one, code=code: afresh(one, code) for name, one in openers.items()}
                show(f"{framework}: a new executor, {work}, and its end", latency(contenders, 4, rounds=10, pause=0.02))
    return [line for line in lacks if line]


def afresh(opener: Callable[[], Any], code: str) -> Any:
    with opener() as run:
        return run(code)


def gives_four(run: Run, code: str) -> bool:
    try:
        return run(code) == 4
    except Exception:
        return False


def execute(code: str) -> str:
    """A tool that runs nothing, for what the framework itself costs."""
    return "4"


def agent_runs(client: Codemode) -> None:
    """These two have no executor of their own that runs locally."""

    def respond(messages: list[Any], info: object) -> Any:
        call = pydantic_ai.ToolCallPart("execute", {"code": "2 + 2"})
        return pydantic_ai.ModelResponse(
            [pydantic_ai.TextPart(messages[-1].parts[0].content) if messages[1:] else call]
        )

    def with_pydantic_ai(toolset: Any) -> Callable[[], str]:
        agent = pydantic_ai.Agent(FunctionModel(respond), toolsets=[toolset])
        return lambda: loop.run(agent.run("Add.")).output

    def with_openai_agents(tool: Any) -> str:
        model = ScriptedModel(
            [[function_call("execute", {"code": "2 + 2"}, call_id="1")], [assistant_message("Done.")]]
        )
        return loop.run(agents.Runner.run(agents.Agent("adder", model=model, tools=[tool]), "Add.")).new_items[1].output

    agents.set_tracing_disabled(True)
    pydantic_ai.BANNER_ENABLED = False
    with asyncio.Runner() as loop:
        toolsets = {"Codemode": CodemodeToolset(client), "An empty tool": pydantic_ai.FunctionToolset([execute])}
        contenders = {name: with_pydantic_ai(toolset) for name, toolset in toolsets.items()}
        show("pydantic-ai: an agent's run with one script", latency(contenders, "4", rounds=50, pause=0.02))
        tools = {"Codemode": function_tool(client), "An empty tool": agents.function_tool(execute)}
        contenders = {name: lambda tool=tool: with_openai_agents(tool) for name, tool in tools.items()}
        show("OpenAI Agents: an agent's run with one script", latency(contenders, "4", rounds=50, pause=0.02))


if __name__ == "__main__":
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "true"  # DSPy would download a price list.
    packages = ("smolagents", "dspy", "fastmcp", "pydantic-monty", "pydantic-ai-slim", "openai-agents")
    print(", ".join(f"{name} {version(name)}" for name in packages))
    with tempfile.TemporaryDirectory() as directory, chdir(directory), Codemode() as client:
        print("\n| Work | Contender | Best | Median | p99 | Ratio |\n| --- | --- | ---: | ---: | ---: | ---: |")
        lacks = executors(client)
        agent_runs(client)
    print("", *lacks, sep="\n")
