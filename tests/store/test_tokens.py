"""With a store, the token of a failed run works in any process."""

import subprocess
import sys

import pytest

from codemode import StoreError
from codemode.record.store.store import Store

OTHER_PROCESS = """
import sys
from codemode import ClientConfig, Codemode

with Codemode.from_client_config(ClientConfig(store_url=sys.argv[1])) as client:
    client.registry.register_tool("send", lambda to: print("sent to", to))
    for tenant, user in [("other", "ada"), ("acme", "bo"), ("acme", "ada")]:
        print(client.with_options(tenant=tenant).run(sys.argv[2], context={"user": user}).status)
"""


def down(*arguments):
    raise StoreError("the database is down")


@pytest.fixture
def sent(registry):
    sent = []
    registry.register_tool("send", lambda to: sent.append(to))
    return sent


def test_a_token_works_in_another_process_for_its_own_tenant_and_context(connect, store_url, sent):
    acme = connect(store_url=store_url).with_options(tenant="acme", context={"user": "ada"})
    token = acme.run("tools.send('a')\n1 / 0").continue_token
    script = f"tools['__continue__']({token!r})\ntools.send('a'), tools.send('b')"
    other = subprocess.run([sys.executable, "-c", OTHER_PROCESS, store_url, script], capture_output=True, text=True)
    assert other.stdout.splitlines() == ["error", "error", "sent to b", "ok"], other.stderr
    assert acme.run(script).success
    assert sent == ["a"]


def test_a_store_that_is_down_costs_the_token_and_never_repeats_an_effect(connect, store_url, sent, monkeypatch):
    client = connect(store_url=store_url)
    token = client.run("tools.send('a')\n1 / 0").continue_token
    monkeypatch.setattr(Store, "keep", down)
    monkeypatch.setattr(Store, "recall", down)
    assert "the database is down" in client.run(f"tools['__continue__']({token!r})\ntools.send('a')").error.message
    failed = client.run("tools.send('b')\n1 / 0")
    assert (failed.error.type, failed.continue_token, sent) == ("ZeroDivisionError", None, ["a", "b"])
    assert "don't repeat" in failed.text


def test_clients_that_share_a_store_take_turns_with_a_token(connect, registry, store_url, sent):
    one, other, refused = connect(store_url=store_url), connect(store_url=store_url), []
    registry.register_tool("meanwhile", lambda: refused.append(other.run(script)), read_only=True)
    token = one.run("tools.send('a')\n1 / 0").continue_token
    script = f"tools['__continue__']({token!r})\ntools.send('a'), tools.send('b')\n"
    assert one.run(script + "tools.meanwhile()").success
    assert "still running" in refused[0].error.message
    assert (other.run(script).success, sent) == (True, ["a", "b"])


def test_a_token_stops_working_when_a_try_could_not_add_its_calls(connect, store_url, sent, monkeypatch):
    client = connect(store_url=store_url)
    token = client.run("tools.send('a')\n1 / 0").continue_token
    script = f"tools['__continue__']({token!r})\ntools.send('a'), tools.send('b')\n"
    with monkeypatch.context() as patch:
        patch.setattr(Store, "keep", down)
        assert client.run(script + "1 / 0").continue_token is None
    assert "cut off before its calls were recorded" in client.run(script).error.message
    assert sent == ["a", "b"]
