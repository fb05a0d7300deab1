"""A real Crew against a scripted model, and CrewAI's tools in our registry."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest
from crewai import LLM, Agent, Crew, Task
from crewai.tools import BaseTool, tool
from crewai.tools.structured_tool import CrewStructuredTool
from pydantic import BaseModel, Field, field_validator
from support.scripted_model import ScriptedModel, last_text, tool_call
from support.waiting import SHORT_LIMIT

from codemode import InputError, current_context

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:crewai")


def crew(model, *tools):
    llm = LLM(model="openai/gpt-4o", base_url=model.base_url, api_key="scripted")
    agent = Agent(role="Clerk", goal="Answer", backstory="Careful.", llm=llm, tools=list(tools))
    return Crew(agents=[agent], tasks=[Task(description="Do it.", expected_output="It.", agent=agent)], cache=True)


def tool_replies(request):
    return json.dumps([message["content"] for message in request["messages"] if message["role"] == "tool"])


def script(*codes):
    return ScriptedModel(*(tool_call("execute", code=code) for code in codes), tool_replies)


KICKOFFS = [
    lambda crew: crew.kickoff(),
    lambda crew: crew.copy().kickoff(),
    lambda crew: asyncio.run(crew.kickoff_async()),
    lambda crew: asyncio.run(crew.akickoff()),
]


@pytest.mark.parametrize("kickoff", KICKOFFS, ids=["sync", "copy", "thread", "async"])
def test_a_crew_finishes_a_task_and_the_same_code_runs_each_time(client, registry, kickoff):
    tickets = iter(range(1, 10))
    registry.register_tool("next_ticket", lambda: [next(tickets), current_context()], "Draw a ticket.")
    user = ContextVar("user")
    ours = client.as_crewai_tool(context=user)
    user.set("ada")
    with script("tools['next_ticket']()", "tools['next_ticket']()") as model:
        assert json.loads(kickoff(crew(model, ours)).raw) == ['[1, "ada"]', '[2, "ada"]']
    (offered,) = model.requests[0]["tools"]
    assert list(offered["function"]["parameters"]["properties"]) == ["code"]
    assert "Draw a ticket." in offered["function"]["description"]


def test_a_crew_keeps_variables_in_a_session(client):
    with script("x = 20", "x + 22") as model:
        assert json.loads(crew(model, client.as_crewai_tool(session=True)).kickoff().raw)[1] == "42"


def test_a_failed_script_is_not_retried_and_the_model_learns_what_happened(client, registry):
    booked = []
    registry.register_tool("book", lambda seat: booked.append(seat))
    with ScriptedModel(tool_call("execute", code="tools['book'](seat=4)\n{}['x']"), default=last_text) as model:
        crew(model, client.as_crewai_tool()).kickoff()
    reply = json.loads(tool_replies(model.requests[1]))[0]
    assert reply.startswith("ERROR: line 2: KeyError") and "book(seat=4): ok" in reply
    assert booked == [4]


def test_the_tool_is_sync_and_async_with_a_filter_and_a_time_limit(client, registry):
    registry.register_tool("hidden", lambda: 1)
    ours = client.as_crewai_tool([], name="python", timeout=SHORT_LIMIT)
    assert isinstance(ours, BaseTool) and ours.name == "python" and "hidden" not in ours.description
    assert ours.run(code="print(6 * 7)") == asyncio.run(ours.arun(code="print(6 * 7)")) == "42"
    assert "no tool 'hidden'" in ours.run(code="tools['hidden']()")
    assert f"limit of {SHORT_LIMIT} s" in ours.run(code="import time; time.sleep(60)")


def test_requests_that_share_the_tool_share_neither_context_nor_variables(client, registry):
    registry.register_tool("whoami", current_context)
    user = ContextVar("user")
    ours = client.as_crewai_tool(context=user, session=True)

    def converse(name):
        user.set({"name": name})
        ours.run(code="seen = globals().get('seen', []) + [tools['whoami']()['name']]")
        return ours.run(code="seen")

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(converse, ["ada", "bob"])) == ['["ada"]', '["bob"]']
    assert ours.run(code="tools['whoami'](), 'seen' in globals()") == "[null, false]"


def test_a_pause_is_told_to_the_model_and_handed_to_the_application(client, registry):
    registry.register_tool("pay", lambda amount: "paid", requires_approval=True)
    results = []
    text = client.as_crewai_tool(on_result=results.append).run(code="tools['pay'](amount=5)")
    assert "pay(amount=5): pending" in text and "have not run" in text
    assert client.resume(results[0].continuation, approve=[results[0].pending[0].id]).value == "paid"


def test_a_failing_callback_does_not_cost_the_answer(client):
    with pytest.warns(UserWarning, match="on_result raised ZeroDivisionError"):
        assert client.as_crewai_tool(on_result=lambda result: 1 / 0).run(code="1") == "1"


@pytest.mark.parametrize("options", [{"name": "two words"}, {"session": object()}, {"timeout": -1}])
def test_bad_options_are_refused_at_once(client, options):
    with pytest.raises(InputError, match=next(iter(options))):
        client.as_crewai_tool(**options)


class Price(BaseModel):
    euros: int = Field(description="Whole euros.", gt=0)

    @field_validator("euros")
    @classmethod
    def to_cents(cls, euros):
        return euros * 100


class Charge(BaseTool):
    name: str = "Charge a card"
    description: str = "Take money."
    args_schema: type[BaseModel] = Price

    def _run(self, euros: int) -> int:
        return euros


class OnlyAsync(BaseTool):
    name: str = "only_async"
    description: str = "Has no blocking form."

    def _run(self, n: int):
        raise NotImplementedError

    async def _arun(self, n: int):
        return n + 1


def test_a_tool_class_registers_with_its_schema_and_validates_its_input_once(client, registry):
    registry.register(Charge())
    schema = client.run("tools['__schema__'](name='Charge a card')").value
    assert schema["description"] == "Take money."
    assert schema["input_schema"]["properties"]["euros"]["description"] == "Whole euros."
    assert schema["output_schema"] == {"type": "integer"}
    assert client.run("tools['Charge a card'](3)").value == 300
    assert "greater than 0" in client.run("tools['Charge a card'](euros=0)").error.message


def test_every_other_form_of_tool_registers(client, registry):
    class Module:
        @tool("double")
        def double(n: int) -> int:
            """Double it."""
            return 2 * n

        @tool("triple")
        async def triple(n: int) -> int:
            """Triple it."""
            return 3 * n

        structured = CrewStructuredTool.from_function(lambda n: -n, name="negate", description="Negate it.")
        only_async = OnlyAsync()

    assert sorted(registry.discover_tools(Module)) == ["double", "negate", "only_async", "triple"]
    code = "tools.double(2), tools.triple(2), tools.negate(2), tools.only_async(2)"
    assert client.run(code).value == asyncio.run(client.run_async(code)).value == (4, 6, -2, 3)


def test_a_usage_limit_holds_and_raises_in_the_script(client, registry):
    registry.register(Charge(max_usage_count=1))
    result = client.run("for _ in range(2): tools['Charge a card'](1)")
    assert [call.status for call in result.tool_calls] == ["ok", "error"]
    assert "usage limit" in result.error.message


def test_a_second_try_repeats_no_call(client, registry):
    sent = []
    registry.register_tool("send", lambda to: sent.append(to))

    def corrected(request):
        line = re.search(r"tools\['__continue__'\].*", last_text(request))[0]
        return tool_call("execute", code=f"{line}\ntools.send('ann')\ntools.send('bob')")

    with ScriptedModel(tool_call("execute", code="tools.send('ann')\n1 / 0"), corrected, "Sent.") as model:
        crew(model, client.with_options(tenant="acme").as_crewai_tool()).kickoff()
    assert sent == ["ann", "bob"]
