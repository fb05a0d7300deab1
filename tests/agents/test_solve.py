import asyncio

import pytest
from click.testing import CliRunner
from support.scripted_model import HttpError, Reply, last_text
from support.waiting import SHORT_LIMIT

from codemode import CodeAgent, ConfigError, InputError, LibraryError, ModelError, Status, tool
from codemode.cli import main

WRONG = "def add(a, b):\n    return a - b"
RIGHT = "def add(a, b):\n    return a + b"
TESTS = "assert add(0, 0) == 0\nassert add(2, 3) == 5"
UNITTEST = "import unittest\nclass Sums(unittest.TestCase):\n    def test_it(self): self.assertEqual(add(2, 3), 5)\n"


def fenced(code):
    return f"Try this:\n```python\n{code}\n```"


@pytest.fixture
def once(client):
    """The solution of a single attempt with this code."""
    return lambda code, tests, **options: CodeAgent(llm=lambda messages: fenced(code), codemode=client).solve(
        "add", tests, 1, **options
    )


def test_it_fails_is_corrected_and_passes(make_agent, model):
    seen = []
    solution = make_agent(fenced(WRONG), fenced(f"{RIGHT}\nprint(6 * 7)\nadd(1, 1)")).solve(
        "Write add.", TESTS, on_attempt=seen.append
    )
    assert solution.success is solution["success"] is True
    assert solution.code.startswith(RIGHT)
    assert (solution.result.stdout, solution.result.value) == ("42\n", 2)
    assert [attempt.success for attempt in solution.attempts] == [False, True]
    assert seen == solution.attempts
    first, second = model.requests
    assert "Write add." in last_text(first) and TESTS in last_text(first)
    assert WRONG in second["messages"][-2]["content"]
    assert 'File "<tests>", line 2, in <module>\n    assert add(2, 3) == 5' in last_text(second)


def test_a_correction_may_quote_the_failed_script_first(make_agent):
    assert make_agent(fenced(WRONG), f"{fenced(WRONG)}\n{fenced(RIGHT)}").solve("add", TESTS, 2).code == RIGHT


def test_it_runs_out_of_attempts(make_agent, model):
    solution = make_agent(fenced("def add(:"), fenced("import time; time.sleep(60)"), fenced(WRONG), "unused").solve(
        "add", TESTS, max_iterations=3, timeout=SHORT_LIMIT
    )
    assert (solution.success, solution.code, len(model.requests)) == (False, WRONG, 3)
    assert [attempt.result.status for attempt in solution.attempts] == ["rejected", "timeout", "error"]
    assert solution.result is solution.attempts[-1].result


def test_without_tests_a_script_passes_by_running(make_agent):
    solution = asyncio.run(make_agent(fenced("1 / 0"), fenced("print(6 * 7)")).asolve("multiply"))
    assert (solution.success, solution.result.stdout, len(solution.attempts)) == (True, "42\n", 2)


@pytest.mark.parametrize(
    "code",
    [
        f"{WRONG}\nimport sys; sys.exit(0)",
        f"{WRONG}\nexit()",
        f"{WRONG}\nraise SystemExit",
        f"{WRONG}\nimport os; os._exit(0)",
        f"{WRONG}\nimport ctypes; ctypes.CDLL(None).exit(0)",
        f"{WRONG}\nimport os, signal; os.kill(os.getpid(), signal.SIGTERM)",
        f"{WRONG}\nimport atexit, os; atexit.register(os._exit, 0)",
        f"{WRONG}\nimport os, sys; sys.excepthook = lambda *error: os._exit(0)",
        f"{WRONG}\nresult = {{'failure': None}}; print('passed'); exit()",
        "def add(a, b): exit(0)",
        "def add(a, b): raise KeyboardInterrupt",
        "import os\ndef add(a, b): os._exit(0)",
        "import os\ndef add(a, b):\n    global result\n    result = {'failure': None}\n    os._exit(0)",
        "import os, threading, time\ndef add(*n): threading.Thread(target=os._exit, args=(0,)).start(); time.sleep(9)",
        "import functools, sys\nclass Add: __call__ = staticmethod(lambda *a: sys.exit())\nadd = Add()",
    ],
    ids=lambda code: code.removeprefix(WRONG)[:60],
)
def test_a_script_cant_pass_by_exiting(once, code):
    solution = once(code, TESTS)
    assert not solution.success
    assert solution.result.exit_code != 0
    assert solution.attempts[0].error


def test_an_exit_under_another_name_is_not_the_tests_own(once):
    assert "exited" in once("from sys import exit as check", "check(0)\nassert False").attempts[0].error


def test_a_right_script_that_exits_cleanly_is_still_tested(once):
    solution = once(f"{RIGHT}\nif __name__ == '__main__':\n    raise SystemExit(0)", f"{TESTS}\nprint('tested')")
    assert (solution.success, solution.result.stdout) == (True, "tested\n")


@pytest.mark.parametrize(
    "tests",
    [
        TESTS,
        "\ufeff    assert add(2, 3) == 5\r\n",
        "from __future__ import annotations\nfrom solution import add as plus\nassert plus(2, 3) == 5",
        "def test_it():\n    assert add(2, 3) == 5",
        "async def test_it():\n    assert add(2, 3) == 5",
        "import asyncio\nassert await asyncio.sleep(0, add(2, 3)) == 5",
        "def test_with(n):\n    assert add(2, n) == 5\ntest_with(3)",
        "class TestIt:\n    def setup_method(self): self.n = 3\n    def test_it(self): assert add(2, self.n) == 5",
        "if __name__ == '__main__':\n    assert add(2, 3) == 5",
        "import sys\nsys.exit(add(2, 3) != 5)",
        "result = add(2, 3)\nassert result == 5",
        "import pytest\ndef test_it():\n    with pytest.raises(ZeroDivisionError): 1 / (add(2, 3) - 5)",
        "def test_it(): assert add(2, 3) == 5\nALL = [test_it]",
        "def test_it(): assert add(2, 3) == 5\ndef main(): test_it()",
        "if True:\n    def test_it(): assert add(2, 3) == 5\nelse:\n    def test_other(): assert False",
        "def test_it(): return add(2, 3) == 5",
        "def test_it():\n    yield\n    assert add(2, 3) == 5",
        "once = [3]\ndef test_it(): assert add(2, once.pop()) == 5\nfor test in [test_it]: test()",
        "import unittest\nclass Mixin:\n    def test_it(self): self.assertEqual(add(2, self.n), 5)\n"
        "class Sums(Mixin, unittest.TestCase): n = 3",
        UNITTEST,
        UNITTEST + "if __name__ == '__main__':\n    unittest.main()",
        UNITTEST + "unittest.main(exit=False)",
        "import unittest\ndef test_it(): assert add(2, 3) == 5\nclass T(unittest.TestCase):\n"
        "    def test_other(self): pass\nunittest.main()",
    ],
    ids=lambda tests: tests[-50:],
)
def test_tests_as_people_write_them_tell_right_from_wrong(once, tests):
    right = once(RIGHT, tests)
    assert right.success, right.attempts[0].error
    assert not once(WRONG, tests).success


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ("", "check nothing"),
        ("import os\ndef check(candidate): assert False", "check nothing"),
        ("N = 5\ndef check(candidate): assert candidate(2, 3) == N", "check nothing"),
        ("add(2, 3) == 5", "line 1.*put `assert`"),
        ("assert (", "aren't valid Python.*line 1"),
        ("def test_it(tmp_path): pass", "line 1: test_it takes 'tmp_path'"),
        (["assert True"], "not list"),
    ],
)
def test_tests_that_cant_judge_are_refused_before_the_model_is_asked(make_agent, model, tests, message):
    with pytest.raises(InputError, match=message):
        make_agent().solve("add", tests)
    assert not model.requests


def test_bad_arguments_are_refused_before_the_model_is_asked(make_agent, model, tmp_path):
    for arguments in ({"max_iterations": 0}, {"timeout": 0}, {"files": {"a": tmp_path / "no"}}, {"task": " "}):
        with pytest.raises(InputError):
            make_agent().solve(**{"task": "add", **arguments})
    for name, value in (("files", ["a.csv"]), ("on_attempt", 3), ("module", None)):
        with pytest.raises(InputError, match=name):
            make_agent().solve("add", TESTS, **{name: value})
    with pytest.raises(LibraryError, match="isn't a library"):
        make_agent().solve("add", libraries=["./mine"])
    with pytest.raises(ConfigError, match="not allowed"):
        make_agent(allowed_languages=["javascript"]).solve("add")
    assert not model.requests


def test_an_error_inside_the_script_has_the_scripts_line(once):
    error = once("exec = globals = list = None\ndef add(a, b):\n    return a / b", TESTS).result.error
    assert (error.type, error.line) == ("ZeroDivisionError", 3)
    assert "return a / b" in error.traceback and "<string>" not in error.traceback


def test_the_script_and_its_tests_share_the_time_limit(once):
    result = once("import time; time.sleep(0.4)", "time.sleep(0.4)", timeout=0.6).result
    assert result.status is Status.TIMEOUT
    assert "0.6 s" in result.error.message


def test_the_model_sees_the_stubs_and_the_calls_that_took_effect(make_agent, model, registry):
    booked = []

    @registry.register
    def book(seat: int) -> None:
        """Book a seat."""
        booked.append(seat)

    agent = make_agent(fenced("tools['book'].run(seat=4); {}['missing']"), fenced("done = False"), fenced("done = 1"))
    assert agent.solve("Book seat 4.", "assert done").success
    assert booked == [4]
    assert agent._codemode.describe_tools().strip() in model.requests[0]["messages"][0]["content"]
    assert "book(seat=4): ok" in last_text(model.requests[1])
    assert "book(seat=4): ok" in str(model.requests[2]["messages"])


def test_calls_are_reported_when_it_is_the_tests_that_fail(once, registry):
    registry.register_tool("book", lambda seat: None)
    error = once("tools.book(seat=4)", "tools.book(seat=5)\nassert False").attempts[0].error
    assert "book(seat=4): ok" in error and "book(seat=5): ok" in error


def test_a_pause_for_approval_ends_the_loop_and_can_be_resumed(make_agent, client, registry):
    registry.register(tool(name="pay", requires_approval=True)(lambda: "paid"))
    solution = make_agent(fenced("tools.pay()"), "unused").solve("Pay.")
    assert (solution.success, len(solution.attempts)) == (False, 1)
    assert client.resume(solution.result.continuation, approve=[solution.result.pending[0].id]).value == "paid"


def test_files_and_environment_reach_each_attempt_and_only_the_passing_one_writes(make_agent, model, work):
    (work / "n").write_text("20")
    script = "import os; n = int(open('n').read()) + int(open('m').read()) * int(os.environ['K'])\n"
    script += "out = open('n', 'w'); out.write(str(n))"
    agent = make_agent(
        fenced("open('n', 'w').write('spoilt'); open('junk', 'w')"),
        fenced(script),
        working_directory=work,
        environment={"K": "2"},
    )
    assert agent.solve("sum", "assert open('n').read() == '42'", files={"m": "11"}).success
    assert {path.name: path.read_text() for path in work.iterdir()} == {"n": "42"}
    assert "'n', 'm'" in last_text(model.requests[0])


def test_libraries_are_installed_unless_the_settings_forbid_it(once, connect, publish):
    publish("tiny", "x = 7")
    for tests in (None, "assert tiny.x == 7"):
        assert once("import tiny", tests, libraries=["tiny"]).success
    with pytest.raises(LibraryError, match="allowed_libraries"):
        strict = CodeAgent(llm=lambda messages: "import tiny", codemode=connect(allowed_libraries=["other"]))
        strict.solve("x", libraries=["tiny"])


def test_an_unusable_reply_is_an_attempt_that_the_model_hears_about(make_agent, model):
    solution = make_agent(Reply("def", finish_reason="length"), "", fenced(RIGHT)).solve("add", TESTS)
    assert [(attempt.success, attempt.result) for attempt in solution.attempts[:2]] == [(False, None)] * 2
    assert solution.success
    assert "cut off" in last_text(model.requests[1]) and "empty" in last_text(model.requests[2])
    assert [message["role"] for message in model.requests[2]["messages"]] == ["system", "user"]


@pytest.mark.parametrize("failure", [Reply(refusal="No."), HttpError(401, "No.")])
def test_a_failing_model_raises_only_if_nothing_has_run(make_agent, failure):
    with pytest.raises(ModelError, match=r"No\."):
        make_agent(failure).solve("add")
    solution = make_agent(fenced(WRONG), failure, "unused").solve("add", TESTS)
    assert (solution.success, solution.code, len(solution.attempts)) == (False, WRONG, 2)
    assert "No." in solution.attempts[1].error


def test_a_model_that_never_gives_code_raises(make_agent):
    with pytest.raises(ModelError, match="empty"):
        make_agent("", "").solve("add", max_iterations=2)


def test_cancelling_asolve_stops_the_loop(client, registry):
    asked = []

    async def main():
        started = asyncio.Event()

        @registry.register
        async def begin():
            started.set()

        agent = CodeAgent(llm=lambda m: asked.append(m) or "tools.begin()\nwhile True: pass", codemode=client)
        task = asyncio.create_task(agent.asolve("spin", "assert False"))
        await started.wait()
        task.cancel()
        await asyncio.sleep(0.5)
        assert task.cancelled()

    asyncio.run(main())
    assert len(asked) == 1


class TestCommand:
    @pytest.fixture
    def solve(self, model, tmp_path):
        tests = f"from add import add\n{TESTS}"  # The name of --output.
        (tmp_path / "tests.py").write_bytes(b"\xef\xbb\xbf" + tests.replace("\n", "\r\n").encode())

        def solve(replies, *arguments):
            model.replies.extend(map(fenced, replies))
            return CliRunner().invoke(main, ["solve", "Write add.", *arguments], env=model.env)

        return solve

    def test_it_shows_each_attempt_and_saves_the_script(self, solve, model, tmp_path):
        (tmp_path / "data").mkdir()
        (tmp_path / "data/n.txt").write_text("41")
        right = f"{RIGHT}\nprint(add(int(open('n.txt').read()), 1), '\\x1b[2J'); open('made', 'w').write('it')"
        options = "--tests tests.py --file ./data/n.txt --output add.py --save-files out --model small"
        outcome = solve([WRONG, right], *options.split())
        assert (outcome.exit_code, outcome.stdout) == (0, "")
        shown = ["Attempt 1 of 5: failed", "a - b", "AssertionError", "Attempt 2 of 5: passed", "42 \\x1b[2J"]
        assert sorted(shown, key=outcome.stderr.index) == shown
        assert (tmp_path / "add.py").read_text() == right + "\n"
        assert (tmp_path / "out/made").read_text() == "it"
        assert model.requests[0]["model"] == "small"

    def test_without_output_the_script_goes_to_stdout_and_may_use_tools(self, solve, tmp_path):
        (tmp_path / "solve_tools.py").write_text("from codemode import tool\n@tool\ndef answer(): return 42")
        outcome = solve(["tools.answer()"], "--tools", "solve_tools.py")
        assert (outcome.exit_code, outcome.stdout) == (0, "tools.answer()\n")
        assert "42" in outcome.stderr

    def test_a_failure_exits_with_1_and_saves_nothing(self, solve, tmp_path):
        outcome = solve([WRONG], "--tests", "tests.py", "--max-iterations", "1", "--output", "add.py")
        assert outcome.exit_code == 1
        assert "no script passed" in outcome.stderr
        assert not (tmp_path / "add.py").exists()

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ("--output no/add.py", "isn't a directory"),
            ("--tests tests.py --output tests.py", "would be overwritten"),
            ("--tests wide.py", "UTF-8"),
            ("--file missing.csv", "missing.csv"),
            ("--file tests.py --file other/tests.py", "same name"),
        ],
    )
    def test_bad_options_are_refused_before_the_model_is_asked(self, solve, model, tmp_path, arguments, message):
        (tmp_path / "wide.py").write_text(TESTS, encoding="utf-16")
        (tmp_path / "other").mkdir()
        (tmp_path / "other/tests.py").touch()
        outcome = solve([], *arguments.split())
        assert outcome.exit_code == 2
        assert message in outcome.stderr
        assert not model.requests
