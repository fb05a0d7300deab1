"""An MCP server that is also its own authorisation server, built with the SDK. Its user agrees to everything."""

import secrets
import socket
import time
import warnings
from contextlib import contextmanager

from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings
from mcp.shared.auth import OAuthToken
from starlette.responses import PlainTextResponse
from support.http_servers import running
from support.mcp_sdk_server import build


class Authority:
    """A refresh token works once. `grants` lists each time that tokens were issued."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.grants, self.agrees, self.is_down = [], True, False

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if not self.agrees:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code = secrets.token_hex()
        asked = params.model_dump(exclude={"state"}) | {"scopes": params.scopes or []}
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 60, **asked
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue("code", client, authorization_code.scopes)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return self._issue("refresh", client, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, grant, client, scopes):
        self.grants.append(grant)
        access, refresh, about = secrets.token_hex(), secrets.token_hex(), {"client_id": client.client_id}
        self.access[access] = AccessToken(token=access, scopes=scopes, **about)
        self.refresh[refresh] = RefreshToken(token=refresh, scopes=scopes, **about)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600, scope=" ".join(scopes))


@contextmanager
def protected(registers=True):
    """Yields the authority, with the server's `url` and the `calls` that it ran."""
    listener, authority = socket.create_server(("127.0.0.1", 0)), Authority()
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    authority.url, authority.calls = f"{origin}/mcp", []
    with warnings.catch_warnings(action="ignore"):  # Later releases want to be told whether to check the audience.
        settings = AuthSettings(
            issuer_url=origin,
            resource_server_url=authority.url,
            required_scopes=["read"],
            client_registration_options={"enabled": registers, "valid_scopes": ["read", "write"]},
            revocation_options={"enabled": True},
        )
        inner = build(authority.calls, [], auth=settings, auth_server_provider=authority).streamable_http_app()

    async def app(scope, receive, send):
        is_down = authority.is_down and scope.get("path") == "/token"
        await (PlainTextResponse("later", 503) if is_down else inner)(scope, receive, send)

    with running(app, listener):
        yield authority
