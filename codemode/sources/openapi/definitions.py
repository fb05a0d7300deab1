"""How to reach an API: as arguments, or as an `apis` block."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeInt, PlainValidator, PositiveFloat, field_validator

from codemode.errors import ConfigError
from codemode.sources import blocks

_SYNONYMS = dict.fromkeys(("spec", "openapi", "url", "path"), "document")


def _patterns(given: object) -> tuple[str, ...]:
    """A lone string is one pattern, and not a pattern for each letter."""
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]
    if not all(type(pattern) in (str, int) for pattern in listed):
        raise ValueError("it lists patterns over operation ids and tags, such as ['list*', 'orders']")
    return tuple(map(str, listed))


def _approval(given: object) -> object:
    return given if isinstance(given, bool) or given == "writes" else _patterns(given)


Patterns = Annotated[tuple[str, ...], PlainValidator(_patterns)]


class Definition(blocks.Options):
    """An API's document, and how its operations are chosen and called."""

    document: Any = Field(repr=False)
    base_url: str | None = Field(None, repr=False)
    include: Patterns | None = None
    exclude: Patterns = ()
    requires_approval: Annotated[bool | str | tuple[str, ...], PlainValidator(_approval)] = False
    ca_file: Path | None = None
    call_timeout: PositiveFloat = 60
    retries: NonNegativeInt = 2

    @field_validator("document")
    @classmethod
    def _check_document(cls, given: object) -> object:
        if isinstance(given, Mapping) or is_url(given):
            return given
        if not isinstance(given, str | os.PathLike) or "\n" in str(given):
            raise ValueError("it is the path or the URL of an OpenAPI document, or the document as a dict")
        return Path(given).expanduser().absolute()

    @field_validator("base_url")
    @classmethod
    def _check_base_url(cls, url: str) -> str:
        if not is_url(url := url.strip()):
            raise ValueError("it begins with http:// or https://, and names a host")
        return url

    @field_validator("auth")
    @classmethod
    def _check_auth(cls, auth: object) -> object:
        if isinstance(auth, list | tuple) and len(auth) == 2 and all(isinstance(part, str) for part in auth):
            return tuple(auth)
        if not blocks.is_auth_object(auth):
            raise ValueError(
                "it is an httpx auth object, or a user and a password as two strings; a token goes in headers"
            )
        return auth


def is_url(text: object) -> bool:
    """Whether this is an absolute HTTP URL with a host and a sound port."""
    if not (isinstance(text, str) and re.match("(?i)https?://", text) and text.isprintable()):
        return False
    try:
        return bool(urlsplit(text).hostname) and urlsplit(text).port != 0
    except ValueError:
        return False


def read(path: Path) -> dict[str, Definition]:
    """The APIs that a config file lists. Paths in it are relative to the file."""
    path = path.absolute()
    block = blocks.document(path).get("apis") or {}
    if not isinstance(block, dict):
        raise ConfigError(f"{path}: apis holds APIs by name, each with its document")
    known = blocks.variables_beside(path) if block else {}
    definitions = {}
    for name, entry in block.items():
        place = f"{path}: API {name!r}"
        entry = entry if isinstance(entry, dict) else {"document": entry}
        if not blocks.is_enabled(entry, place):
            continue
        for guard in ("include", "requires_approval"):  # The default would offer everything, or ask nobody.
            if entry.get(guard, True) is None:
                raise ConfigError(f"{place}: {guard} has no value; give it one, or remove the line")
        fields = blocks.expand(blocks.own_fields(entry, place, Definition.model_fields, _SYNONYMS), known, place)
        if not isinstance(fields.get("document"), str):
            raise ConfigError(f"{place}: it needs a document: the path or the URL of its OpenAPI description")
        for key in ("document", "ca_file"):
            if isinstance(given := fields.get(key), str):
                given = given.strip()
                fields[key] = given if is_url(given) else path.parent / os.path.expanduser(given)
        definitions[str(name)] = Definition.checked(place, **fields)
    return definitions
