"""DSPy's real modules, with a scripted model."""

import asyncio
import copy

import dspy
import pytest
from dspy.primitives.code_interpreter import CodeExecutionError, CodeInterpreterError, FinalOutput
from dspy.utils import DummyLM
from dspy.utils.callback import BaseCallback
from support.tasks import readings
from support.waiting import SHORT_LIMIT

from codemode.integrations.dspy import CodemodeInterpreter, interpreter_factory


def model(*steps):
    return DummyLM([{"plan": "Next.", "code": step} if isinstance(step, str) else step for step in steps])


def outputs(prediction):
    return [step["output"] for step in prediction.trajectory]


@pytest.fixture
def interpreter(client):
    with CodemodeInterpreter(client) as interpreter:
        yield interpreter


@pytest.mark.parametrize("blocking", [True, False], ids=["sync", "async"])
def test_an_rlm_uses_numpy_and_a_tool_and_recovers_from_an_error(anywhere, blocking):
    rlm = dspy.RLM("sensor -> mean: float", tools=[readings], interpreter_factory=interpreter_factory(anywhere))
    lm = model(
        "import numpy as np\nvalues = np.array(readings(sensor))\nprint(values.size)",
        "values.average()",
        "SUBMIT(values.mean())",
    )
    with dspy.context(lm=lm):
        prediction = rlm(sensor="roof") if blocking else asyncio.run(rlm.acall(sensor="roof"))
    assert prediction.mean == 5
    first, failure, _ = outputs(prediction)
    assert first == "3"
    assert failure.startswith("[Error]") and "AttributeError" in failure and "values.average()" in failure
    assert anywhere.registry.list_tools() == []


@pytest.mark.parametrize("blocking", [True, False], ids=["sync", "async"])
def test_a_tool_may_be_async(client, blocking):
    async def double(n: int) -> int:
        await asyncio.sleep(0)
        return 2 * n

    rlm = dspy.RLM("n: int -> twice: int", tools=[double], interpreter_factory=interpreter_factory(client))
    with dspy.context(lm=model("SUBMIT(double(n))")):
        assert (rlm(n=4) if blocking else asyncio.run(rlm.acall(n=4))).twice == 8


def test_a_long_text_is_an_input_like_any_other(client):
    rlm = dspy.RLM("text -> size: int", interpreter_factory=interpreter_factory(client))
    with dspy.context(lm=model("words = text.split()", "SUBMIT(len(words))")):
        assert rlm(text="haystack " * 1_000_000).size == 1_000_000


def test_sub_queries_reach_the_model_of_the_callers_context(client):
    rlm = dspy.RLM("text -> answer", interpreter_factory=interpreter_factory(client))
    with dspy.context(lm=model("SUBMIT(llm_query(text))", {"reply": "forty-two"})):
        assert "forty-two" in rlm(text="?").answer


def test_code_builds_a_sub_agent_with_the_real_dspy(client):
    rlm = dspy.RLM("text -> answer", interpreter_factory=interpreter_factory(client))
    lm = model("import dspy\nSUBMIT(dspy.Predict('q -> a')(q=text).a)", {"a": "from below"})
    with dspy.context(lm=lm):
        prediction = rlm(text="?")
    assert (prediction.answer, len(prediction.trajectory)) == ("from below", 1)


def test_flex_runs_its_module_in_the_sandbox(client):
    with dspy.context(lm=DummyLM([{"answer": "flexed"}]), interpreter_factory=interpreter_factory(client)):
        assert dspy.Flex("question -> answer")(question="?").answer == "flexed"


def test_sub_agents_are_not_offered_by_an_executor_without_dspy(client, monkeypatch):
    monkeypatch.setattr(client, "packages", dict)
    lm = model("SUBMIT('done')")
    with dspy.context(lm=lm):
        assert dspy.RLM("text -> answer", interpreter_factory=interpreter_factory(client))(text="?").answer == "done"
    assert "Sub-agents" not in str(lm.history[0]["messages"])


def test_the_model_is_told_of_the_packages_and_of_the_clients_own_tools(client):
    client.registry.register(readings)
    rlm = copy.deepcopy(dspy.RLM("tools -> answer", interpreter_factory=interpreter_factory(client)))
    with dspy.context(lm=(lm := model("SUBMIT(tools)"))):
        assert rlm(tools="a field of that name").answer == "a field of that name"
    assert "numpy" in (prompt := str(lm.history[0]["messages"])) and "def readings(sensor: str)" in prompt


@pytest.mark.parametrize("handler", ["except Exception", "except BaseException", "except"])
def test_no_handler_swallows_the_finish(interpreter, handler):
    called = []
    interpreter.tools["later"] = lambda: called.append(1)
    assert interpreter.execute(f"try:\n    SUBMIT(1)\n{handler}:\n    pass\nlater()\nSUBMIT(2)") == FinalOutput(
        {"output": 1}
    )
    assert not called
    assert interpreter.execute("'on we go'") == "on we go"


def test_submit_follows_the_output_fields(interpreter):
    interpreter.output_fields = [{"name": "a", "type": "int"}, {"name": "b"}]
    assert interpreter.execute("SUBMIT(1, b=[2])") == FinalOutput({"a": 1, "b": [2]})
    with pytest.raises(CodeExecutionError, match="b: Field required"):
        interpreter.execute("SUBMIT(1)")


def test_result_is_a_variable_like_any_other(interpreter):
    assert interpreter.execute("result = 'long' * 1000\nprint(len(result))") == "4000"
    assert interpreter.execute("result += '!'\nresult[-2:]") == "g!"
    assert interpreter.execute("result = 1") is None
    assert interpreter.execute("result + x", {"x": 2}) == 3
    assert interpreter.execute("result", {"result": "given"}) == "given"


def test_tools_come_and_go_between_steps(interpreter):
    async def double(n):
        return 2 * n

    interpreter.execute("kept = 4")
    interpreter.tools["double"] = double
    assert interpreter.execute("double = double(kept)\ndouble") == 8
    assert interpreter.execute("double(n=1)") == 2
    del interpreter.tools["double"]
    with pytest.raises(CodeExecutionError, match="NameError"):
        interpreter.execute("double(1)")
    with pytest.raises(CodeExecutionError, match="no tool 'double'"):
        interpreter.execute("tools['double'](1)")


def test_two_interpreters_on_one_client_see_nothing_of_each_other(client, interpreter):
    interpreter.tools["secret"] = lambda: 1
    interpreter.execute("mine = secret()")
    with CodemodeInterpreter(client) as other:
        assert other.execute("[name in dir() or name in list(tools) for name in ('mine', 'secret')]") == [False, False]


def test_each_failure_has_the_type_that_dspy_expects(client):
    interpreter = CodemodeInterpreter(client, timeout=SHORT_LIMIT, tools={"readings": readings})
    with pytest.raises(SyntaxError, match="line 2"):
        interpreter.execute("result = 1\n(")
    with pytest.raises(CodeExecutionError, match="readings raised KeyError") as failure:
        interpreter.execute("kept = 1\nreadings('cellar')")
    assert "<repl>" not in str(failure.value)
    with pytest.raises(CodeExecutionError, match="TimeoutError"):
        interpreter.execute("import time; time.sleep(60)")
    assert interpreter.execute("kept") == 1
    for code, variables, message in [
        ("x", {"x": object()}, "can't cross"),
        ("import os; os._exit(1)", None, "session is lost"),
        ("1", None, "make a new one"),
    ]:
        with pytest.raises(CodeInterpreterError, match=message) as failure:
            interpreter.execute(code, variables)
        assert not isinstance(failure.value, CodeExecutionError)


def test_callbacks_hear_of_each_stage(client):
    heard = []

    class Listener(BaseCallback):
        def on_interpreter_startup_start(self, call_id, instance, inputs):
            heard.append("start")

        def on_interpreter_tool_call_end(self, call_id, outputs, exception=None):
            heard.append(outputs)

        def on_interpreter_execute_end(self, call_id, outputs, exception=None):
            heard.append(outputs)

        def on_interpreter_shutdown_start(self, call_id, instance, inputs):
            heard.append("end")

    with CodemodeInterpreter(client, tools={"readings": readings}, callbacks=[Listener()]) as interpreter:
        interpreter.execute("len(readings('roof'))")
    assert heard == ["start", [2, 4, 9], 3, "end"]


def test_each_call_frees_its_session(connect):
    rlm = dspy.RLM("text -> answer", interpreter_factory=interpreter_factory(connect(max_sessions=1)))
    with dspy.context(lm=model(*["SUBMIT(text)"] * 5)):
        assert [rlm(text=text).answer for text in "abcde"] == list("abcde")


def test_errors_have_the_line_numbers_that_the_model_wrote(client):
    rlm = dspy.RLM("text -> answer", interpreter_factory=interpreter_factory(client))
    with dspy.context(lm=model("def f():\n    return 1 / 0", "x = 1\n\nf()", "x = (", "SUBMIT('done')")):
        _, failure, syntax, _ = outputs(rlm(text="Go."))
    assert "line 3, in <module>" in failure and "line 2, in f" in failure
    assert syntax.startswith("[Error] line 1: SyntaxError")
