"""Prints, as JSON, all that a program may rely on in the Codemode that this Python imports.

Each key is one promise, such as a parameter's place or a flag's type. A later release may add keys, and must keep
each key's value. `required` holds what a caller must supply, which may only shrink.
"""

import dataclasses
import enum
import inspect
import json
import re
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import click
from pydantic import BaseModel

import codemode
from codemode.cli import main
from codemode.config import ClientConfig
from codemode.deploy.settings import DockerSettings
from codemode.integrations.sdk import SdkTool
from executor_sidecar.wire import executor_pb2

ENTRY_POINTS = ["codemode.__main__", "executor_sidecar.__main__"]
ENTRY_POINTS += [f"executor_sidecar.container.{name}" for name in ("__main__", "prepare", "probe", "relay")]
PROTOCOL_METHODS = {"__init__", "__call__", "__contains__", "__iter__", "__len__"}
PROTOCOL_METHODS |= {"__enter__", "__exit__", "__aenter__", "__aexit__"}
promises, required = {}, []


def shown(value):
    if isinstance(value, set | frozenset):
        value = sorted(value)
    return re.sub(r" at 0x\w+", "", repr(value))


def note_function(name, function):
    promises[name] = "async" if inspect.iscoroutinefunction(function) else "function"
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        key = f"{name}({parameter.name})"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            promises[f"{name}({parameter.kind.name})"] = True
        elif not parameter.name.startswith("_"):
            if parameter.kind is not parameter.POSITIONAL_ONLY:
                promises[f"{key} by keyword"] = True
            if parameter.kind is not parameter.KEYWORD_ONLY:
                promises[f"{key} at position"] = place
            if parameter.default is parameter.empty:
                required.append(key)
            else:
                promises[f"{key} default"] = shown(parameter.default)


def note_class(name, kind):
    promises[name] = "class"
    for base in kind.__mro__[1:]:
        if base.__module__ == "builtins" or base.__name__ in codemode.__all__:
            promises[f"{name} is a {base.__name__}"] = True
    if issubclass(kind, enum.Enum):
        promises.update({f"{name}.{member.name}": member.value for member in kind})
        return
    if issubclass(kind, BaseModel):
        promises.update({f"{name}.{key} default": shown(field.default) for key, field in kind.model_fields.items()})
    if dataclasses.is_dataclass(kind):
        promises.update({f"{name}.{field.name}": "attribute" for field in dataclasses.fields(kind)})
    ours = [base for base in kind.__mro__ if base.__module__.startswith(("codemode", "executor_sidecar"))]
    for key in {key for base in ours for key in vars(base) if key in PROTOCOL_METHODS or not key.startswith("_")}:
        if (name, key) == ("Session", "__init__"):  # Only `Codemode.session` makes one: it takes private objects.
            continue
        if inspect.isfunction(member := getattr(kind, key, None)) or inspect.ismethod(member):
            note_function(f"{name}.{key}", member)
        else:
            promises[f"{name}.{key}"] = "attribute"


def note_command(name, command):
    promises[name] = "command"
    for place, parameter in enumerate(p for p in command.params if isinstance(p, click.Argument)):
        promises[f"{name} argument {place}"] = [parameter.type.name, parameter.nargs]
        required.extend([f"{name} argument {place}"] * parameter.required)
    for option in (p for p in command.params if isinstance(p, click.Option)):
        for flag in (*option.opts, *option.secondary_opts):
            promises[f"{name} {flag}"] = [option.type.name, option.is_flag, option.multiple, shown(option.default)]
            promises.update({f"{name} {flag} {choice}": True for choice in getattr(option.type, "choices", ())})
        required.extend([f"{name} {option.opts[0]}"] * option.required)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            note_command(f"{name} {child}", command.get_command(context, child))


def note_settings(kind):
    for section, keys in kind.sections().items():
        for key in keys:
            promises[f"codemode.yaml {section or ''}.{key}"] = shown(kind.model_fields[key].default)
    promises.update({f"${kind.model_config['env_prefix']}{key.upper()}": True for key in kind.model_fields})


def note_other_variables():
    """Those that the code or the Compose file reads by name."""
    package = Path(codemode.__file__).parent
    files = [*package.rglob("*.py"), *package.rglob("*.yml"), *package.parent.glob("docker/*.yml")]
    for file in files:
        names = re.findall(r"\b(?:CODEMODE|OPENAI)_[A-Z_]*[A-Z]\b", file.read_text())
        promises.update({f"${name}": True for name in names})


def note_protocol(file):
    for message in file.message_types_by_name.values():
        for field in message.fields:
            kind = field.message_type or field.enum_type
            form = [field.number, field.type, kind and kind.full_name, field.is_repeated]
            promises[field.full_name] = [*form, field.containing_oneof and field.containing_oneof.name]
    for kind in file.enum_types_by_name.values():
        promises.update({f"{kind.full_name}.{value.name}": value.number for value in kind.values})
    for service in file.services_by_name.values():
        for call in service.methods:
            types = [call.input_type.full_name, call.output_type.full_name]
            promises[call.full_name] = [*types, call.client_streaming, call.server_streaming]


for public in codemode.__all__:
    value = getattr(codemode, public)
    (note_class if inspect.isclass(value) else note_function)(public, value)
note_class("SdkTool", SdkTool)
with codemode.Codemode() as client:
    for instance in (client, client.session(), client.registry):
        for attribute in (key for key in dir(instance) if not key.startswith("_")):
            promises.setdefault(f"{type(instance).__name__}.{attribute}", "attribute")
promises.update({f"module {name}": True for name in ENTRY_POINTS if find_spec(name)})
promises.update({f"extra {name}": True for name in metadata.metadata("codemode").get_all("Provides-Extra")})
note_command("codemode", main)
note_settings(ClientConfig)
note_settings(DockerSettings)
note_other_variables()
note_protocol(executor_pb2.DESCRIPTOR)
print(json.dumps({"promises": promises, "required": required}))
