"""Code as models write it: in a Markdown fence, indented, with CRLF or a BOM."""

import ast
import re
import warnings
from collections.abc import Iterator
from itertools import islice

_OPENING_FENCE = re.compile(r"([ \t]*)(`{3,}|~{3,})[ \t]*([\w+#.-]*)[^`]*")
_FIRST_INDENT = re.compile(r"^([ \t]*)[^\s#]", re.MULTILINE)
_LABELS = {"python": {"python", "python3", "py", "py3", "ipython"}, "javascript": {"javascript", "js", "node", "mjs"}}
_MAX_CLOSINGS_TRIED = 16


def clean(source: str) -> str:
    """Python source from what a model sent. Source that compiles is left as it is."""
    source = _dedent(_plain_lines(source))
    return extract(source) if "```" in source or "~~~" in source else source


def extract(reply: str, language: str = "python") -> str:
    """The code in a reply: the first fence in that language, else the first unlabelled one, else all of it."""
    reply = _plain_lines(reply)
    python = language == "python"
    if python and parse(reply):
        return reply
    fences = list(_fences(reply.split("\n"), python))
    labelled = [body for label, body in fences if label in _LABELS.get(language, {language})]
    unlabelled = [body for label, body in fences if not label]
    likely = [body for body in unlabelled if python and parse(body)]
    return next(iter(labelled + likely + unlabelled), reply)


def parse(source: str) -> ast.Module | None:
    """The syntax tree, or None where this Python can't parse the source."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _plain_lines(text: str) -> str:
    """Python itself reads every line ending as a newline, in string literals too."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _dedent(source: str) -> str:
    first = _FIRST_INDENT.search(source)
    if not first or not first[1]:
        return source
    return "\n".join(line.removeprefix(first[1]) for line in source.split("\n"))


def _fences(lines: list[str], python: bool) -> Iterator[tuple[str, str]]:
    """Yield (label, body). A fence inside a Python string looks like the end, so later ends are tried too."""
    start = 0
    while start < len(lines):
        opening = _OPENING_FENCE.fullmatch(lines[start])
        start += 1
        if not opening:
            continue
        marker, label = opening[2], opening[3].lower()
        endings = _endings(lines, start, marker)
        end, body = next(endings)
        if python and ('"""' in body or "'''" in body) and not parse(body):
            later = islice(endings, _MAX_CLOSINGS_TRIED)
            end, body = next((ending for ending in later if parse(ending[1])), (end, body))
        start = end + 1
        yield label, body


def _endings(lines: list[str], start: int, marker: str) -> Iterator[tuple[int, str]]:
    for end in range(start, len(lines)):
        line = lines[end].strip()
        if line.startswith(marker) and not line.strip(marker[0]):
            yield end, _dedent("\n".join(lines[start:end]))
    yield len(lines), _dedent("\n".join(lines[start:]).rstrip().removesuffix(marker))
