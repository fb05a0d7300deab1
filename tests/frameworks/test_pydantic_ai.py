"""pydantic-ai's real Agent, with a scripted model."""

import asyncio
import json
import re

import pytest
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    ExternalToolset,
    FunctionToolset,
    ModelMessagesTypeAdapter,
    ModelResponse,
    RunContext,
    TextPart,
    Tool,
    ToolApproved,
    ToolCallPart,
    ToolDefinition,
    ToolReturn,
    UsageLimits,
    UserError,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks
from pydantic_ai.models.function import FunctionModel
from support.tasks import PAYMENTS, PAYMENTS_IN_TURN, PLOT, PNG, readings

from codemode import ContinuationError, current_context
from codemode.integrations.pydantic_ai import CodemodeToolset


def agent_of(toolset, *scripts, offers=None, **options):
    """Its model sends the scripts in turn, and then repeats the last reply that it got."""

    def respond(messages, info):
        if offers is not None:
            offers.append({tool.name: tool.description for tool in info.function_tools})
        if (sent := len(replies(messages))) < len(scripts):
            return ModelResponse([ToolCallPart("execute", {"code": scripts[sent]})])
        return ModelResponse([TextPart(str(replies(messages)[-1].content))])

    return Agent(FunctionModel(respond), toolsets=[toolset], output_type=[str, DeferredToolRequests], **options)


def replies(messages):
    return [part for message in messages for part in message.parts if part.part_kind == "tool-return"]


def test_an_agent_uses_numpy_and_a_tool_and_recovers_from_an_error(anywhere):
    toolset, offers = CodemodeToolset(anywhere, FunctionToolset([readings]), session=True), []
    scripts = "import numpy as np\nvalues = np.array(tools.readings('roof'))", "values.average()", "values.mean()"
    run = agent_of(toolset, *scripts, offers=offers).run_sync("Find the mean.")
    assert run.output == "5.0"
    failure = replies(run.all_messages())[1]
    assert failure.outcome == "failed" and failure.content.startswith("ERROR: line 1: AttributeError")
    assert list(offers[0]) == ["execute"] and ") -> list[float]:" in offers[0]["execute"]
    assert anywhere.registry.list_tools() == []


def test_failures_do_not_use_up_the_agents_retries(client):
    assert agent_of(CodemodeToolset(client), *["1 / 0"] * 4, "2").run_sync("Try.").output == "2"


def test_a_session_follows_its_conversation_and_no_other(client):
    toolset = CodemodeToolset(client, session=True)
    first = agent_of(toolset, "kept = 7").run_sync("Keep it.")
    assert agent_of(toolset, "", "kept").run_sync("And?", message_history=first.all_messages()).output == "7"
    assert "NameError" in agent_of(toolset, "kept").run_sync("A stranger.").output


@pytest.mark.parametrize("session", [False, True])
def test_concurrent_runs_each_get_their_own_deps_and_tools(client, session):
    client.registry.register_tool("context", current_context)

    def whoami(ctx: RunContext[str]) -> str:
        return ctx.deps

    wrapped = FunctionToolset([whoami, readings]).filtered(lambda ctx, tool: tool.name == "whoami" or ctx.deps == "ann")
    agent = agent_of(
        CodemodeToolset(client, wrapped, session=session),
        "[tools.whoami(), tools.context(), 'readings' in list(tools)]",
    )

    async def both():
        return await asyncio.gather(agent.run("?", deps="ann"), agent.run("?", deps="bob"))

    assert [json.loads(run.output) for run in asyncio.run(both())] == [["ann", "ann", True], ["bob", "bob", False]]


def test_a_tool_that_is_added_during_a_session_can_be_called(client):
    wrapped = FunctionToolset(instructions="Mind the roof.")
    wrapped.add_function(lambda: wrapped.add_function(readings) and None, name="install")
    run = agent_of(
        CodemodeToolset(client, wrapped, session=True), "tools.install()", "tools.readings('roof')"
    ).run_sync("?")
    assert run.output == "[2.0, 4.0, 9.0]"
    assert run.all_messages()[0].instructions == "Mind the roof."


def test_wrapped_calls_pass_the_agents_hooks_and_limits(client):
    seen, hooks = [], Hooks()

    @hooks.on.before_tool_execute
    async def watch(ctx, *, call, tool_def, args):
        seen.append(call.tool_name)
        return args

    script = "[type(one).__name__ for one in tools.readings.map(['roof'] * 3, return_exceptions=True)]"
    agent = agent_of(CodemodeToolset(client, FunctionToolset([readings])), script, capabilities=[hooks])
    run = agent.run_sync("?", usage_limits=UsageLimits(tool_calls_limit=2))
    assert sorted(json.loads(run.output)) == ["ToolError", "list", "list"]
    assert seen == ["execute", "readings", "readings"]


def test_sequential_tools_take_turns_and_external_ones_stay_with_the_model(client):
    inside, offers, functions = [], [], FunctionToolset()

    @functions.tool_plain(sequential=True)
    async def alone() -> int:
        inside.append(1)
        await asyncio.sleep(0.01)
        return len(inside) * inside.pop()

    assert agent_of(CodemodeToolset(client, functions), "tools.alone.map([{}] * 3)").run_sync("?").output == "[1, 1, 1]"
    agent_of(CodemodeToolset(client, ExternalToolset([ToolDefinition(name="ask")])), "1", offers=offers).run_sync("?")
    assert sorted(offers[0]) == ["ask", "execute"]


def test_figures_and_a_tools_own_content_reach_the_model(client):
    def look() -> ToolReturn:
        return ToolReturn(3, content="Seen from above.")

    run = agent_of(CodemodeToolset(client, FunctionToolset([look])), f"{PLOT}\ntools.look() + 1").run_sync("Plot.")
    text, figure = replies(run.all_messages())[0].content
    assert "Result:\n4" in text and figure.data.startswith(PNG)
    assert "Seen from above." in str(run.all_messages())


def decide(agent, run, deny=()):
    """As a web application would: all that is kept between the two requests is JSON."""
    history = ModelMessagesTypeAdapter.validate_json(run.all_messages_json())
    metadata = json.loads(json.dumps(run.output.metadata))
    for pause in metadata.values():
        pause["deny"] = [call["id"] for call in pause["pending"] if call["arguments"]["to"] in deny]
    results = run.output.build_results(approve_all=True, metadata=metadata)
    return agent.run_sync(message_history=history, deferred_tool_results=results)


@pytest.mark.parametrize("tools", ["the client's", "marked", "guarded"])
def test_approvals_are_deferred_calls_and_go_on_with_another_client(connect, bank, registry, tools):
    functions = FunctionToolset()
    functions.add_function(registry.get_tool("pay"), requires_approval=tools == "marked")
    guarded = functions.approval_required(lambda ctx, tool, arguments: arguments["to"] != "nobody")
    wrapped = {"marked": functions, "guarded": guarded}.get(tools)
    one, another = (agent_of(CodemodeToolset(connect(), wrapped), PAYMENTS) for _ in range(2))

    first = one.run_sync("Pay.")
    (pause,) = first.output.metadata.values()
    assert [(call["name"], call["arguments"]) for call in pause["pending"]] == [
        ("pay", {"to": "ann"}),
        ("pay", {"to": "bob"}),
    ]
    second = decide(another, first, deny=["bob"])
    assert bank == ["before", "ann"]
    assert decide(one, second).output == 'Output:\nasking\n\nResult:\n["paid", "the call to pay was denied", "paid"]'
    with pytest.raises(ContinuationError):
        decide(one, second)
    assert bank == ["before", "ann", "paid"]


@pytest.mark.parametrize("tools", ["the client's", "marked", "guarded"])
def test_upcoming_calls_are_approved_only_by_name(anywhere, bank, registry, tools):
    functions = FunctionToolset()
    functions.add_function(registry.get_tool("pay"), requires_approval=tools == "marked")
    wrapped = {"marked": functions, "guarded": functions.approval_required()}.get(tools)
    agent = agent_of(CodemodeToolset(anywhere, wrapped), PAYMENTS_IN_TURN)

    first = agent.run_sync("Pay.")
    (pause,) = first.output.metadata.values()
    assert [call["arguments"]["to"] for call in pause["upcoming"]] == ["bob", "cy"] and bank == []
    pause["approve"] = [pause["upcoming"][0]["id"]]
    second = decide(agent, first)
    assert bank == ["ann", "bob"]
    assert (decide(agent, second).output, bank) == ("paid\npaid\npaid", ["ann", "bob", "cy"])


def test_with_a_store_a_session_pauses_and_goes_on_in_another_client_once(connect, bank, registry):
    functions = FunctionToolset([readings, Tool(registry.get_tool("pay"), requires_approval=True)])
    scripts = "kept = tools.readings('roof')", "kept.append(tools.pay('ann'))", "kept"
    clients = [connect(store_url="sqlite:///store.db") for _ in range(3)]
    one, another, third = (agent_of(CodemodeToolset(client, functions, session=True), *scripts) for client in clients)
    paused = one.run_sync("Pay.")
    assert decide(another, paused).output == '[2.0, 4.0, 9.0, "paid"]'
    with pytest.raises(ContinuationError):
        decide(third, paused)
    assert bank == ["ann"]


def test_a_second_try_covers_wrapped_tools(client):
    sent = []
    toolset = CodemodeToolset(client, FunctionToolset([Tool(lambda to: sent.append(to), name="send")]))
    failure = agent_of(toolset, "tools.send('ann')\n1 / 0").run_sync("Send.").output
    (line,) = re.findall(r"(?m)^tools\['__continue__'\].*", failure)
    agent_of(toolset, f"{line}\ntools.send(to='ann')\ntools.send('bob')").run_sync("Again.")
    assert sent == ["ann", "bob"]


def test_one_agent_serves_tenants_whose_conversations_have_the_same_id(client):
    toolset = CodemodeToolset(client.with_options(tenant=lambda deps: deps), session=True)
    agent_of(toolset, "kept = 7").run_sync("Keep it.", deps="acme", conversation_id="1")
    assert "NameError" in agent_of(toolset, "kept").run_sync("?", deps="zenith", conversation_id="1").output
    assert agent_of(toolset, "kept").run_sync("?", deps="acme", conversation_id="1").output == "7"


def test_an_approval_without_the_metadata_repeats_nothing(client, bank):
    agent = agent_of(CodemodeToolset(client), PAYMENTS)
    run = agent.run_sync("Pay.")
    with pytest.raises(UserError, match=r"metadata=requests\.metadata"):
        agent.run_sync(
            message_history=run.all_messages(), deferred_tool_results=run.output.build_results(approve_all=True)
        )
    assert bank == ["before"]


def test_a_handler_approves_in_place(client, bank):
    handler = HandleDeferredToolCalls(lambda ctx, asked: asked.build_results(approve_all=True, metadata=asked.metadata))
    agent = agent_of(CodemodeToolset(client), "tools.note('before')\ntools.pay('ann')", capabilities=[handler])
    assert (agent.run_sync("Pay.").output, bank) == ('"paid"', ["before", "ann"])


def test_a_tool_that_asks_for_approval_from_its_body_is_not_let_through(client):
    def shy(ctx: RunContext) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return "ran"

    toolset = CodemodeToolset(client, FunctionToolset([shy]))
    assert "asked to wait for a decision" in agent_of(toolset, "tools.shy()").run_sync("?").output
    handler = HandleDeferredToolCalls(lambda ctx, asked: asked.build_results(approve_all=True))
    assert agent_of(toolset, "tools.shy()", capabilities=[handler]).run_sync("?").output == '"ran"'


def test_deps_do_not_replace_a_views_user(client):
    client.registry.register_tool("context", current_context)
    toolset = CodemodeToolset(client.with_options(tenant=str, context="ann"))
    assert agent_of(toolset, "tools.context()").run_sync("Who?", deps="a database").output == '"ann"'


def test_an_approval_of_edited_code_does_not_run_the_original(client, bank):
    agent = agent_of(CodemodeToolset(client), "tools.pay('ann')")
    run = agent.run_sync("Pay.")
    edited = dict.fromkeys(run.output.metadata, ToolApproved(override_args={"code": "tools.pay('bob')"}))
    results = run.output.build_results(approvals=edited, metadata=run.output.metadata)
    with pytest.raises(UserError, match="override_args"):
        agent.run_sync(message_history=run.all_messages(), deferred_tool_results=results)
    assert (decide(agent, run).output, bank) == ('"paid"', ["ann"])


def test_another_tenant_with_the_same_conversation_id_does_not_change_the_tools(client):
    wrapped = FunctionToolset([readings]).filtered(lambda ctx, tool: ctx.deps == "acme")
    toolset = CodemodeToolset(client.with_options(tenant=str), wrapped, session=True)

    async def respond(messages, info):
        if replies(messages):
            return ModelResponse([TextPart(replies(messages)[0].content)])
        await agent_of(toolset, "1").run("Meanwhile.", deps="zenith", conversation_id="1")
        return ModelResponse([ToolCallPart("execute", {"code": "tools.readings('roof')"})])

    agent = Agent(FunctionModel(respond), toolsets=[toolset])
    assert agent.run_sync("Read.", deps="acme", conversation_id="1").output == "[2.0, 4.0, 9.0]"
