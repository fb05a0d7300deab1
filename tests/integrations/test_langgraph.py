"""Real LangGraph agents and graphs: a task against a scripted model, and pauses as interrupts."""

import asyncio
import pickle
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from support.scripted_model import Reply, ScriptedModel, last_text, tool_call

from codemode import ContinuationError, current_context

THREAD = {"configurable": {"thread_id": "1"}}
ASK = {"messages": [("user", "Do it.")]}
TWO_PAYMENTS = """
import uuid
print("balance", tools.read())
reference = str(uuid.uuid4())
tools.pay.map([{"to": "ada", "reference": reference}, {"to": "bob", "reference": reference}], return_exceptions=True)[0]
"""


@pytest.fixture
def made(registry):
    made = []
    registry.register_tool("read", lambda of="me": made.append(f"read {of}") or 100)
    registry.register_tool(
        "pay", lambda to, reference="": made.append(f"pay {to}") or reference, requires_approval=True
    )
    return made


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda graph, given, **options: graph.invoke(given, THREAD, **options)
    return lambda graph, given, **options: asyncio.run(graph.ainvoke(given, THREAD, **options))


def agent(model, tool, **options):
    return create_agent(ChatOpenAI(model="scripted", base_url=model.base_url, api_key="scripted"), [tool], **options)


def graph_of(node, checkpointer=None):
    graph = StateGraph(MessagesState).add_node("node", node).add_edge(START, "node")
    return graph.compile(checkpointer=InMemorySaver() if checkpointer is None else checkpointer or None)


def calls(*codes):
    asked = [{"name": "execute", "args": {"code": code}, "id": f"call_{n}"} for n, code in enumerate(codes)]
    return {"messages": [AIMessage("", tool_calls=asked)]}


def pending(state):
    return state["__interrupt__"][0].value["pending"]


def approve_all(state):
    return Command(resume={"approve": [call["id"] for call in pending(state)]})


@dataclass
class User:
    name: str


def test_an_agent_finishes_a_task_with_the_context_of_its_run(client, registry, invoke):
    registry.register_tool("greet", lambda: f"hello {current_context().name}", "Greet the user.")
    with ScriptedModel(tool_call("execute", code="print(tools.greet())"), last_text) as model:
        state = invoke(agent(model, client.as_langchain_tool(), context_schema=User), ASK, context=User("ada"))
    assert state["messages"][-1].content == "hello ada"
    assert "Greet the user." in model.requests[0]["tools"][0]["function"]["description"]


def test_a_views_context_comes_before_the_runtimes(client, registry, invoke):
    registry.register_tool("whoami", current_context)
    tool = client.with_options(context="bob").as_langchain_tool()
    with ScriptedModel(tool_call("execute", code="print(tools.whoami())"), last_text) as model:
        state = invoke(agent(model, tool, context_schema=User), ASK, context=User("ada"))
    assert state["messages"][-1].content == "bob"


def test_a_session_lasts_across_turns_and_the_same_code_runs_again(client, invoke):
    count = tool_call("execute", code="n = globals().get('n', 0) + 1\nn")
    with ScriptedModel(count, last_text, count, last_text) as model:
        graph = agent(model, client.as_langchain_tool(session=True), checkpointer=InMemorySaver())
        assert [invoke(graph, ASK)["messages"][-1].content for _ in range(2)] == ["1", "2"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_pause_is_an_interrupt_and_no_call_is_made_twice(client, made, invoke, durability):
    with ScriptedModel(tool_call("execute", code=TWO_PAYMENTS), last_text) as model:
        graph = agent(model, client.as_langchain_tool(), checkpointer=InMemorySaver())
        ada, bob = pending(invoke(graph, ASK, durability=durability))
        assert made == ["read me"]
        assert pending(invoke(graph, Command(resume={"approve": [ada["id"]]}), durability=durability)) == [bob]
        state = invoke(graph, Command(resume={"deny": [bob["id"]]}), durability=durability)
    assert made == ["read me", "pay ada"]
    assert state["messages"][-1].content == f'Output:\nbalance 100\n\nResult:\n"{ada["arguments"]["reference"]}"'


def test_one_answer_covers_the_upcoming_calls_and_a_corrected_script_repeats_none(client, made, invoke):
    graph, loop = graph_of(ToolNode([client.as_langchain_tool()])), "for to in ['ada', 'bob', 'cy']: tools.pay(to)"
    question = invoke(graph, calls(loop), context=User("di"))["__interrupt__"][0].value
    (ada,), (bob, cy) = question["pending"], question["upcoming"]
    assert cy["arguments"] == {"to": "cy", "reference": ""}
    answer = Command(resume={"approve": [ada["id"], bob["id"]], "deny": [cy["id"]]})
    failed = invoke(graph, answer, context=User("di"))["messages"][-1].content
    corrected = re.search(r"tools\['__continue__'\].*\n", failed)[0] + loop.replace(", 'cy'", "")
    assert "Replayed" in invoke(graph, calls(corrected), context=User("di"))["messages"][-1].content
    assert made == ["pay ada", "pay bob"]


def test_a_paused_try_that_another_has_overtaken_tells_the_model_so(client, made, invoke):
    client.registry.register_tool("note", lambda: None)
    token = client.with_options(context=User("di")).run("tools.note()\n1 / 0").continue_token
    graphs = [graph_of(ToolNode([client.as_langchain_tool()])) for _ in range(2)]
    script = calls(f"tools['__continue__']({token!r})\ntools.pay('ada')")
    asked = [pending(invoke(graph, script, context=User("di")))[0] for graph in graphs]
    for graph, call in zip(graphs, asked, strict=True):
        state = invoke(graph, Command(resume={"approve": [call["id"]]}), context=User("di"))
    assert "another script with the same token" in state["messages"][-1].content
    assert made == ["pay ada"]


def test_another_process_resumes_from_the_checkpoint(client, made):
    saver = InMemorySaver()
    ada, bob = pending(graph_of(ToolNode([client.as_langchain_tool()]), saver).invoke(calls(TWO_PAYMENTS), THREAD))
    stored = {thread: dict(spaces) for thread, spaces in saver.storage.items()}, dict(saver.writes), dict(saver.blobs)
    Path("checkpoints").write_bytes(pickle.dumps(stored))
    program = f"""
import pickle
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from codemode import Codemode
client, saver = Codemode(), InMemorySaver()
for table, rows in zip((saver.storage, saver.writes, saver.blobs), pickle.load(open("checkpoints", "rb"))):
    table.update(rows)
client.registry.register_tool("read", lambda: print("read"))
client.registry.register_tool("pay", lambda to, reference: print("pay", to, reference), requires_approval=True)
graph = StateGraph(MessagesState).add_node("node", ToolNode([client.as_langchain_tool()])).add_edge(START, "node")
decision = Command(resume={{"approve": [{ada["id"]!r}], "deny": [{bob["id"]!r}]}})
print(graph.compile(checkpointer=saver).invoke(decision, {THREAD})["messages"][-1].status)
"""
    done = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, check=True)
    assert done.stdout.splitlines() == [f"pay ada {ada['arguments']['reference']}", "success"]
    assert made == ["read me"]


@pytest.mark.parametrize("order", ["as asked", "reversed after the pause"])
def test_parallel_calls_in_one_node_each_get_their_own_results_and_answers(client, made, invoke, order):
    passes = Counter()

    def delay(request):
        passes[name := request.tool_call["id"]] += 1
        return 0.05 * (2 - int(name[-1])) if order != "as asked" and passes[name] > 1 else 0

    def sync(request, proceed):
        asyncio.run(asyncio.sleep(delay(request)))
        return proceed(request)

    async def not_blocking(request, proceed):
        await asyncio.sleep(delay(request))
        return await proceed(request)

    graph = graph_of(ToolNode([client.as_langchain_tool()], wrap_tool_call=sync, awrap_tool_call=not_blocking))
    codes = ["tools.read('a'); tools.pay('a', 'A')", "tools.read('b'); tools.pay('b', 'B')", "tools.read('c')"]
    state = invoke(graph, calls(*codes))
    for _ in range(2):
        state = invoke(graph, approve_all(state))
    assert [reply.content for reply in state["messages"][1:]] == ['"A"', '"B"', "100"]
    assert sorted(made) == ["pay a", "pay b", "read a", "read b", "read c"]


def test_an_agents_parallel_calls_are_separate_interrupts(client, made, invoke):
    both = Reply(tool_calls=[("execute", {"code": f"tools.read('{to}'); tools.pay('{to}')"}) for to in "ab"])
    with ScriptedModel(both, "done") as model:
        graph = agent(model, client.as_langchain_tool(), checkpointer=InMemorySaver())
        answers = {one.id: {"approve": one.value["pending"][0]["id"]} for one in invoke(graph, ASK)["__interrupt__"]}
        assert invoke(graph, Command(resume=answers))["messages"][-1].content == "done"
    assert sorted(made) == ["pay a", "pay b", "read a", "read b"]


def test_a_subgraph_pauses_too(client, made, invoke):
    graph = graph_of(graph_of(ToolNode([client.as_langchain_tool()]), checkpointer=False))
    invoke(graph, approve_all(invoke(graph, calls("tools.read(); tools.pay('a')"))))
    assert made == ["read me", "pay a"]


def test_a_node_may_call_the_tool_twice_among_interrupts_of_its_own(client, made):
    ours = client.as_langchain_tool()

    def node(state):
        heard = [interrupt("first?"), ours.invoke("tools.read()"), ours.invoke("tools.read()")]
        heard += [ours.invoke("tools.pay('a', 'A')"), interrupt("last?")]
        return {"messages": [("ai", " ".join(heard))]}

    graph = graph_of(node)
    graph.invoke(ASK, THREAD)
    graph.invoke(approve_all(graph.invoke(Command(resume="one"), THREAD)), THREAD)
    assert graph.invoke(Command(resume="two"), THREAD)["messages"][-1].content == 'one 100 100 "A" two'
    assert made == ["read me", "read me", "pay a"]


def test_an_answer_that_decides_nothing_asks_again(client, made):
    graph = graph_of(ToolNode([client.as_langchain_tool()]))
    state = graph.invoke(calls("tools.pay('a', 2**70)"), THREAD)
    (call,) = pending(state)
    assert call["arguments"] == {"to": "a", "reference": str(2**70)}
    for answer in (True, {"approve": ["typo"]}, {"approve": [call["id"]], "deny": [call["id"]]}):
        state = graph.invoke(Command(resume=answer), THREAD)
        assert pending(state) == [call] and "approve" in state["__interrupt__"][0].value["hint"]
    assert made == []
    assert graph.invoke(approve_all(state), THREAD)["messages"][-1].content == str(2**70)


def test_a_script_that_was_cut_off_is_not_run_again(client, registry, made):
    graph = graph_of(ToolNode([client.as_langchain_tool()]))

    async def stop_midway():
        running = asyncio.create_task(graph.ainvoke(calls("tools.read(); tools.stop()"), THREAD))

        @registry.register
        async def stop():
            running.cancel()
            await asyncio.sleep(60)

        await asyncio.wait([running])

    asyncio.run(stop_midway())
    reply = graph.invoke(None, THREAD)["messages"][-1]
    assert reply.status == "error" and "may have taken effect" in reply.content
    assert made == ["read me"]


def test_a_refused_claim_runs_nothing_and_loses_nothing(client, made):
    claims = [True, False]
    graph = graph_of(ToolNode([client.as_langchain_tool(claim=lambda continuation_id: claims.pop())]))
    state = graph.invoke(calls("tools.pay('a')"), THREAD)
    with pytest.raises(ContinuationError, match="claim was refused"):
        graph.invoke(approve_all(state), THREAD)
    assert made == []
    graph.invoke(approve_all(state), THREAD)
    assert made == ["pay a"]


def test_without_a_checkpointer_a_pause_is_in_the_artifact(client, made):
    state = graph_of(ToolNode([client.as_langchain_tool()]), checkpointer=False).invoke(calls("tools.pay('a')"))
    assert state["messages"][-1].artifact["status"] == "awaiting_approval"
    assert made == []
