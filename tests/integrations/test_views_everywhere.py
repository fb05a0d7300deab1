"""A view and `on_run` hold in each way to run a script. tests/frameworks does the same for its five adapters."""

import asyncio
import warnings

import pytest

import codemode
from codemode import CodeAgent, Limits, current_context
from codemode.integrations.sdk import SdkTool


def in_sdk(view, code, **options):
    call = {"type": "tool_use", "id": "1", "name": "execute", "input": {"code": code}}
    return SdkTool(view, **options).answer(call)["content"]


def in_agent(view, code, **config):
    with warnings.catch_warnings(action="ignore"), CodeAgent(codemode=view, code=config) as agent:
        return str(agent.execute(code))


def in_solve(view, code, tests=None):
    def model(messages):
        assert "'helpers.py'" in messages[-1]["content"]
        return code

    return CodeAgent(llm=model, codemode=view).solve("Greet.", tests, max_iterations=1).result.text


WAYS = {
    "sdk": in_sdk,
    "sdk session": lambda view, code: in_sdk(view, code, session=True),
    "langchain": lambda view, code: asyncio.run(view.as_langchain_tool().ainvoke(code)),
    "crewai": lambda view, code: view.as_crewai_tool().run(code=code),
    "interpreter": lambda view, code: codemode.CodeInterpreterTool(codemode=view).run(code=code),
    "agent": in_agent,
    "unconfined agent": lambda view, code: in_agent(view, code, sandbox=False),
    "solve": in_solve,
    "solve with tests": lambda view, code: in_solve(view, code, "assert True"),
}


@pytest.fixture(scope="module")
def events():
    return []


@pytest.fixture(scope="module")
def view(events):
    with codemode.Codemode(on_run=events.append) as client:
        client.registry.register_tool("whoami", current_context)
        files, limits = {"helpers.py": "GREETING = 'hello '"}, Limits(max_tool_calls=1)
        yield client.with_options(tenant=str.upper, context="ann", files=files, limits=limits)


@pytest.mark.parametrize("send", WAYS.values(), ids=WAYS)
def test_a_view_brings_its_tenant_context_files_and_limits(view, events, send):
    events.clear()
    code = "import helpers\nprint(helpers.GREETING + tools.whoami())\ntools.whoami()"
    reply = send(view, code)
    assert "hello ann" in reply and "max_tool_calls" in reply
    assert [(event.tenant, event.context, event.code.strip()) for event in events] == [("ANN", "ann", code)]
