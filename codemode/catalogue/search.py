"""Finding tools by what they do."""

import re
from collections import defaultdict

from codemode._util.text import shorten
from codemode.catalogue import keywords
from codemode.catalogue.stubs import signature
from codemode.config import ClientConfig
from codemode.errors import InputError
from codemode.registry.tools import ToolSpec
from codemode.registry.view import View

_MAX_QUERY = 2000
_IDENTIFIER = re.compile(r"[_.:/\d-]|[a-z][A-Z]")
_FUSED = 100  # How far down each ranking is read.
_DAMPING = 60  # The usual constant of reciprocal rank fusion.


def search(view: View, query: str, limit: int = 10, embedding_model: str | None = None) -> list[ToolSpec]:
    """The view's best matches. Tools that the query names come first."""
    if limit < 0:
        raise InputError(f"limit must be 0 or more, not {limit}")
    query = query[:_MAX_QUERY].strip()
    if not query or not limit:
        return []
    if embedding_model:
        from codemode.catalogue import embeddings

        depth = max(limit, _FUSED)
        names = _fuse(keywords.rank(view, query, depth), embeddings.rank(embedding_model, view.specs(), query, depth))
    else:
        names = keywords.rank(view, query, limit)
    return [spec for name in dict.fromkeys([*_named(query, view), *names]) if (spec := view.get(name))][:limit]


def search_text(view: View, config: ClientConfig, query: str, limit: int = 10) -> str:
    """The best matches as stubs for a model to read, as many whole ones as fit `max_text_length`."""
    matches = search(view, query, limit, config.embedding_model)
    if not matches:
        return "No tool matches. Try other words, or fewer."
    stubs: list[str] = []
    room = config.max_text_length
    for place, spec in enumerate(matches):
        left_out = "# Also matching; search for a name to see it: " + ", ".join(repr(s.name) for s in matches[place:])
        stub = signature(spec, config.keep_frames)
        if stubs and len(stub) + len(left_out) + 4 > room:
            stubs.append(left_out)
            break
        stubs.append(stub)
        room -= len(stub) + 2
    return shorten("\n\n".join(stubs), config.max_text_length)


def _named(query: str, view: View) -> list[str]:
    """What in a query may be a tool's name. A plain word in a sentence, such as `search`, is only a word."""
    items = [item.strip(" \t'\"`") for item in re.split(r"[,;\n]", query)]
    tokens = [token.strip(".:-") for token in re.findall(r"[\w.:/-]+", query)]
    marked = re.findall(r"""[`'"]([^`'"]+)[`'"]""", query)
    plain = [token for token in tokens if not _IDENTIFIER.search(token)]
    is_sentence = not all(token in view for token in plain)
    named = [token for token in tokens if not is_sentence or token not in plain or token in marked + items]
    return [query, *named, *items, *marked]


def _fuse(*rankings: list[str]) -> list[str]:
    """By rank, since BM25 scores and cosines aren't on one scale."""
    scores: dict[str, float] = defaultdict(float)
    for ranking in rankings:
        for place, name in enumerate(ranking, 1):
            scores[name] += 1 / (_DAMPING + place)
    return sorted(scores, key=lambda name: -scores[name])
