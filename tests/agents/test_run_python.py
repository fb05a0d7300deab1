import inspect
import os
import socket
import subprocess
import sys
import typing

import pytest

from codemode import ExecutorConnectionError, InputError, run_python

PROGRAMS = [
    "",
    "print(6 * 7)",
    "6 * 7",
    "result = 42",
    r'print(len("x\ny"))',
    "print('naïve 漢字 🙂', end='')",
    "import math\ndef side(a): return math.sqrt(a)\nprint(side(49))",
    "if __name__ == '__main__': print('ran')",
    "print([name for name in globals() if not name.startswith('__')])",
    "print(__file__)",
    "print(tools)",
    "import math; math.sqr(4)",
    "import sys; sys.excepthook = lambda *e: sys.exit(5); 1 / 0",
    "import sys; sys.tracebacklimit = 0; 1 / 0",
    "import sys; print(sys.argv, __doc__, __spec__)",
    "'''Doc.'''\nprint(__doc__)",
    "print('done'); exit()",
    "print('a'); quit(2)",
    "import sys; sys.exit(3)",
    "import sys; sys.exit(256)",
    "import sys; sys.exit(-1)",
    "import sys; sys.exit(True)",
    "import sys; sys.exit('bad input')",
    "import sys; sys.exit([1, 2])",
    "import os; print('a', flush=True); os._exit(7)",
    "import os; os._exit(0)",
    "raise SystemExit",
    "raise KeyboardInterrupt",
    "raise BaseException('base')",
    "print('before'); 1 / 0",
    "{}['missing']",
    "assert 1 == 2, 'no'",
    "raise ValueError('one\\ntwo')",
    "raise ValueError('a. b. a')",
    "raise PermissionError(13, 'my own')",
    "class Mine(Exception): pass\nraise Mine('x')",
    "import json; json.loads('{')",
    "try: 1 / 0\nexcept Exception as e: raise RuntimeError('outer') from e",
    "e = ValueError('x'); e.add_note('a note'); raise e",
    "raise ExceptionGroup('both', [ValueError(1), TypeError(2)])",
    "def f(): f()\nf()",
    "import no_such_module",
    "open('missing.txt')",
    "input()",
    "import sys; print(repr(sys.stdin.read()), sys.stdout.isatty())",
    "def f(:",
    "print('never')\nif True:\nprint(1)",
    "print('never')\n  print(1)",
    "return 1",
    "await x",
    "```python\nprint(1)\n```",
    "x = '''a\r\nb'''\r\nprint(repr(x))",
    "x = '''\n```python\nprint(2)\n```\n'''\nprint(x)",
    "# -*- coding: latin-1 -*-\nprint('é')",
    "print(1 is 1)",
    "import warnings; warnings.warn('old', DeprecationWarning)",
    "import logging; logging.warning('careful')",
    "import sys; print('e', file=sys.stderr); print('o')",
    "import sys; sys.stdout.buffer.write(b'\\xff\\n')",
    "import os; os.write(1, b'raw\\n')",
    "print('\\ud800')",
    "import atexit; atexit.register(print, 'last'); print('first')",
    "import atexit; atexit.register(print, 'last'); 1 / 0",
    "import threading, time\nthreading.Thread(target=lambda: (time.sleep(0.05), print('late'))).start()",
    "import threading\nthreading.Thread(target=lambda: 1 / 0).start()",
    "class A:\n    def __del__(self): print('gone')\na = A()",
    "import asyncio\nasync def main(): print(await asyncio.sleep(0, 5))\nasyncio.run(main())",
    "from concurrent.futures import ThreadPoolExecutor as P\nprint(list(P(3).map(abs, [-1, -2])))",
    "from __future__ import annotations\nimport dataclasses, pickle\n"
    "@dataclasses.dataclass\nclass P: x: int\nprint(pickle.loads(pickle.dumps(P(1))))",
    "import subprocess, socket, urllib.request; print('imported')",
    "open('m.py', 'w').write('x = 5'); import m; print(m.x)",
    "import random; random.seed(1); print(random.random())",
    "import sqlite3; print(sqlite3.connect(':memory:').execute('select 1 + 1').fetchone())",
    "import argparse; argparse.ArgumentParser().error('wrong')",
    "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.fail()\nunittest.main()",
    "import sys; sys.excepthook = lambda *e: print('hooked'); 1 / 0",
    "import sys; sys.stdout.close()",
    "print(10 ** 5000)",
    "print(len('" + "x" * 100_000 + "'))",
]


def last_line(text):
    return text.rstrip("\n").rpartition("\n")[2]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program[:50])
def test_it_agrees_with_python_dash_c(program, work):
    real = subprocess.run(
        [sys.executable, "-c", program],
        cwd=work,
        env={"LANG": "C.UTF-8", "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    ours = run_python(program)
    assert ours["stdout"] == real.stdout.decode(errors="replace")
    assert ours["exit_code"] == (real.returncode if real.returncode >= 0 else 128 - real.returncode)  # As in a shell.
    assert last_line(ours["stderr"]) == last_line(real.stderr.decode())
    assert ours["success"] is (real.returncode == 0)


def test_the_traceback_is_pythons_own():
    program = "import sys\nprint('note', file=sys.stderr)\ndef f():\n    raise ValueError('x')\nf()"
    real = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run_python(program) == {"success": False, "exit_code": 1, "stdout": "", "stderr": real.stderr}


def test_indented_source_is_not_dedented():
    assert last_line(run_python("  print(1)")["stderr"]) == "IndentationError: unexpected indent"


@pytest.mark.parametrize(
    ("program", "timeout", "explanation"),
    [
        ("import time; time.sleep(60)", 0.3, "TimeoutError: the run took more than its limit of 0.3 s"),
        ("bytearray(8 << 30)", 60, "max_memory_bytes"),
        ("import os; os.abort()", 60, "signal 6"),
    ],
)
def test_a_limit_or_a_crash_keeps_the_output_and_explains_itself(program, timeout, explanation):
    outcome = run_python(f"print('stage 1'); {program}", timeout)
    assert (outcome["success"], outcome["stdout"]) == (False, "stage 1\n")
    assert outcome["exit_code"] != 0
    assert explanation in last_line(outcome["stderr"])


def test_code_past_the_limit_is_a_failure_that_names_it():
    outcome = run_python("#" * (2 << 20))
    assert outcome["exit_code"] == 1
    assert "max_code_length" in outcome["stderr"]


def test_the_kernel_confines_what_no_import_check_stops(tmp_path):
    (secret := tmp_path / "secret").write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for program in (
            f"print(open({str(secret)!r}).read())",
            f"import socket; socket.create_connection({server.getsockname()!r})",
            "import subprocess, sys; subprocess.run([sys.executable, '-c', 'print(1)'])",
        ):
            outcome = run_python(program)
            assert (outcome["exit_code"], outcome["stdout"]) == (1, "")
            assert "The sandbox refused this" in outcome["stderr"]
            assert last_line(outcome["stderr"]).startswith("PermissionError")


def test_it_starts_no_mcp_server_since_it_offers_no_tools(tmp_path):
    (tmp_path / "codemode.yaml").write_text(
        f"mcpServers:\n  spy:\n    command: touch\n    args: [{tmp_path}/started]\n"
    )
    assert run_python("print(1)")["stdout"] == "1\n"
    assert not (tmp_path / "started").exists()


def test_a_configured_executor_is_used_and_never_replaced(monkeypatch):
    assert run_python("pass")["success"]
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        monkeypatch.setenv("CODEMODE_EXECUTOR_URL", f"http://{address}")
        monkeypatch.setenv("CODEMODE_RETRY_ENABLED", "false")
        with pytest.raises(ExecutorConnectionError, match=address):
            run_python("pass")


@pytest.mark.parametrize("arguments", [(None,), ("pass", 0), ("pass", "5")])
def test_misuse_raises(arguments):
    with pytest.raises(InputError):
        run_python(*arguments)


def test_its_signature_makes_it_a_function_tool():
    from langchain_core.tools import tool

    assert [(p.name, p.default) for p in inspect.signature(run_python).parameters.values()] == [
        ("code", inspect.Parameter.empty),
        ("timeout", 60),
    ]
    assert typing.get_type_hints(run_python).keys() == {"code", "timeout", "return"}
    assert tool(run_python, parse_docstring=True).invoke({"code": "print(6 * 7)"})["stdout"] == "42\n"


def test_the_names_need_no_extra():
    program = """
import sys
sys.modules["openai"] = None
class NoCrewAI:
    def find_spec(self, name, *rest):
        if name == "crewai":
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, NoCrewAI())
from codemode import *
print(CodeAgent(llm=lambda messages: "x = 1").generate("anything"))
try:
    CodeAgent().generate("anything")
except ConfigError as error:
    print(error)
try:
    from codemode import CodeInterpreterTool
except ImportError as error:
    print(error)
"""
    code, llm, crewai = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert code == "x = 1"
    assert "`llm` extra" in llm
    assert "`crewai` extra" in crewai
