"""A real standalone executor for tests: `python -m executor_sidecar`, on loopback or a Unix socket."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from support.waiting import wait_until


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class CannotStartError(Exception):
    """The executor exited before it listened. The message is its log."""


class Sidecar:
    """Listens once it is made. Use it in `with`, or call `close`.

    Keyword arguments are the executor's settings; `api_key` is random unless given, and None means no key.
    `config` is a codemode.yaml for the others, and `python` the interpreter whose Codemode it runs.

        with Sidecar(max_concurrent_runs=1) as sidecar:
            client = connect(**sidecar.client_settings)
    """

    def __init__(self, *, unix=False, config=None, python=sys.executable, **settings):
        self._python = python
        self.directory = Path(tempfile.mkdtemp(prefix="sidecar-"))  # Short enough for a socket's path.
        self._config = [str(Path(config).absolute())] if config else []
        self._log = self.directory / "log"
        self._log.touch()
        self.settings = {"sidecar_port": 0, "work_dir": self.directory, "warm_workers": 1}
        if not config:
            self.settings["api_key"] = secrets.token_urlsafe()
        if unix:
            self.settings["sidecar_socket"] = self.directory / "executor.sock"
        self.process = None
        try:
            self.restart(**settings)
        except BaseException:
            self.close()
            raise

    @property
    def key(self):
        return self.settings.get("api_key")

    @property
    def port(self):
        return self.settings["sidecar_port"]

    @property
    def url(self):
        path = self.settings.get("sidecar_socket")
        return f"unix://{path}" if path else f"http://127.0.0.1:{self.port}"

    @property
    def client_settings(self):
        return {"executor_url": self.url, "executor_api_key": self.key}

    @property
    def log_text(self):
        """All that it has written to stdout and stderr, across restarts."""
        return self._log.read_text()

    @property
    def logs(self):
        """Its JSON log lines."""
        return [json.loads(line) for line in self.log_text.split("\n")[:-1] if line.startswith("{")]

    def events(self, name):
        return [line for line in self.logs if line["event"] == name]

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def terminate(self):
        """Send SIGTERM, and return once it has begun to drain. `wait` gives the exit code."""
        before = len(self.events("draining"))
        self.process.terminate()
        wait_until(lambda: len(self.events("draining")) > before or self.process.poll() is not None)

    def wait(self):
        return self.process.wait(30)

    def restart(self, **settings):
        """Kill it if it runs, and start it on the same address, with these settings changed."""
        self.kill()
        self.settings |= settings
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CODEMODE_")}
        for name, value in self.settings.items():
            if value is not None:
                environment[f"CODEMODE_{name.upper()}"] = json.dumps(value) if isinstance(value, list) else str(value)
        before = len(self.events("listening"))
        with self._log.open("ab") as log:
            command = [self._python, "-m", "executor_sidecar", *self._config]
            self.process = subprocess.Popen(
                command, cwd=self.directory, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        wait_until(lambda: len(self.events("listening")) > before or self.process.poll() is not None, 60)
        if self.process.poll() is not None:
            raise CannotStartError(self.log_text)
        if not self.settings.get("sidecar_socket"):
            self.settings["sidecar_port"] = int(self.events("listening")[-1]["address"].rpartition(":")[2])

    def close(self):
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


class Doorman:
    """A port that counts its visitors and hangs up on each, as a relay does while its executor is down."""

    def __init__(self, tls=None):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._tls = tls
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.visitors = 0
        self._thread = threading.Thread(target=self._turn_away, daemon=True)
        self._thread.start()

    def _turn_away(self):
        with suppress(OSError):
            while True:
                with self._listener.accept()[0] as visitor, suppress(OSError):
                    self.visitors += 1
                    if self._tls:
                        self._tls.wrap_socket(visitor, server_side=True).close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._thread.join()
