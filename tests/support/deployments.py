"""Codemode as a user has it: installed from its wheel, in a folder of their own, with a real Docker engine."""

import errno
import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml
from support.processes import as_user
from support.server import free_port

from codemode import ClientConfig, Codemode

CHECKOUT = Path(__file__).parents[2]
_USER_ID = 54321


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def unique(kind):
    return f"codemode-e2e-{kind}-{secrets.token_hex(4)}"


def run(command, *, ok=True, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert (done.returncode == 0) == ok, f"{command} exited with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done


class User:
    """Someone who isn't root, is in Docker's group, and has installed the wheel."""

    def __init__(self, home):
        self.home = home
        self.bin = home / "venv" / "bin"
        self.id = os.getuid() or _USER_ID

    @property
    def wheel(self):
        return next(self.home.glob("*.whl"))

    def install(self):
        home = self.home
        uv, environment = CHECKOUT / ".venv-uv" / "bin" / "uv", {**os.environ, "UV_SYSTEM_CERTS": "1"}
        run([uv, "build", "--wheel", "--out-dir", home, CHECKOUT], env=environment)
        # Root's own interpreter may lie where others can't read it.
        run([uv, "venv", "--python", sys.executable if os.getuid() else "/usr/bin/python3", self.bin.parent])
        pins = ["--constraint", CHECKOUT / "constraints.txt"]
        run(
            [uv, "pip", "install", "--compile-bytecode", "-p", self.bin.parent, *pins, self.wheel, "pip"],
            env=environment,
        )
        self.own(home)

    def own(self, path):
        if not os.getuid():
            os.chown(path, self.id, self.id)
        return path

    def run(self, command, *, env=(), in_group=True, **options):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("CODEMODE_", "XDG_"))}
        if not os.getuid():
            command = [*as_user(self.id, os.stat("/var/run/docker.sock").st_gid if in_group else None), *command]
            inherited |= {"HOME": str(self.home), "PATH": f"{self.bin}:{os.defpath}"}
        return run(command, env=inherited | dict(env), **options)


class Project:
    """A folder where `codemode init` ran. It has a port and a container name of its own."""

    def __init__(self, user, *init_options, **docker):
        self.user = user
        self.directory = user.own(Path(tempfile.mkdtemp(prefix="project-", dir=user.home)))
        self.config = self.directory / "codemode.yaml"
        self.name, self.port = unique("executor"), free_port()
        self.codemode("init", *init_options)
        self.edit(
            client={"executor_url": f"http://localhost:{self.port}"},
            executor={"sidecar_port": self.port},
            docker={"name": self.name, **docker},
        )

    def edit(self, **sections):
        document = yaml.safe_load(self.config.read_text())
        for section, values in sections.items():
            document[section] = (document.get(section) or {}) | values
        self.config.write_text(yaml.safe_dump(document))

    def codemode(self, *arguments, **options):
        return self.user.run([self.user.bin / "codemode", *arguments], cwd=self.directory, **options)

    def docker(self, *arguments, **options):
        return self.codemode("docker", *arguments, **options)

    def refusal(self, *arguments, **options):
        """The message of a `codemode docker` command that must fail with one line."""
        errors = self.docker(*arguments, ok=False, **options).stderr
        assert "Traceback" not in errors
        assert errors.splitlines()[-1].startswith("Error: "), errors
        return errors.splitlines()[-1]

    def python(self, *arguments):
        return self.user.run([self.user.bin / "python", *arguments], cwd=self.directory).stdout

    def status(self, *, ok=True):
        return json.loads(self.docker("status", "--json", ok=ok).stdout)

    def connect(self, registry=None, **settings):
        return Codemode.from_client_config(ClientConfig.from_file(self.config, **settings), registry)

    def close(self):
        self.docker("remove", "--name", self.name)


def traces(daemon, name):
    """The containers and named volumes of one deployment."""
    containers = daemon.api.containers(all=True, filters={"name": name})
    volumes = daemon.volumes.list(filters={"name": name})
    return sorted([*(container["Names"][0].lstrip("/") for container in containers), *(v.name for v in volumes)])


def without_landlock(path):
    """Write a seccomp profile under which the kernel seems to have no Landlock, as under gVisor."""
    calls = ["landlock_create_ruleset", "landlock_add_rule", "landlock_restrict_self"]
    rule = {"names": calls, "action": "SCMP_ACT_ERRNO", "errnoRet": errno.ENOSYS}
    path.write_text(json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}))
    return str(path)
