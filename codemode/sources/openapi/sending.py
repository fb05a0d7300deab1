"""Sending a request: credentials, redirects, retries and limits. Everything here runs on the sources' loop."""

import asyncio
import json
import random
import ssl
import time
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, NamedTuple

import httpx

from codemode._util.text import shorten
from codemode._util.version import VERSION
from codemode.errors import ConfigError, OutcomeUnknownError
from codemode.sources import responses
from codemode.sources.credentials import Secrets
from codemode.sources.openapi.definitions import Definition
from codemode.sources.openapi.operations import essence, is_json
from codemode.sources.openapi.requests import Draft

_OWN_HEADERS = {"User-Agent": f"codemode/{VERSION}", **responses.ACCEPT_ENCODING}
_WORTH_RETRYING = (408, 429, 502, 503, 504)
_LOST_BY_A_GATEWAY = (502, 504)
_MAX_REDIRECTS = 5
_FIRST_PAUSE = 0.25
_MAX_ERROR_BODY = 3000
_LIMIT = "codemode.limit"
_PRIVATE_HEADERS = ("set-cookie", "set-cookie2", "authorization", "authentication-info")
_BINARY_TYPES = (
    "image/",
    "audio/",
    "video/",
    "font/",
    "application/octet-stream",
    "application/pdf",
    "application/zip",
)


class ApiError(RuntimeError):
    """The API answered with a status that isn't a success."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Reply(NamedTuple):
    """A response, without the credentials that it may have quoted."""

    status: int
    headers: dict[str, str]
    content: bytes
    charset: str | None
    url: str

    @property
    def value(self) -> Any:
        """The parsed JSON, else the text, else the bytes. None if there is no content."""
        kind = essence(self.headers.get("content-type", ""))
        if not self.content or kind.startswith(_BINARY_TYPES):
            return self.content or None
        try:
            text = self.content.decode(self.charset or "utf-8").removeprefix("\ufeff")
        except (LookupError, ValueError):
            return self.content
        try:
            return json.loads(text) if is_json(kind) else responses.from_text(text)
        except (ValueError, RecursionError):
            return text


class Sender:
    """The connections to one API. They keep no cookies, so one user's call leaves nothing for another's."""

    def __init__(self, definition: Definition) -> None:
        try:
            trusted = ssl.create_default_context(cafile=definition.ca_file) if definition.ca_file else True
        except OSError as error:
            raise ConfigError(f"ca_file: {definition.ca_file} isn't a readable PEM certificate: {error}") from None
        self._definition = definition
        self._client = httpx.AsyncClient(
            verify=trusted,
            timeout=None,
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            # Servers commonly close an idle connection after 5 s, and a write sent just then would be left unknown.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=3),
            event_hooks={"response": [self._bound]},
        )

    async def close(self) -> None:
        """End the connections."""
        await self._client.aclose()

    async def send(
        self,
        draft: Draft,
        credentials: dict[str, str] | None,
        *,
        writes: bool = False,
        repeatable: bool = True,
        limit: tuple[int, str] | None = None,
    ) -> Reply:
        """Send a request, again where that is safe. With no `credentials`, the auth object isn't used either."""
        how = self._definition
        call = _Call(self._client, how.auth, draft, credentials, Secrets(), limit)
        for url in (how.base_url, how.document):
            call.secrets.note_url(url if isinstance(url, str) else "")
        call.secrets.note((credentials or {}).items())
        call.secrets.note_path(how.base_url or "")
        deadline = asyncio.get_running_loop().time() + how.call_timeout
        in_doubt = False  # Whether some try may have reached the server, and no answer has said so.
        for attempt in range(1 + how.retries * repeatable):
            pause = _FIRST_PAUSE * 2 ** min(attempt, 6) * random.uniform(0.5, 1)
            failure: Exception
            try:
                async with asyncio.timeout_at(deadline):
                    response = await call.exchange()
            except (TimeoutError, httpx.TransportError, responses.UnreadableResponseError) as error:
                in_doubt |= call.sent
                failure = self._failure(error, call)
                if not isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError):
                    break
            except Exception as error:  # The auth object may raise anything, and may quote its keys.
                in_doubt |= call.sent
                failure = RuntimeError(f"the request failed with {type(error).__name__}")
                failure.__cause__ = error
                break
            else:
                if response.status_code < 400 and not response.has_redirect_location:
                    return call.reply(response)
                failure = ApiError(call.complaint(response), response.status_code)
                in_doubt |= response.status_code in _LOST_BY_A_GATEWAY or call.was_carried_out
                if response.status_code not in _WORTH_RETRYING:
                    break
                pause = max(pause, _retry_after(response.headers.get("retry-after", "")))
            if attempt == how.retries * repeatable or asyncio.get_running_loop().time() + pause >= deadline:
                break
            await asyncio.sleep(pause)
        if writes and in_doubt:
            raise OutcomeUnknownError(f"the call may have taken effect, so check before you repeat it: {failure}")
        raise failure

    def _failure(self, error: Exception, call: "_Call") -> Exception:
        if isinstance(error, TimeoutError):
            return TimeoutError(f"no answer in {self._definition.call_timeout:g} s (call_timeout)")
        if isinstance(error, responses.UnreadableResponseError):
            return error
        cause = call.secrets.in_error(str(error)) or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            cause += "; for a private authority, set ca_file"
        what = "the reply was lost" if call.sent else f"{call.draft.url.host} can't be reached, so nothing ran"
        return ConnectionError(f"{what}: {cause}")

    async def _bound(self, response: httpx.Response) -> None:
        """As a hook, this also binds an auth object that reads the response first."""
        limit, setting = response.request.extensions.get(_LIMIT) or (
            self._definition.max_response_bytes,
            "max_response_bytes",
        )
        responses.bound(response, limit, httpx.AsyncByteStream, setting)


@dataclass
class _Call:
    client: httpx.AsyncClient
    auth: Any
    draft: Draft
    credentials: dict[str, str] | None
    secrets: Secrets
    limit: tuple[int, str] | None
    sent: bool = False
    was_carried_out: bool = False

    async def exchange(self) -> httpx.Response:
        """One try, with its redirects."""
        draft, trusted, self.sent = self.draft, self.credentials is not None, False
        for _ in range(_MAX_REDIRECTS):
            response = await self._send(draft, trusted)
            if not response.next_request:
                break
            method, url = response.next_request.method, response.next_request.url
            if method != draft.method:
                # A 303 leads to the result of a write, as a 302 after a POST does by custom. After any other,
                # the write wasn't made, and the answer to a GET would pass for its success.
                if response.status_code != 303 and (response.status_code, draft.method) != (302, "POST"):
                    break
                self.was_carried_out = True
                draft = Draft(method, url, {"Accept": draft.headers["Accept"]}, draft.cookies, None)
            if not same_origin(response.request.url, url):
                # Only a download may leave the API's host. It takes nothing along, and doesn't give up TLS.
                if method not in ("GET", "HEAD") or url.scheme not in ("https", response.request.url.scheme):
                    break
                draft, trusted = Draft(method, url, {"Accept": draft.headers["Accept"]}, [], None), False
            draft = draft._replace(url=url)
        return response

    def reply(self, response: httpx.Response) -> Reply:
        headers = {name: value for name, value in response.headers.items() if name not in _PRIVATE_HEADERS}
        headers, content = self.secrets.in_result([headers, response.content])
        return Reply(response.status_code, headers, content, response.charset_encoding, str(response.url))

    def complaint(self, response: httpx.Response) -> str:
        status = f"HTTP {response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}".strip()
        if response.next_request:
            target = response.next_request.url
            return f"{status}: the redirect to {target.scheme}://{target.host} isn't followed; has base_url moved?"
        if wait := response.headers.get("retry-after"):
            status += f" (Retry-After: {wait[:40]})"
        return f"{status}: {shorten(self.secrets.in_error(response.text.strip()), _MAX_ERROR_BODY)}".removesuffix(": ")

    async def _send(self, draft: Draft, trusted: bool) -> httpx.Response:
        headers = httpx.Headers(_OWN_HEADERS | draft.headers)
        own = httpx.Headers(self.credentials if trusted else None)
        headers.update(own)
        taken = {cookie.partition("=")[0].strip() for cookie in own.get("cookie", "").split(";")}
        if cookies := [f"{name}={value}" for name, value in draft.cookies if name not in taken]:
            headers["Cookie"] = "; ".join(filter(None, [own.get("cookie"), *cookies]))
        if "Content-Type" in draft.headers:  # A type that is set for every request would spoil a form or an upload.
            headers["Content-Type"] = draft.headers["Content-Type"]
        extensions = {"trace": self._trace, _LIMIT: self.limit}
        request = httpx.Request(draft.method, draft.url, headers=headers, content=draft.content, extensions=extensions)
        before = {*request.headers.items(), *request.url.params.multi_items()}
        try:
            return await self.client.send(request, auth=self.auth if trusted else None)
        finally:  # Whatever the auth object added is a credential.
            added = {*request.headers.items(), *request.url.params.multi_items()} - before
            self.secrets.note_added(added)

    async def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith("send_request_headers.started") and details["request"].method != b"CONNECT":
            self.sent = True


def same_origin(url: httpx.URL, other: httpx.URL) -> bool:
    """Whether credentials for `url` may go to `other`: the same server, or that server over TLS."""
    upgraded = (url.scheme, other.scheme, url.port) == ("http", "https", None)
    return (url.host, url.port) == (other.host, other.port) and (url.scheme == other.scheme or upgraded)


def _retry_after(header: str) -> float:
    """Seconds, from a number of them or from a date."""
    try:
        return mktime_tz(date) - time.time() if (date := parsedate_tz(header)) else float(header)
    except (ValueError, OverflowError):
        return 0
