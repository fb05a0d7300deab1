"""The stored sessions of the LangChain tool and of `codemode mcp`."""

import asyncio
import re
from dataclasses import dataclass, field

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from mcp import types
from support.mcp_client import call, over_stdio

from codemode import ContinuationError, InputError, StoreError
from codemode._util import steps
from codemode.integrations.mcp.asking import OpenQuestions, Pause
from codemode.integrations.mcp.conversations import Conversations, ScriptInConversation
from codemode.integrations.runner import Runner

TOOLS = """
from codemode import tool

@tool(requires_approval=True)
def pay(n: int) -> int:
    return n
"""


@dataclass
class User:
    name: str
    connection: object = field(default_factory=object, compare=False)


def graph_of(client, checkpointer):
    node = ToolNode([client.as_langchain_tool(session=True)])
    return StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile(checkpointer=checkpointer)


def script(code):
    return {"messages": [AIMessage("", tool_calls=[{"name": "execute", "args": {"code": code}, "id": "call"}])]}


def test_a_thread_goes_on_in_another_process_and_pauses_as_an_interrupt(here, there, id, ledger):
    saver, thread = InMemorySaver(), {"configurable": {"thread_id": id}}
    first, second = graph_of(here, saver), graph_of(there, saver)
    first.invoke(script("x = tools.write(1)"), thread, context=User("ada"))
    paused = second.invoke(script("x += tools.pay(x + 1)"), thread, context=User("ada"))
    approval = Command(resume={"approve": [paused["__interrupt__"][0].value["pending"][0]["id"]]})
    asyncio.run(first.ainvoke(approval, thread, context=User("ada")))
    assert second.invoke(script("x"), thread, context=User("ada"))["messages"][-1].content == "3"
    assert ledger == [1, 2]


def test_the_model_hears_of_a_pause_that_another_script_withdrew(here, id, ledger):
    graph, thread = graph_of(here, InMemorySaver()), {"configurable": {"thread_id": id}}
    (pending,) = graph.invoke(script("tools.pay(1)"), thread)["__interrupt__"][0].value["pending"]
    assert "withdrawn" in here.as_langchain_tool(session=True).invoke("2", thread)
    message = graph.invoke(Command(resume={"approve": [pending["id"]]}), thread)["messages"][-1]
    assert (message.status, "weren't made" in message.content, ledger) == ("error", True, [])


def test_guessing_a_thread_finds_nothing(here, id):
    def run(client, code, user, **options):
        config = {"configurable": {"thread_id": id, "codemode_context": user}}
        return client.as_langchain_tool(session=True, **options).invoke(code, config)

    run(here, "secret = 1", User("ada"))
    assert run(here, "secret", User("ada")) == "1"
    for client, user in [(here, User("bob")), (here, None), (here.with_options(tenant="acme"), User("ada"))]:
        assert "NameError" in run(client, "secret", user)
    assert "NameError" in run(here, "secret", User("ada"), name="another")
    with pytest.warns(UserWarning, match="isn't plain data"):
        tool, ada = here.as_langchain_tool(session=True), object()
        steps = [("secret", ada), ("secret = 2", ada), ("secret", object()), ("secret", ada)]
        texts = [
            tool.invoke(code, {"configurable": {"thread_id": id, "codemode_context": user}}) for code, user in steps
        ]
    assert ["NameError" in text for text in texts] == [True, False, True, False]


def test_a_graph_does_not_run_a_script_again_after_its_store_failed(here, id, ledger, registry, refuse_writes):
    registry.register_tool("fill_the_disk", lambda: refuse_writes(after=0))
    graph, thread = graph_of(here, InMemorySaver()), {"configurable": {"thread_id": id}}
    with pytest.raises(StoreError):
        graph.invoke(script("tools.write(1); tools.fill_the_disk()"), thread)
    refuse_writes(after=None)
    assert "was not run again" in graph.invoke(None, thread)["messages"][-1].content
    assert ledger == [1]


def test_an_mcp_conversation_outlives_its_server(shared_url, tmp_path):
    (tmp_path / "my_tools.py").write_text(TOOLS)
    (tmp_path / "codemode.yaml").write_text(f"client:\n  store_url: {shared_url}")

    async def approve(context, params):
        return types.ElicitResult(action="accept", content={"approve": True})

    async def execute(**arguments):
        options = ["--session", "--tools", str(tmp_path / "my_tools.py"), "--config", str(tmp_path / "codemode.yaml")]
        async with over_stdio(*options, elicitation_callback=approve) as session:
            return (await call(session, "execute", **arguments))["text"]

    (name,) = re.findall(r'conversation="(\w+)"', asyncio.run(execute(code="x = tools.pay(5)")))
    assert asyncio.run(execute(code="x", conversation=name)) == "5"


@pytest.mark.parametrize("one_client", [False, True])
def test_mcp_clients_over_http_share_no_conversation_and_cannot_make_one_up(here, one_client):
    conversations, runner = Conversations(one_client=one_client), Runner(here, None, "execute", session=True)

    def run(code, name=""):
        return steps.run(conversations.run(runner, ScriptInConversation(code=code, conversation=name)))

    (name,) = re.findall(r'conversation="(\w+)"', run("x = 1").text)
    assert (run("x", name).text, run("x").result.success) == ("1", one_client)
    for invented in ("main", "0" * 40, name[:-1], name[1:] + "0"):
        with pytest.raises(InputError, match="no such conversation"):
            run("x", invented)


def test_the_reply_to_an_mcp_question_may_reach_another_server(here, there, ledger):
    code, yes = "tools.pay(1)", {"approval": types.ElicitResult(action="accept", content={"approve": True})}
    pause = Pause.of(code, steps.run(Runner(here, None, "execute").run(code, None)))

    async def reply_to(client):
        async def go_on(pause, approved):
            return await client.resume_async(pause.continuation, approve=pause.call_ids * approved)

        return await OpenQuestions(client).answered(pause.name, code, yes, go_on)

    asyncio.run(OpenQuestions(here).keep(pause))
    assert asyncio.run(reply_to(there)).success
    with pytest.raises(ContinuationError, match="already been resumed"):
        asyncio.run(reply_to(here))
    assert ledger == [1]
