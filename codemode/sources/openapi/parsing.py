"""An OpenAPI document's bytes as JSON values, within stated bounds."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import yaml

from codemode.errors import ConfigError

MAX_BYTES = 100 << 20
_MAX_REPEATED = 1_000_000  # Values that aliases stand for, beyond those that are written out.
_MAX_DEPTH = 200
_TOO_DEEP = f"it is nested more than {_MAX_DEPTH} levels deep, or holds itself"
_TOO_REPETITIVE = f"its aliases stand for more than {_MAX_REPEATED:,} values"

# OpenAPI asks for YAML 1.2, in which `no`, `on`, `12:30` and dates are text. PyYAML's own types are those of 1.1.
_WORDS: dict[str, Any] = {"": None, "~": None} | {
    form(word): value
    for word, value in (("null", None), ("true", True), ("false", False))
    for form in (str.lower, str.title, str.upper)
}
_NUMBER = re.compile(
    r"([-+]?(?:0|[1-9][0-9]{0,99}))|[-+]?(?:\.[0-9]+|(?:0|[1-9][0-9]*)(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?"
)
_STRAYS = {b"\t": "a tab in place of spaces", b"\xc2\xa0": "a no-break space", b"```": "a Markdown fence"}
_NO_KEY, _MERGE = object(), object()


def read(path: Path, room: int = MAX_BYTES) -> bytes:
    """A file's bytes, if there are no more than `room` of them."""
    try:
        if path.stat().st_size <= room:
            with path.open("rb") as file:  # A pipe has no size, so the read is bounded too.
                if len(content := file.read(room + 1)) <= room:
                    return content
    except OSError as error:
        raise ConfigError(f"can't read {path}: {error.strerror}") from None
    raise ConfigError(f"{path} takes the document past {MAX_BYTES >> 20} MiB, the most that is read")


def parse(content: bytes, name: str) -> Any:
    """JSON or YAML. `name` is the document's path or URL, whose ending decides for JSON alone."""
    try:
        return json.loads(content)
    except RecursionError:
        raise ConfigError(f"{name}: {_TOO_DEEP}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{name} isn't UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        if name.lower().endswith(".json"):
            raise ConfigError(f"{name} isn't valid JSON, which allows no comment or trailing comma: {error}") from None
    try:
        return _from_yaml(content)
    except yaml.MarkedYAMLError as error:
        line = f" in line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{name}: invalid YAML{line}: {error.problem}{_likely_cause(content, error)}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{name} isn't UTF-8 text, or holds a control character; save it as UTF-8") from None


def _likely_cause(content: bytes, error: yaml.MarkedYAMLError) -> str:
    """The parser doesn't name a stray character, and may stumble only in the next line."""
    place = error.problem_mark.line if error.problem_mark else 0
    near = b"\n".join(content.split(b"\n", place + 1)[max(place - 1, 0) : place + 1])
    return next((f"; is there {what}?" for stray, what in _STRAYS.items() if stray in near), "")


def copied(document: Mapping[str, Any]) -> Any:
    """A dict of the caller's as JSON values, which later changes to it don't reach."""
    seen: set[int] = set()
    repeated = 0

    def copy(value: Any, depth: int) -> Any:
        nonlocal repeated
        if not isinstance(value, Mapping | list | tuple):
            return value.isoformat() if isinstance(value, date) else value
        repeated += len(value) if id(value) in seen else 0
        seen.add(id(value))
        if depth > _MAX_DEPTH or repeated > _MAX_REPEATED:
            raise ConfigError(f"the document: {_TOO_DEEP if depth > _MAX_DEPTH else _TOO_REPETITIVE}")
        if isinstance(value, Mapping):
            return {str(key): copy(item, depth + 1) for key, item in value.items()}
        return [copy(item, depth + 1) for item in value]

    return copy(document, 0)


@dataclass(slots=True)
class _Open:
    """A mapping or a sequence whose end hasn't been read yet."""

    value: Any
    anchor: str | None = None
    values_before: int = 0
    key: Any = _NO_KEY


def _from_yaml(content: bytes) -> Any:
    """Built straight from the parser's events. PyYAML's tree of nodes takes several times the time and memory."""
    parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(content)
    stack = [top := _Open([])]
    anchors: dict[str, tuple[Any, int]] = {}
    keys: dict[str, str] = {}
    values = repeated = 0
    for event in iter(parser.get_event, None):
        kind = type(event)
        values += 1
        if kind is yaml.ScalarEvent:
            value, plain = event.value, event.implicit[0]
            if top.key is _NO_KEY and type(top.value) is dict:  # A key is always text, so `200:` is "200".
                value = _MERGE if value == "<<" and plain else keys.setdefault(value, value)
            elif plain:
                value = _scalar(value)
            if event.anchor:
                anchors[event.anchor] = value, 1
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            stack.append(top := _Open({} if kind is yaml.MappingStartEvent else [], event.anchor, values))
            if len(stack) > _MAX_DEPTH:
                raise _fault(event, _TOO_DEEP)
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            closed, top = stack.pop(), stack[-1]
            value = closed.value
            if closed.anchor:
                anchors[closed.anchor] = value, values - closed.values_before
            if kind is yaml.MappingEndEvent and _MERGE in value:
                _merge(value, event)
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise _fault(
                    event, f"no complete anchor comes before the alias *{event.anchor}; text with * needs quotes"
                )
            value, size = anchors[event.anchor]
            values, repeated = values + size, repeated + size
            if repeated > _MAX_REPEATED:
                raise _fault(event, _TOO_REPETITIVE)
        else:
            continue

        if type(top.value) is list:
            top.value.append(value)
        elif top.key is not _NO_KEY:
            top.value[top.key], top.key = value, _NO_KEY
        elif isinstance(value, dict | list):
            raise _fault(event, "a key must be text; one that begins with { or [ needs quotes")
        elif value in top.value and value is not _MERGE:
            raise _fault(event, f"{value!r} is set twice")
        else:
            top.key = value
    documents = [document for document in top.value if document is not None]
    if len(documents) > 1:
        raise yaml.MarkedYAMLError(problem=f"it holds {len(documents)} documents, divided by ---")
    return documents[0] if documents else None


def _scalar(text: str) -> Any:
    if number := _NUMBER.fullmatch(text):
        return int(text) if number[1] else float(text)
    return _WORDS.get(text, text)


def _merge(mapping: dict[Any, Any], event: yaml.Event) -> None:
    merged = mapping.pop(_MERGE)
    for other in merged if isinstance(merged, list) else [merged]:
        if not isinstance(other, dict):
            raise _fault(event, "<< takes a mapping, or a list of them")
        mapping.update(other | mapping)


def _fault(event: yaml.Event, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]
