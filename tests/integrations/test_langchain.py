"""The LangChain tool outside a graph, and LangChain's tools in our registry."""

import asyncio
import sys
from types import ModuleType
from typing import Annotated

import pytest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, Tool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, Field

from codemode import ExecutorOverloadedError, current_context


def message(ours, code, **configurable):
    call = {"type": "tool_call", "id": "call_1", "name": ours.name, "args": {"code": code}}
    return ours.invoke(call, {"configurable": configurable})


def test_the_tool_takes_only_code_and_is_sync_and_async(client):
    ours = client.as_langchain_tool()
    assert isinstance(ours, BaseTool)
    assert list(convert_to_openai_tool(ours)["function"]["parameters"]["properties"]) == ["code"]
    assert ours.invoke("print(6 * 7)") == asyncio.run(ours.ainvoke({"code": "6 * 7", "call_id": "mine"})) == "42"


def test_files_and_images_are_the_artifact_even_when_the_script_fails(client):
    code = "import matplotlib.pyplot as plt\nopen('a.txt', 'w').write('hi')\nplt.plot([1])\nplt.show()\n1 / 0"
    reply = message(client.as_langchain_tool(), code)
    assert (reply.status, reply.tool_call_id, reply.artifact["status"]) == ("error", "call_1", "error")
    assert reply.content.startswith("ERROR: line 5: ZeroDivisionError")
    assert reply.artifact["files"] == {"a.txt": b"hi"}
    assert reply.artifact["images"][0].startswith(b"\x89PNG")


def test_each_request_has_its_own_context_unless_one_is_bound(client, registry):
    registry.register_tool("whoami", current_context)
    ours, code = client.as_langchain_tool(), "result = tools['whoami']()"
    configs = [{"configurable": {"codemode_context": n}} for n in range(8)]
    assert ours.batch([code] * 8, configs) == asyncio.run(ours.abatch([code] * 8, configs)) == list("01234567")
    assert ours.invoke(code) == "null"
    assert client.as_langchain_tool(context="bound").invoke(code, configs[1]) == '"bound"'


def test_each_thread_has_its_own_session_and_each_turn_its_own_context(client, registry):
    registry.register_tool("whoami", current_context)
    ours = client.as_langchain_tool(session=True)
    assert "kept from one script to the next" in ours.description
    message(ours, "x = tools['whoami']()", thread_id="a", codemode_context="ada")
    assert message(ours, "x, tools['whoami']()", thread_id="a").content == '["ada", null]'
    assert "NameError" in message(ours, "x", thread_id="b").content


def test_a_lost_session_is_replaced(client):
    ours = client.as_langchain_tool(session=True)
    assert "session is lost" in ours.invoke("x = 1\nimport os\nos._exit(1)")
    assert asyncio.run(ours.ainvoke("'x' in globals()")) == "false"


def test_at_the_limit_of_sessions_the_quietest_conversation_gives_way_and_is_told(connect):
    client = connect(max_sessions=2)
    ours = client.as_langchain_tool(session=True)
    for thread in "abac":
        assert message(ours, f"x = {thread!r}", thread_id=thread).status == "success"
    assert message(ours, "x", thread_id="a").content == '"a"'
    assert "started anew" in message(ours, "x", thread_id="b").content
    with pytest.raises(ExecutorOverloadedError, match="max_sessions"):
        client.as_langchain_tool(session=True).invoke("1")


def test_outside_a_graph_a_pause_is_in_the_artifact(client, registry):
    registry.register_tool("pay", lambda amount: "paid", requires_approval=True)
    artifact = message(client.as_langchain_tool(), "tools['pay'](amount=5)").artifact
    (pending,) = artifact["pending"]
    assert (artifact["status"], pending["name"], pending["arguments"]) == ("awaiting_approval", "pay", {"amount": 5})
    assert client.resume(artifact["continuation"], approve=[pending["id"]]).value == "paid"


class Guest(BaseModel):
    name: str = Field(description="As on the passport.")


def test_a_tool_registers_with_its_schemas_and_returns_plain_values(client, registry):
    @registry.register
    @tool(parse_docstring=True)
    def book(guest: Guest, nights: int = 1) -> dict[str, int]:
        """Book a room.

        Args:
            guest: Who stays.
            nights: How long.
        """
        return {guest.name: nights}

    schema = client.run("tools['__schema__'](name='book')").value
    assert schema["description"] == "Book a room."
    assert schema["input_schema"]["properties"]["nights"]["description"] == "How long."
    assert schema["output_schema"]["additionalProperties"] == {"type": "integer"}
    assert client.run("tools.book({'name': 'Ada'}, nights='2')").value == {"Ada": 2}
    assert "guest.name: Field required" in client.run("tools.book(guest={})").error.message


def test_every_other_form_of_tool_registers(client, registry):
    @tool
    async def later(n: int) -> int:
        """Async."""
        return n

    @tool(response_format="content_and_artifact")
    def with_artifact() -> tuple[str, object]:
        """Has an artifact."""
        return "content", object()

    class Subclass(BaseTool):
        name: str = "subclass"
        description: str = "Only async."

        def _run(self, n: int):
            raise NotImplementedError

        async def _arun(self, n: int):
            return -n

    schema = {"type": "object", "properties": {"page-size": {"type": "integer"}}}
    by_schema = StructuredTool(name="by_schema", description="", args_schema=schema, func=lambda **given: given)
    for one in (later, with_artifact, Subclass(), by_schema, Tool("upper", lambda text: text.upper(), "One string.")):
        registry.register(one)
    code = "tools.later(1), tools.with_artifact(), tools.subclass(2), tools.by_schema(3), tools.upper('a')"
    assert client.run(code).value == (1, "content", -2, {"page-size": 3}, "A")
    assert "tuple" not in client.describe_tools(["with_artifact"])


def test_a_script_cannot_give_an_injected_argument(client, registry):
    @registry.register
    @tool
    def orders(user: Annotated[str, InjectedToolArg] = "guest") -> str:
        """List orders."""
        return user

    assert client.run("tools.orders()").value == "guest"
    assert "unknown argument 'user'" in client.run("tools.orders(**dict(user='admin'))").error.message


def test_arguments_shaped_like_a_tool_call_stay_arguments(client, registry):
    registry.register(StructuredTool(name="t", description="", args_schema={"type": "object"}, func=lambda **all: all))
    sent = {"type": "tool_call", "id": "1", "args": {"a": 1}}
    assert client.run("tools.t(**sent)", inputs={"sent": sent}).value == sent


def test_a_registered_tool_sees_the_config_of_the_request(client, registry):
    @registry.register
    @tool
    def whoami(config: RunnableConfig) -> str:
        """Who asks."""
        return config["configurable"]["user"]

    assert message(client.as_langchain_tool(), "tools.whoami()", user="ada").content == '"ada"'


@pytest.mark.filterwarnings("error")
def test_the_name_that_deepagents_hides_gets_a_warning(client, monkeypatch):
    client.as_langchain_tool()
    monkeypatch.setitem(sys.modules, "deepagents", ModuleType("deepagents"))
    client.as_langchain_tool(name="run_python")
    with pytest.warns(UserWarning, match="name='run_python'") as warned:
        client.as_langchain_tool()
    assert warned[0].filename == __file__
