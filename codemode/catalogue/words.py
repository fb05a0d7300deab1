"""Text as the words that search matches on."""

import re
import unicodedata
from operator import add

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: no spaces, or words that run into their particles.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # Accents and Indic vowels, at which \w would cut a word.
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(rf"(?:[^\W_]|[{_MARKS}])+")
# A capital inside a word, with the rest of that word. It begins with the capital, which a search finds quickly.
_INNER_CAPITAL = re.compile(r"[A-Z](?:(?<=[a-z0-9].)|(?<=[A-Z].)(?=[a-z]{2}))[A-Za-z0-9]*")
_FILE_NAME = re.compile(r"(?<![^\s'\"`(])(?!\w+://)\S*[\w)]\.[a-z][a-z0-9]{1,3}\b(?![./_-]\w)")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")

_STOP_WORDS = frozenset(
    """a about after all also am an and any are as at be been before being but by can could did do does each for from
    had has have he her here him his how i if in into is it its just me might more most must my no nor not of on or our
    please s she should so some such t than that the their them then there these they this those to too us very was we
    were what when where which while who whom why will with would you your""".split()  # noqa: SIM905
)

# Words that the authors of tools use for one thing. A request rarely has the word that its tool's author chose.
_SYNONYMS = """
    save write store export, find search lookup query, create make generate draft build, read open load,
    delete remove erase drop, update edit modify change, show list view display, get fetch retrieve obtain,
    send post publish, run execute, calculate compute estimate evaluate, stop cancel abort, picture image photo,
    latest recent newest, today now current, folder directory, email mail, chart graph plot, price cost
"""
_ALIKE = {word: group.split() for group in _SYNONYMS.split(",") for word in group.split()}


def indexed_words(text: str) -> str:
    """The text, followed by the parts of its words. SQLite splits it at spaces and punctuation."""
    if not text.isascii():
        text = _UNSPACED_RUN.sub(lambda run: f" {_pairs(run[0])} {' '.join(run[0])} ", _normal(text))
    return f"{text} {_parts(text)}"


def query_words(text: str) -> list[str]:
    """Each once, and without words that say nothing, unless there are no others. A file's name implies "file"."""
    text = f"{text} file" if _FILE_NAME.search(text) else text
    text = _UNSPACED_RUN.sub(lambda run: f" {_pairs(run[0]) or run[0]} ", _normal(text))
    words = list(dict.fromkeys(_WORD.findall(f"{text} {_parts(text)}".lower())))
    return [word for word in words if word not in _STOP_WORDS] or words


def synonyms(words: list[str]) -> list[str]:
    """Other words that a tool may have for these."""
    others = dict.fromkeys(other for word in words for other in _ALIKE.get(word, ()))
    return [word for word in others if word not in words]


def spaced(identifier: str) -> str:
    """`git.listBranches` as `git list Branches`."""
    return re.sub(r"[_.-]+", " ", _HUMP.sub(" ", identifier))


def _normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text.encode(errors="replace").decode())


def _pairs(characters: str) -> str:
    """Overlapping pairs find a word without a dictionary."""
    return " ".join(map(add, characters, characters[1:]))


def _parts(text: str) -> str:
    """`listBranches` gives `list Branches`. The whole word counts too, since `GitHub` is also typed `github`."""
    words = []
    for found in _INNER_CAPITAL.finditer(text):
        start = found.start()
        while start and text[start - 1].isalnum():
            start -= 1
        words.append(text[start : found.end()])
    return _HUMP.sub(" ", " ".join(words)) if words else ""
