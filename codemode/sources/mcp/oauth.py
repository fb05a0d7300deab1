"""OAuth, through the SDK's own client.

That client discovers, registers, authorises and refreshes. It isn't put in the path of each request, since it would
let only one through at a time, and it remembers neither when a stored token expires nor where to refresh it.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from typing import Any

from filelock import FileLock, Timeout
from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import (
    OAuthClientInformationFull,
    OAuthClientMetadata,
    OAuthMetadata,
    OAuthToken,
    ProtectedResourceMetadata,
)

from codemode._util.text import shorten
from codemode.errors import ConfigError
from codemode.sources import loop
from codemode.sources.mcp import logins, sdk
from codemode.sources.mcp.exchanges import NotRunError
from codemode.sources.mcp.logins import Login

_SECONDS = 30
_EARLY = 30  # A token is renewed this many seconds before its end, or halfway through a shorter life.
_LOCK_POLL = 0.05


class StoredLogin:
    """An auth object that sends the stored token, and renews it. It never opens a browser."""

    def __init__(self, name: str, url: str) -> None:
        self._path = logins.path_of(url)
        self._remedy = f"run {logins.command(name, url)}"
        self._renewal: asyncio.Task[Login] | None = None

    async def async_auth_flow(self, request: Any) -> AsyncGenerator[Any, Any]:
        """The file is read for each request, so that a login or a logout in another process counts at once."""
        login = self._stored()
        if time.time() >= (login.get("renew_at") or float("inf")) and login["tokens"].get("refresh_token"):
            login = await self._renewed(login)
        for is_last in (False, True):
            request.headers["Authorization"] = f"Bearer {login['tokens']['access_token']}"
            response = yield request
            if response.status_code == 403 and "insufficient_scope" in response.headers.get("www-authenticate", ""):
                raise NotRunError(
                    f"the login lacks a scope; {self._remedy} with --scope: {response.headers['www-authenticate']}"
                )
            if response.status_code != 401:
                return
            if is_last:
                raise NotRunError(f"it no longer accepts the login; {self._remedy}")
            login = await self._renewed(login)

    def _stored(self) -> Login:
        if (login := logins.read(self._path)) is None:
            raise NotRunError(f"there is no login for it; {self._remedy}")
        return login

    async def _renewed(self, stale: Login) -> Login:
        """One renewal serves all who wait. It outlives a cancelled call, since a refresh token may work only once."""
        if self._renewal is None or self._renewal.done():
            self._renewal = loop.spawn(self._renew(stale))
        return await asyncio.shield(self._renewal)

    async def _renew(self, stale: Login) -> Login:
        async with _locked(stale["url"]):
            if (login := self._stored())["tokens"] != stale["tokens"]:
                return login  # Another process has renewed it.
            storage = _Storage(login)
            provider = await _provider(storage)
            provider.context.token_expiry_time = 1
            try:
                statuses = await _drive(provider, _probe(login["url"]))
            except sdk.httpx.TransportError as error:
                raise NotRunError(f"the login can't be renewed just now: {type(error).__name__}") from None
            if storage.login["tokens"] != stale["tokens"] or statuses[-1:] == [200]:
                logins.write(storage.login)
                return storage.login
            if statuses and (statuses[-1] >= 500 or statuses[-1] == 429):
                raise NotRunError(f"the login can't be renewed just now: HTTP {statuses[-1]}")
            raise NotRunError(f"the login has expired; {self._remedy}")


async def log_in(
    name: str,
    url: str,
    redirect_uri: str,
    authorise: Callable[[str], Awaitable[dict[str, str]]],
    *,
    client_id: str | None = None,
    client_secret: str | None = None,
    scope: str | None = None,
) -> None:
    """Run the flow and store its tokens. `authorise` shows a URL to the user, and gives the query that comes back."""
    storage = _Storage({"name": name, "url": logins.address(url), "redirect_uri": redirect_uri})
    if client_id:
        method = "client_secret_post" if client_secret else "none"
        storage.login["client"] = {"client_id": client_id, "client_secret": client_secret}
        storage.login["client"] |= {"redirect_uris": [redirect_uri], "token_endpoint_auth_method": method}
    answer: dict[str, str] = {}

    async def show(page: str) -> None:
        answer.update(await authorise(page))
        if "code" not in answer:
            raise ConfigError(f"it was refused: {answer.get('error_description') or answer.get('error')!r}")

    async def code() -> Any:
        if not sdk.SPEAKS_2026:
            return answer["code"], answer.get("state")
        return import_module("mcp.shared.auth").AuthorizationCodeResult.model_validate(answer)

    provider = await _provider(storage, redirect_handler=show, callback_handler=code)
    try:
        await _drive(provider, _probe(url), challenge=lambda response: _challenge(response, scope))
    except Exception as error:
        cause = shorten(str(error), 500) or type(error).__name__
        hint = (
            "; if the server doesn't register clients, give --client-id" if "Registration" in repr(type(error)) else ""
        )
        raise ConfigError(f"the login to {name!r} failed: {cause}{hint}") from None
    for key in ("oauth_metadata", "protected_resource_metadata"):
        storage.login[key] = (found := getattr(provider.context, key)) and _plain(found)
    logins.write(storage.login)


async def log_out(url: str) -> bool:
    """Forget a login, and ask its server to revoke the tokens. Returns whether the server did."""
    async with _locked(url):  # A renewal that is under way would write the file again.
        login = logins.read(path := logins.path_of(url))
        path.unlink(missing_ok=True)
    if not (login and (endpoint := (login.get("oauth_metadata") or {}).get("revocation_endpoint"))):
        return False
    context = (await _provider(_Storage(login))).context
    kind = "refresh_token" if login["tokens"].get("refresh_token") else "access_token"
    form = {"token": login["tokens"][kind], "token_type_hint": kind, "client_id": login["client"]["client_id"]}
    form, headers = context.prepare_token_auth(form)
    if "Authorization" not in headers:  # The SDK's server demands the field. To OAuth, an empty one is none.
        form.setdefault("client_secret", "")
    with suppress(sdk.httpx.TransportError):
        async with sdk.httpx.AsyncClient(timeout=_SECONDS) as client:
            return bool((await client.post(endpoint, data=form, headers=headers)).is_success)
    return False


class _Storage:
    """The SDK's TokenStorage, over a login in memory."""

    def __init__(self, login: Login) -> None:
        self.login = dict(login)

    async def get_tokens(self) -> OAuthToken | None:
        return OAuthToken.model_validate(self.login["tokens"]) if "tokens" in self.login else None

    async def set_tokens(self, tokens: OAuthToken) -> None:
        self.login["tokens"] = self.login.get("tokens", {}) | _plain(tokens)  # A refresh token may not be sent again.
        life = tokens.expires_in
        self.login["renew_at"] = life and time.time() + life - min(_EARLY, life / 2)

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        return OAuthClientInformationFull.model_validate(self.login["client"]) if "client" in self.login else None

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        self.login["client"] = _plain(client_info)


async def _provider(storage: _Storage, **handlers: Any) -> OAuthClientProvider:
    login = storage.login
    about = {
        "client_name": "Codemode",
        "redirect_uris": [login["redirect_uri"]],
        "grant_types": ["authorization_code", "refresh_token"],
        "token_endpoint_auth_method": "none",
    }
    provider = OAuthClientProvider(login["url"], OAuthClientMetadata.model_validate(about), storage, **handlers)
    provider.context.client_info = await storage.get_client_info()
    if found := login.get("oauth_metadata"):
        provider.context.oauth_metadata = OAuthMetadata.model_validate(found)
    if found := login.get("protected_resource_metadata"):
        provider.context.protected_resource_metadata = ProtectedResourceMetadata.model_validate(found)
    return provider


async def _drive(provider: OAuthClientProvider, probe: Any, challenge: Callable[[Any], Any] | None = None) -> list[int]:
    """Send the requests of the provider's flow until it is ready to send `probe`. Returns their statuses.

    With a `challenge`, the probe is first sent once, and the flow is given what that makes of the response.
    """
    flow, statuses = provider.async_auth_flow(probe), []
    try:
        async with sdk.httpx.AsyncClient(timeout=_SECONDS) as client:
            request = await anext(flow)
            while request is not probe or challenge:
                response = await client.send(request, stream=request is probe)
                if request is probe and challenge:
                    await response.aclose()
                    response, challenge = challenge(response), None
                statuses.append(response.status_code)
                request = await flow.asend(response)
    finally:
        await flow.aclose()
    return statuses


def _probe(url: str) -> Any:
    headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}
    return sdk.httpx.Request("POST", url, headers=headers, json={"jsonrpc": "2.0", "id": 0, "method": "ping"})


def _challenge(response: Any, scope: str | None) -> Any:
    """A 401 in any case, since some servers ask for a login only when a tool is called. The first scope in it wins."""
    theirs = response.headers.get("www-authenticate", "Bearer")
    header = f'Bearer scope="{scope}", {theirs.partition(" ")[2]}' if scope else theirs
    return sdk.httpx.Response(401, headers={"WWW-Authenticate": header}, request=response.request)


@asynccontextmanager
async def _locked(url: str) -> AsyncIterator[None]:
    """Processes take turns, since a server may end the login when one refresh token is used twice."""
    lock = FileLock(logins.path_of(url).with_suffix(".lock"), mode=0o600)
    while True:
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
        await asyncio.sleep(_LOCK_POLL)
    try:
        yield
    finally:
        lock.release()


def _plain(model: Any) -> dict[str, Any]:
    return model.model_dump(mode="json", exclude_none=True)  # type: ignore[no-any-return]
