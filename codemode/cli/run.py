"""`codemode run`."""

import sys
from importlib.util import decode_source
from pathlib import Path
from typing import BinaryIO

import click

from codemode._util.text import as_json
from codemode.cli.options import config_option, load_tools, tools_option
from codemode.client import Codemode
from codemode.config import ClientConfig
from codemode.errors import InputError
from codemode.result import ExecutionResult, ToolCall

_MOST_BYTES_A_CHARACTER = 4


@click.command("run", short_help="Run a script in the sandbox.")
@click.argument("script", metavar="FILE|-", type=click.File("rb"))
@tools_option
@config_option
@click.option("--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="[default: code_timeout]")
@click.option(
    "--library", "libraries", multiple=True, metavar="NAME", help="One of allowed_libraries. May be repeated."
)
@click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Put a copy in the script's working directory. May be repeated.",
)
@click.option(
    "--save-files",
    "destination",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the files that the script makes or changes into this folder.",
)
def command(
    script: BinaryIO,
    tool_modules: tuple[str, ...],
    config: Path | None,
    timeout: float | None,
    libraries: tuple[str, ...],
    files: tuple[Path, ...],
    destination: Path | None,
) -> None:
    """Run FILE, or standard input, on the configured executor.

    Its output appears as it prints, and then its value as JSON. The exit code is the script's.
    """
    settings = ClientConfig.from_file(config)
    code = _read(script, settings.max_code_length)
    named = {path.name: path for path in files}
    if len(named) < len(set(files)):
        raise click.UsageError("two of the --file paths have the same name")
    last = {"stdout": "\n", "stderr": "\n"}

    def show(stream: str, text: str) -> None:
        last[stream] = text
        click.echo(text, nl=False, err=stream == "stderr", color=True)  # Or click would strip its colours.

    approver = _ask if sys.stdin.isatty() else None
    with Codemode.from_client_config(settings, load_tools(tool_modules), approver=approver) as client:
        result = client.run(code, timeout=timeout, libraries=libraries, files=named, on_output=show)
    if result.has_value:
        click.echo(("" if last["stdout"].endswith("\n") else "\n") + as_json(result.value))
    _report(result, destination)
    sys.exit(0 if result.success else result.exit_code % 256 or 1)


def _read(script: BinaryIO, limit: int) -> str:
    most = _MOST_BYTES_A_CHARACTER * limit
    if len(source := script.read(most + 1)) > most:
        raise InputError(f"the script is longer than {limit:,} characters (max_code_length)")
    try:
        return decode_source(source)
    except (SyntaxError, UnicodeError):
        raise InputError("the script isn't UTF-8 text; save it as UTF-8") from None


def _describe(call: ToolCall) -> str:
    """With `repr`, a script can't hide an argument behind the terminal's control characters."""
    return f"{call.name}({call.arguments!r})"


def _ask(call: ToolCall) -> bool:
    return click.confirm(f"Allow {_describe(call)}?", err=True)


def _report(result: ExecutionResult, destination: Path | None) -> None:
    if result.error:
        click.echo("\n".join(filter(None, [result.error.traceback.rstrip(), f"Error: {result.error}"])), err=True)
    for call in result.pending:
        click.echo(f"Error: {_describe(call)} needs approval; run this in a terminal to be asked", err=True)
    if result.files and destination:
        try:
            saved = result.save_files(destination)
        except OSError as error:
            raise click.ClickException(f"can't save the files in {destination}: {error.strerror}") from None
        click.echo(f"Saved {len(saved):,} file(s) in {destination}", err=True)
    elif result.files:
        click.echo(f"The script made {len(result.files):,} file(s); --save-files DIR keeps them", err=True)
