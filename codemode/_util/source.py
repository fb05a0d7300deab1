"""Code as models write it: in a Markdown fence, indented, with CRLF or a BOM."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from codemode._util.locks import fork_safe_lock

_OPENING_FENCE = re.compile(r"[ \t]*+(`{3,}+|~{3,}+)[ \t]*+([\w+#.-]*+)[^`]*+")
_FENCE_AFTER_PROSE = re.compile(r".*?(?<!`)(`{3,}+)(\w++)[ \t]*+")
_ONE_LINE_FENCE = re.compile(r"```(?:(?:python3?|py|javascript|js) )?([^`\n]++)```")
_NOT_A_SCRIPT = re.compile(r"\s*+(\Z|>>> |\$ |[!%]?pip3? install .*+\s*+\Z|npm install )")
_SYNTAX = re.compile(r"\w\(|[;=]")
_FIRST_INDENT = re.compile(r"^([ \t]*)[^\s#]", re.MULTILINE)
_LABELS = {
    "python": {"python", "python3", "py", "py3", "ipython"},
    "javascript": {"javascript", "js", "node", "nodejs", "mjs", "cjs"},
}
_MAX_FENCES = 64  # Each may be parsed several times, on the host.
_MAX_CLOSINGS_TRIED = 16
_FILE = "<codemode source>"
_parsing = fork_safe_lock()  # On CPython 3.11, a parse in one thread can upset that in another.


def clean(source: str) -> str:
    """Python source from what a model sent. Source that compiles is left as it is."""
    source = _dedent(_plain_lines(source))
    return extract(source) if "```" in source or "~~~" in source else source


def extract(reply: str, language: str = "python") -> str:
    """The code in a reply: the first fence in that language, else the first unlabelled one, else all of it."""
    reply = _plain_lines(reply)
    if language == "python" and parse(reply):
        return reply
    code = _fenced_code(reply, language)
    return reply if code is None else code


def find_code(reply: str, language: str, earlier: str = "") -> str | None:
    """Like `extract`, but None for a reply that holds only prose or another language.

    `earlier` is the code that the model was asked to change, which it may quote before its own version.
    """
    reply = _dedent(_plain_lines(reply))
    if language == "python" and _is_program(reply):
        return reply
    if (code := _fenced_code(reply, language, earlier)) is not None:
        return code
    is_prose = language == "python" or (language == "javascript" and not _SYNTAX.search(reply))
    return None if is_prose or next(_fences(reply.split("\n"), python=False), None) else reply


def is_fenced(code: object) -> bool:
    return isinstance(code, str) and code.lstrip("\ufeff \t\r\n").startswith(("```", "~~~"))


def language_named(name: str) -> str:
    """One spelling for each language, as "javascript" for "JS"."""
    name = str(name).strip().lower()
    return next((language for language, labels in _LABELS.items() if name in labels), name)


def parse(source: str) -> ast.Module | None:
    """The syntax tree, or None where this Python can't parse the source."""
    try:
        return syntax_tree(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def syntax_tree(source: str) -> ast.Module:
    """ast.parse, for a host with threads and warnings of its own."""
    # The parser's warnings aren't the host's. A filter for our own file name is thread-safe; catch_warnings isn't.
    if not any(getattr(module, "pattern", None) == _FILE for *_, module, _ in warnings.filters[:2]):
        warnings.filterwarnings("ignore", module=_FILE)
    with _parsing:
        with suppress(SystemError):  # The application's own parses don't take our lock.
            return ast.parse(source, _FILE)
        return ast.parse(source, _FILE)


def _fenced_code(reply: str, language: str, earlier: str = "") -> str | None:
    if one_line := _ONE_LINE_FENCE.fullmatch(reply.strip()):
        return one_line[1].strip()
    python = language == "python"
    fences = list(islice(_fences(reply.split("\n"), python), _MAX_FENCES))
    labelled = [body for label, body in fences if language_named(label) == language]
    unlabelled = [body for label, body in fences if not label]
    likely = [body for body in unlabelled if (_is_program(body) if python else _SYNTAX.search(body))]
    if not (labelled or unlabelled) and language not in _LABELS:  # We don't know its other names, as cpp for C++.
        return next((body for _, body in fences), None)
    candidates = sorted(labelled + likely, key=lambda body: bool(_NOT_A_SCRIPT.match(body)))
    return _revision(candidates, earlier) or next(iter(candidates + unlabelled), None)


def _revision(candidates: list[str], earlier: str) -> str | None:
    """Where the first only quotes the earlier code, the next that has most of its words, as a usage example hasn't."""
    if not (earlier and candidates):
        return None
    quotable, words = " ".join(earlier.split()), set(re.findall(r"\w+", earlier))
    if " ".join(candidates[0].split()) not in quotable:
        return None
    similar = (body for body in candidates[1:] if 2 * len(words.intersection(re.findall(r"\w+", body))) > len(words))
    return next((body for body in similar if " ".join(body.split()) not in quotable), None)


def _is_program(source: str) -> bool:
    """Sample output such as `42`, `[1, 2]` or `total: 3` parses too, but does nothing."""
    tree = parse(source)
    return any(
        isinstance(node, ast.Call | ast.stmt)
        and not isinstance(node, ast.Expr)
        and not (isinstance(node, ast.AnnAssign) and node.value is None)
        for node in (ast.walk(tree) if tree else ())
    )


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
        opening = _OPENING_FENCE.fullmatch(lines[start]) or _FENCE_AFTER_PROSE.fullmatch(lines[start])
        start += 1
        if not opening:
            continue
        marker, label = opening[1], opening[2].lower()
        endings = _endings(lines, start, marker)
        end, body = next(endings)
        if python and (marker in body or _has_long_string(body)) and not parse(body):
            others = chain(_untidy_endings(lines, start, end, marker), endings if _has_long_string(body) else ())
            end, body = next((other for other in islice(others, _MAX_CLOSINGS_TRIED) if parse(other[1])), (end, body))
        start = end + 1
        yield label, body


def _has_long_string(body: str) -> bool:
    return '"""' in body or "'''" in body


def _untidy_endings(lines: list[str], start: int, stop: int, marker: str) -> Iterator[tuple[int, str]]:
    """A closing fence that shares its line with the last of the code, or with the prose after it."""
    for end in range(start, stop):
        line = lines[end].rstrip()
        if line.lstrip().startswith(marker + " "):
            yield end, _dedent("\n".join(lines[start:end]))
        elif line.endswith(marker):
            yield end, _dedent("\n".join([*lines[start:end], line.removesuffix(marker)]))


def _endings(lines: list[str], start: int, marker: str) -> Iterator[tuple[int, str]]:
    for end in range(start, len(lines)):
        line = lines[end].strip()
        if line.startswith(marker) and not line.strip(marker[0]):
            yield end, _dedent("\n".join(lines[start:end]))
    yield len(lines), _dedent("\n".join(lines[start:]).rstrip().removesuffix(marker))
