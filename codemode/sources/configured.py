"""The sources that a config file lists."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from codemode.sources.mcp import definitions as mcp_definitions
from codemode.sources.openapi import definitions as api_definitions

if TYPE_CHECKING:
    from codemode.registry.view import Shelf
    from codemode.sources.source import Source


def open_all(shelf: Shelf, path: Path) -> list[Source]:
    """Add the file's APIs and MCP servers. If one fails, none is left behind."""
    apis, servers = api_definitions.read(path), mcp_definitions.read(path)
    opened: list[Source] = []
    try:
        if apis:
            from codemode.sources.openapi.adding import add_apis

            opened += add_apis(shelf, apis)
        if servers:
            from codemode.sources.mcp.servers import add_servers

            opened += add_servers(shelf, servers)
    except BaseException:
        for source in opened:
            source.release()
        raise
    return opened
