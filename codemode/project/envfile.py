"""Editing a .env file, so that python-dotenv and both generations of Compose read the same values from it."""

import io
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from codemode.errors import ConfigError
from codemode.project import private_files
from executor_sidecar.settings import variables

_BARE = re.compile(r"[\w@%+=:,./-]*", re.ASCII)
# The readers disagree about these in single quotes.
_NOT_LITERAL = re.compile(r"['\\\r\n]|\$\{")
# In double quotes they share no escape for a dollar, but they do share the default value of an unset variable.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "$": "${CODEMODE_UNSET:-$}"})
_NOTHING = "${CODEMODE_UNSET:-}"
_LEAD = re.compile(r"\s*(?:export[ \t]+)?")


def read(path: str | os.PathLike[str]) -> dict[str, str]:
    """The file's variables; none if it doesn't exist."""
    try:
        return variables.parse(variables.read_text(Path(path)), Path(path))
    except ValueError as error:
        raise ConfigError(str(error)) from None


def update(path: str | os.PathLike[str], values: Mapping[str, str], remove: Collection[str] = ()) -> None:
    """Set and remove variables, keeping every other line. The file becomes readable by the user alone."""
    private_files.write(Path(path), edited(Path(path), values, remove))


def edited(path: Path, values: Mapping[str, str], remove: Collection[str] = ()) -> bytes:
    """What `update` would write."""
    try:
        text = _edit(variables.read_text(path), values, remove)
        found = variables.parse(text, path)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    for name, value in values.items():
        if found.get(name) != value:
            raise ConfigError(f"{path}: {name} wouldn't be read back as written; look for a quote that isn't closed")
    return text.encode()


def _edit(text: str, values: Mapping[str, str], remove: Collection[str]) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    waiting = {name: f"{name}={_quote(name, value)}{newline}" for name, value in values.items()}
    lines = []
    for name, _, (source, _), _ in parse_stream(io.StringIO(text, newline="")):
        if name in waiting:
            lines.append(source[: len(source) - len(_LEAD.sub("", source, count=1))] + waiting.pop(name))
        elif name in values or name in remove:
            lines.append(source.removesuffix(source.lstrip()).rstrip(" \t"))  # The blank lines before it.
        else:
            lines.append(source)
    kept = "".join(lines)
    return kept + (newline if waiting and kept and not kept.endswith("\n") else "") + "".join(waiting.values())


def _quote(name: str, value: str) -> str:
    if "\0" in value:
        raise ValueError(f"{name}: a variable can't hold a null character")
    if _BARE.fullmatch(value):
        return value
    if not _NOT_LITERAL.search(value):
        return f"'{value}'"
    # Compose 1 takes a final backslash, though doubled, for an escape of the closing quote.
    return '"' + value.translate(_ESCAPES) + (_NOTHING if value.endswith("\\") else "") + '"'
