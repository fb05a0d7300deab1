"""`codemode doctor`."""

import platform
import secrets
import sys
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
from codemode.deploy import engine
from codemode.errors import CodemodeError, ConfigError

Finding = tuple[Literal["ok", "note", "FAIL"], str, str]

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
    """Check the settings, the executor, a tool call, the sandbox and Docker. Exits with 1 if a check fails."""
    failed = False
    for verdict, subject, detail in _findings(config):
        click.echo(f"{verdict:6}{subject:11}{detail}")
        failed |= verdict == "FAIL"
    sys.exit(failed)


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
    def echo(text: str) -> str:
        return text

    try:
        settings = ClientConfig.from_file(config)
    except ConfigError:  # Already reported.
        return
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
