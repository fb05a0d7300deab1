"""`codemode mcp login` and `codemode mcp logout`."""

import secrets
import threading
import webbrowser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Empty, SimpleQueue
from urllib.parse import parse_qsl, urlsplit

import click

from codemode._util import threads
from codemode._util.extras import require
from codemode.cli.options import config_option
from codemode.errors import ConfigError

_MINUTES = 5
_url_option = click.option("--url", help="The server's URL, if no config file or earlier login names it.")


@click.command("login", short_help="Log in to an MCP server with OAuth.")
@click.argument("name")
@config_option
@_url_option
@click.option("--scope", help="The scopes to ask for, with spaces between.  [default: those that the server names]")
@click.option("--client-id", help="A client that you registered, for a server that doesn't register clients itself.")
@click.option(
    "--client-secret", envvar="CODEMODE_MCP_CLIENT_SECRET", help="Its secret.  [default: CODEMODE_MCP_CLIENT_SECRET]"
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="Of http://127.0.0.1:PORT/callback.  [default: a free one]"
)
@click.option("--no-browser", is_flag=True, help="Only print the page to open.")
def login(
    name: str,
    config: Path | None,
    url: str | None,
    scope: str | None,
    client_id: str | None,
    client_secret: str | None,
    port: int,
    no_browser: bool,
) -> None:
    """Log in to the MCP server NAME in a browser, and keep the tokens for `auth: oauth`."""
    require("mcp", "codemode.sources.mcp.oauth")
    from codemode.sources import loop
    from codemode.sources.mcp import logins, oauth

    url = _url_of(name, config, url)
    try:
        callback = _Callback(port)
    except OSError as error:
        raise click.ClickException(f"can't listen on port {port}: {error.strerror}") from None

    async def authorise(page: str) -> dict[str, str]:
        if urlsplit(page).scheme not in ("http", "https"):  # The browser would hand it to some other program.
            raise ConfigError("the server's login page isn't a web page")
        callback.state = dict(parse_qsl(urlsplit(page).query))["state"]
        click.echo(f"Open this page to log in: {page}", err=True)
        if not no_browser:
            threads.spawn(lambda: webbrowser.open(page))  # A browser in the terminal blocks until it is closed.
        try:
            return await threads.in_thread(lambda: callback.answers.get(timeout=_MINUTES * 60))
        except Empty:
            raise ConfigError(f"nobody logged in within {_MINUTES} minutes") from None

    with callback:
        threading.Thread(target=callback.serve_forever, args=(0.05,), daemon=True).start()
        redirect_uri = f"http://127.0.0.1:{callback.server_port}/callback"
        options = {"client_id": client_id, "client_secret": client_secret, "scope": scope}
        try:
            loop.submit(oauth.log_in(name, url, redirect_uri, authorise, **options)).result()
        finally:
            callback.shutdown()
    click.echo(f"Logged in to {name}. The tokens are in {logins.path_of(url)}")


@click.command("logout", short_help="Forget the login to an MCP server.")
@click.argument("name")
@config_option
@_url_option
def logout(name: str, config: Path | None, url: str | None) -> None:
    """Delete the tokens for the MCP server NAME, and ask the server to revoke them."""
    require("mcp", "codemode.sources.mcp.oauth")
    from codemode.sources import loop
    from codemode.sources.mcp import logins, oauth

    if not logins.path_of(url := _url_of(name, config, url)).exists():
        click.echo(f"There is no login to {name}.")
    elif loop.submit(oauth.log_out(url)).result():
        click.echo(f"Logged out of {name}.")
    else:
        click.echo(f"Logged out of {name}. The server didn't revoke the tokens, so copies of them still work.")


def _url_of(name: str, config: Path | None, url: str | None) -> str:
    from codemode.sources.mcp import definitions, logins
    from executor_sidecar.settings.loading import DEFAULT_FILE

    if url:
        return str(definitions.Definition.checked("--url", url=url).url)
    path = config or Path(DEFAULT_FILE)
    if server := (definitions.read(path) if config or path.exists() else {}).get(name):
        if server.auth != "oauth":
            raise ConfigError(f"{path}: MCP server {name!r} uses a login only with a url and the line `auth: oauth`")
        return str(server.url)
    if earlier := logins.url_named(name):
        return earlier
    raise ConfigError(f"{path} lists no MCP server {name!r}, and there is no login to one; give its --url")


class _Callback(ThreadingHTTPServer):
    """Where the browser comes back to. Only a request with this login's state counts."""

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Page)
        self.state = secrets.token_urlsafe()
        self.answers: SimpleQueue[dict[str, str]] = SimpleQueue()


class _Page(BaseHTTPRequestHandler):
    server: _Callback

    def do_GET(self) -> None:
        query = dict(parse_qsl(urlsplit(self.path).query))
        if not secrets.compare_digest(query.get("state", "").encode(), self.server.state.encode()):
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(b"You can close this page, and go back to the terminal.")
        self.server.answers.put(query)

    def log_message(self, format: str, *args: object) -> None:
        """The request's line holds the code."""
