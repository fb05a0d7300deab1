"""A store outlives its release."""

import shutil
from pathlib import Path

import pytest
from stored import shop

from codemode import current_call
from codemode.record.store import schema

HERE = Path(__file__).parent


@pytest.fixture
def made():
    return []


@pytest.fixture
def shipped():
    return []


@pytest.fixture(params=range(1, schema.current_version() + 1))
def client(request, made, shipped):
    path = Path(shutil.copy(HERE / f"schema-{request.param}.sqlite", "codemode.db")).absolute()
    with shop.connect(path, made, lambda reference: shipped.append((current_call().id, reference))) as client:
        yield client.with_options(tenant="acme")


def test_each_kind_of_record_in_a_stored_store_goes_on(client, made, shipped):
    with client.session(id="chat") as session, client.session(id="fork") as fork:
        history, paused = session.history(), session.paused()
        assert [step.status for step in history] == ["ok", "crashed", "error", "awaiting_approval"]
        marks = history[2].tool_calls[0].arguments["text"]
        assert fork.run("repr(marks), len(stock)").value == (marks, 5000)
        assert client.resume(paused.continuation, approve=[paused.pending[0].id]).value == "paid"
        assert session.run("log.close(); open('log').read(), receipt").value == ("one two", "paid")
    assert made == [marks]

    ended = client.run("open('out', 'w').write('kept'); print(tools.note('once')); {'n': (1, b'x')}", id="ended")
    assert (ended.value, ended.stdout, ended.files) == ({"n": (1, b"x")}, "once\n", {"out": b"kept"})

    noted, ship, _ = client.run(shop.ORDER, id="cut off").tool_calls
    assert (made, shipped) == ([marks, noted.arguments["text"]], [(ship.id, noted.arguments["text"])])
