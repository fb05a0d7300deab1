"""`codemode mcp login`, against the SDK's own server. tests/packaging runs this file under both releases."""

import json
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import pytest
from click.testing import CliRunner
from mcp.shared.auth import OAuthClientInformationFull
from support.oauth_server import protected

from codemode import Codemode, ConfigError
from codemode.cli import main
from codemode.sources.mcp import logins


@pytest.fixture(autouse=True)
def browser(monkeypatch):
    monkeypatch.setattr("webbrowser.open", lambda page: urlopen(page).close())


@pytest.fixture(scope="module")
def shared_authority():
    with protected() as authority:
        yield authority


@pytest.fixture
def authority(shared_authority):
    shared_authority.grants, shared_authority.agrees, shared_authority.is_down = [], True, False
    shared_authority.calls.clear()
    return shared_authority


def mcp(*arguments, ok=True):
    result = CliRunner().invoke(main, ["mcp", *arguments])
    assert (result.exit_code == 0) == ok, result.output
    return result.output


@pytest.fixture
def logged_in(authority, add):
    mcp("login", "docs", "--url", authority.url)
    add("docs", url=authority.url, auth="oauth")
    return logins.path_of(authority.url)


def test_a_login_serves_the_config_file_until_the_logout(authority):
    Path("codemode.yaml").write_text(f"mcpServers:\n  docs:\n    url: {authority.url}\n    auth: oauth\n")
    with pytest.raises(ConfigError, match="codemode mcp login docs"):
        Codemode.from_env()
    printed, path = mcp("login", "docs"), logins.path_of(authority.url)
    token = json.loads(path.read_text())["tokens"]["access_token"]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600 and token not in printed
    with Codemode.from_env() as client:
        assert client.registry.get_tool("docs.add")(a=1, b=2) == 3
        assert token not in client.registry.get_tool("docs.quote")(fail=False)
        assert mcp("logout", "docs") == "Logged out of docs.\n"
        assert not path.exists() and token not in authority.access
        with pytest.raises(ConnectionError, match=r"nothing ran.*codemode mcp login docs"):
            client.registry.get_tool("docs.add")(a=1, b=2)
    assert "no login" in mcp("logout", "docs")


def test_a_token_near_its_end_is_renewed_before_the_call(logged_in, authority, client):
    logged_in.write_text(json.dumps(json.loads(logged_in.read_text()) | {"renew_at": 1}))
    assert client.run("tools.docs.add(1, 2) + tools.docs.add(3, 4)").value == 10
    assert authority.grants == ["code", "refresh"] and stat.S_IMODE(logged_in.stat().st_mode) == 0o600


def test_a_refused_token_is_renewed_once_for_all_who_share_the_file(logged_in, authority, add, client):
    add("twin", url=authority.url, auth="oauth")
    authority.access.clear()
    calls = "[{'a': n, 'b': 1} for n in range(5)]"
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(client.run, [f"tools['{name}.add'].map({calls})" for name in ("docs", "twin")]))
    assert [result.value for result in results] == [[1, 2, 3, 4, 5]] * 2
    assert authority.grants == ["code", "refresh"] and len(authority.calls) == 10


def test_an_expired_login_names_the_command_that_mends_it(logged_in, authority, client):
    authority.access.clear()
    authority.refresh.clear()
    result = client.run("tools.docs.add(1, 2)")
    assert "the login has expired" in result.error.message and result.tool_calls[0].status == "error"
    mcp(*result.error.message.split("`")[1].split()[2:])
    assert client.run("tools.docs.add(1, 2)").value == 3


def test_a_login_survives_an_outage_of_its_authority(logged_in, authority, client):
    authority.access.clear()
    authority.is_down = True
    assert "can't be renewed just now: HTTP 503" in client.run("tools.docs.add(1, 2)").error.message
    authority.is_down = False
    assert client.run("tools.docs.add(1, 2)").value == 3


def test_a_login_that_lacks_a_scope_says_how_to_get_it(authority, add):
    mcp("login", "docs", "--url", authority.url, "--scope", "write")
    with pytest.raises(ConfigError, match=r"lacks a scope.*--scope"):
        add("docs", url=authority.url, auth="oauth")


def test_a_refusal_in_the_browser_stores_nothing(authority):
    authority.agrees = False
    assert "access_denied" in mcp("login", "docs", "--url", authority.url, ok=False)
    assert not logins.path_of(authority.url).exists()
    assert "give its --url" in mcp("login", "docs", ok=False)


def test_a_server_that_registers_no_clients_takes_one_of_the_users(add, client):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with protected(registers=False) as authority:
        assert "--client-id" in mcp("login", "docs", "--url", authority.url, ok=False)
        authority.clients["mine"] = OAuthClientInformationFull(
            client_id="mine",
            client_secret="hush",
            redirect_uris=[f"http://127.0.0.1:{port}/callback"],
            token_endpoint_auth_method="client_secret_post",
            scope="read",
        )
        mcp("login", "docs", "--url", authority.url, "--client-id=mine", "--client-secret=hush", f"--port={port}")
        authority.access.clear()
        with add("docs", url=authority.url, auth="oauth"):
            assert client.run("tools.docs.add(1, 2)").value == 3
    assert authority.grants == ["code", "refresh"]
