"""The HTTP client under an MCP connection. It tells each call what became of its own request."""

import json
from collections.abc import AsyncGenerator, Callable
from typing import Any

from codemode.sources import responses
from codemode.sources.credentials import Secrets
from codemode.sources.mcp.exchanges import Exchanges, NotRunError
from codemode.sources.mcp.sdk import httpx

_MAX_ERROR_BODY = 500


class SessionExpiredError(NotRunError):
    """The server has forgotten the session."""


class Client(httpx.AsyncClient):  # type: ignore[misc]
    """Left to itself, the SDK would end the whole connection over one refused call, or hide the status."""

    def __init__(
        self,
        headers: dict[str, str],
        auth: Any,
        timeout: Any,
        limit: int,
        exchanges: Exchanges,
        secrets: Secrets,
        on_trouble: Callable[[Exception], object],
    ) -> None:
        super().__init__(
            headers=responses.ACCEPT_ENCODING | headers,
            auth=auth and _AnyAuth(auth, secrets),
            timeout=timeout,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=3),
        )
        self._limit = limit
        self._exchanges = exchanges
        self._on_trouble = on_trouble

    async def send(self, request: Any, **options: Any) -> Any:
        """Send a request. One that fails is answered here, so that the connection lives on."""
        if request.method != "POST":
            return await super().send(request, **options)
        try:
            response = await super().send(request, **options)
        except (httpx.ConnectError, httpx.ConnectTimeout, NotRunError) as error:
            trouble: Exception = NotRunError(str(error) or "the connection timed out")
            if not self._report(request, trouble):
                raise trouble from None
            return httpx.Response(202, request=request)
        responses.bound(response, self._limit, httpx.AsyncByteStream, report=lambda why: self._report(request, why))
        if response.status_code >= 400 and self._report(request, await _trouble(response)):
            return httpx.Response(202, request=request)
        return response

    def _report(self, request: Any, trouble: Exception) -> bool:
        self._on_trouble(trouble)
        message = json.loads(request.content)
        return "method" in message and self._exchanges.fail(message.get("id"), trouble)


async def _trouble(response: Any) -> Exception:
    status = response.status_code
    await response.aread()
    if status in (400, 404) and "mcp-session-id" in response.request.headers:  # Servers on older SDKs say 400.
        return SessionExpiredError("it no longer knows the session")
    body = " ".join(response.text.split()) if len(response.text) <= _MAX_ERROR_BODY else ""
    text = f"it answered HTTP {status} {response.reason_phrase}: {body}".removesuffix(": ")
    # A 503 is no proof that nothing ran: a proxy such as Envoy answers so when the server hangs up in mid-call.
    return NotRunError(text) if status < 500 else ConnectionError(text)


class _AnyAuth(httpx.Auth):  # type: ignore[misc]
    """An auth object of httpx, for a client of either httpx or its fork."""

    def __init__(self, auth: Any, secrets: Secrets) -> None:
        self._auth = auth
        self._secrets = secrets

    async def async_auth_flow(self, request: Any) -> AsyncGenerator[Any, Any]:
        before = {*request.headers.items(), *request.url.params.multi_items()}
        flow, response = self._auth.async_auth_flow(request), None
        try:
            while True:
                try:
                    step = await flow.asend(response)
                except StopAsyncIteration:
                    return
                except NotRunError:
                    raise
                except Exception as error:  # Its text may hold a key.
                    raise NotRunError(f"the auth object raised {type(error).__name__}") from error
                added = {*request.headers.items(), *request.url.params.multi_items()} - before
                self._secrets.note_added(added)
                if not isinstance(step, httpx.Request):  # A request of its own, as for a token.
                    step = httpx.Request(step.method, str(step.url), headers=step.headers.raw, content=step.read())
                response = yield step
        finally:
            await flow.aclose()
