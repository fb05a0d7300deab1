"""The examples, run in this process, which has already paid for importing the frameworks."""

import io
import runpy
from pathlib import Path

import pytest
from support.scripted_model import ScriptedModel, tool_call

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def repeat_the_tool(request):
        return next(message["content"] for message in request["messages"] if message["role"] == "tool")

    def run(name, code="", typed=""):
        with ScriptedModel(tool_call("execute", code=code), repeat_the_tool) as model:
            for variable, value in model.env.items():
                monkeypatch.setenv(variable, value)
            monkeypatch.delenv("OPENAI_API_BASE", raising=False)
            monkeypatch.setattr("sys.stdin", io.StringIO(typed))
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_tools(run):
    printed = run("tools.py")
    assert printed.count("audit: ada calls orders") == 1
    assert "-> 65" in printed and "greater than or equal to 0" in printed and "no tool 'refund'" in printed


@pytest.mark.filterwarnings("ignore::DeprecationWarning:crewai")
def test_crewai(run):
    assert '["nuts", "washers"]' in run("crewai_crew.py", "[p for p in tools.list_parts() if tools.in_stock(p) < 10]")


def test_langgraph(run):
    code = "tools.refund.map([{'order_id': id} for id in tools.late_orders()], return_exceptions=True)"
    printed = run("langgraph_agent.py", code, typed="y\nn\n")
    assert [printed.count(line) for line in ("looked up", "refunded A1", "refunded A7")] == [1, 1, 0]
    assert "was denied" in printed
