"""`codemode doctor`."""

import json
import platform
import secrets
import shutil
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal

import click

from codemode._util.version import VERSION
from codemode.cli import validate
from codemode.cli.options import config_option
from codemode.client import Codemode, host_of
from codemode.config import ClientConfig
from codemode.deploy import engine, hardening
from codemode.errors import CodemodeError, ConfigError
from executor_sidecar.launch import python_command

Finding = tuple[Literal["ok", "note", "FAIL"], str, str]

_IN_DOCKER = "Run the executor in Docker: `codemode init && codemode docker build && codemode docker start`"
_MARGIN = 17

# The module is an input, so that the kernel answers and not the check of imports.
_TRY_NETWORK = """
try:
    __import__(module).socket().close()
    result = True
except OSError:
    result = False
"""


@click.command("doctor", short_help="Check that scripts can run here, and say what to mend.")
@config_option
def command(config: Path | None) -> None:
    """Check this machine, the settings, the executor, the sandbox and Docker. Exits with 1 if a check fails."""
    failed = False
    for verdict, subject, detail in _findings(config):
        click.echo(f"{verdict:6}{subject:11}{_wrapped(detail)}")
        failed |= verdict == "FAIL"
    sys.exit(failed)


def _wrapped(detail: str) -> str:
    """On a terminal, a long remedy stays in its column. Elsewhere each finding is one line."""
    if not sys.stdout.isatty():
        return detail
    width = max(40, shutil.get_terminal_size().columns - _MARGIN)
    return ("\n" + " " * _MARGIN).join(textwrap.wrap(detail, width, break_long_words=False, break_on_hyphens=False))


def _findings(config: Path | None) -> Iterator[Finding]:
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    yield "ok", "version", f"Codemode {VERSION}, Python {platform.python_version()}, {system}"
    for subject, check in (("settings", _settings), ("executor", _executor), ("docker", _docker)):
        try:
            yield from check(config)
        except CodemodeError as error:
            # Neither the embedded executor nor a remote one needs Docker.
            yield "note" if subject == "docker" else "FAIL", subject, str(error)


def _settings(config: Path | None) -> Iterator[Finding]:
    settings, _, servers = validate.checked_settings(config)
    yield "ok", "settings", str(settings.config_file) if settings.config_file.exists() else "no codemode.yaml"
    for warning in validate.warnings(settings, servers):
        yield "note", "settings", warning


def _executor(config: Path | None) -> Iterator[Finding]:
    try:
        settings = ClientConfig.from_file(config)
    except ConfigError:  # Already reported.
        yield from _machine("note")
        return
    # A remote executor confines scripts on its own machine, whatever this one lacks.
    machine = list(_machine("note" if settings.executor_url else "FAIL"))
    yield from machine
    if all(verdict != "FAIL" for verdict, _, _ in machine):
        yield from _trial(settings)


def _machine(lacking: Literal["note", "FAIL"]) -> Iterator[Finding]:
    """Whether the embedded executor can confine a script. Its own code answers, in a process like its own."""
    if sys.platform != "linux":
        yield lacking, "system", f"the embedded sandbox needs Linux, and this is {sys.platform}. {_IN_DOCKER}"
        return
    survey = subprocess.run(python_command("executor_sidecar.server.requirements"), capture_output=True, text=True)
    if survey.returncode:
        cause = survey.stderr.strip().rpartition("\n")[2] or f"exit code {survey.returncode}"
        yield lacking, "python", f"this interpreter can't run the executor ({cause}). {_IN_DOCKER}"
        return
    for subject, is_met, detail in json.loads(survey.stdout):
        yield "ok" if is_met else lacking, subject, detail


def _trial(settings: ClientConfig) -> Iterator[Finding]:
    def echo(text: str) -> str:
        return text

    with Codemode.from_client_config(settings) as client:
        about = host_of(client).shared.connection.describe()
        yield "ok", "executor", f"{settings.executor_url or 'embedded'}, Python {about.python_version}"

        client.registry.register(echo)
        word = secrets.token_hex(4)
        result = client.run("tools.echo(text=word)", inputs={"word": word})
        if result.value == word:
            yield "ok", "tool call", f"a script called this process and returned in {result.duration_ms:.0f} ms"
        else:
            yield "FAIL", "tool call", f"{result.status}: {result.error}"

        if not about.seccomp or client.run(_TRY_NETWORK, inputs={"module": "_socket"}).value:
            yield "FAIL", "sandbox", "a script can open a socket: this executor doesn't confine its runs"
        elif about.landlock_abi:
            yield "ok", "sandbox", f"Landlock ABI {about.landlock_abi} and seccomp"
        else:
            yield "note", "sandbox", "seccomp without Landlock (single_tenant): scripts can read the executor's files"


def _docker(_: Path | None) -> Iterator[Finding]:
    with closing(engine.connect()) as daemon, engine.attempting("ask Docker for its version"):
        yield "ok", "docker", f"engine {daemon.version()['Version']}"
        if missing := hardening.missing_limits(daemon.info()):
            yield "note", "docker", missing
