"""What the design can't do without: a gRPC message with its answer, and a fork of CPython."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue

import grpc

ECHO = "A bare gRPC echo, which runs nothing"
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


@contextmanager
def grpc_echo() -> Iterator[Callable[[int], int]]:
    """Between two processes, on a stream that stays open."""
    with tempfile.TemporaryDirectory() as directory:
        address, outbox = f"unix:{directory}/socket", SimpleQueue()
        with (
            subprocess.Popen([sys.executable, __file__, address], stdin=subprocess.PIPE),
            grpc.insecure_channel(address) as channel,
        ):
            answers = channel.stream_stream("/floor/Echo")(iter(outbox.get, None), wait_for_ready=True)

            def echo(number: int) -> int:
                outbox.put(b"%d" % number)
                return int(next(answers))

            yield echo
            outbox.put(None)


if __name__ == "__main__":
    methods = {"Echo": grpc.stream_stream_rpc_method_handler(lambda requests, context: requests)}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("floor", methods)])
    server.add_insecure_port(sys.argv[1])
    server.start()
    sys.stdin.read()
