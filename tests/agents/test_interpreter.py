import asyncio
import os
import re

import pytest
from support.docs import PAGES
from support.scripted_model import last_text, tool_call

import codemode
from codemode import ConfigError


@pytest.fixture
def make_tool(client):
    return lambda *arguments, **options: codemode.CodeInterpreterTool(*arguments, **{"codemode": client, **options})


def test_it_is_a_crewai_tool_that_needs_no_arguments():
    from crewai.tools import BaseTool

    tool = codemode.CodeInterpreterTool(result_as_answer=True)
    assert isinstance(tool, BaseTool) and tool.result_as_answer
    assert tool.args_schema.model_json_schema()["required"] == ["code"]
    assert tool.run(code="print(6 * 7)", libraries_used=[]) == "42"
    assert asyncio.run(tool.arun(code="result = 6 * 7")) == "42"


def test_the_constructors_code_is_the_default(make_tool):
    tool = make_tool("print('default')")
    assert [tool.run(), tool.run(code=None), tool.run(code="print('given')")] == ["default", "default", "given"]
    assert make_tool().run().startswith("ERROR: there is no code")


def test_a_failure_is_a_string_with_the_output_so_far(make_tool):
    answer = make_tool().run(code="print('stage 1')\n1 / 0")
    assert answer.startswith("ERROR: line 2: ZeroDivisionError") and "stage 1" in answer
    assert "no output" in make_tool().run(code="x = 1")


@pytest.mark.parametrize("libraries", [["numpy"], "numpy, scipy", '["numpy", "scipy"]', "numpy>=1,<99", "", [], None])
def test_libraries_are_accepted_as_models_send_them(make_tool, libraries):
    assert make_tool().run(code="print(1)", libraries_used=libraries) == "1"


@pytest.mark.parametrize("libraries", ["none", ["N/A"], [None], "matplotlib.pyplot, sklearn.metrics", ["PIL.Image"]])
def test_a_word_for_no_library_or_a_submodule_installs_nothing(make_tool, libraries):
    assert make_tool(allowed_libraries=[]).run(code="print(1)", libraries_used=libraries) == "1"


def test_a_library_that_is_refused_is_named_as_it_was_written(make_tool):
    assert "'pandas[excel]' isn't a library" in make_tool().run(code="print(1)", libraries_used="pandas[excel]")


def test_a_misspelt_argument_or_an_empty_directory_is_not_passed_over(make_tool):
    with pytest.warns(UserWarning, match="no use for working_dir"):
        make_tool(working_dir=".")
    with pytest.raises(ConfigError, match="working_directory is empty"):
        make_tool(working_directory="")


def test_import_names_and_standard_modules_are_understood(make_tool, publish):
    code = "import yaml, json; print(json.dumps(yaml.safe_load('a: 1')))"
    assert make_tool().run(code=code, libraries_used=["pyyaml", "json"]) == '{"a": 1}'


def test_the_default_list_is_installed_on_demand_and_allowed_libraries_replaces_it(make_tool, connect, publish):
    publish("tabulate", "x = 'listed'")
    publish("tiny", "x = 'unlisted'")

    def outcomes(**options):
        tool = make_tool(**options)
        answers = [
            tool.run(code=f"import {name}; print({name}.x)", libraries_used=[f"{name}==99.0"])
            for name in ("tabulate", "tiny")
        ]
        return ["refused" if re.match("ERROR.*allowed_libraries", answer) else answer for answer in answers]

    assert outcomes() == ["listed", "refused"]
    assert outcomes(allowed_libraries=["tiny"]) == ["refused", "unlisted"]
    assert outcomes(allowed_libraries="*") == ["listed", "unlisted"]
    assert outcomes(allowed_libraries=[]) == ["refused", "refused"]
    assert outcomes(codemode=connect(allowed_libraries=["tiny"])) == ["refused", "unlisted"]


def test_a_library_name_is_never_a_command_or_an_option(make_tool, publish, tmp_path):
    for name in (f"numpy; touch {tmp_path}/made", "--target=made", "./local"):
        assert "isn't a library" in make_tool(allowed_libraries="*").run(code="pass", libraries_used=[name])
    assert not (tmp_path / "made").exists()


def test_the_docs_give_the_default_list():
    from codemode.agents.interpreter import DEFAULT_LIBRARIES

    page = PAGES["agents.md"].read_text()
    assert ", ".join(DEFAULT_LIBRARIES) in " ".join(page.split())


def test_files_are_kept_only_in_a_working_directory(make_tool, work, tmp_path):
    (work / "in").write_text("21")
    tool = make_tool(working_directory=work)
    assert "out (2 bytes)" in tool.run(code="open('out', 'w').write(str(2 * int(open('in').read())))")
    assert (work / "out").read_text() == "42"
    assert "files in its working directory are kept" in tool.description
    assert "not kept" in make_tool().run(code="f = open('lost', 'w')")
    assert not (tmp_path / "lost").exists()


def test_a_given_clients_tools_are_described_and_called(make_tool, registry):
    @registry.register
    def double(n: int) -> int:
        """Twice a number."""
        return 2 * n

    tool = make_tool()
    assert "Twice a number." in tool.description and "pandas" in tool.description
    assert tool.run(code="print(tools.double(21))") == "42"
    assert make_tool(description="Mine.").description == "Mine."


def test_only_unsafe_mode_lifts_the_sandbox_and_it_warns(make_tool, tmp_path):
    (outside := tmp_path / "outside").write_text("reached")
    code = f"import os; print(open({str(outside)!r}).read(), os.getpid() != {os.getpid()})"
    assert "PermissionError" in make_tool().run(code=code, unsafe_mode=True)
    assert "no network" in make_tool().description
    with pytest.warns(UserWarning, match="unsafe_mode=True: code runs without the sandbox"):
        tool = make_tool(unsafe_mode=True)
    assert "no network" not in tool.description
    with tool, pytest.warns(UserWarning, match="unsafe_mode"):
        assert tool.run(code=code) == "reached True"


def test_options_that_cant_work_are_refused(make_tool, tmp_path):
    with pytest.raises(ConfigError, match="doesn't exist"):
        make_tool(user_dockerfile_path="nowhere")
    with pytest.raises(ConfigError, match="unsafe_mode"):
        make_tool(user_dockerfile_path=tmp_path, unsafe_mode=True)
    with pytest.raises(ValueError, match="unsafe_mode"):
        make_tool(unsafe_mode="yes")


def test_the_same_code_runs_twice_in_a_crew_with_a_cache(make_tool, registry, model):
    from crewai import LLM, Agent, Crew, Task

    counter = iter(range(41, 50))
    registry.register_tool("count", lambda: next(counter))
    call = tool_call("code_interpreter", code="print(tools.count())", libraries_used="")
    model.replies.extend([call, call, lambda request: f"It is {last_text(request)}."])
    llm = LLM(model="gpt-4o-mini", base_url=model.base_url, api_key="scripted")
    agent = Agent(role="Analyst", goal="Count.", backstory="Counts.", tools=[make_tool()], llm=llm)
    task = Task(description="Count twice.", expected_output="A number.", agent=agent)
    Crew(agents=[agent], tasks=[task], cache=True).kickoff()
    assert [message["content"] for message in model.requests[2]["messages"] if message["role"] == "tool"] == [
        "41",
        "42",
    ]
