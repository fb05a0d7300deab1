"""`codemode solve`: the code-and-verify loop, with each attempt shown as it ends."""

import os
import re
import tokenize
from itertools import count
from pathlib import Path

import click

from codemode.agents.agent import CodeAgent
from codemode.agents.solving import Attempt
from codemode.cli.options import config_option, load_tools, tools_option
from codemode.client import Codemode
from codemode.config import ClientConfig

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@click.command("solve")
@click.argument("task")
@click.option("--tests", type=_EXISTING_FILE, help="Python that the script must pass.")
@click.option("--file", "inputs", type=_EXISTING_FILE, multiple=True, help="An input of the script. May be repeated.")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Where to save the script that passes.  [default: stdout]",
)
@click.option(
    "--save-files",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Where to save the files that it writes.",
)
@click.option("--library", "libraries", multiple=True, metavar="NAME", help="A package to install. May be repeated.")
@click.option("--model", metavar="NAME", help="[default: OPENAI_MODEL_NAME, else gpt-4o-mini]")
@click.option("--max-iterations", type=click.IntRange(min=1), default=5, show_default=True, help="The most attempts.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For each attempt.  [default: 30]")
@tools_option
@config_option
def command(
    task: str,
    tests: Path | None,
    inputs: tuple[Path, ...],
    output: Path | None,
    save_files: Path | None,
    libraries: tuple[str, ...],
    model: str | None,
    max_iterations: int,
    timeout: float | None,
    tool_modules: tuple[str, ...],
    config: Path | None,
) -> None:
    """Have a model write a script for TASK, and correct it until it passes.

    The model is the one that OPENAI_API_KEY and OPENAI_BASE_URL name. Attempts are shown on stderr.
    """
    if output and not os.access(output.absolute().parent, os.W_OK):
        raise click.BadParameter(f"{output.parent} isn't a directory that can be written to", param_hint="--output")
    if output and output.exists() and any(output.samefile(path) for path in filter(None, [tests, *inputs])):
        raise click.BadParameter(f"{output} is also an input, and would be overwritten", param_hint="--output")
    files = {path.name: path for path in inputs}
    if len(files) < len(set(inputs)):
        raise click.BadParameter("two of these have the same name", param_hint="--file")
    checks = _read_tests(tests) if tests else None
    numbers = count(1)
    with Codemode.from_client_config(ClientConfig.from_file(config), load_tools(tool_modules)) as client:
        solution = CodeAgent(llm=model, codemode=client).solve(
            task,
            checks,
            max_iterations,
            files,
            libraries,
            timeout,
            on_attempt=lambda attempt: _show(attempt, f"Attempt {next(numbers)} of {max_iterations}"),
            module=output.stem if output else "solution",
        )
    if not solution.success:
        raise click.ClickException(f"no script passed; attempts made: {len(solution.attempts)}")
    try:
        if output:
            output.write_text(f"{solution.code}\n", encoding="utf-8")
            click.echo(f"Saved the script as {output}", err=True)
        else:
            click.echo(solution.code)
        for path in solution.result.save_files(save_files) if save_files else ():
            click.echo(f"Saved {path}", err=True)
    except OSError as error:
        raise click.ClickException(f"can't write {error.filename}: {error.strerror}") from None
    if solution.result.files and not save_files:
        click.echo("The script wrote files. To keep them, pass --save-files DIRECTORY.", err=True)


def _read_tests(path: Path) -> str:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise click.BadParameter(f"can't read {path} as UTF-8 Python source: {error}", param_hint="--tests") from None


def _show(attempt: Attempt, title: str) -> None:
    verdict, colour = ("passed", "green") if attempt.success else ("failed", "red")
    click.secho(f"{title}: {verdict}", fg=colour, bold=True, err=True)
    ran = attempt.result
    outcome = attempt.error or (ran.text if ran and (ran.stdout or ran.has_value or ran.files) else "")
    for text in filter(None, (attempt.code, outcome)):  # A script's output mustn't steer the terminal.
        click.echo(_CONTROL_CHARACTERS.sub(lambda found: repr(found[0])[1:-1], text) + "\n", err=True)
