"""The executor in Docker, as the four commands set it up."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from queue import SimpleQueue

import echo
import grpc
import peers
from calls import SEQUENTIAL, registry_of
from timing import judge, latency, ratio, show

from codemode import ClientConfig, Codemode

NAME = f"codemode-bench-{os.getpid()}"


@contextmanager
def deployed(*names: str) -> Iterator[list[ClientConfig]]:
    base = ["--base-image", image] if (image := os.environ.get("BASE_IMAGE")) else []
    with tempfile.TemporaryDirectory() as project, ExitStack() as cleanup:

        def run(*command: str) -> str:
            done = subprocess.run(command, cwd=project, capture_output=True, text=True)
            if done.returncode:
                raise SystemExit(done.stderr[-1000:])
            return done.stdout

        codemode = (sys.executable, "-m", "codemode")
        run(*codemode, "init")
        run(*codemode, "docker", "build", "--image", NAME, *base)
        cleanup.callback(run, "docker", "image", "rm", NAME)
        configs = []
        for name in names:
            run(*codemode, "docker", "start", "--image", NAME, "--name", name, "--port", "0")
            cleanup.callback(run, *codemode, "docker", "remove", "--name", name)
            url = "https://localhost:" + run("docker", "port", f"{name}-relay").split(":")[-1].strip()
            configs.append(ClientConfig.from_file(Path(project, "codemode.yaml"), executor_url=url))
        yield configs


@contextmanager
def echo_in(container: str, config: ClientConfig) -> Iterator[Callable[[int], int]]:
    """One stream that stays open, over an executor's route: mTLS, the published port, the relay and the socket."""
    command = ["docker", "exec", "-i", container, "python3", "-c", Path(echo.__file__).read_text()]
    files = config.tls_ca_file, config.tls_client_key_file, config.tls_client_cert_file
    credentials = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
    address, outbox = config.executor_url.removeprefix("https://"), SimpleQueue()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        with grpc.secure_channel(address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
            answers = channel.stream_stream(echo.METHOD)(iter(outbox.get, None))

            def ask(number: int) -> int:
                outbox.put(b"%d" % number)
                return int(next(answers))

            yield ask
            outbox.put(None)


def docker() -> None:
    twin = f"{NAME}-echo"
    with (
        deployed(NAME, twin) as (config, twins_config),
        Codemode.from_client_config(config, registry_of(add=peers.add)) as remote,
        Codemode() as embedded,
        echo_in(twin, twins_config) as ask,
    ):
        new_container = ["docker", "run", "--rm", "--network=none", "--entrypoint=python3", NAME]
        contenders = {
            "Codemode in Docker, over mTLS": lambda: remote.run("2 + 2").value,
            "Codemode, embedded": lambda: embedded.run("2 + 2").value,
            "`docker exec`": lambda: peers.in_new_process("2 + 2", ["docker", "exec", NAME, "python3"]),
            "`docker run`": lambda: peers.in_new_process("2 + 2", new_container),
        }
        title = "`2 + 2` in Docker, 20 ms between runs"
        show(title, figures := latency(contenders, 4, rounds=10, turn=6, pause=0.02))
        judge(
            title, ratio(figures, "`docker exec`", next(iter(figures))), "times faster than `docker exec`", at_least=20
        )

        contenders = {
            "Codemode, 1,000 in sequence": lambda: remote.run(SEQUENTIAL.format(count=1000, add="tools.add")).value,
            "A bare gRPC echo over the same route": lambda: sum(ask(1) for _ in range(1000)),
        }
        show("A tool call from Docker", figures := latency(contenders, 1000, rounds=12, per=1000))
        judge("A tool call from Docker", ratio(figures, *contenders), "times a bare gRPC echo", at_most=1.5)
