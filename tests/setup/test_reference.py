"""The reference pages say what the code does."""

import re

import click
import pytest
from support.docs import PAGES

from codemode import ClientConfig
from codemode.cli import main
from codemode.deploy.settings import DockerSettings

SECTIONS = [(group, *section) for group in (ClientConfig, DockerSettings) for section in group.sections().items()]


def sections(page):
    return dict(part.split("\n", 1) for part in re.split(r"^#+ ", PAGES[page].read_text(), flags=re.MULTILINE)[1:])


def spellings(default):
    match default:
        case None:
            return {"none"}
        case bool():
            return {f"`{str(default).lower()}`"}
        case int() | float():
            sizes = {f"{default / size:,g} {unit}" for unit, size in (("MiB", 1 << 20), ("GiB", 1 << 30))}
            return {f"{default}", f"{default:,}", *sizes}
        case [_, *_]:
            return {"built-in list"}
    return {f"`{default}`"}


@pytest.mark.parametrize(("group", "section", "names"), SECTIONS, ids=[str(row[1]) for row in SECTIONS])
def test_every_setting_is_listed_with_its_variable_and_default(group, section, names):
    table = sections("configuration.md")[f"`{section}`" if section else "Top level"]
    rows = {name: rest for name, *rest in re.findall(r"^\| `(\w+)` \| `(\w+)` \| (.+?) \| \S", table, re.MULTILINE)}
    assert rows.keys() == set(names)
    for name, (variable, default) in rows.items():
        assert variable == group.model_config["env_prefix"] + name.upper()
        assert default in spellings(group.model_fields[name].default), name


def leaves(command, path=()):
    if not isinstance(command, click.Group) or command.invoke_without_command:
        yield " ".join(path), command
    if not isinstance(command, click.Group):
        return
    context = click.Context(command)
    for name in command.list_commands(context):
        yield from leaves(command.get_command(context, name), (*path, name))


def test_every_command_is_listed_with_exactly_its_options():
    page, shared = sections("cli.md"), {"--config", "--tools"}
    for name, command in leaves(main):
        text = page.get(f"`{name}`") or re.search(rf"^\| `{name}` \|.*", page["`docker`"], re.MULTILINE)[0]
        options = {word for parameter in command.params for word in parameter.opts if word.startswith("--")}
        assert set(re.findall(r"`(--[\w-]+)", text)) - shared == options - shared, name
