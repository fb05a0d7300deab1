"""`codemode mcp`."""

import ipaddress
import os
import signal
import socket
import sys
from pathlib import Path
from typing import TextIO

import click

from codemode.cli.mcp_login import login, logout
from codemode.cli.options import config_option, load_tools, tools_option


@click.group("mcp", invoke_without_command=True, commands=[login, logout])
@config_option
@tools_option
@click.option("--http", is_flag=True, help="Serve streamable HTTP at /mcp, in place of stdio.")
@click.option("--host", help="With --http. Anything but loopback needs a token.  [default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(0, 65535), help="With --http; 0 picks a free one.  [default: 8765]")
@click.option("--token", help="The bearer token that HTTP clients send.  [default: CODEMODE_MCP_TOKEN]")
@click.option("--session", is_flag=True, help="Keep variables and files from script to script. HTTP needs a store.")
def command(
    config: Path | None,
    tool_modules: tuple[str, ...],
    http: bool,
    host: str | None,
    port: int | None,
    token: str | None,
    session: bool,
) -> None:
    """Serve execute and search_tools over MCP, in front of your tools and the config's mcpServers and apis."""
    if (context := click.get_current_context()).invoked_subcommand:
        if any(context.params.values()):
            raise click.UsageError(f"the options of {context.invoked_subcommand} come after it")
        return
    import asyncio

    from codemode._util.extras import require
    from codemode.client import Codemode, settings_in
    from codemode.config import ClientConfig
    from codemode.integrations.runner import Runner
    from codemode.sources.blocks import variables_beside
    from executor_sidecar.settings.loading import DEFAULT_FILE

    if not http and (host or token or port is not None):
        raise click.UsageError("--host, --port and --token go with --http")
    is_stored = session and (settings_in(config) if config else ClientConfig()).store_url is not None
    if http and session and not is_stored:
        raise click.UsageError(
            "with --http, --session needs store_url; without it, clients would share their variables"
        )
    token = token or variables_beside(config or Path(DEFAULT_FILE)).get("CODEMODE_MCP_TOKEN")
    listener = _listen(host or "127.0.0.1", 8765 if port is None else port, token) if http else None
    stdio = None if http else _take_stdio()
    require("mcp", "codemode.integrations.mcp.serving")
    from codemode.integrations.mcp import serving, transports
    from codemode.integrations.mcp.conversations import Conversations

    registry = load_tools(tool_modules)
    with Codemode.from_config(config, registry) if config else Codemode.from_env(registry) as client:
        conversations = Conversations(one_client=not http) if is_stored else None
        server = serving.build_server(Runner(client, None, name="execute", session=session), conversations)
        if stdio:
            # The SDK's read of stdin can't be cancelled. The executor and the servers end when this process does.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            asyncio.run(transports.serve_stdio(server, *stdio))
        elif listener:
            address, port = listener.getsockname()[:2]
            click.echo(f"Serving MCP at http://{f'[{address}]' if ':' in address else address}:{port}/mcp", err=True)
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # So that the client is closed on the way out.
            transports.serve_http(server, listener, token)


def _listen(host: str, port: int, token: str | None) -> socket.socket:
    if token and not (token.isascii() and token.isprintable() and token == token.strip()):
        raise click.UsageError("the token travels in a header: it must be printable ASCII, with no space at its ends")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (token or ipaddress.ip_address(address[0]).is_loopback):
            raise click.UsageError(f"{host} isn't loopback, so anyone could call your tools; set CODEMODE_MCP_TOKEN")
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise click.ClickException(f"can't listen on {host}, port {port}: {error}") from None


def _take_stdio() -> tuple[TextIO, TextIO]:
    """Keep the two streams for the protocol. What a tool prints goes to stderr, and it finds nothing to read."""
    streams = os.fdopen(os.dup(0), encoding="utf-8", errors="replace"), os.fdopen(os.dup(1), "w", encoding="utf-8")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return streams
