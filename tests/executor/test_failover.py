"""An executor that dies in the middle of a run neither repeats nor loses a call."""

import os
import signal
import threading
import time

import pytest
from support.frames import assert_same, pandas_frame
from support.processes import load_of
from support.server import Sidecar
from support.waiting import SHORT_LIMIT

SCRIPT = """
import uuid
for n in range(4):
    print(n)
    tools.write(n, uuid.uuid4())
"done"
"""


@pytest.fixture(scope="module")
def replicas():
    with Sidecar() as first, Sidecar(api_key=first.key) as second:
        yield [first, second]


@pytest.fixture
def sidecar(replicas, connect):
    for replica in replicas:
        if not connect(**replica.client_settings).health_check():
            replica.restart()
    return replicas[0]


def ledger_that(registry, at_entry_2):
    ledger = []

    @registry.register
    def write(n, token):
        if n == 2:
            at_entry_2()
            time.sleep(0.2)  # Still in flight when the client learns of the loss.
        ledger.append(n)

    return ledger


def assert_completed_once(client, ledger):
    shown = []
    result = client.run(SCRIPT, on_output=lambda stream, text: shown.append(text))
    assert (result.value, ledger) == ("done", [0, 1, 2, 3]), result.text
    assert result.stdout == "".join(shown) == "0\n1\n2\n3\n"
    assert [call.status for call in result.tool_calls] == ["ok"] * 4


def test_a_run_goes_on_in_a_new_embedded_executor(connect, registry):
    client = connect()
    assert_completed_once(client, ledger_that(registry, lambda: client._connection._executor._process.kill()))


def test_a_second_try_goes_on_in_a_new_executor(connect, registry, sidecar):
    client = connect(**sidecar.client_settings)
    ledger = ledger_that(registry, lambda: (sidecar.kill(), sidecar.restart()))
    failed = client.run(SCRIPT.replace("range(4)", "range(2)") + "1 / 0")
    done = client.run(f"tools['__continue__']({failed.continue_token!r})" + SCRIPT)
    assert (done.value, ledger) == ("done", [0, 1, 2, 3]), done.text
    assert [call.replayed for call in done.tool_calls[1:]] == [True, True, False, False]


def test_frames_survive_the_loss_of_the_executor(connect, registry, sidecar):
    frame, saved = pandas_frame(), []
    registry.register_tool("load", lambda: frame)
    registry.register_tool("save", lambda data: saved.append(data))
    ledger = ledger_that(registry, lambda: (sidecar.kill(), sidecar.restart()))
    code = f"mine = tools.load()\ntools.save(mine){SCRIPT}[mine, given]"
    result = connect(**sidecar.client_settings, keep_frames=True).run(code, inputs={"given": frame})
    assert (ledger, len(saved)) == ([0, 1, 2, 3], 1), result.text
    for arrived in (*saved, *result.value):
        assert_same(arrived, frame)


def test_a_run_goes_on_when_its_executor_is_back(connect, registry, sidecar):
    comeback = threading.Timer(1.5, sidecar.restart)
    ledger = ledger_that(registry, lambda: (sidecar.kill(), comeback.start()))
    assert_completed_once(connect(**sidecar.client_settings, retry_max_attempts=2), ledger)
    comeback.join()


def both(connect, replicas):
    return connect(executor_url=",".join(replica.url for replica in replicas), executor_api_key=replicas[0].key)


def test_a_run_goes_on_in_another_replica(connect, registry, sidecar, replicas):
    probes = {replica: connect(**replica.client_settings)._connection for replica in replicas}

    def kill_the_busy_one():
        next(replica for replica in replicas if probes[replica].describe().load.running).kill()

    assert_completed_once(both(connect, replicas), ledger_that(registry, kill_the_busy_one))


def test_runs_are_spread_over_the_replicas(connect, sidecar, replicas):
    client = both(connect, replicas)
    assert len({client.run("import os; os.getppid()").value for _ in range(50)}) == 2


@pytest.mark.parametrize("settings", [{"retry_enabled": False}, {"max_journal_bytes": 1}, {}], ids=str)
def test_a_run_that_cannot_go_on_says_what_is_known(connect, registry, sidecar, settings):
    ledger = ledger_that(registry, sidecar.kill)
    result = connect(**sidecar.client_settings, **settings).run(SCRIPT, timeout=2)
    assert (result.status, result.error.type) == ("crashed", "ExecutorLost")
    assert [call.arguments["n"] for call in result.tool_calls] == [0, 1, 2]
    assert "write(n=1" in result.text
    assert len(ledger) == len(set(ledger))


def test_a_session_is_never_replayed(connect, registry, sidecar):
    ledger = ledger_that(registry, sidecar.kill)
    result = connect(**sidecar.client_settings).session().run(SCRIPT)
    assert result.session_lost
    assert len(result.tool_calls) == 3
    assert len(ledger) == len(set(ledger))


def test_an_executor_that_falls_silent_is_given_up(connect, registry, sidecar):
    @registry.register
    def freeze():
        sidecar.process.send_signal(signal.SIGSTOP)
        os.waitpid(sidecar.process.pid, os.WUNTRACED)

    result = connect(**sidecar.client_settings, executor_timeout=SHORT_LIMIT, retry_enabled=False).run("tools.freeze()")
    sidecar.kill()
    assert result.error.type == "ExecutorLost"
    assert "executor_timeout" in result.text


def test_with_default_settings_a_run_leaves_a_frozen_replica_within_its_limit(connect, registry, sidecar, replicas):
    client = connect(executor_url=",".join(replica.url for replica in replicas), executor_api_key=sidecar.key)
    frozen = []

    def freeze():
        frozen.extend(replica for replica in replicas if load_of(connect(**replica.client_settings)).running)
        frozen[0].process.send_signal(signal.SIGSTOP)

    ledger = ledger_that(registry, freeze)
    try:
        result = client.run(SCRIPT, timeout=12)
    finally:
        frozen[0].process.send_signal(signal.SIGCONT)
    assert (result.value, ledger) == ("done", [0, 1, 2, 3]), result.text
