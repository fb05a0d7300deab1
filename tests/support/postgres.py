"""A PostgreSQL server of our own, in a temporary directory."""

import glob
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg


def find_programs():
    """The folder of `initdb`, which Debian keeps off the PATH; None if it isn't installed."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class Postgres:
    password = "the-servers-password"

    def __enter__(self):
        self._programs = find_programs()
        assert self._programs, "PostgreSQL isn't installed: apt-get install postgresql"
        self._user = "nobody" if os.getuid() == 0 else None  # It refuses to run as root.
        self._directory = Path(tempfile.mkdtemp(prefix="codemode-postgres-"))
        (self._directory / "password").write_text(self.password)
        if self._user:
            shutil.chown(self._directory, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://codemode:{self.password}@127.0.0.1:{self.port}/postgres"
        self._run("initdb", "--username=codemode", "--pwfile=password", "--auth=password", "--no-sync")
        self.start()
        return self

    def __exit__(self, *exception):
        self._run("pg_ctl", "stop", "--mode=immediate", check=False)
        shutil.rmtree(self._directory)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=200"
        self._run("pg_ctl", "start", "--log=log", f"--options={options}")

    def stop(self, mode="fast"):
        """The mode `immediate` is a crash: the next start recovers from the log."""
        self._run("pg_ctl", "stop", f"--mode={mode}")

    def new_url(self):
        """The URL of an empty schema."""
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url}?options=-csearch_path%3D{name}"

    def _run(self, program, *arguments, check=True):
        command = [self._programs / program, "--pgdata", self._directory / "data", *arguments]
        subprocess.run(command, cwd=self._directory, user=self._user, stdout=subprocess.DEVNULL, check=check)
