"""An MCP server as people write one with the official SDK, of either release, served from a thread on loopback."""

import asyncio
import json
import socket
from contextlib import contextmanager

from pydantic import BaseModel
from starlette.responses import PlainTextResponse
from support.http_servers import running

try:
    from mcp.server.mcpserver import MCPServer
except ImportError:
    from mcp.server.fastmcp import FastMCP as MCPServer


class Room(BaseModel):
    name: str
    seats: int


def build(calls):
    server = MCPServer("rooms", log_level="CRITICAL")

    @server.tool()
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        calls.append("add")
        return a + b

    @server.tool()
    def room() -> Room:
        return Room(name="Oak", seats=4)

    @server.tool()
    def rooms() -> list[Room]:
        return [room()]

    @server.tool()
    def as_text() -> str:
        return json.dumps({"seats": 4})

    @server.tool()
    async def hang() -> None:
        calls.append("hang")
        await asyncio.sleep(100)

    return server


@contextmanager
def serving(calls, port=0, token=None, transport="http", not_found=404):
    """Yields the URL. Leaving the block drops every connection, as a crash would."""
    inner = build(calls).streamable_http_app() if transport == "http" else build(calls).sse_app()

    async def app(scope, receive, send):
        if token and scope["type"] == "http" and (b"authorization", f"Bearer {token}".encode()) not in scope["headers"]:
            return await PlainTextResponse("no", 401)(scope, receive, send)

        async def send_with_status(message):
            await send(message | {"status": not_found} if message.get("status") == 404 else message)

        return await inner(scope, receive, send_with_status)

    with running(app, socket.create_server(("127.0.0.1", port))) as origin:
        yield f"{origin}/{'mcp' if transport == 'http' else 'sse'}"
