"""The least that a message and its answer can cost on grpcio: an echo between two processes, on an open stream."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue

import grpc

NAME = "A bare gRPC echo, which runs nothing"


@contextmanager
def grpc_echo() -> Iterator[Callable[[int], int]]:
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
