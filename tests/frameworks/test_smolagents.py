"""smolagents' real CodeAgent, with a scripted model."""

import pandas
import pytest
from PIL import Image
from smolagents import ChatMessage, CodeAgent, FinalAnswerTool, Model, tool
from smolagents.local_python_executor import InterpreterError
from support import tasks

from codemode import InputError
from codemode.integrations.smolagents import CodemodeExecutor

readings = tool(tasks.readings)


class Scripted(Model):
    def __init__(self, *steps):
        super().__init__()
        self.steps = list(steps)

    def generate(self, messages, **options):
        return ChatMessage("assistant", f"<code>\n{self.steps.pop(0)}\n</code>")


def agent_of(client, *steps, tools=(), **options):
    options.setdefault("executor", CodemodeExecutor(client))
    return CodeAgent(list(tools), Scripted(*steps), verbosity_level=-1, **options)


@pytest.fixture
def executor(client):
    executor = CodemodeExecutor(client)
    executor.send_tools({"readings": readings, "final_answer": FinalAnswerTool()})
    yield executor
    executor.cleanup()


def test_an_agent_uses_numpy_and_a_tool_and_recovers_from_an_error(anywhere):
    steps = (
        "import numpy as np\nvalues = np.array(readings(sensor))\nprint(values.size)",
        "print('trying')\nvalues.average()",
        "final_answer(values.mean())",
    )
    with agent_of(anywhere, *steps, tools=[readings]) as agent:
        assert agent.run("Find the mean.", additional_args={"sensor": "roof"}) == 5
    _, first, second, _ = agent.memory.steps
    assert first.observations.startswith("Execution logs:\n3\n")
    assert second.observations == "Execution logs:\ntrying\n"
    assert second.error.message.startswith("line 2: AttributeError")
    assert anywhere.registry.list_tools() == []


def test_a_second_task_has_the_variables_and_the_new_tools(client):
    with agent_of(client, "kept = 7\nfinal_answer(1)", "final_answer(kept + len(readings('roof')))") as agent:
        agent.run("First.")
        agent.tools["readings"] = readings
        assert agent.run("Second.", reset=False) == 10


def test_a_managed_agent_runs_in_a_sandbox_of_its_own(client):
    helper = agent_of(client, "final_answer(f'sees it: {\"mine\" in dir()}')", name="helper", description="Helps.")
    with helper, agent_of(client, "mine = 1\nfinal_answer(helper(task='Look.'))", managed_agents=[helper]) as agent:
        assert agent.run("Delegate.").endswith("sees it: False")


def test_the_agents_own_final_answer_tool_shapes_or_refuses_the_answer(client):
    class Shouting(FinalAnswerTool):
        def forward(self, answer):
            return answer.upper()

    with agent_of(client, "final_answer(1)", "final_answer(answer='done')", tools=[Shouting()]) as agent:
        assert agent.run("Shout.") == "DONE"
    assert "AttributeError" in agent.memory.steps[1].error.message


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    final_answer(1)\nexcept Exception:\n    pass\nprint('went on')",
        "from concurrent.futures import ThreadPoolExecutor as Pool\nPool().submit(final_answer, 1).result()\nprint(2)",
        "import asyncio\nasync def main():\n    final_answer(1)\nasyncio.run(main())\nprint('went on')",
    ],
)
def test_the_finish_ends_the_step_well(executor, code):
    output = executor(code)
    assert (output.output, output.logs, output.is_final_answer) == (1, "", True)
    assert executor.last_result.success


def test_code_that_works_in_the_default_executor_works_here(executor):
    assert executor("sqrt(16) + floor(1.5)").output == 5
    assert executor("readings({'sensor': 'roof'})").output == [2, 4, 9]
    assert executor("tools = ['mine']\nresult = readings('roof')\nlen(result)").output == 3
    executor("final_answer = 'a slip'")
    assert executor("final_answer({'total': sum(result)})").output == {"total": 15}


def test_images_cross_in_every_direction(client):
    @tool
    def mirror(image: Image.Image) -> Image.Image:
        """Flip an image.

        Args:
            image: What to flip.
        """
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)

    photo = Image.new("RGB", (4, 2))
    photo.putpixel((0, 0), (255, 0, 0))
    with agent_of(client, "final_answer(mirror(photos[0]).crop((2, 0, 4, 1)))", tools=[mirror]) as agent:
        answer = agent.run("Flip it.", additional_args={"photos": [photo]}).to_raw()
    assert (answer.size, answer.getpixel((1, 0))) == ((2, 1), (255, 0, 0))


def test_figures_reach_the_model_and_can_be_the_answer(client):
    executor = CodemodeExecutor(client)
    steps = tasks.PLOT, "final_answer(plt.figure(figsize=(1, 1)))"
    with agent_of(client, *steps, executor=executor, step_callbacks=[executor.show_figures]) as agent:
        assert agent.run("Plot.").to_raw().format == "PNG"
    assert [image.format for image in agent.memory.steps[1].observations_images] == ["PNG"]


def test_a_figure_that_no_api_takes_is_left_out_with_a_reason(client):
    executor = CodemodeExecutor(client)
    steps = "from PIL import Image\ndisplay(Image.new('1', (9000, 1)))", "final_answer(1)"
    with agent_of(client, *steps, executor=executor, step_callbacks=[executor.show_figures]) as agent:
        agent.run("Draw.")
    step = agent.memory.steps[1]
    assert not step.observations_images and "Images that you aren't shown" in step.observations


def test_frames_arrive_as_themselves_with_keep_frames(connect):
    frame = pandas.DataFrame({"degrees": [2, 4]}, index=["roof", "cellar"])
    with agent_of(connect(keep_frames=True), "final_answer(frame * 2)") as agent:
        assert agent.run("Double it.", additional_args={"frame": frame}).equals(frame * 2)


def test_after_a_crash_the_tools_and_variables_are_back(executor):
    executor.send_variables({"sensor": "roof"})
    with pytest.raises(InterpreterError, match=r"(?s)session is lost.*next script"):
        executor("import os; os._exit(1)")
    assert executor("readings(sensor)").output == [2, 4, 9]


def test_a_variable_that_cannot_cross_stops_the_task_before_the_model_is_asked(client):
    with agent_of(client) as agent, pytest.raises(InputError, match=r"variables\['connection'\] is of type object"):
        agent.run("Use it.", additional_args={"connection": object()})


def test_the_clients_tools_middleware_approver_and_import_rules_apply(connect, bank):
    seen = []

    def watch(call, proceed):
        seen.append((call.name, call.arguments))
        return proceed()

    client = connect(middleware=[watch], approver=lambda call: False, allowed_imports=["json"])
    executor = CodemodeExecutor(client, ["pay"], max_print_outputs_length=100)
    executor.send_tools({"readings": readings})
    assert len(executor("print(readings('roof') * 100)").logs) <= 100
    assert seen == [("readings", {"sensor": "roof"})]
    assert "def pay(" in executor.instructions and "note" not in executor.instructions
    for code, message in [("tools.pay('ann')", "denied"), ("tools.note('x')", "no tool"), ("import os", "not allowed")]:
        with pytest.raises(InterpreterError, match=message):
            executor(code)
    assert bank == []


@pytest.mark.parametrize(
    "slip", ["def final_answer(x): pass", "final_answer, b = 1, 2", "import json as final_answer", "del final_answer"]
)
def test_a_tools_name_is_the_tools_again_in_the_next_step(executor, slip):
    executor(slip)
    assert executor("final_answer(1)").is_final_answer


def test_cleanup_leaves_no_variable_for_the_next_agent(executor):
    executor.send_variables({"secret": 1})
    executor.cleanup()
    with pytest.raises(InterpreterError, match="NameError"):
        executor("secret")
