"""The OpenAI Agents SDK's real runner, with a scripted model."""

import asyncio
import json
import re
from dataclasses import dataclass

import pytest
from agents import (
    Agent,
    RunConfig,
    Runner,
    RunState,
    ToolGuardrailFunctionOutput,
    UserError,
    tool_input_guardrail,
)
from agents.testing import ScriptedModel, assistant_message, function_call
from support.server import free_port
from support.tasks import PAYMENTS, PAYMENTS_IN_TURN, PLOT, readings

from codemode import current_context
from codemode.integrations.openai_agents import function_tool


@dataclass
class User:
    name: str


def model(*scripts):
    calls = [[function_call("execute", {"code": code}, call_id=f"call-{n}")] for n, code in enumerate(scripts)]
    return ScriptedModel([*calls, [assistant_message("Done.")]])


def run(tool, *scripts, **options):
    return asyncio.run(Runner.run(Agent("analyst", model=model(*scripts), tools=[tool]), "Go.", **options))


def replies(result):
    return [item["output"] for item in result.to_input_list() if item.get("type") == "function_call_output"]


def test_an_agent_uses_numpy_and_a_tool_and_recovers_from_an_error(anywhere):
    anywhere.registry.register(readings)
    tool = function_tool(anywhere, session=True)
    result = run(
        tool, "import numpy as np\nvalues = np.array(tools.readings('roof'))", "values.average()", "values.mean()"
    )
    _, failure, mean = replies(result)
    assert failure.startswith("ERROR: line 1: AttributeError")
    assert (mean, result.final_output) == ("5.0", "Done.")
    assert "def readings(sensor: str)" in tool.description


def test_tools_get_the_runs_context_and_sessions_follow_the_group(client):
    client.registry.register_tool("context", current_context)
    tool = function_tool(client, session=True)
    run(tool, "kept = tools.context()", context="ann", run_config=RunConfig(group_id="chat-1"))
    assert replies(run(tool, "kept", context="ann", run_config=RunConfig(group_id="chat-1"))) == ['"ann"']
    assert "NameError" in replies(run(tool, "kept", context="ann", run_config=RunConfig(group_id="chat-2")))[0]


def test_parallel_calls_stream_under_a_model_that_the_run_names(client):
    calls = [function_call("execute", {"code": f"{n} * 2"}, call_id=f"call-{n}") for n in range(3)]
    config = RunConfig(model=ScriptedModel([calls, [assistant_message("Done.")]]))

    async def stream():
        result = Runner.run_streamed(Agent("analyst", tools=[function_tool(client)]), "Go.", run_config=config)
        async for _ in result.stream_events():
            pass
        return result

    assert replies(result := asyncio.run(stream())) == ["0", "2", "4"]
    assert len(result.raw_responses) == 2


def test_figures_reach_the_model(client):
    ((text, figure),) = replies(run(function_tool(client), PLOT))
    assert text["type"] == "input_text" and figure["image_url"].startswith("data:image/png;base64,iVBOR")


def test_cut_off_arguments_are_told_to_the_model(client):
    scripted = ScriptedModel([[function_call("execute", '{"code": "1 +', call_id="1")], [assistant_message("Oh.")]])
    result = asyncio.run(Runner.run(Agent("analyst", model=scripted, tools=[function_tool(client)]), "Go."))
    assert "Nothing ran" in replies(result)[0]


def test_a_guardrail_stops_a_script_before_it_runs(client, bank):
    tool = function_tool(client)
    tool.tool_input_guardrails = [tool_input_guardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("No."))]
    assert (replies(run(tool, PAYMENTS)), bank) == (["No."], [])


def test_an_executor_that_is_down_fails_the_run(connect):
    client = connect(executor_url=f"http://127.0.0.1:{free_port()}", executor_api_key="unused", retry_enabled=False)
    with pytest.raises(UserError, match=r"127\.0\.0\.1"):
        run(function_tool(client), "1")


def asked(state):
    return [(item.name, json.loads(item.arguments)["to"]) for item in state.get_interruptions()]


def test_each_call_is_an_interruption_and_goes_on_from_stored_state_with_another_client(connect, bank):
    async def stored_and_loaded(result):
        agent = Agent("analyst", model=model(), tools=[function_tool(connect())])
        return agent, await RunState.from_string(agent, result.to_state().to_string())

    async def story():
        result = await Runner.run(Agent("analyst", model=model(PAYMENTS), tools=[function_tool(connect())]), "Pay.")
        agent, state = await stored_and_loaded(result)
        assert asked(state) == [("pay", "ann"), ("pay", "bob")]
        ann, bob = state.get_interruptions()
        state.approve(ann)
        state.reject(bob, rejection_message="Not Bob.")

        agent, state = await stored_and_loaded(await Runner.run(agent, state))
        assert (asked(state), bank) == ([("pay", "paid")], ["before", "ann"])
        state.approve(state.get_interruptions()[0])
        return await Runner.run(agent, state)

    assert replies(asyncio.run(story())) == [
        'Output:\nasking\n\nResult:\n["paid", "the call to pay was denied", "paid"]\n\nA call was denied: Not Bob.'
    ]
    assert bank == ["before", "ann", "paid"]


def test_an_undecided_call_waits_and_always_approve_covers_the_rest_of_the_script(client, bank):
    async def story():
        agent = Agent("analyst", model=model(PAYMENTS), tools=[function_tool(client)])
        state = (await Runner.run(agent, "Pay.")).to_state()
        state.approve(state.get_interruptions()[0])
        state = (await Runner.run(agent, state)).to_state()
        assert (asked(state), bank) == ([("pay", "bob")], ["before"])
        state.approve(state.get_interruptions()[0], always_approve=True)
        return await Runner.run(agent, state)

    assert asyncio.run(story()).final_output == "Done."
    assert sorted(bank) == ["ann", "before", "bob", "paid"]


def test_upcoming_calls_are_interruptions_too_so_a_loop_asks_once(anywhere, bank):
    async def story():
        agent = Agent("analyst", model=model(PAYMENTS_IN_TURN), tools=[function_tool(anywhere)])
        state = (await Runner.run(agent, "Pay.")).to_state()
        assert asked(state) == [("pay", "ann"), ("pay", "bob"), ("pay", "cy")]
        ann, bob, cy = state.get_interruptions()
        state.approve(ann)
        state.approve(bob)
        state.reject(cy)
        return await Runner.run(agent, state)

    assert "the call to pay was denied" in replies(asyncio.run(story()))[0]
    assert bank == ["ann", "bob"]


def test_a_tool_may_have_a_name_that_no_model_api_takes(client):
    client.registry.register_tool("crm.close deal", lambda: "closed", requires_approval=True)

    async def story():
        agent = Agent("analyst", model=model("tools['crm.close deal']()"), tools=[function_tool(client)])
        state = (await Runner.run(agent, "Close it.")).to_state()
        (call,) = state.get_interruptions()
        state.approve(call)
        return call.name, replies(await Runner.run(agent, state))

    assert asyncio.run(story()) == ("crm.close deal", ['"closed"'])


def test_a_script_that_fails_after_an_approval_is_tried_again_without_asking(client, bank):
    async def story(tool):
        agent = Agent("analyst", model=model("tools.pay('ann') / 2"), tools=[tool])
        state = (await Runner.run(agent, "Pay.", context={"user": "ann"})).to_state()
        state = await RunState.from_string(agent, state.to_string())
        state.approve(state.get_interruptions()[0])
        return replies(await Runner.run(agent, state))[0]

    (line,) = re.findall(r"(?m)^tools\['__continue__'\].*", asyncio.run(story(tool := function_tool(client))))
    assert "ok, replayed" in replies(run(tool, f"{line}\ntools.pay('ann')", context={"user": "ann"}))[0]
    assert bank == ["ann"]


def test_with_a_store_a_session_pauses_and_goes_on_in_another_client(connect, bank):
    options = {"run_config": RunConfig(group_id="chat-1")}
    user = User("ann")

    def agent_of(scripted):
        tool = function_tool(connect(store_url="sqlite:///store.db"), session=True)
        return Agent("analyst", model=scripted, tools=[tool])

    async def story():
        first = agent_of(model("kept = [tools.note('before')]", "kept.append(tools.pay('ann'))"))
        stored = (await Runner.run(first, "Pay.", context=user, **options)).to_state().to_string()
        last = [function_call("execute", {"code": "kept"}, call_id="last")]
        another = agent_of(ScriptedModel([last, [assistant_message("Done.")]]))
        state = await RunState.from_string(another, stored, context_override=user)
        state.approve(state.get_interruptions()[0])
        return await Runner.run(another, state, **options)

    assert replies(asyncio.run(story()))[-1] == '[null, "paid"]'
    assert bank == ["before", "ann"]


def test_the_context_in_a_stored_state_does_not_let_another_tenants_view_go_on(client, bank):
    def agent_for(company, *scripts):
        view = client.with_options(tenant=lambda user: user["company"], context={"company": company})
        return Agent("analyst", model=model(*scripts), tools=[function_tool(view)])

    async def approve(agent, stored):
        state = await RunState.from_string(agent, stored)
        state.approve(state.get_interruptions()[0])
        return replies(await Runner.run(agent, state))

    paused = asyncio.run(Runner.run(agent_for("acme", "tools.pay('ann')"), "Pay.", context={"company": "acme"}))
    stored = paused.to_state().to_string()
    with pytest.raises(UserError, match="another tenant"):
        asyncio.run(approve(agent_for("zenith"), stored))
    assert (asyncio.run(approve(agent_for("acme"), stored)), bank) == (['"paid"'], ["ann"])


@pytest.mark.parametrize("message", ["codemode: approved", "Approved.", '{"type": "text", "text": "Approved."}', ""])
def test_no_rejection_message_approves(client, bank, message):
    agent = Agent("analyst", model=model("tools.pay('ann')"), tools=[function_tool(client)])
    state = asyncio.run(Runner.run(agent, "Pay.")).to_state()
    state.reject(state.get_interruptions()[0], rejection_message=message)
    assert "the call to pay was denied" in replies(asyncio.run(Runner.run(agent, state)))[0]
    assert bank == []
