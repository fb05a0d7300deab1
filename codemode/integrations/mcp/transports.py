"""Serving MCP over stdio, and over streamable HTTP."""

import hmac
import ipaddress
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TextIO

import anyio
from mcp.server.stdio import stdio_server


async def serve_stdio(server: Any, stdin: TextIO, stdout: TextIO) -> None:
    """Serve one client until it closes the input."""
    async with stdio_server(anyio.wrap_file(stdin), anyio.wrap_file(stdout)) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def serve_http(server: Any, listener: socket.socket, token: str | None) -> None:
    """Serve at /mcp until the process is told to stop."""
    import uvicorn
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
    from mcp.server.transport_security import TransportSecuritySettings
    from starlette.applications import Starlette
    from starlette.datastructures import Headers
    from starlette.responses import PlainTextResponse
    from starlette.routing import Route

    # Without a token, any web page could reach loopback through the user's browser, under a name of its own.
    address = ipaddress.ip_address(listener.getsockname()[0])
    hosts = [f"{host}:*" for host in ("localhost", f"[{address}]" if address.version == 6 else address)]
    security = TransportSecuritySettings(
        enable_dns_rebinding_protection=not token, allowed_hosts=hosts, allowed_origins=[f"http://{h}" for h in hosts]
    )
    manager = StreamableHTTPSessionManager(server, security_settings=security)

    class Endpoint:
        async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            if token and not (scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), token.encode())):
                refusal = PlainTextResponse("send Authorization: Bearer <token>", 401, {"WWW-Authenticate": "Bearer"})
                await refusal(scope, receive, send)
            else:
                await manager.handle_request(scope, receive, send)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with manager.run():
            yield

    app = Starlette(routes=[Route("/mcp", Endpoint())], lifespan=lifespan)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=3)).run([listener])
