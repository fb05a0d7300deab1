"""The executor in Docker, as the four commands set it up."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import peers
from timing import judge, latency, ratio, show

from codemode import ClientConfig, Codemode

NAME = f"codemode-bench-{os.getpid()}"


@contextmanager
def deployed() -> Iterator[Codemode]:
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
        run(*codemode, "docker", "start", "--image", NAME, "--name", NAME, "--port", "0")
        cleanup.callback(run, *codemode, "docker", "remove", "--name", NAME)
        url = "https://localhost:" + run("docker", "port", f"{NAME}-relay").split(":")[-1].strip()
        with Codemode.from_client_config(
            ClientConfig.from_file(Path(project, "codemode.yaml"), executor_url=url)
        ) as client:
            yield client


def docker() -> None:
    with deployed() as remote, Codemode() as embedded:
        new_container = ["docker", "run", "--rm", "--network=none", "--entrypoint=python3", NAME]
        contenders = {
            "Codemode in Docker, over mTLS": lambda: remote.run("2 + 2").value,
            "Codemode, embedded": lambda: embedded.run("2 + 2").value,
            "docker exec": lambda: peers.in_new_process("2 + 2", ["docker", "exec", NAME, "python3"]),
            "docker run": lambda: peers.in_new_process("2 + 2", new_container),
        }
        figures = latency(contenders, 4, rounds=20, turn=6, pause=0.02)
    ours, theirs, *_ = contenders
    show("2 + 2 in Docker, 20 ms between runs", figures)
    judge("times embedded", ratio(figures, ours, theirs), at_most=2)
    judge("times faster than docker exec", ratio(figures, "docker exec", ours), at_least=20)
