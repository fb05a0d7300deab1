"""The official MCP client, of either release, in front of `codemode mcp`."""

import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

CODEMODE_MCP = [sys.executable, "-m", "codemode", "mcp"]
PLAIN_SERVER = [sys.executable, "-IS", str(Path(__file__).with_name("mcp_plain_server.py"))]


@asynccontextmanager
async def over_stdio(*arguments, **options):
    process = StdioServerParameters(command=CODEMODE_MCP[0], args=[*CODEMODE_MCP[1:], *arguments], env=dict(os.environ))
    async with stdio_client(process, sys.__stderr__) as streams, ClientSession(*streams, **options) as session:
        await session.initialize()
        yield session


@asynccontextmanager
async def over_http(url, headers=None, **options):
    async with (
        create_mcp_http_client(headers) as http,
        streamable_http_client(url, http_client=http) as streams,
        ClientSession(*streams[:2], **options) as session,
    ):
        await session.initialize()
        yield session


async def call(session, name, **arguments):
    """The result as it is on the wire, with its first block's text under `text`."""
    result = (await session.call_tool(name, arguments)).model_dump(mode="json", by_alias=True)
    return result | {"text": result["content"][0]["text"]}


def ledger():
    """What the plain server has noted so far."""
    return Path("ledger").read_text().split()


def text(value):
    return {"type": "text", "text": value}
