"""Other people's text as pieces of Python source, from which it can't break out."""

import json
import keyword
import math
import unicodedata


def is_name(text: str) -> bool:
    """Whether it can be written bare and stay the same: Python reads the identifier `ﬁle` as `file`."""
    reserved = keyword.iskeyword(text) or text == "__debug__"
    return text.isidentifier() and not reserved and unicodedata.is_normalized("NFKC", text)


def literal(value: object) -> str | None:
    """Source for a JSON value, or None where there is none."""
    try:
        return _literal(value)
    except (ValueError, RecursionError):
        return None


def quoted(text: str) -> str:
    """The text as a Python string literal, on one line."""
    return _escape(json.dumps(text, ensure_ascii=False))


def comment(text: str) -> str:
    """A comment for the end of a line, or nothing."""
    return f"  # {_escape(words)}" if (words := " ".join(text.split())) else ""


def docstring(text: str) -> str:
    """An indented docstring without blank lines. Its later lines are indented too, so none passes for a stub."""
    lines = [line.rstrip() for line in text.strip().splitlines()]
    body = "\n    ".join(_escape(line.replace("\\", "\\\\")) for line in lines if line)
    if body.endswith('"'):
        body += " "
    return '    """' + body.replace('"""', r"\"\"\"") + '"""'


def _literal(value: object, depth: int = 0) -> str:
    match value:
        case str():
            return quoted(value)
        case None | bool():
            return repr(value)
        case int():
            return repr(int(value))
        case float() if math.isfinite(value):
            return repr(float(value))
        case list() | tuple() if depth < 8:
            return f"[{', '.join(_literal(item, depth + 1) for item in value)}]"
        case dict() if depth < 8:
            pairs = (f"{quoted(str(key))}: {_literal(item, depth + 1)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
    raise ValueError("not JSON")


def _escape(text: str) -> str:
    """Spell out what can't be seen: NUL, lone surrogates, and marks that reorder or hide text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
