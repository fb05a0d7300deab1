"""`on_run` hears of each run, step and resume once, however it ends."""

import asyncio
import threading
from contextlib import suppress

import pytest

from codemode import (
    ClientConfig,
    Codemode,
    CodemodeError,
    ComponentRegistry,
    ContinuationError,
    InputError,
    Limits,
    current_context,
)


@pytest.fixture(scope="module")
def audited(config_file):
    """Each test's context is a list, which gets its events."""
    registry = ComponentRegistry()
    registry.register_tool("pay", lambda: None, requires_approval=True)
    registry.register_tool("begun", lambda: current_context().begun.set())
    with Codemode.from_config(config_file, registry, on_run=lambda event: event.context.append(event)) as client:
        yield client


class Events(list):
    def __init__(self):
        self.begun = threading.Event()


@pytest.fixture
def events():
    return Events()


@pytest.fixture
def view(audited, events):
    return audited.with_options(tenant="acme", context=events, limits=Limits(max_memory_bytes=64 << 20))


@pytest.fixture(params=["run", "run_async", "step", "step_async"])
def run(request, view):
    with view.session() as session:
        target = session if "step" in request.param else view
        if request.param.endswith("async"):
            yield lambda *args, **options: asyncio.run(target.run_async(*args, **options))
        else:
            yield target.run


@pytest.mark.parametrize(
    ("status", "code"),
    [
        ("ok", "1"),
        ("error", "1 / 0"),
        ("rejected", "tools.missing()"),
        ("rejected", "import subprocess"),
        ("timeout", "import time; time.sleep(60)"),
        ("out_of_memory", "x = b'x' * (200 << 20)"),
        ("crashed", "import os; os.abort()"),
    ],
)
def test_a_result_is_reported(run, events, status, code):
    result = run(code, timeout=0.1 if status == "timeout" else None)
    [event] = events
    assert (event.code, event.tenant, event.session_id, event.exception) == (code, "acme", None, None)
    assert (event.result is result, result.status) == (True, status)


def test_an_exception_is_reported(run, events):
    with pytest.raises(CodemodeError) as raised:
        run("1", inputs={"not a name": 1})
    assert [(event.result, event.exception, event.tenant) for event in events] == [(None, raised.value, "acme")]


def test_a_bad_filter_is_reported(view, events):
    with pytest.raises(InputError) as raised:
        view.run("1", tool_filter=[print])
    assert [event.exception for event in events] == [raised.value]


@pytest.mark.parametrize("hook", [{"on_run": []}, {"approver": True}, {"middleware": ["audit"]}])
def test_a_hook_that_is_no_function_is_refused_at_once(hook):
    with pytest.raises(InputError, match=next(iter(hook))):
        Codemode(**hook)


def test_a_resume_with_something_other_than_ids_names_those_that_it_takes(view):
    paused = view.run("tools.pay()")
    for mistake in (None, paused.pending[0], paused.pending):
        with pytest.raises(ContinuationError, match=f"those are ..{paused.pending[0].id}"):
            view.resume(paused.continuation, approve=mistake)


def test_a_pause_its_resume_and_each_refused_resume_are_reported(view, events):
    paused = view.run("tools.pay()")
    for continuation in (paused.continuation, paused.continuation, b"damaged"):
        with suppress(CodemodeError):
            view.resume(continuation, approve=[paused.pending[0].id])
    assert [
        (event.code, event.result.status if event.result else type(event.exception).__name__) for event in events
    ] == [
        ("tools.pay()", "awaiting_approval"),
        ("tools.pay()", "ok"),
        ("tools.pay()", "ContinuationError"),
        ("", "ContinuationError"),
    ]


@pytest.mark.parametrize("in_session", [False, True])
def test_a_cancelled_task_is_reported(view, events, in_session):
    async def cancel(target):
        task = asyncio.create_task(target.run_async("tools.begun(); import time; time.sleep(60)"))
        await asyncio.to_thread(events.begun.wait, 30)
        task.cancel()
        await asyncio.wait([task])

    with view.session() as session:
        asyncio.run(cancel(session if in_session else view))
    assert [type(event.exception) for event in events] == [asyncio.CancelledError]


def test_ctrl_c_is_reported(view, events):
    def interrupt(stream, text):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        view.run("print(1, flush=True); import time; time.sleep(60)", on_output=interrupt)
    assert [type(event.exception) for event in events] == [KeyboardInterrupt]


def test_a_closed_session_is_reported(view, events):
    (session := view.session()).close()
    with pytest.raises(CodemodeError):
        session.run("1")
    assert [type(event.exception).__name__ for event in events] == ["SessionClosedError"]


def test_a_client_that_closes_under_a_run_is_reported(connect, registry, events):
    client = connect(on_run=events.append)
    registry.register_tool("close", lambda: threading.Thread(target=client.close).start())
    result = client.run("tools.close(); import time; time.sleep(60)")
    with pytest.raises(CodemodeError):
        client.run("1")
    assert [(event.result, type(event.exception)) for event in events] == [(result, type(None)), (None, CodemodeError)]


def test_an_executor_that_cannot_be_reached_is_reported_once_for_all_attempts(events, tmp_path):
    config = ClientConfig(executor_url=f"unix://{tmp_path}/nobody", api_key="k" * 32, retry_backoff_base_ms=1)
    with Codemode.from_client_config(config, on_run=events.append) as client, pytest.raises(CodemodeError):
        client.run("1")
    assert [type(event.exception).__name__ for event in events] == ["ExecutorConnectionError"]


def test_an_async_hook_that_raises_is_logged_and_the_result_is_kept(connect, caplog):
    async def audit(event):
        await asyncio.sleep(0)
        raise OSError("the audit log is full")

    client = connect(on_run=audit)
    assert client.execute("1") == asyncio.run(client.execute_async("1")) == "1"
    assert caplog.text.count("OSError: the audit log is full") == 2
