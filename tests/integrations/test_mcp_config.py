"""The mcpServers block, in codemode.yaml and in the files of MCP clients."""

import json
from pathlib import Path

import pytest
import yaml
from support.mcp_client import PLAIN_SERVER

from codemode import Codemode, ConfigError
from codemode.sources.mcp import definitions

PLAIN = {"command": PLAIN_SERVER[0], "args": PLAIN_SERVER[1:]}


def write(servers, name="codemode.yaml"):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text((json.dumps if name.endswith(".json") else yaml.safe_dump)({"mcpServers": servers}))
    return path


def surroundings(client):
    return client.registry.get_tool("plain.surroundings")()


def test_a_configured_client_has_the_servers_until_it_is_closed():
    write({"plain": PLAIN, "off": {"command": "absent", "disabled": True}})
    assert Codemode().registry.list_tools() == []
    with Codemode.from_env() as client:
        running = client.run("tools['plain.pid']()['pid']").value
        assert Path(f"/proc/{running}").exists()
    assert not Path(f"/proc/{running}").exists()


def test_clients_of_one_registry_share_a_server_until_the_last_is_closed(registry):
    write({"plain": PLAIN})
    with Codemode.from_env(registry):
        running = registry.get_tool("plain.pid")()
        Codemode.from_env(registry).close()
        assert registry.get_tool("plain.pid")() == running
    assert registry.list_tools() == []


def test_configured_servers_do_not_widen_a_view(registry):
    write({"plain": PLAIN})
    with Codemode.from_env(registry.scoped(["plain.pid"])) as client:
        assert client.registry.list_tools() == ["plain.pid"]


def test_a_server_starts_beside_the_file_with_only_the_variables_named(monkeypatch, tmp_path):
    monkeypatch.setenv("SECRET", "of the host")
    monkeypatch.setenv("TOKEN", "a ${b} $c")
    env = {"A": "${TOKEN}", "B": "${env:IN_FILE}", "C": "${ABSENT:-fallback}", "D": 8080, "E": "pa$$word"}
    path = write({"plain": PLAIN | {"env": env}}, "app/codemode.yaml")
    path.with_name(".env").write_text("IN_FILE=beside\n")
    with Codemode.from_config(path) as client:
        seen = surroundings(client)
    assert [seen["env"][name] for name in env] == ["a ${b} $c", "beside", "fallback", "8080", "pa$$word"]
    assert "SECRET" not in seen["env"]
    assert seen["cwd"] == str(tmp_path / "app")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("key", ["mcpServers", "servers"])
def test_a_clients_json_file_works_as_it_was_saved(key, encoding):
    entry = PLAIN | {"type": "stdio", "args": [*PLAIN["args"], "é 😀"], "env": {}, "autoApprove": [], "timeout": 60}
    saved = json.dumps({"globalShortcut": "", key: {"plain": entry}}, indent="\t").replace("\n", "\r\n")
    Path("client.json").write_bytes(saved.encode(encoding))
    with Codemode.from_config("client.json") as client:
        assert surroundings(client)["args"] == ["é 😀"]


def test_a_clients_file_may_be_named_by_the_config_or_given_to_the_registry(registry):
    write({"plain": PLAIN}, "app/mcp.json")
    assert definitions.read(write("app/mcp.json")).keys() == {"plain"}
    (server,) = registry.add_mcp_servers("app/mcp.json")
    with server:
        assert "plain.echo" in registry


def test_clients_names_for_a_url_are_understood():
    url = "http://127.0.0.1/mcp"
    listed = {"a": {"serverUrl": url}, "b": {"httpUrl": url}, "c": {"url": url, "type": "streamableHttp"}}
    assert [found.url for found in definitions.read(write(listed, "mcp.json")).values()] == [url] * 3


def test_a_file_that_lists_codemode_itself_does_not_start_it_again(monkeypatch):
    own = {"command": "codemode", "args": ["mcp", "--config", str(Path("mcp.json").absolute())]}
    path = write({"codemode": own, "plain": PLAIN}, "mcp.json")
    (only,) = definitions.read(path).values()
    for name, value in only.env.items():  # Nor does a server that reads the file in a way of its own.
        monkeypatch.setenv(name, value)
    assert definitions.read(path) == {}


def test_when_one_server_fails_the_others_are_closed(registry):
    write({"a": PLAIN, "b": {"command": "no-such-server"}, "c": PLAIN})
    with pytest.raises(ConfigError, match="MCP server 'b'"):
        Codemode.from_env(registry)
    assert registry.list_tools() == []


@pytest.mark.parametrize(
    ("servers", "cause"),
    [
        (["a"], "servers by name"),
        ("absent.json", "can't read .*absent.json"),
        ({"a": None}, "'a': it needs a command or a url"),
        ({"a": {"comand": "x"}}, "unknown key 'comand'; did you mean 'command'"),
        ({"a": PLAIN | {"excludeTools": ["crash"]}}, "unknown key 'excludeTools'"),
        ({"a": PLAIN | {"enabled": "false"}}, "without quotes"),
        ({"a": PLAIN | {"args": "-v"}}, "args is a list"),
        ({"a": PLAIN | {"env": {"A": "${NEVER_SET}"}}}, "NEVER_SET isn't set"),
        ({"a": PLAIN | {"env": ["A=1"]}}, "env: "),
        ({"a": PLAIN | {"type": "http"}}, "takes a url"),
        ({"a": {"url": "http://127.0.0.1/", "headers": {"A": "b\nC: d"}}}, "on one line"),
    ],
)
def test_a_faulty_block_is_refused_with_its_cause(servers, cause):
    with pytest.raises(ConfigError, match=cause):
        Codemode.from_config(write(servers))


@pytest.mark.parametrize(
    ("content", "cause"), [('{\n"mcpServers": {},\n}', "trailing comma.*line"), ('{"mcpservers": {}}', "no mcpServers")]
)
def test_a_faulty_json_file_is_refused_with_its_cause(content, cause):
    Path("mcp.json").write_text(content)
    with pytest.raises(ConfigError, match=cause):
        Codemode.from_config("mcp.json")


def test_vs_codes_folder_is_filled_in_and_its_inputs_are_named_for_what_they_are(tmp_path):
    path = write({"plain": {"command": "serve", "args": ["${workspaceFolder}${/}data"]}}, ".vscode/mcp.json")
    assert definitions.read(path)["plain"].command == ["serve", str(tmp_path / "data")]
    write({"plain": {"command": "serve", "env": {"KEY": "${input:api-key}"}}}, ".vscode/mcp.json")
    with pytest.raises(ConfigError, match=r"\$\{input:api-key\} is a value that VS Code asks its user for"):
        definitions.read(path)
