"""The `codemode` command. Each subcommand is the `command` of the module with its name, imported on use."""

import os
from importlib import import_module
from typing import Any

import click

from codemode._util.version import VERSION
from codemode.errors import CodemodeError

_COMMANDS = ["init", "docker", "tls", "serve", "validate", "run", "solve", "mcp", "store", "doctor"]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Its own lines would bury the one that gives the remedy.
        try:
            return super().invoke(ctx)
        except CodemodeError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="codemode")
def main() -> None:
    """Run model-written Python in a kernel sandbox that calls your application's tools."""
