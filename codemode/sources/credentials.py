"""Credentials: finding those of a run, and keeping them out of what comes back."""

import inspect
import json
import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from codemode._util import threads

HeadersFunction = Callable[[Any], Any]
Headers = Mapping[str, str] | HeadersFunction

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r"o?auth|authorization|authentication|(api|access|app|secret|private)?key|pass|pat|pwd|sig|signature|session(id)?"
    r"|jwt|.*(token|secret|password|passwd|credential)s?"
)
_NOT_THE_SECRET_ITSELF = {"path", "file", "dir", "sock", "url", "uri", "name", "user", "email", "type", "mode"}
_TOKEN = re.compile(r"(?=.*[0-9])[\w+=.~-]+", re.ASCII)
_MAX_REMEMBERED = 100
_HIDDEN = "[credential]"
_SHORTEST_IN_ERRORS = 4
_SHORTEST_IN_RESULTS = 16  # A shorter value may well be an ordinary word or number of the result.


def checked_headers(headers: object) -> dict[str, str]:
    """Raises ValueError, which never quotes a value."""
    if not isinstance(headers, Mapping):
        raise ValueError(f"headers are a dict of names and values, not a {type(headers).__name__}")
    checked = {}
    for name, value in headers.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise ValueError("a header's name is one word, such as X-Api-Key, with its value apart")
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise ValueError(f"the header {name!r} must be text, not {type(value).__name__}")
        checked[name] = text = str(value).strip(" ")
        if not (text.isascii() and text.isprintable()):
            raise ValueError(f"the header {name!r} must be printable ASCII on one line")
    return checked


async def headers_for(headers: Headers, context: Any) -> dict[str, str]:
    """The headers of a run with this context. A plain function gets a thread, since it may look a token up."""
    if not callable(headers):
        return dict(headers)
    try:
        found = headers(context) if inspect.iscoroutinefunction(headers) else None
        found = found or await threads.in_thread(partial(headers, context))
        found = await found if inspect.isawaitable(found) else found
    except Exception as error:  # Its text may hold what it was looking up.
        lacking = " for the context None" if context is None else ""
        raise RuntimeError(f"the headers function raised {type(error).__name__}{lacking}, so nothing ran") from error
    try:
        return checked_headers({} if found is None else found)
    except ValueError as error:
        raise RuntimeError(f"the headers function is at fault, so nothing ran: {error}") from None


async def headers_for_listing(headers: Headers) -> tuple[dict[str, str], str]:
    """The headers for finding the tools, and a remark for the case that they are refused.

    A function that is written only for users' contexts trips over None. Many servers list their tools to anyone.
    """
    try:
        return await headers_for(headers, None), ""
    except RuntimeError as error:
        if not isinstance(error.__cause__, AttributeError | TypeError):
            raise
        return {}, "; no headers were sent, since the function must also take None, its context while tools are listed"


class Secrets:
    """The credentials that were sent. A server may quote one in an error, or in the link to its next page."""

    def __init__(self) -> None:
        self._values: dict[str, None] = {}
        self._possible: dict[str, None] = {}  # Hidden in errors alone, since they may be a result's own data.
        self._added: dict[str, None] = {}  # The latest last. An auth object may sign each request anew.

    def note(self, named: Iterable[tuple[str, str]]) -> None:
        """Remember headers, variables or query parameters. Their names say which are secret."""
        for name, value in named:
            if name.lower() == "cookie":
                self._values |= _spellings(pair.partition("=")[2] for pair in value.split(";"))
            elif _names_a_secret(name):
                self._values |= _spellings(_secret_parts(value))
            elif len(value) >= _SHORTEST_IN_RESULTS and _TOKEN.fullmatch(value):
                self._possible |= _spellings([value])

    def note_added(self, named: Iterable[tuple[str, str]]) -> None:
        """Remember what an auth object added to a request, whatever its name."""
        new = _spellings(part for _, value in named for part in _secret_parts(value))
        kept = [value for value in self._added if value not in new]
        self._added = dict.fromkeys([*kept[-_MAX_REMEMBERED:], *new])

    def note_url(self, url: str) -> None:
        """Remember a URL's password, and the keys in its query."""
        parts = urlsplit(url)
        self._values |= _spellings([unquote(parts.password or "")])
        self.note(parse_qsl(parts.query))

    def note_path(self, url: str) -> None:
        """Remember the steps of a URL's path that look like keys. Some services have no other credential."""
        self.note(("", step) for step in re.split("[/:]", unquote(urlsplit(url).path)))

    def in_error(self, text: str) -> str:
        """The text without them."""
        return str(_hide(text, _longest_first(self._values | self._added | self._possible, _SHORTEST_IN_ERRORS)))

    def in_result(self, value: Any) -> Any:
        """Bytes, text or a JSON value without them."""
        secrets = _longest_first(self._values | self._added, _SHORTEST_IN_RESULTS)
        return _hide(value, secrets) if secrets else value


def _names_a_secret(name: str) -> bool:
    """Whole words count, so that GITHUB_TOKEN is one, and GIT_AUTHOR_EMAIL and SSH_KEY_PATH aren't."""
    words = [word.lower() for word in _WORD.findall(name)]
    return any(map(_SECRET_WORD.fullmatch, words)) and words[-1] not in _NOT_THE_SECRET_ITSELF


def _secret_parts(value: str) -> Iterator[str]:
    scheme, _, token = value.partition(" ")
    yield from (value, token)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = b64decode(token).decode().partition(":")
            yield password or user


def _spellings(values: Iterable[str]) -> dict[str, None]:
    """Each value as it is, and as a URL or JSON would hold it."""
    found: list[str] = []
    for value in values:
        escaped = json.dumps(value)[1:-1]
        found += [value, quote(value, safe=""), escaped, escaped.replace("/", r"\/")]
    return dict.fromkeys(found)


def _longest_first(values: Iterable[str], least: int) -> list[str]:
    return sorted((value for value in values if len(value) >= least), key=len, reverse=True)


def _hide(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, _HIDDEN)
    elif isinstance(value, bytes):
        for secret in secrets:
            value = value.replace(secret.encode(), _HIDDEN.encode())
    elif isinstance(value, list):
        return [_hide(item, secrets) for item in value]
    elif isinstance(value, dict):
        return {_hide(key, secrets): _hide(item, secrets) for key, item in value.items()}
    return value
