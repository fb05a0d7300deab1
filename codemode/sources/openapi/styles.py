"""A value in each of OpenAPI's parameter styles.

A URI template library would cover only half of them, and none of the checks that keep a value in its own place.
"""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}
_HARMLESS = ":/?@!$'()*,"  # The reserved characters that can't end a value in a query, or change what it decodes to.


def text(value: Any) -> str:
    """A JSON value as text: a string as it is, and None as nothing."""
    return value if isinstance(value, str) else "" if value is None else as_json(value)


def as_json(value: Any) -> str:
    """Compact JSON."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def escape(value: Any) -> str:
    """Text with every delimiter of a URL percent-encoded."""
    return quote(text(value), safe="")


def in_path(name: str, value: Any, style: str, explode: bool) -> str:
    """What takes the place of `{name}`."""
    if style == "matrix":
        return "".join(f";{key}={item}" if item else f";{key}" for key, item in in_query(name, value, "form", explode))
    items = _items(value, explode, escape)
    return "." + ("." if explode else ",").join(items) if style == "label" else ",".join(items)


def in_header(value: Any, explode: bool) -> str:
    """A header's value, which isn't percent-encoded."""
    return ",".join(_items(value, explode, text))


def in_query(name: str, value: Any, style: str, explode: bool, allow_reserved: bool = False) -> list[tuple[str, str]]:
    """Names and values, both encoded. A form body and cookies have the same shape."""
    if allow_reserved:
        return [(key, quote(unquote(item), safe=_HARMLESS)) for key, item in in_query(name, value, style, explode)]
    if style == "deepObject":
        return [(escape(key), escape(item)) for key, item in _bracketed(name, value)]
    if explode and isinstance(value, dict):
        return [pair for key, item in value.items() if item is not None for pair in _repeated(key, item)]
    if explode:
        return _repeated(name, value)
    if isinstance(value, dict):
        value = [part for pair in value.items() if pair[1] is not None for part in pair]
    items = _items(value, False, escape)
    return [(escape(name), _DELIMITERS.get(style, ",").join(items))] if items else []


def _repeated(name: str, value: Any) -> list[tuple[str, str]]:
    return [(escape(name), escape(item)) for item in (value if isinstance(value, list) else [value])]


def _items(value: Any, explode: bool, spell: Any) -> list[str]:
    if isinstance(value, dict):
        return [
            f"{spell(key)}{'=' if explode else ','}{spell(item)}" for key, item in value.items() if item is not None
        ]
    return [spell(item) for item in (value if isinstance(value, list) else [value])]


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """OpenAPI defines one level. Deeper ones follow the convention of PHP, Rails and Stripe."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _bracketed(f"{name}[{key}]", item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _bracketed(f"{name}[{index if isinstance(item, dict | list) else ''}]", item)
    elif value is not None:
        yield name, value
