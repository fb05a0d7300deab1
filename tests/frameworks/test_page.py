"""The snippets of docs/frameworks.md run, each with a scripted model of its framework."""

import asyncio

import smolagents
from agents.testing import ScriptedModel, assistant_message, function_call
from dspy.utils import DummyLM
from fastmcp import Client
from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from support.docs import blocks

START, DSPY, SMOLAGENTS, FASTMCP, PYDANTIC_AI, OPENAI_AGENTS = blocks("frameworks.md", "py")


def run(snippet, **given):
    with open("snippet.py", "w") as file:  # smolagents reads a tool's source.
        file.write(START + snippet)
    scope = {"__name__": "__main__", **given}
    exec(compile(START + snippet, "snippet.py", "exec"), scope)
    return scope


def test_dspy(capsys):
    run(DSPY, lm=DummyLM([{"plan": "Ask.", "code": "SUBMIT(sum(readings(sensor)) / 3)"}]))["client"].close()
    assert capsys.readouterr().out == "5.0\n"


def test_smolagents(capsys):
    class Model(smolagents.Model):
        def generate(self, messages, **options):
            return smolagents.ChatMessage("assistant", "<code>final_answer(sum(readings('roof')) / 3)</code>")

    run(SMOLAGENTS, model=Model())["client"].close()
    assert capsys.readouterr().out.endswith("\n5.0\n")


def test_fastmcp():
    async def ask(server):
        async with Client(server) as peer:
            return await peer.call_tool("execute", {"code": "return await call_tool('readings', {'sensor': 'roof'})"})

    with (scope := run(FASTMCP))["client"]:
        assert asyncio.run(ask(scope["server"])).data == {"result": [2, 4, 9]}


def test_pydantic_ai(capsys):
    def respond(messages, info):
        call = ToolCallPart("execute", {"code": "tools.reset('roof')"})
        return ModelResponse([TextPart(messages[-1].parts[0].content) if messages[1:] else call])

    run(PYDANTIC_AI, model=FunctionModel(respond))["client"].close()
    assert capsys.readouterr().out == "[('reset', {'sensor': 'roof'})]\n\"reset\"\n"


def test_openai_agents(capsys):
    call = function_call("execute", {"code": "sum(tools.readings('roof')) / 3"}, call_id="1")
    scope = run(OPENAI_AGENTS, model=ScriptedModel([[call], [assistant_message("Five.")]]))
    scope["client"].close()
    assert capsys.readouterr().out == 'readings {"sensor": "roof"}\nFive.\n'
