"""CodeAgent.execute, and each field of CodeConfig."""

import asyncio
import os
import threading
import time

import pytest
from support.waiting import SHORT_LIMIT

from codemode import CodeAgent, CodeConfig, ConfigError, InputError, tool


def test_it_returns_output_code_and_seconds():
    outcome = CodeAgent().execute("import sys, time; print(6 * 7); print('note', file=sys.stderr); time.sleep(0.1)")
    assert 0.1 <= outcome.pop("execution_time") < 60
    assert outcome == {"stdout": "42\n", "stderr": "note\n", "return_code": 0}


@pytest.mark.parametrize(
    ("code", "return_code", "explanation"),
    [
        ("def f():\n    return 1 / 0\nf()", 1, "return 1 / 0"),
        ("def f(:", 1, "SyntaxError"),
        ("print(1)\nimport subprocess", 1, "line 2: ValidationError: importing 'subprocess'"),
        ("import sys; sys.exit(3)", 3, "exited with code 3"),
        ("while True: pass", 124, "limit of 0.5 s"),
        ("bytearray(8 << 30)", 1, "max_memory_bytes"),
        ("import os; os.abort()", 134, "signal 6"),
        ("tools.pay()", 1, "needs approval (pay)"),
    ],
)
def test_every_failure_has_a_code_and_an_explanation(make_agent, registry, code, return_code, explanation):
    registry.register(tool(name="pay", requires_approval=True)(lambda: None))
    outcome = make_agent(timeout=0.5 if return_code == 124 else 30).execute(code)
    assert outcome["return_code"] == return_code
    assert outcome["stderr"].count(explanation) == 1


def test_a_language_that_is_not_allowed_or_has_no_engine_is_refused(make_agent):
    for agent, language, why in (
        (make_agent(), "javascript", "not allowed"),
        (make_agent(allowed_languages=["javascript"]), "python", "not allowed"),
        (make_agent(allowed_languages=["ruby"]), "ruby", "can't be run"),
    ):
        outcome = agent.execute("1", language)
        assert outcome["return_code"] == 1
        assert why in outcome["stderr"]


def test_long_output_keeps_its_head_and_the_error(make_agent):
    outcome = make_agent(max_output_length=200).execute(
        "import sys; print('A' + 'x' * 9999 + 'Z'); print('y' * 9999, file=sys.stderr); 1 / 0"
    )
    assert max(len(outcome["stdout"]), len(outcome["stderr"])) <= 200
    assert (outcome["stdout"][0], outcome["stdout"][-2]) == ("A", "Z")
    assert outcome["stderr"].endswith("ZeroDivisionError: division by zero\n")


def test_a_script_sees_its_environment_and_not_ours(make_agent, monkeypatch):
    monkeypatch.setenv("OURS", "private")
    code = "import os; print(os.environ['MODE'], os.environ.get('OURS'))"
    assert make_agent(environment={"MODE": "a b"}).execute(code)["stdout"] == "a b None\n"


@pytest.mark.parametrize(
    "field",
    [
        {"sandbox": None},
        {"sandbox": 0},
        {"timeout": 0},
        {"allowed_languages": "python"},
        {"max_output_length": 0},
        {"working_directory": ""},
        {"environment": {"PORT": 80}},
        {"environment": "A=b"},
        {"timeot": 1},
    ],
)
def test_a_malformed_field_is_named(field):
    with pytest.raises(ConfigError, match=next(iter(field))):
        CodeAgent(code=field)


def test_only_sandbox_false_lifts_the_sandbox_and_it_warns(client, registry, tmp_path):
    registry.register_tool("answer", lambda: 42)
    (outside := tmp_path / "outside").write_text("reached")
    code = f"import os; print(open({str(outside)!r}).read(), os.getpid() != {os.getpid()}, tools.answer())"
    assert "PermissionError" in CodeAgent(code=False, codemode=client).execute(code)["stderr"]
    with pytest.warns(UserWarning, match="without the sandbox") as caught:
        agent = CodeAgent(code=CodeConfig(sandbox=False, timeout=2 * SHORT_LIMIT), codemode=client)
    assert caught[0].filename == __file__
    with agent, pytest.warns(UserWarning, match="sandbox=False"):
        assert agent.execute(code)["stdout"] == "reached True 42\n"
        assert agent.execute("import subprocess; subprocess.run(['echo', 'child'])")["stdout"] == "child\n"
        assert agent.execute("import time; time.sleep(60)")["return_code"] == 124
    assert "PermissionError" in client.execute(code)


def test_require_remote_forbids_the_opt_out(monkeypatch):
    monkeypatch.setenv("CODEMODE_REQUIRE_REMOTE", "true")
    with pytest.warns(UserWarning), pytest.raises(ConfigError, match="require_remote"):
        CodeAgent(code=CodeConfig(sandbox=False)).execute("pass")


def test_aexecute_runs_async_tools_on_the_callers_loop(make_agent, registry):
    async def main():
        loop = asyncio.get_running_loop()

        @registry.register
        async def on_my_loop():
            return asyncio.get_running_loop() is loop

        return await make_agent().aexecute("print(tools.on_my_loop())")

    assert asyncio.run(main())["stdout"] == "True\n"


def test_cancelling_aexecute_ends_the_script(make_agent, registry):
    ticks, started = [], threading.Event()
    registry.register_tool("tick", lambda: (ticks.append(1), started.set()))

    async def main():
        task = asyncio.create_task(make_agent().aexecute("import time\nwhile True: tools.tick(); time.sleep(0.01)"))
        await asyncio.to_thread(started.wait, 30)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())
    time.sleep(0.1)
    seen = len(ticks)
    time.sleep(0.2)
    assert len(ticks) == seen


class TestWorkingDirectory:
    @pytest.fixture
    def execute(self, make_agent, work):
        return make_agent(working_directory=work).execute

    def test_files_go_in_and_new_or_changed_ones_come_back(self, execute, work):
        (work / "data").mkdir()
        (work / "empty").mkdir()
        (work / "data/in.bin").write_bytes(b"\0\xff")
        (work / "run.sh").write_text("old")
        (work / "run.sh").chmod(0o750)
        os.utime(work / "data/in.bin", (1, 1))
        outcome = execute(
            "import os; os.makedirs('new/deep')\n"
            "for name in 'new/deep/é.bin', 'empty/out', 'run.sh', 'n' * 255:\n"
            "    open(name, 'wb').write(open('data/in.bin', 'rb').read())"
        )
        assert (outcome["return_code"], outcome["stderr"]) == (0, "")
        found = {path.relative_to(work).as_posix(): path.read_bytes() for path in work.rglob("*") if path.is_file()}
        assert found == dict.fromkeys(["data/in.bin", "new/deep/é.bin", "empty/out", "run.sh", "n" * 255], b"\0\xff")
        assert (work / "data/in.bin").stat().st_mtime == 1
        assert (work / "run.sh").stat().st_mode & 0o777 == 0o750

    def test_files_come_back_from_a_failed_script_too(self, execute, work):
        assert execute("open('half', 'w').write('way'); 1 / 0")["return_code"] == 1
        assert (work / "half").read_text() == "way"

    def test_nothing_is_deleted(self, execute, work):
        (work / "a").write_text("kept")
        (work / "b").write_text("moved")
        assert execute("import os; os.remove('a'); os.rename('b', 'c')")["return_code"] == 0
        assert {path.name: path.read_text() for path in work.iterdir()} == {"a": "kept", "b": "moved", "c": "moved"}

    def test_dotfiles_travel_in_neither_direction(self, execute, work):
        (work / ".git").mkdir()
        (work / ".git/config").write_text("ours")
        (work / ".env").write_text("ours")
        outcome = execute(
            "import os; print(os.listdir()); os.mkdir('.git'); os.mkdir('sub')\n"
            "for name in '.env', '.git/config', 'sub/.hidden', 'plain': open(name, 'w').write('theirs')"
        )
        assert outcome["stdout"] == "[]\n"
        assert "Not copied back" in outcome["stderr"]
        assert (work / ".env").read_text() == (work / ".git/config").read_text() == "ours"
        assert sorted(os.listdir(work)) == [".env", ".git", "plain"]

    def test_links_are_followed_in_neither_direction(self, execute, work, tmp_path):
        (outside := tmp_path / "outside").mkdir()
        (outside / "file").write_text("ours")
        (work / "to_file").symlink_to(outside / "file")
        (work / "to_folder").symlink_to(outside)
        (work / "dangling").symlink_to(outside / "new")
        (work / "hard").hardlink_to(outside / "file")
        outcome = execute(
            f"import os; print(os.listdir()); os.mkdir('to_folder'); os.symlink({str(outside / 'file')!r}, 'made')\n"
            "for name in 'to_file', 'to_folder/file', 'dangling', 'hard': open(name, 'w').write('theirs')"
        )
        assert outcome["stdout"] == "['hard']\n"
        assert {path.name: path.read_text() for path in outside.iterdir()} == {"file": "ours"}
        assert (work / "hard").read_text() == "theirs"
        assert sorted(os.listdir(work)) == ["dangling", "hard", "to_file", "to_folder"]

    def test_a_file_that_cant_be_saved_fails_the_run_and_the_rest_are_kept(self, execute, work):
        os.mkfifo(work / "pipe")
        (work / "was_file").write_text("ours")
        outcome = execute(
            "import os; os.remove('was_file'); os.mkdir('was_file')\n"
            "for name in 'pipe', 'was_file/inner', 'z': open(name, 'w').write('theirs')"
        )
        assert outcome["return_code"] == 1
        assert "'pipe'" in outcome["stderr"] and "'was_file/inner'" in outcome["stderr"]
        assert ((work / "z").read_text(), (work / "was_file").read_text()) == ("theirs", "ours")

    def test_a_missing_or_oversized_directory_is_refused_by_name(self, connect, work):
        with pytest.raises(InputError, match=r"working_directory.*nowhere"):
            CodeAgent(code={"working_directory": "nowhere"}).execute("pass")
        for name in "abc":
            (work / name).write_text("four")
        for limit in ({"max_file_count": 2}, {"max_files_bytes": 10}):
            with pytest.raises(InputError, match=f"working_directory.*{next(iter(limit))}"):
                CodeAgent(code={"working_directory": work}, codemode=connect(**limit)).execute("pass")
