"""The embedded executor: a child process on a Unix socket in a private directory."""

import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import deque
from contextlib import suppress
from typing import IO

from codemode._util.addresses import Address
from codemode._util.logs import Log, logger
from codemode.config import ClientConfig
from codemode.errors import ConfigError, SandboxUnavailableError
from executor_sidecar.launch import python_command
from executor_sidecar.settings.executor import ExecutorSettings

_DOCKER_ROUTE = "Run the executor in Docker instead: codemode init && codemode docker build && codemode docker start"
_MAX_SOCKET_PATH = 100
_STOP_SECONDS = 10


class EmbeddedExecutor:
    def __init__(self, config: ClientConfig, *, confined: bool) -> None:
        """Start the process. `wait_until_ready` is apart, so that the caller can load gRPC meanwhile."""
        if sys.platform != "linux":
            raise SandboxUnavailableError(f"the sandbox needs Linux, and this is {sys.platform}. {_DOCKER_ROUTE}")
        self._owner = os.getpid()
        self._directory = _private_directory(config)
        self.address = Address(socket_path=os.path.join(self._directory, "socket"))
        settings = config.model_dump(mode="json", include=set(ExecutorSettings.model_fields))
        # Here no container stands behind the sandbox, so single_tenant has nothing to fall back on.
        settings |= {"single_tenant": False, "log_level": logging.getLevelName(Log(config.log_level).level)}
        order = {
            "settings": settings,
            "directory": self._directory,
            "socket": self.address.socket_path,
            "parent": self._owner,
            "confined": confined,
        }
        self._process = subprocess.Popen(
            python_command("executor_sidecar.embedded"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            cwd="/",
            start_new_session=True,  # Ctrl-C is for the application, and the executor must outlive it to clean up.
        )
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(order).encode() + b"\n")
        self._answer = ""
        self._last_words: deque[str] = deque(maxlen=5)
        self._listener = threading.Thread(target=self._pass_on_log, args=(self._process.stderr,), daemon=True)
        self._listener.start()

    def wait_until_ready(self) -> None:
        assert self._process.stdout
        self._answer = answer = self._answer or self._process.stdout.readline().decode().strip()
        if answer != "ready":
            self.close()
            self._listener.join(1)
            cause = answer or f"the executor didn't start: {' '.join(self._last_words)}"
            raise SandboxUnavailableError(f"{cause}. {_DOCKER_ROUTE}")

    def alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        self._process.terminate()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            pipe.close()
        self._listener.join(_STOP_SECONDS)  # It ends when the zygotes have, which empty their directories.
        shutil.rmtree(self._directory, ignore_errors=True)

    def _pass_on_log(self, stream: IO[bytes]) -> None:
        with open(stream.fileno(), errors="replace", closefd=False) as lines, stream:
            for line in lines:
                self._last_words.append(line.strip())
                level = logging.INFO if '"level": "info"' in line else logging.WARNING
                logger.getChild("executor").log(level, "%s", line.rstrip())


def _private_directory(config: ClientConfig) -> str:
    parent = str(config.work_dir or tempfile.gettempdir())
    if len(os.fsencode(parent)) + len("/codemode-12345678/socket") > _MAX_SOCKET_PATH:
        if config.work_dir:
            raise ConfigError(f"work_dir: {parent} is too long a path for a Unix socket in it")
        parent = "/tmp"
    try:
        return tempfile.mkdtemp(prefix="codemode-", dir=parent)
    except OSError as error:
        raise ConfigError(f"work_dir: can't make a directory in {parent}: {error.strerror}") from None
