import os

import pytest
from support.frameworks import OFFLINE

os.environ.update(OFFLINE)  # The frameworks read these as they are imported.


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """CrewAI keeps files under the home directory, and `codemode mcp login` its tokens."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture
def add(registry):
    """Adds an MCP server, by default the plain one, and closes it after the test."""
    from support.mcp_client import PLAIN_SERVER

    servers = []

    def add(name="plain", command=PLAIN_SERVER, **options):
        where = {} if "url" in options else {"command": command, "env": {"LEDGER": os.path.abspath("ledger")}}
        servers.append(registry.add_mcp_server(name, **where | options))
        return servers[-1]

    yield add
    for server in servers:
        server.close()
