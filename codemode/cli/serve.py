"""`codemode serve`."""

import os
import sys
from pathlib import Path

import click

from codemode.cli.options import config_option
from codemode.cli.validate import check_executor
from codemode.config import ClientConfig
from codemode.errors import SandboxUnavailableError
from executor_sidecar.launch import python_command


@click.command("serve", short_help="Run an executor on this machine, without Docker.")
@config_option
@click.option("--host", help="The address to listen on.  [default: sidecar_host]")
@click.option("--port", type=click.IntRange(0, 65535), help="0 takes a free one.  [default: sidecar_port]")
@click.option("--socket", metavar="PATH", help="Listen on this Unix socket and on no port.")
def command(config: Path | None, host: str | None, port: int | None, socket: str | None) -> None:
    """Run an executor in the foreground. It logs JSON to stderr, and drains on SIGTERM or Ctrl-C."""
    if sys.platform != "linux":
        raise SandboxUnavailableError(f"the sandbox needs Linux, and this is {sys.platform}: `codemode docker start`")
    wants_tcp = host is not None or port is not None
    if socket and wants_tcp:
        raise click.UsageError("--socket excludes --host and --port")
    for name, value in {"HOST": host, "PORT": port, "SOCKET": socket}.items():
        if value is not None:
            os.environ[f"CODEMODE_SIDECAR_{name}"] = str(value)
    settings = ClientConfig.from_file(config)
    if wants_tcp and settings.sidecar_socket:
        raise click.UsageError("--host and --port have no effect while the setting sidecar_socket is set")
    check_executor(settings)
    # A process of its own carries none of the client's code, and takes signals directly.
    arguments = [*python_command("executor_sidecar.__main__"), *([str(config)] if config else [])]
    os.execv(arguments[0], arguments)
