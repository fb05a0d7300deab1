"""The standard streams can be rewrapped and queried as on a pipe."""

import pytest
from support.plain import assert_runs_as_plain_python

REWRAPPINGS = [
    'sys.stdout.reconfigure(encoding="utf-8")',
    'sys.stdout.reconfigure(line_buffering=True, write_through=False, errors="replace")',
    'sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8")',
    'sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding="utf-8")',
    'sys.stdout = io.TextIOWrapper(io.BufferedWriter(sys.stdout.buffer.raw), encoding="utf-8")',
    'sys.stdout = codecs.getwriter("utf-8")(sys.stdout.buffer)',
    'sys.stdout = codecs.getwriter("utf-8")(sys.stdout.detach())',
    'sys.stdout = os.fdopen(sys.stdout.fileno(), "w", buffering=1)',
    'sys.stdout = open(1, "w", encoding="utf-8", closefd=False)',
    'sys.stdout = open("/dev/stdout", "w")',
]


@pytest.mark.parametrize("line", REWRAPPINGS)
def test_each_step_may_rewrap_both_streams(client, line):
    code = f"import codecs, io, os, sys\n{line}\n{line.replace('stdout', 'stderr').replace('(1,', '(2,')}\n"
    code += 'print("żółw"); print("jeż", file=sys.stderr)'
    with client.session() as session:
        results = [client.run(code), *(session.run(code) for _ in range(3))]
    assert [(result.stdout, result.stderr, result.error) for result in results] == [("żółw\n", "jeż\n", None)] * 4


def test_the_streams_describe_themselves_as_pipes_do(client, tmp_path):
    code = """
import faulthandler, os, shutil, stat, sys
for stream in (sys.stdout, sys.stderr, sys.stdout.buffer):
    print(stream.name, stream.mode, stream.fileno(), stream.isatty(), stream.seekable(), stream.readable())
    print(stream.writable(), stat.S_ISFIFO(os.fstat(stream.fileno()).st_mode))
    try: stream.tell()
    except OSError: print("no position")
print(sys.stdout.encoding, sys.stderr.errors, sys.stdout is sys.__stdout__, shutil.get_terminal_size().columns > 0)
sys.stdin.reconfigure(encoding="utf-8")
print(sys.stdin.isatty(), sys.stdin.buffer.read(), list(sys.stdin), open("/dev/stdin").read())
faulthandler.enable()
"""
    assert_runs_as_plain_python(client, tmp_path, code)


def test_a_step_that_closes_stdout_does_not_silence_the_next(client):
    with client.session() as session:
        assert session.run("import sys\nwith sys.stdout as out: out.write('one')").stdout == "one"
        assert session.run("print('two')").stdout == "two\n"
