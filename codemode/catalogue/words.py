"""Text as the words that search matches on."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: no spaces, or words that run into their particles.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # Accents and Indic vowels, at which \w would cut a word.
_RUN = re.compile(rf"([{_UNSPACED}]+)|(?:[^\W_{_UNSPACED}]|[{_MARKS}])+")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")

_STOP_WORDS = frozenset(
    """a about after all also am an and any are as at be been before being but by can could did do does each for from
    had has have he her here him his how i if in into is it its just me might more most must my no nor not of on or our
    please s she should so some such t than that the their them then there these they this those to too us very was we
    were what when where which while who whom why will with would you your""".split()  # noqa: SIM905
)


def indexed_words(text: str) -> str:
    return " ".join(_words(text, single_characters=True))


def query_words(text: str) -> list[str]:
    """Each once, and without words that say nothing, unless there are no others."""
    words = list(dict.fromkeys(_words(text, single_characters=False)))
    return [word for word in words if word not in _STOP_WORDS] or words


def spaced(identifier: str) -> str:
    """`git.listBranches` as `git list Branches`."""
    return re.sub(r"[_.-]+", " ", _HUMP.sub(" ", identifier))


def _words(text: str, *, single_characters: bool) -> Iterator[str]:
    for run in _RUN.finditer(unicodedata.normalize("NFKC", text)):
        if characters := run[1]:  # Overlapping pairs find a word without a dictionary.
            yield from map("".join, pairwise(characters))
            if single_characters or len(characters) == 1:
                yield from characters
            continue
        yield run[0].lower()  # Whole as well as in parts: `GitHub` is also typed `github`.
        if len(parts := _HUMP.split(run[0])) > 1:
            yield from map(str.lower, parts)
