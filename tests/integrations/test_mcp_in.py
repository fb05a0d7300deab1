"""MCP servers' tools in the registry. tests/packaging runs this file under the SDK's other release too."""

import asyncio
import base64
import gc
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.mcp_client import PLAIN_SERVER, ledger, text
from support.mcp_sdk_server import serving
from support.waiting import wait_until

from codemode import ComponentAlreadyExistsError, ComponentRegistry, ConfigError, InputError
from codemode.sources.mcp import link


def pid(client):
    return client.run("tools['plain.pid']()['pid']").value


def is_gone(pid):
    return not Path(f"/proc/{pid}").exists()


def test_every_page_of_tools_is_registered_under_the_servers_name(add, registry, client):
    server = add()
    assert len(server.tools) == 8
    assert registry.list_tools() == server.tools
    assert client.run("tools['__schema__'](name='plain.refuse')['description']").value == "The refuse tool."


def test_one_connection_serves_every_run_and_loop(add, client):
    add()
    assert pid(client) == pid(client) == asyncio.run(client.run_async("tools['plain.pid']()['pid']")).value
    assert ledger().count("started") == 1


def test_calls_overlap_on_one_connection(add, client):
    add()
    result = client.run("tools['plain.sleep'].map([{'seconds': 0.5, 'n': n} for n in range(40)])", timeout=15)
    assert [reply["n"] for reply in result.value] == list(range(40))


def test_results_arrive_as_plain_values(add, client):
    add()
    png = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"\x89PNG").decode()}
    resource = {"type": "resource", "resource": {"uri": "file:///a.txt", "text": "hello"}}
    cases = [
        ({"content": [text("ignored")], "structuredContent": {"a": None}}, {"a": None}),
        ({"content": [], "structuredContent": {"result": 1}}, {"result": 1}),
        ({"content": [text('\n{"a": [1]}')]}, {"a": [1]}),
        ({"content": [text("[1] first")]}, "[1] first"),
        ({"content": [text("1e5")]}, "1e5"),
        ({"content": [text("[1]"), text("b")]}, [[1], "b"]),
        ({"content": []}, None),
        ({"content": [png]}, png | {"data": b"\x89PNG"}),
        ({"content": [resource]}, {"type": "resource", "uri": "file:///a.txt", "text": "hello"}),
    ]
    result = client.run("[tools['plain.reply'](result=one) for one in sent]", inputs={"sent": [c[0] for c in cases]})
    assert result.value == [case[1] for case in cases]


def test_arguments_travel_as_json_under_any_name(add, client):
    add()
    code = "import datetime\ntools['plain.echo'](**{'self': None, 'from': datetime.date(2030, 5, 1), 'é': (1, 2)})"
    assert client.run(code).value == {"self": None, "from": "2030-05-01", "é": [1, 2]}


def test_text_that_json_cannot_carry_harms_only_its_own_call(add, client):
    add()
    before = pid(client)
    assert "nothing ran" in client.run("tools['plain.echo'](a=chr(0xd800))").text
    assert pid(client) == before


def test_arguments_are_validated_before_they_are_sent(add, client):
    add()
    assert "seconds" in client.run("tools['plain.sleep'](seconds='long')").error.message
    assert ledger() == ["started"]


def test_errors_reach_the_script_and_keep_the_connection(add, client):
    add()
    failure = {"content": [text("no such room")], "isError": True}
    assert "no such room" in client.run("tools['plain.reply'](result=r)", inputs={"r": failure}).error.message
    assert "not today" in client.run("tools['plain.refuse']()").error.message
    assert pid(client) and ledger().count("started") == 1


def test_a_call_that_the_server_died_in_is_not_repeated(add, client):
    add()
    assert "may have taken effect" in client.run("tools['plain.crash']()").error.message
    assert pid(client)
    assert ledger() == ["started", "crash", "started", "pid"]


def test_the_call_right_after_a_death_reaches_a_new_server(add, client):
    add()
    code = "try:\n    tools['plain.crash']()\nexcept ToolError:\n    result = tools['plain.pid']()['pid'] > 0"
    assert [client.run(code).text for _ in range(3)] == ["true"] * 3


def test_a_server_that_died_while_idle_is_started_once_and_costs_no_call(add, client):
    server = add()
    os.kill(pid(client), signal.SIGKILL)
    wait_until(lambda: not server._pools[os.getpid()]._links[frozenset()].usable)
    assert client.run("len({r['pid'] for r in tools['plain.pid'].map([{}] * 10)})").value == 1
    assert ledger().count("started") == 2


def test_a_call_has_a_time_limit(add, client):
    add(call_timeout=0.1)
    assert "no answer in 0.1 s (call_timeout)" in client.run("tools['plain.sleep'](seconds=60)").error.message


def test_the_registry_follows_a_changed_list(add, registry, client):
    add()
    client.run("tools['plain.grow']()")
    wait_until(lambda: "plain.grown" in registry and "plain.grow" not in registry)
    assert client.run("tools['plain.grown'](a=1)").value == {"a": 1}


def test_chosen_tools_need_approval(add, client):
    add(requires_approval=["echo"])
    paused = client.run("tools['plain.pid']()\ntools['plain.echo'](a=1)")
    assert ledger() == ["started", "pid"]
    assert client.resume(paused.continuation, approve=[paused.pending[0].id]).value == {"a": 1}
    assert ledger() == ["started", "pid", "echo"]


def test_close_ends_the_process_and_removes_its_tools(add, registry, client):
    with add():
        running = pid(client)
    assert is_gone(running)
    assert registry.list_tools() == []


def test_a_server_ends_with_its_registry():
    registry = ComponentRegistry()
    registry.add_mcp_server("plain", PLAIN_SERVER)
    running = registry.get_tool("plain.pid")()["pid"]
    del registry
    wait_until(lambda: gc.collect() >= 0 and is_gone(running))


def test_a_forked_child_gets_its_own_server_and_each_ends_at_exit():
    program = f"""
import os, sys
from codemode import ComponentRegistry
registry = ComponentRegistry()
registry.add_mcp_server("plain", {PLAIN_SERVER!r})
ask = lambda: print(registry.get_tool("plain.pid")()["pid"], flush=True)
ask()
if os.fork():
    os.wait()
ask()
"""
    done = subprocess.run([sys.executable, "-W", "ignore", "-c", program], capture_output=True, text=True, check=True)
    before, child, after = done.stdout.split()
    assert before == after != child
    assert is_gone(before) and is_gone(child)
    assert done.stderr == ""


def test_adding_a_server_again_does_nothing_unless_it_differs(add):
    assert add() is add()
    with pytest.raises(ComponentAlreadyExistsError, match="different MCP server"):
        add(command=[*PLAIN_SERVER, "other"])


def test_a_clash_of_names_adds_nothing(add, registry):
    registry.register_tool("plain.pid", os.getpid)
    with pytest.raises(ComponentAlreadyExistsError, match=r"plain\.pid"):
        add()
    assert registry.list_tools() == ["plain.pid"]


def test_a_view_takes_no_server(registry):
    with pytest.raises(InputError, match="read-only"):
        registry.scoped([]).add_mcp_server("plain", PLAIN_SERVER)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "a command or a url"),
        ({"command": []}, "command"),
        ({"command": ["no-such-server"]}, "no-such-server"),
        ({"command": ["false"]}, "exited"),
        ({"command": PLAIN_SERVER, "cwd": "no-such-directory"}, "no-such-directory"),
        ({"command": [*PLAIN_SERVER, "--mute"], "start_timeout": 0.2}, "start_timeout"),
        ({"command": [*PLAIN_SERVER, "--circle"]}, "circle"),
        ({"command": PLAIN_SERVER, "requires_approval": ["eco"]}, "'eco'.*'echo'"),
        ({"command": PLAIN_SERVER, "headers": {"a": "b"}}, "go with a url"),
        ({"url": "localhost/mcp"}, "http://"),
    ],
)
def test_a_server_that_cannot_be_used_is_named_with_the_cause(registry, options, cause):
    with pytest.raises(ConfigError, match=f"MCP server 'x'.*{cause}"):
        registry.add_mcp_server("x", **options)
    assert registry.list_tools() == []


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_an_sdk_server_gives_what_its_functions_returned(add, client, transport):
    with (
        serving([], token="key", transport=transport) as url,
        add("s", url=url, headers={"Authorization": "Bearer key"}, transport=transport),
    ):
        result = client.run("tools['s.add'](1, 2), tools['s.room'](), tools['s.rooms'](), tools['s.as_text']()")
        assert result.value == (3, {"name": "Oak", "seats": 4}, [{"name": "Oak", "seats": 4}], {"seats": 4})
        assert "-> int" in client.describe_tools(["s.add"])
        assert "seats: int" in client.describe_tools(["s.rooms"])


def test_a_refused_key_is_reported_without_the_url(add):
    with serving([], token="key") as url, pytest.raises(ConfigError, match="HTTP 401") as refusal:
        add(url=f"{url}?secret=hunter2")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("not_found", [404, 400])
def test_after_an_http_server_restarts_each_call_is_made_once(add, client, not_found):
    calls = []
    with serving(calls) as url:
        add("s", url=url)
    with serving(calls, urlsplit(url).port, not_found=not_found):
        result = client.run("tools['s.add'].map([{'a': n, 'b': 1} for n in range(8)])")
    assert result.value == list(range(1, 9)), result.text
    assert calls == ["add"] * 8


def test_an_http_call_that_is_cut_off_fails_and_is_not_repeated(add, client, monkeypatch):
    monkeypatch.setattr(link, "_PING_SECONDS", 0.1)
    calls = []
    with ThreadPoolExecutor() as pool:
        with serving(calls) as url:
            add("s", url=url)
            running = pool.submit(client.run, "tools['s.hang']()")
            wait_until(lambda: calls)
        with serving(calls, urlsplit(url).port):
            assert "may have taken effect" in running.result().error.message
            assert client.run("tools['s.add'](1, 2)").value == 3
    assert calls == ["hang", "add"]
