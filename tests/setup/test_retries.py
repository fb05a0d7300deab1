"""Retries of a run that hasn't called a tool, and draining."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.server import Doorman, Sidecar, wait_until

from codemode import ClientConfig, ExecutorConnectionError, ExecutorOverloadedError
from codemode.runs.retry import Backoff


def delays_ms(time_left=1e9, **settings):
    backoff = Backoff(ClientConfig(**settings))
    return [1000 * delay for delay in iter(lambda: backoff.delay(time_left), None)]


@pytest.fixture
def down():
    with Doorman() as relay:
        yield relay.url


@pytest.fixture
def gate(registry):
    """The tool `wait` returns when the test says so."""

    class Gate(threading.Event):
        calls = 0

    def wait():
        gate.calls += 1
        return gate.wait(30)

    gate = Gate()
    registry.register(wait)
    yield gate
    gate.set()


def test_delays_double_from_the_base_up_to_the_maximum():
    delays = delays_ms(retry_max_attempts=8, retry_backoff_base_ms=30, retry_backoff_max_ms=500)
    for delay, ceiling in zip(delays, [30, 60, 120, 240, 480, 500, 500], strict=True):
        assert ceiling / 2 <= delay <= ceiling


def test_clients_that_fail_together_do_not_retry_together():
    assert len({delays_ms(retry_max_attempts=2)[0] for _ in range(10)}) == 10


def test_no_delay_reaches_past_the_deadline():
    assert len(delays_ms(time_left=1, retry_max_attempts=50, retry_backoff_base_ms=500, retry_backoff_max_ms=9999)) == 2


@pytest.mark.parametrize(
    ("settings", "retries"),
    [({}, 4), ({"retry_max_attempts": 3}, 2), ({"retry_max_attempts": 1}, 0), ({"retry_enabled": False}, 0)],
)
def test_the_settings_give_the_number_of_attempts(down, connect, client_log, settings, retries):
    with pytest.raises(ExecutorConnectionError):
        connect(executor_url=down, retry_backoff_base_ms=1, **settings).run("1")
    assert len(client_log("run_retried")) == retries


def test_a_run_really_waits_between_attempts(down, connect):
    began = time.monotonic()
    with pytest.raises(ExecutorConnectionError):
        connect(executor_url=down, retry_max_attempts=3, retry_backoff_base_ms=200).run("1")
    assert time.monotonic() - began >= 0.1 + 0.2


@pytest.mark.parametrize(("settings", "timeout"), [({}, 0.3), ({"executor_timeout": 0.3}, None)])
def test_retries_end_with_the_runs_timeout_or_else_executor_timeout(down, connect, client_log, settings, timeout):
    client = connect(executor_url=down, retry_max_attempts=10**6, retry_backoff_max_ms=100, **settings)
    with pytest.raises(ExecutorConnectionError):
        client.run("1", timeout=timeout)
    assert len(client_log("run_retried")) <= 0.3 / 0.05


def test_a_script_that_fails_is_not_retried(keyed, connect, client_log):
    assert connect(**keyed.client_settings).run("1 / 0").error.type == "ZeroDivisionError"
    assert not client_log("run_retried")


def test_a_run_waits_for_an_executor_that_is_coming_back(connect, client_log):
    with Sidecar() as sidecar, ThreadPoolExecutor() as threads:
        client = connect(**sidecar.client_settings, retry_max_attempts=1000, retry_backoff_max_ms=100)
        sidecar.kill()
        run = threads.submit(client.run, "6 * 7", correlation_id="patient")
        wait_until(lambda: client_log("run_retried"))
        sidecar.restart()
        assert run.result().value == 42
        assert {line["correlation_id"] for line in client_log("run_retried")} == {"patient"}


def test_a_full_executor_is_retried(connect, client_log, gate):
    with Sidecar(max_concurrent_runs=1, max_queued_runs=0) as sidecar, ThreadPoolExecutor() as threads:
        client = connect(**sidecar.client_settings, retry_max_attempts=1000, retry_backoff_max_ms=100)
        first = threads.submit(client.run, "tools.wait()")
        wait_until(lambda: gate.calls)
        with pytest.raises(ExecutorOverloadedError):
            connect(**sidecar.client_settings, retry_enabled=False).run("2")
        second = threads.submit(client.run, "2")
        wait_until(lambda: client_log("run_retried"))
        gate.set()
        assert (first.result().value, second.result().value) == (True, 2)


def test_a_run_cut_off_during_a_call_says_so_and_does_not_repeat_it(connect, gate):
    with Sidecar() as sidecar, ThreadPoolExecutor() as threads:
        run = threads.submit(connect(**sidecar.client_settings, retry_enabled=False).run, "tools.wait()")
        wait_until(lambda: gate.calls)
        sidecar.kill()
        result = run.result()
    assert (result.status, result.error.type) == ("crashed", "ExecutorLost")
    assert [call.status for call in result.tool_calls] == ["unknown"] and gate.calls == 1
    assert "it may have taken effect" in result.text


@pytest.mark.parametrize("unix", [False, True])
def test_sigterm_lets_running_scripts_finish_and_refuses_new_ones_as_retryable(connect, gate, unix):
    with Sidecar(unix=unix, max_concurrent_runs=2) as sidecar, ThreadPoolExecutor() as threads:
        client = connect(**sidecar.client_settings, retry_enabled=False)
        running = threads.submit(client.run, "tools.wait(); tools.wait(); 'finished'")
        wait_until(lambda: gate.calls)
        assert client.execute("'leaves a stream open'") and client.health_check()
        sidecar.terminate()
        for late in (client, connect(**sidecar.client_settings, retry_enabled=False)):
            with pytest.raises(ExecutorConnectionError, match="shutting down"):
                late.run("tools.wait()")
            assert not late.health_check()
        assert sidecar.process.poll() is None
        gate.set()
        assert running.result().value == "finished" and gate.calls == 2
        assert sidecar.wait() == 0
        assert not list(sidecar.directory.glob("codemode-*"))


def test_a_run_refused_by_a_draining_executor_goes_to_its_successor(connect, gate, client_log):
    with Sidecar(max_concurrent_runs=2) as sidecar, ThreadPoolExecutor() as threads:
        client = connect(**sidecar.client_settings, retry_max_attempts=1000, retry_backoff_max_ms=100)
        running = threads.submit(client.run, "tools.wait()")
        wait_until(lambda: gate.calls)
        sidecar.terminate()
        late = threads.submit(client.run, "'late'")
        wait_until(lambda: client_log("run_retried"))
        gate.set()
        assert sidecar.wait() == 0
        sidecar.restart()
        assert (running.result().value, late.result().value, gate.calls) == (True, "late", 1)


def test_an_idle_session_does_not_hold_up_a_drain(connect):
    with Sidecar() as sidecar, connect(**sidecar.client_settings).session() as session:
        session.run("x = 1")
        sidecar.terminate()
        assert sidecar.wait() == 0
        assert session.run("x").session_lost
