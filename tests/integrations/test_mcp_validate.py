"""`codemode validate` on the mcpServers block."""

import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from codemode import ConfigError
from codemode.cli import main


@pytest.fixture
def validate(monkeypatch):
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")  # As the command does, but undone afterwards.

    def validate(entry, name="codemode.yaml", **other_keys):
        Path(name).write_text(json.dumps({"mcpServers": {"git": entry}, **other_keys}))
        options = [] if name == "codemode.yaml" else ["--config", name]
        return CliRunner().invoke(main, ["validate", *options], catch_exceptions=False)

    return validate


@pytest.mark.parametrize(
    ("entry", "exit_code", "words"),
    [
        ({"comand": "git"}, 1, "did you mean 'command'?"),
        ({"command": "${NOT_SET_ANYWHERE}"}, 1, "NOT_SET_ANYWHERE isn't set"),
        ({"command": "git", "requires_approval": "commit"}, 1, "such as ['commit']"),
        ({"command": "absent-server"}, 0, "no program 'absent-server'; install it"),
        ({"command": "npx -y server"}, 0, "list its arguments apart"),
        ({"command": sys.executable, "cwd": "absent"}, 0, "there is no directory"),
    ],
)
def test_it_names_what_is_wrong_with_a_server(validate, entry, exit_code, words):
    result = validate(entry)
    assert result.exit_code == exit_code and words in result.output


def test_it_lists_a_clients_servers_without_starting_them_or_showing_their_keys(validate):
    entry = {"command": sys.executable, "args": ["-c", "open('started', 'w')", "s3cret"], "env": {"KEY": "s3cret"}}
    result = validate(entry, "desktop.json", globalShortcut="Ctrl+Space")
    assert result.exit_code == 0 and "mcpServers.git" in result.output
    assert "s3cret" not in result.output and "MCP server" not in result.output and not Path("started").exists()


def test_starting_a_missing_program_gives_the_same_remedy(registry):
    with pytest.raises(ConfigError, match="list its arguments apart"):
        registry.add_mcp_server("git", "absent-server --verbose")
