"""Keeping a call on its own operation, whatever its path values are.

Encoding isn't enough: many servers decode a path before they route it, and `/users/{id}` with "me" is `/users/me`.
A script could then reach an operation that is excluded, or that needs approval.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

from codemode.sources.openapi.operations import PLACEHOLDER


@dataclass(slots=True)
class _Branch:
    fixed: dict[str, "_Branch"] = field(default_factory=dict)
    open: dict[tuple[str, ...], "_Branch"] = field(default_factory=dict)  # By the text around the placeholders.
    paths: list[str] = field(default_factory=list)


class Routes:
    """Every method and path of a document, also those that aren't offered as tools."""

    def __init__(self, routes: Iterable[tuple[str, str]]) -> None:
        self._root = _Branch()
        for method, path in routes:
            branch = self._root
            for segment in [method.upper(), *_segments(_route(path))]:
                if len(around := tuple(PLACEHOLDER.split(segment)[::2])) > 1:
                    branch = branch.open.get(around) or branch.open.setdefault(around, _Branch())
                else:
                    branch = branch.fixed.get(segment) or branch.fixed.setdefault(segment, _Branch())
            branch.paths.append(path)

    def check(self, method: str, path: str, filled: str) -> None:
        """Raise ValueError if a server may take `filled`, which was made from `path`, for another operation."""
        own = _fixed_lengths(path)
        for reading in {_route(filled), unquote(_route(filled))}:
            for other in _matches(self._root, [method, *_segments(reading)]):
                if len(theirs := _fixed_lengths(other)) != len(own) or theirs > own:
                    raise ValueError(f"with these values the path is that of another operation, {method} {other}")


def check_value(name: str, spelled: str) -> None:
    """Raise ValueError for a path value that a server or a proxy would drop, or would read as a step up."""
    steps = [step.partition(";")[0] if step.startswith(".") else step for step in re.split(r"[/\\]", unquote(spelled))]
    if not any(steps) or "." in steps or ".." in steps:
        raise ValueError(f"{name} is part of the path, so it can't be empty, or hold a step such as '.' or '..'")


def _route(path: str) -> str:
    return re.split("[?#]", path)[0]


def _segments(path: str) -> list[str]:
    return [segment for segment in path.split("/") if segment]


def _fixed_lengths(path: str) -> list[int]:
    """Of two paths that match, a server prefers the one that spells more out."""
    return [len(PLACEHOLDER.sub("", segment)) for segment in _segments(_route(path))]


def _matches(branch: _Branch, segments: list[str]) -> Iterator[str]:
    if not segments:
        yield from branch.paths
        return
    first, rest = segments[0], segments[1:]
    if first in branch.fixed:
        yield from _matches(branch.fixed[first], rest)
    for around, further in branch.open.items():
        if _fits(first, around):
            yield from _matches(further, rest)


def _fits(segment: str, around: tuple[str, ...]) -> bool:
    """Whether the fixed pieces come in order, with something between each two. A regex could take very long."""
    end = len(around[0])
    for piece in around[1:-1]:
        if (found := segment.find(piece, end + 1)) < 0:
            return False
        end = found + len(piece)
    return segment.startswith(around[0]) and segment.endswith(around[-1]) and end < len(segment) - len(around[-1])
