"""Options that several subcommands share."""

import os
import sys
from collections.abc import Iterable
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import click

from codemode.registry.components import ComponentRegistry, shelf_of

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
    """One registry with the tools of these modules or files."""
    registry = ComponentRegistry()
    for name in modules:
        try:
            module = _import(name)
        except Exception as error:
            raise click.ClickException(f"--tools {name}: {type(error).__name__}: {error}") from None
        own = [value for value in vars(module).values() if isinstance(value, ComponentRegistry)]
        specs = [spec for theirs in own for spec in theirs.view.specs()]
        for spec in specs:
            shelf_of(registry).replace([], [spec])
        if not registry.discover_tools(module) and not specs:
            raise click.ClickException(f"--tools {name}: it has no @tool function and no ComponentRegistry with tools")
    return registry


def _import(name: str) -> ModuleType:
    is_file = name.endswith(".py")
    path = Path(name).absolute()
    sys.path.insert(0, str(path.parent) if is_file else os.getcwd())
    if not is_file:
        return import_module(name)
    if not path.is_file():
        raise FileNotFoundError("no such file")
    taken = sys.modules.get(path.stem)
    if taken and getattr(taken, "__file__", None) == str(path):
        return taken
    # A file such as email.py, or a second tools.py, must neither yield to the module of that name nor replace it.
    spec = spec_from_file_location(f"{path.stem}_{len(sys.modules)}" if taken else path.stem, path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
