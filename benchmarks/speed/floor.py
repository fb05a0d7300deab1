"""What a run in a new process can't do without: a fork of CPython."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue

FORK = "A bare fork of CPython, unconfined, over a pipe"
_FORKER = """
import asyncio, gc, json, os
gc.freeze()
while True:
    if not os.fork():
        code = os.read(0, 99)
        os._exit(not code or not os.write(1, b"%d" % eval(code)))
    if os.wait()[1]:
        break
"""


@contextmanager
def forks(servers: int) -> Iterator[Callable[[str], int]]:
    """Each child is forked ahead, evaluates one expression and exits."""
    with ExitStack() as stack:
        idle, command = SimpleQueue(), [sys.executable, "-I", "-c", _FORKER]
        for _ in range(servers):
            idle.put(stack.enter_context(subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)))

        def evaluate(code: str) -> int:
            server = idle.get()
            server.stdin.write(code.encode())
            answer = int(server.stdout.read(99))
            idle.put(server)
            return answer

        yield evaluate
