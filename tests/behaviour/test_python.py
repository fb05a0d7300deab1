"""Correct Python runs as Python."""

import subprocess
import sys

import pytest
from support.plain import assert_runs_as_plain_python

PROGRAMS = {
    "a function sees imports": "import math\ndef side(a): return math.sqrt(a)\nprint(side(49))",
    "it is __main__": 'if __name__ == "__main__": print("ran")',
    "exit()": 'print("done"); exit(); print("never")',
    "an exit code": 'import sys; print("done"); sys.exit(3)',
    "an exit message": 'import sys; sys.exit("bad input")',
    "os._exit": 'import os; print("done", flush=True); os._exit(4)',
    "names that look dangerous": """
import ast, os.path, re, urllib.parse
print(re.compile("a+").match("aa")[0], ast.literal_eval("[1]"), getattr(os.path, "join")("a", "b"))
print(urllib.parse.quote("a b"), open("a.txt", "w").write("hi"), eval("1 + 1"))
while True:
    break
""",
    "thirty functions": "".join(f"def f{n}(): return {n}\n" for n in range(30)) + "print(f29())",
    "blocked names in text": "# import socket\nprint('import socket; eval(1); os.system(2)')",
    "postponed annotations": """
from __future__ import annotations
from dataclasses import dataclass
@dataclass
class Point:
    x: int
    near: Point | None = None
print(Point(1))
""",
    "pickling its own class": """
import pickle
class Box:
    size = 1
print(pickle.loads(pickle.dumps(Box())).size)
""",
    "no input": "try:\n    input()\nexcept EOFError:\n    print('no input')",
    "a backslash": r'print(len("x\ny"))',
    "a long literal": f"print(len('{'x' * 200_000}'))",
    "a fence inside a string": 'print("""\n```python\n1\n```\n""")',
    "copies and temporary files": """
import os, pathlib, shutil, tempfile
pathlib.Path("a").touch()
shutil.copy("a", "b"); shutil.copy2("b", "c"); os.makedirs("d/e"); shutil.move("c", "d/e"); shutil.copytree("d", "f")
with tempfile.TemporaryDirectory() as scratch:
    shutil.move("b", scratch)
shutil.rmtree("d")
print(sorted(str(path) for path in pathlib.Path().rglob("*")))
""",
    "system data": """
import datetime, getpass, mimetypes, zoneinfo
print(bool(getpass.getuser()), mimetypes.guess_type("a.png"))
print(datetime.datetime(2030, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")).utcoffset())
""",
    "compiled modules": """
import bz2, decimal, hashlib, lzma, sqlite3, zlib
database = sqlite3.connect("a.db")
database.execute("create table t as select 7")
print(database.execute("select * from t").fetchall(), hashlib.md5(zlib.compress(b"")).hexdigest())
print(lzma.decompress(lzma.compress(b"a")), bz2.decompress(bz2.compress(b"b")), decimal.Decimal(1) / 8)
""",
    "64 threads": """
import threading
barrier = threading.Barrier(64)
threads = [threading.Thread(target=barrier.wait) for _ in range(64)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print("met")
""",
    "a pool of threads": "from multiprocessing.pool import ThreadPool\nprint(ThreadPool(2).map(abs, [-1, -2]))",
    "threads end before exit handlers": """
import atexit, threading, time
atexit.register(print, "last")
threading.Thread(target=lambda: (time.sleep(0.05), print("thread"))).start()
""",
    "asyncio": """
import asyncio
async def main():
    return await asyncio.gather(asyncio.sleep(0, 1), asyncio.to_thread(abs, -2))
print(asyncio.run(main()))
""",
    "its own run and gather": """
import asyncio
def gather(*items): return list(items)
class Tools:
    def run(self, item): return item + 1
tools = Tools()
async def main(): return gather(tools.run(1), tools.run(2))
print(asyncio.run(main()))
""",
    "awaiting a number is an error": "import asyncio\nasync def main(): await 3\nasyncio.run(main())",
    "an alarm": """
import signal, time
def ring(*_): raise TimeoutError
signal.signal(signal.SIGALRM, ring); signal.setitimer(signal.ITIMER_REAL, 0.01)
try: time.sleep(5)
except TimeoutError: print("rang")
""",
    "seeded randomness": "import random; random.seed(1); print(random.random(), random.Random(2).random())",
    "deep recursion": "def down(n): return n and down(n - 1)\nprint(down(900))\ndown(10**6)",
    "a module of its own": "open('mine.py', 'w').write('x = 5')\nimport mine\nprint(mine.x)",
    "unittest": """
import unittest
class Sums(unittest.TestCase):
    def test_one(self): print("tested"); self.assertEqual(1, 2)
unittest.main()
""",
    "anonymous memory": "import mmap; block = mmap.mmap(-1, 9); block.write(b'hi'); print(block[:2])",
    "__file__": "from pathlib import Path; print(Path(__file__).name, Path(__file__).parent.is_dir())",
    "argparse": "import argparse; print(argparse.ArgumentParser().parse_args())",
    "its own source": "import inspect\ndef f():\n    return 1\nprint(inspect.getsource(f))",
    "output from C": "import ctypes; ctypes.CDLL(None).puts(b'from C')",
    "clocks agree": """
import datetime, time
print(abs(datetime.datetime.now().timestamp() - time.time()) < 5, type(datetime.datetime.now()))
print(datetime.date.today().year == time.localtime().tm_year)
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_behaves_as_under_plain_cpython(client, tmp_path, name):
    (tmp_path / "script.py").write_text(PROGRAMS[name])
    (work := tmp_path / "work").mkdir()
    command = [sys.executable, "-c", "import runpy; runpy.run_path('../script.py', run_name='__main__')"]
    plain = subprocess.run(command, cwd=work, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    result = client.run(PROGRAMS[name])

    assert (result.stdout, result.exit_code) == (plain.stdout, plain.returncode), result.text
    assert result.success == (plain.returncode == 0)


@pytest.mark.parametrize(
    "code",
    [
        "```python\nx = 6\nprint(x * 7)\n```",
        "```\nx = 6\nprint(x * 7)\n```\n",
        "    x = 6\n    print(x * 7)\n",
        "x = 6\r\nprint(x * 7)\r\n",
        "\ufeffx = 6\nprint(x * 7)",
        "\ufeff  ```py\r\n  x = 6\r\n  print(x * 7)\r\n  ```\r\n",
    ],
)
def test_code_as_models_and_editors_wrap_it_runs_like_the_clean_code(client, code):
    assert client.execute(code) == "42\n"


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("print(1)\nimport subprocess", 2),
        ("from os import system", 1),
        ("import os as o\nprint(1)\no.popen('ls')", 3),
        ("from urllib import request", 1),
        ("def later():\n    import http.client", 2),
        ("__import__('socket')", 1),
    ],
)
def test_what_cannot_work_is_rejected_before_anything_runs(client, code, line):
    result = client.run(code)
    assert (result.status, result.error.line, result.stdout) == ("rejected", line, "")
    assert "`tools`" in result.text


def test_a_syntax_error_is_rejected_with_its_line(client):
    result = client.run("print(1)\nif True print(2)")
    assert (result.status, result.error.type, result.error.line, result.stdout) == ("rejected", "SyntaxError", 2, "")


@pytest.mark.parametrize("code", ["(" * 100_000, "1" + "+1" * 100_000, "a\0b", "'\ud800'", "-" * 100_000 + "tools.x()"])
def test_code_that_defeats_the_compiler_is_rejected(client, code):
    assert client.run(code).status == "rejected"


def test_an_error_shows_the_scripts_own_lines_and_none_of_ours(client):
    error = client.run("def check():\n    raise ValueError('no good')\ncheck()").error
    assert (error.type, error.message, error.line) == ("ValueError", "no good", 2)
    assert "raise ValueError('no good')" in error.traceback
    assert error.traceback.count("File ") == error.traceback.count('File "<script>"') == 2


def test_rewriting_for_asyncio_moves_no_line(client, registry):
    registry.register_tool("one", lambda: 1)
    result = client.run("import asyncio\nawait asyncio.gather(\n  tools.one(),\n  tools.one(),\n)\n1 / 0")
    assert result.error.line == 6
    assert "executor_sidecar" not in result.error.traceback


def test_an_error_in_a_library_is_blamed_on_the_line_that_called_it(client):
    assert client.run("import json\n\njson.loads('{')").error.line == 3


def test_an_exception_that_cannot_be_printed_is_still_an_error(client):
    result = client.run("class Odd(Exception):\n    def __str__(self): raise TypeError\nraise Odd")
    assert (result.status, result.error.type, result.error.line) == ("error", "Odd", 3)


def test_a_subclass_of_datetime_is_made_by_its_own_constructor(client):
    code = """
import datetime
class Marked(datetime.datetime):
    def __new__(cls, *args):
        moment = super().__new__(cls, *args); moment.mark = 7
        return moment
Marked.now().mark, Marked.utcnow().mark
"""
    assert client.run(code).value == (7, 7)


def test_mimetypes_opens_no_table_that_the_sandbox_refuses(client):
    code = "import mimetypes\nmimetypes.knownfiles, mimetypes.guess_type('a.csv')[0]"
    assert client.run(code).value == (["/etc/mime.types"], "text/csv")


def test_a_task_factory_is_called_as_on_plain_python(client, tmp_path):
    code = """
import asyncio
async def main():
    loop = asyncio.get_running_loop()
    loop.set_task_factory(lambda loop, coro, **options: print(options.get("context")) or asyncio.Task(coro))
    print(await asyncio.create_task(asyncio.sleep(0, 7)), loop.set_task_factory(None))
asyncio.run(main())
"""
    assert_runs_as_plain_python(client, tmp_path, code)


def test_time_zones_come_from_the_interpreters_own_folders(client):
    code = """
import datetime, os, sys, zoneinfo
sys.modules["tzdata"] = None
if any(os.path.exists(f"{folder}/Europe/Paris") for folder in zoneinfo.TZPATH):
    result = zoneinfo.ZoneInfo("Europe/Paris").utcoffset(datetime.datetime(2024, 7, 1)).seconds
"""
    if (result := client.run(code)).success and not result.has_value:
        pytest.skip("this executor's Python has no time zones of its own")
    assert result.value == 7200, result.text
