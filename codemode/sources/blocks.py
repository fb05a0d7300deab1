"""The `mcpServers` and `apis` blocks of a config file: what reading and checking them has in common."""

import json
import os
import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, PositiveInt, ValidationError

from codemode.errors import ConfigError
from codemode.sources.credentials import Headers, checked_headers
from executor_sidecar.settings import variables
from executor_sidecar.settings.loading import SettingsError, read_yaml

_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}]+?)(?::-([^{}]*))?\}")


class Options(BaseModel):
    """How to reach a source, from arguments or from a file."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True, defer_build=True
    )

    headers: Annotated[Headers, PlainValidator(lambda given: given if callable(given) else checked_headers(given))] = (
        Field({}, repr=False)
    )
    auth: Any = Field(None, repr=False)
    max_response_bytes: PositiveInt = 64 << 20

    @classmethod
    def checked(cls, place: str, **fields: Any) -> Self:
        """Raises ConfigError, which begins with `place`. A field that is None takes its default."""
        try:
            return cls(**{key: value for key, value in fields.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            parts = [place, ".".join(map(str, problem["loc"][:2])), problem["msg"].removeprefix("Value error, ")]
            raise ConfigError(": ".join(filter(None, parts))) from None


def is_auth_object(auth: object) -> bool:
    """Whether this is an auth object of httpx, or of the MCP SDK's fork of it."""
    return hasattr(auth, "async_auth_flow") and not isinstance(auth, type)


def document(path: Path) -> dict[str, Any]:
    """The whole of a codemode.yaml, or of an MCP client's JSON file."""
    try:
        found = json.loads(path.read_bytes()) if path.suffix.lower() == ".json" else read_yaml(path)
    except SettingsError as error:
        raise ConfigError(str(error)) from None
    except OSError as error:
        raise ConfigError(f"can't read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"{path} isn't valid JSON, which allows no comment or trailing comma: {error}") from None
    if not isinstance(found, dict):
        raise ConfigError(f"{path} must hold an object with the key mcpServers")
    return found


def is_client_file(path: Path, settings: Mapping[str | None, Any]) -> bool:
    """Whether this is an MCP client's file, whose other keys are that client's settings and none of ours."""
    ours = {*settings.get(None, ()), *settings, "docker"}
    return path.suffix.lower() == ".json" and not ours & document(path).keys()


def variables_beside(path: Path) -> dict[str, str]:
    """The environment, over the .env beside a file."""
    dotenv = path.with_name(".env")
    try:
        return {**variables.parse(variables.read_text(dotenv), dotenv), **os.environ}
    except ValueError as error:
        raise ConfigError(str(error)) from None


def is_enabled(entry: Mapping[Any, Any], place: str) -> bool:
    """Whether an entry is switched on, in either of the ways that clients write it."""
    if not all(isinstance(entry.get(key, True), bool) for key in ("disabled", "enabled")):
        raise ConfigError(f"{place}: disabled and enabled are true or false, without quotes")
    return bool(entry.get("enabled", True) and not entry.get("disabled"))


def own_fields(
    entry: Mapping[Any, Any],
    place: str,
    names: Collection[str],
    synonyms: Mapping[str, str],
    skip: Collection[str] = (),
) -> dict[str, Any]:
    """An entry's fields under our names. An unknown key may be meant to hide a tool, so it is an error."""
    known = [*names, *synonyms, "disabled", "enabled"]
    for key in entry:
        if key not in known and key not in skip:
            near = get_close_matches(str(key), known, n=1)
            shown = re.sub(r"(?s)([:=]).+", r"\1...", str(key))  # Without a space after its colon, a key has its value.
            raise ConfigError(f"{place}: unknown key {shown!r}" + (f"; did you mean '{near[0]}'?" if near else ""))
    return {
        synonyms.get(key, key): value
        for key, value in entry.items()
        if (key in names or key in synonyms) and value is not None
    }


def expand(value: Any, known: Mapping[str, str], place: str) -> Any:
    """Fill in ${NAME}, ${env:NAME} and ${NAME:-default}."""

    def look_up(match: re.Match[str]) -> str:
        kind, colon, _ = match[1].partition(":")
        if colon and kind in ("input", "command", "config"):
            what = "a value that VS Code asks its user for" if kind == "input" else "a value that only VS Code knows"
            raise ConfigError(f"{place}: {match[0]} is {what}; write ${{NAME}} in its place, and set NAME in a .env")
        found = known.get(match[1]) or (match[2] if match[2] is not None else known.get(match[1]))
        if found is None:
            raise ConfigError(f"{place}: {match[1]} isn't set in the environment, or in a .env beside the file")
        return found

    if isinstance(value, dict):
        return {key: expand(item, known, place) for key, item in value.items()}
    if isinstance(value, list):
        return [expand(item, known, place) for item in value]
    return _VARIABLE.sub(look_up, value) if isinstance(value, str) else value
