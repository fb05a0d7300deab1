"""Options that several subcommands share."""

import os
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

import click

from codemode.registry import ComponentRegistry

config_option = click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The settings file; its .env lies beside it.  [default: codemode.yaml]",
)
tools_option = click.option(
    "--tools",
    "tool_modules",
    multiple=True,
    metavar="MODULE",
    help="A module or .py file with @tool functions or a ComponentRegistry. May be repeated.",
)


def load_tools(modules: Iterable[str]) -> ComponentRegistry:
    registry = ComponentRegistry()
    for name in modules:
        directory, module_name = (Path(name).parent, Path(name).stem) if name.endswith(".py") else (os.curdir, name)
        sys.path.insert(0, os.path.abspath(directory))
        try:
            module = import_module(module_name)
        except Exception as error:
            raise click.ClickException(f"--tools {name}: {type(error).__name__}: {error}") from None
        own = [value for value in vars(module).values() if isinstance(value, ComponentRegistry)]
        specs = [spec for theirs in own for spec in theirs._specs()]
        for spec in specs:
            registry._add(spec, overwrite=False)
        if not registry.discover_tools(module) and not specs:
            raise click.ClickException(f"--tools {name}: it has no @tool function and no ComponentRegistry with tools")
    return registry
