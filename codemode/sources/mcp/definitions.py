"""How to reach an MCP server: as arguments, or as an `mcpServers` block in the form that MCP clients share."""

import json
import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError, model_validator

from codemode.errors import ConfigError
from executor_sidecar.settings import variables
from executor_sidecar.settings.loading import SettingsError, read_yaml

# Names the files whose servers this process descends from. One that read them again would start itself without end.
_ANCESTRY = "_CODEMODE_MCP_FILES"
_SYNONYMS = {"serverUrl": "url", "httpUrl": "url", "type": "transport", "transportType": "transport"}
# These steer another client's interface. Its `timeout` is in seconds or milliseconds, as that client pleases.
_NOT_OURS = {"alwaysAllow", "autoApprove", "description", "gallery", "name", "timeout", "trust", "version"}
_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}]+?)(?::-([^{}]*))?\}")


class Definition(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True)

    command: list[str] | None = Field(None, min_length=1)
    env: dict[str, str] = Field({}, repr=False)
    cwd: Path | None = None
    url: str | None = Field(None, repr=False)
    headers: dict[str, str] = Field({}, repr=False)
    transport: Literal["stdio", "http", "sse"] | None = None
    requires_approval: bool | frozenset[str] = False
    call_timeout: PositiveFloat = 600
    start_timeout: PositiveFloat = 60

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("it needs a command or a url, and not both")
        if self.transport and (self.transport == "stdio") != (self.url is None):
            raise ValueError(f"the transport {self.transport} takes a {'url' if self.command else 'command'}")
        if self.url is not None and (urlsplit(self.url).scheme not in ("http", "https") or self.env or self.cwd):
            raise ValueError("a url begins with http:// or https://, and takes no env or cwd")
        if self.command and self.headers:
            raise ValueError("headers go with a url")
        for name, value in self.headers.items():
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"the header {name!r} must be printable ASCII on one line")
        return self

    def missing_program(self) -> str:
        program = self.command[0] if self.command else ""
        remedy = "no shell splits it, so list its arguments apart" if " " in program else "install it, or give its path"
        return f"there is no program {program!r}; {remedy}"

    @classmethod
    def checked(cls, place: str, **fields: Any) -> Self:
        if isinstance(fields.get("command"), str | os.PathLike):
            fields["command"] = [fields["command"]]
        if isinstance(fields.get("command"), list | tuple):
            fields["command"] = [str(word) if isinstance(word, os.PathLike) else word for word in fields["command"]]
        if isinstance(guarded := fields.get("requires_approval"), str):
            raise ConfigError(f"{place}: requires_approval is true, false or a list of names, such as [{guarded!r}]")
        try:
            return cls(**{key: value for key, value in fields.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            parts = [place, ".".join(map(str, problem["loc"][:2])), problem["msg"].removeprefix("Value error, ")]
            raise ConfigError(": ".join(filter(None, parts))) from None


def read(path: Path) -> dict[str, Definition]:
    """The servers that a codemode.yaml or an MCP client's JSON file lists."""
    path = named = path.absolute()
    block = _block(path)
    if isinstance(block, str):
        path = path.parent / os.path.expanduser(block)
        block = _block(path)
    if not isinstance(block, dict):
        raise ConfigError(f"{path}: mcpServers holds servers by name, or the path of a file that does")
    ancestry = [*filter(None, os.environ.get(_ANCESTRY, "").split("\n"))]
    if not block or str(path.resolve()) in ancestry:
        return {}
    known = variables_beside(path)
    definitions = {}
    for name, entry in block.items():
        place = f"{path}: MCP server {name!r}"
        if not isinstance(entry, dict):
            raise ConfigError(f"{place}: it needs a command or a url")
        if not all(isinstance(entry.get(key, True), bool) for key in ("disabled", "enabled")):
            raise ConfigError(f"{place}: disabled and enabled are true or false, without quotes")
        if entry.get("disabled") or not entry.get("enabled", True):
            continue
        fields = _expand(_own_fields(entry, place), known, place)
        if "command" in fields:
            fields["cwd"] = path.parent / os.path.expanduser(str(fields.get("cwd", "")))
            if isinstance(env := fields.setdefault("env", {}), dict):
                env[_ANCESTRY] = "\n".join([*ancestry, str(path.resolve())])
        definition = Definition.checked(place, **fields)
        if not (_serves(definition, path) or _serves(definition, named)):
            definitions[str(name)] = definition
    return definitions


def variables_beside(path: Path) -> dict[str, str]:
    """The environment, over the .env beside a file."""
    dotenv = path.with_name(".env")
    try:
        return {**variables.parse(variables.read_text(dotenv), dotenv), **os.environ}
    except ValueError as error:
        raise ConfigError(str(error)) from None


def is_client_file(path: Path, settings: Mapping[str | None, Any]) -> bool:
    """Whether this is an MCP client's file, whose other keys are that client's settings and none of ours."""
    ours = {*settings.get(None, ()), *settings, "docker"}
    return path.suffix.lower() == ".json" and not ours & _document(path).keys()


def _document(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes()) if path.suffix.lower() == ".json" else read_yaml(path)
    except SettingsError as error:
        raise ConfigError(str(error)) from None
    except OSError as error:
        raise ConfigError(f"can't read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"{path} isn't valid JSON, which allows no comment or trailing comma: {error}") from None
    if not isinstance(document, dict):
        raise ConfigError(f"{path} must hold an object with the key mcpServers")
    return document


def _block(path: Path) -> Any:
    document = _document(path)
    if path.suffix.lower() == ".json" and not document.keys() & {"mcpServers", "servers", "client", "executor"}:
        raise ConfigError(f"{path} has no mcpServers")
    return document.get("mcpServers") or document.get("servers") or {}  # VS Code says `servers`.


def _own_fields(entry: dict[Any, Any], place: str) -> dict[str, Any]:
    known = [*Definition.model_fields, *_SYNONYMS, "args", "disabled", "enabled"]
    for key in entry.keys() - known - _NOT_OURS:  # An unknown key may be meant to hide a tool, so it is never skipped.
        near = get_close_matches(str(key), known, n=1)
        raise ConfigError(f"{place}: unknown key {key!r}" + (f"; did you mean '{near[0]}'?" if near else ""))
    fields = {
        _SYNONYMS.get(key, key): value
        for key, value in entry.items()
        if key in known and key not in ("disabled", "enabled") and value not in (None, {}, [])
    }
    if not isinstance(args := fields.pop("args", []), list):
        raise ConfigError(f"{place}: args is a list")
    if command := fields.get("command"):
        fields["command"] = [*(command if isinstance(command, list) else [command]), *args]
    if re.fullmatch(r"streamable[-_]?http", str(fields.get("transport")), re.IGNORECASE):
        fields["transport"] = "http"
    return fields


def _expand(value: Any, known: Mapping[str, str | None], place: str) -> Any:
    """Fill in ${NAME}, ${env:NAME} and ${NAME:-default}."""

    def look_up(match: re.Match[str]) -> str:
        found = known.get(match[1]) or (match[2] if match[2] is not None else known.get(match[1]))
        if found is None:
            raise ConfigError(f"{place}: {match[1]} isn't set in the environment, or in a .env beside the file")
        return found

    if isinstance(value, dict):
        return {key: _expand(item, known, place) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, known, place) for item in value]
    return _VARIABLE.sub(look_up, value) if isinstance(value, str) else value


def _serves(definition: Definition, path: Path) -> bool:
    """Whether this is `codemode mcp --config` of the very file: a client's file may list it among the rest."""
    words = [word.removeprefix("--config=") for word in definition.command or ()]
    return "mcp" in words and any(os.path.realpath(path.parent / word) == os.path.realpath(path) for word in words)
