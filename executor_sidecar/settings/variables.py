"""Reading a .env file."""

import io
import os
import re
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

_OURS = re.compile(r"^[ \t]*(?:(?:export|set)[ \t]+|\$env:)?(CODEMODE_\w+)", re.IGNORECASE | re.MULTILINE)
_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'")


def read_text(path: Path) -> str:
    """The file with its own line endings; empty if there is none. Raises ValueError."""
    if not path.exists() or path.is_dir():  # A virtual environment is often called .env.
        return ""
    try:
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise ValueError(f"can't read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ValueError(f"{path} isn't UTF-8 text; save it as UTF-8") from None


def parse(text: str, place: Path) -> dict[str, str]:
    """The variables. As in Compose, ${NAME} is expanded except in single quotes.

    Raises ValueError for a malformed line that concerns us. Other programs may have a syntax of their own.
    """
    if "\0" in text:
        raise ValueError(f"{place} holds null characters, which no variable can; save it as UTF-8")
    variables: dict[str, str] = {}
    known = dict(os.environ)
    for name, value, (source, line), _ in parse_stream(io.StringIO(text, newline=None)):
        if not (name and name.isidentifier()) and (ours := _OURS.search(source)):
            line += source.removesuffix(source.lstrip()).count("\n")
            raise ValueError(f"{place}: can't read {ours[1]}: line {line} isn't NAME=value with matching quotes")
        if name is not None and value is not None:
            if not _SINGLE_QUOTED.match(source):
                value = "".join(atom.resolve(known) for atom in parse_variables(value))
            variables[name] = value
            known[name] = os.environ.get(name, value)
    return variables
