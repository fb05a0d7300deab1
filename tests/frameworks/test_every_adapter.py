"""What holds in all five frameworks. Each function `in_...` gives the reply to a script of a real agent."""

import asyncio
import re

import agents
import dspy
import fastmcp
import pydantic_ai
import pytest
import smolagents
from agents.testing import ScriptedModel, assistant_message, function_call
from dspy.utils import DummyLM
from fastmcp.experimental.transforms.code_mode import CodeMode
from pydantic_ai.models.function import FunctionModel
from support.waiting import SHORT_LIMIT

from codemode import InputError, Limits, current_context
from codemode.integrations.dspy import interpreter_factory
from codemode.integrations.fastmcp import CodemodeSandbox
from codemode.integrations.openai_agents import function_tool
from codemode.integrations.pydantic_ai import CodemodeToolset
from codemode.integrations.smolagents import CodemodeExecutor


def in_dspy(client, code, **options):
    rlm = dspy.RLM("text -> answer", interpreter_factory=interpreter_factory(client, **options))
    with dspy.context(lm=DummyLM([{"plan": "Next.", "code": step} for step in (code, "SUBMIT('done')")])):
        return rlm(text="Go.").trajectory[0]["output"]


def in_smolagents(client, code, **options):
    steps = iter([code, "final_answer('done')"])

    class Model(smolagents.Model):
        def generate(self, messages, **options):
            return smolagents.ChatMessage("assistant", f"<code>\n{next(steps)}\n</code>")

    with smolagents.CodeAgent([], Model(), executor=CodemodeExecutor(client, **options), verbosity_level=-1) as agent:
        agent.run("Go.")
    step = agent.memory.steps[1]
    return f"{step.observations}\n{step.error}"


def in_fastmcp(client, code, **options):
    server = fastmcp.FastMCP(transforms=[CodeMode(sandbox_provider=CodemodeSandbox(client, **options))])

    async def talk():
        async with fastmcp.Client(server) as peer:
            return await peer.call_tool("execute", {"code": code}, raise_on_error=False)

    return asyncio.run(talk()).content[0].text


def in_pydantic_ai(client, code, **options):
    def respond(messages, info):
        call = pydantic_ai.ToolCallPart("execute", {"code": code})
        return pydantic_ai.ModelResponse([pydantic_ai.TextPart("Done.") if messages[1:] else call])

    run = pydantic_ai.Agent(FunctionModel(respond), toolsets=[CodemodeToolset(client, **options)]).run_sync("Go.")
    return str(run.all_messages()[2].parts[0].content)


def in_openai_agents(client, code, **options):
    model = ScriptedModel([[function_call("execute", {"code": code}, call_id="1")], [assistant_message("Done.")]])
    agent = agents.Agent("analyst", model=model, tools=[function_tool(client, **options)])
    return str(asyncio.run(agents.Runner.run(agent, "Go.")).new_items[1].output)


ONE_SHOT = [in_fastmcp, in_pydantic_ai, in_openai_agents]
everywhere = pytest.mark.parametrize("send", [in_dspy, in_smolagents, *ONE_SHOT])


@everywhere
def test_a_view_brings_its_tenant_context_and_files(connect, registry, send):
    events = []
    registry.register_tool("whoami", current_context)
    client = connect(on_run=events.append)
    view = client.with_options(tenant=str.upper, context="ann", files={"helpers.py": "GREETING = 'hello '"})
    assert "hello ann" in send(view, "import helpers\nprint(helpers.GREETING + tools.whoami())")
    assert {(event.tenant, event.context) for event in events} == {("ANN", "ann")}
    assert registry.list_tools() == ["whoami"] and client.run("1").value == 1


@everywhere
def test_a_views_limits_bind(client, bank, send):
    view = client.with_options(tenant="acme", limits=Limits(max_timeout=SHORT_LIMIT, max_tool_calls=2))
    assert "max_tool_calls" in send(view, "for text in 'abc': tools.note(text)")
    assert bank == ["a", "b"]
    assert "TimeoutError" in send(view, "import time\ntime.sleep(25)", timeout=1000)


@everywhere
def test_a_filter_hides_the_clients_tools(client, bank, send):
    assert "no tool 'note'" in send(client, "tools.note('hidden')", tool_filter=[])
    assert bank == []


@everywhere
def test_the_clients_approver_decides_in_place(connect, bank, send):
    client = connect(approver=lambda call: call.arguments["to"] == "ann")
    assert "the call to pay was denied" in send(client, "tools.pay('ann')\ntools.pay('bob')")
    assert bank == ["ann"]


@everywhere
def test_an_import_from_the_future_may_come_first(client, send):
    code = '"""About it."""\nfrom __future__ import annotations\nresult: Unknown = 6 * 7\nprint(result)'
    assert "42" in send(client, code)


@pytest.mark.parametrize("send", ONE_SHOT)
def test_a_second_try_repeats_no_call(anywhere, bank, send):
    view = anywhere.with_options(tenant="acme", context="ann")
    failure = send(view, "for text in ['a', 'b', 3]: tools.note(text.upper())")
    (line,) = re.findall(r"(?m)^tools\['__continue__'\].*", failure)
    corrected = f"{line}\nfor text in ['a', 'b', 3]: tools.note(str(text).upper())\n'done'"
    assert "ToolError" in send(view.with_options(context="bob"), corrected)
    assert "Replayed from the earlier try" in send(view, corrected)
    assert bank == ["A", "B", "3"]


@pytest.mark.parametrize("send", ONE_SHOT)
def test_a_figure_that_no_api_takes_is_left_out_with_a_reason(client, send):
    reply = send(client, "from PIL import Image\ndisplay(Image.new('1', (9000, 1)))")
    assert "Images that you aren't shown: 1 because an image may have 8,000 pixels" in reply


@everywhere
def test_bad_options_are_refused_at_once(client, send):
    with pytest.raises(InputError, match="Codemode or a view"):
        send(client.registry, "1")
    with pytest.raises(InputError, match="timeout"):
        send(client, "1", timeout=0)
