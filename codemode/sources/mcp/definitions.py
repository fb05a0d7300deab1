"""How to reach an MCP server: as arguments, or as an `mcpServers` block in the form that MCP clients share."""

import os
import re
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat, StrictBool, model_validator

from codemode.errors import ConfigError
from codemode.sources import blocks

# Names the files whose servers this process descends from. One that read them again would start itself without end.
_ANCESTRY = "_CODEMODE_MCP_FILES"
_SYNONYMS = {"serverUrl": "url", "httpUrl": "url", "type": "transport", "transportType": "transport"}
# These steer another client's interface. Its `timeout` is in seconds or milliseconds, as that client pleases.
_NOT_OURS = {"alwaysAllow", "autoApprove", "description", "gallery", "name", "timeout", "trust", "version"}


class Definition(blocks.Options):
    """Where an MCP server is, and how far it is trusted."""

    command: list[str] | None = Field(None, min_length=1)
    env: dict[str, str] = Field({}, repr=False)
    cwd: Path | None = None
    url: str | None = Field(None, repr=False)
    transport: Literal["stdio", "http", "sse"] | None = None
    requires_approval: bool | Literal["writes"] | frozenset[str] = False
    trust_annotations: StrictBool = False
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
        if self.command and (self.auth is not None or "max_response_bytes" in self.model_fields_set):
            raise ValueError("auth and max_response_bytes go with a url")
        if not (self.auth in (None, "oauth") or blocks.is_auth_object(self.auth)):
            raise ValueError('auth is "oauth" or an httpx auth object; a token goes in headers')
        return self

    def missing_program(self) -> str:
        """What to say when the command isn't found."""
        program = self.command[0] if self.command else ""
        remedy = "no shell splits it, so list its arguments apart" if " " in program else "install it, or give its path"
        return f"there is no program {program!r}; {remedy}"

    @classmethod
    def checked(cls, place: str, **fields: Any) -> Self:
        if isinstance(fields.get("command"), str | os.PathLike):
            fields["command"] = [fields["command"]]
        if isinstance(fields.get("command"), list | tuple):
            fields["command"] = [str(word) if isinstance(word, os.PathLike) else word for word in fields["command"]]
        if isinstance(guarded := fields.get("requires_approval"), str) and guarded != "writes":
            raise ConfigError(
                f"{place}: requires_approval is true, false, writes or a list of names, such as [{guarded!r}]"
            )
        return super().checked(place, **fields)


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
    known = _editors_variables(path) | blocks.variables_beside(path)
    definitions = {}
    for name, entry in block.items():
        place = f"{path}: MCP server {name!r}"
        if not isinstance(entry, dict):
            raise ConfigError(f"{place}: it needs a command or a url")
        if not blocks.is_enabled(entry, place):
            continue
        fields = blocks.expand(_own_fields(entry, place), known, place)
        if "command" in fields:
            fields["cwd"] = path.parent / os.path.expanduser(str(fields.get("cwd", "")))
            if isinstance(env := fields.setdefault("env", {}), dict):
                env[_ANCESTRY] = "\n".join([*ancestry, str(path.resolve())])
        definition = Definition.checked(place, **fields)
        if not (_serves(definition, path) or _serves(definition, named)):
            definitions[str(name)] = definition
    return definitions


def _editors_variables(path: Path) -> dict[str, str]:
    """What VS Code and Cursor fill in. They keep the file in a hidden folder of the workspace."""
    workspace = path.parent.parent if path.parent.name in (".vscode", ".cursor") else path.parent
    return {
        "workspaceFolder": str(workspace),
        "workspaceRoot": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "userHome": os.path.expanduser("~"),
        "pathSeparator": os.sep,
        "/": os.sep,
    }


def _block(path: Path) -> Any:
    document = blocks.document(path)
    if path.suffix.lower() == ".json" and not document.keys() & {"mcpServers", "servers", "apis", "client", "executor"}:
        raise ConfigError(f"{path} has no mcpServers")
    return document.get("mcpServers") or document.get("servers") or {}  # VS Code says `servers`.


def _own_fields(entry: dict[Any, Any], place: str) -> dict[str, Any]:
    given = blocks.own_fields(entry, place, [*Definition.model_fields, "args"], _SYNONYMS, _NOT_OURS)
    fields = {key: value for key, value in given.items() if value not in ({}, [])}
    if not isinstance(args := fields.pop("args", []), list):
        raise ConfigError(f"{place}: args is a list")
    if command := fields.get("command"):
        fields["command"] = [*(command if isinstance(command, list) else [command]), *args]
    if re.fullmatch(r"streamable[-_]?http", str(fields.get("transport")), re.IGNORECASE):
        fields["transport"] = "http"
    return fields


def _serves(definition: Definition, path: Path) -> bool:
    """Whether this is `codemode mcp --config` of the very file: a client's file may list it among the rest."""
    words = [word.removeprefix("--config=") for word in definition.command or ()]
    return "mcp" in words and any(os.path.realpath(path.parent / word) == os.path.realpath(path) for word in words)
