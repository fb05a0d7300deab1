"""Where checking a JSON Schema costs more than the value's size. The validator lets no other thread run meanwhile."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from codemode._util.text import as_json

_MAX_ERRORS = 20_000
_CHOICES = ("anyOf", "oneOf")


class UniqueItems:
    """The keyword `uniqueItems`. The validator's own takes time by the square of the number of large integers."""

    def __init__(self, parent: Any, wanted: Any, path: Any) -> None:
        self._wanted = wanted is True

    def validate(self, items: Any) -> None:
        """Raises ValueError for a list in which an item repeats."""
        if self._wanted and isinstance(items, list):
            seen = set()
            for item in items:
                if (text := as_json(_canonical(item))) in seen:
                    raise ValueError(f"it has non-unique elements: {text[:100]} repeats")
                seen.add(text)


def branching(schema: Any) -> int:
    """How many choices of a union may each be tried for the next level of a value: 1 unless the schema recurs."""
    unions = [part[key] for part in _dicts(schema) for key in _CHOICES if isinstance(part.get(key), list)]
    widest = max((sum(any(map(_refers, _dicts(choice))) for choice in union) for union in unions), default=1)
    return widest if widest > 1 and _recurs(schema) else 1


def can_explain(instance: Any, choices: int) -> bool:
    """Whether listing the value's errors is cheap. All are built at once, and each holds its part of the value."""
    level, errors, copies = [instance], 0, 1
    while level:
        containers = [item for item in level if type(item) in (list, dict)]
        if (errors := errors + copies * sum(map(len, containers))) > _MAX_ERRORS:
            return False
        copies *= choices
        level = [item for each in containers for item in (each.values() if type(each) is dict else each)]
    return True


def _canonical(item: Any) -> Any:
    if type(item) is dict:
        return {key: _canonical(item[key]) for key in sorted(item)}
    if type(item) is list:
        return [_canonical(part) for part in item]
    return int(item) if type(item) is float and item.is_integer() else item


def _dicts(schema: Any) -> Iterator[dict[str, Any]]:
    pending, seen = [schema], set()
    while pending:
        if isinstance(part := pending.pop(), dict | list) and id(part) not in seen:
            seen.add(id(part))
            pending += part.values() if isinstance(part, dict) else part
            if isinstance(part, dict):
                yield part


def _refers(part: dict[str, Any]) -> bool:
    return any(isinstance(part.get(key), str) for key in ("$ref", "$dynamicRef", "$recursiveRef"))


def _recurs(schema: Any) -> bool:
    """A reference that isn't a plain pointer is taken to."""
    leads_to: dict[str, set[str]] = {}
    for part in filter(_refers, _dicts(schema)):
        if not isinstance(pointer := part.get("$ref"), str) or not pointer.startswith("#/"):
            return True
        if pointer not in leads_to:
            target = schema
            for step in unquote(pointer).split("/")[1:]:
                members = target if isinstance(target, dict) else {str(n): each for n, each in enumerate(target or ())}
                target = members.get(step.replace("~1", "/").replace("~0", "~"))
            leads_to[pointer] = {str(inner.get("$ref")) for inner in _dicts(target) if _refers(inner)}
    while ends := [pointer for pointer, targets in leads_to.items() if targets.isdisjoint(leads_to)]:
        for pointer in ends:
            del leads_to[pointer]
    return bool(leads_to)
