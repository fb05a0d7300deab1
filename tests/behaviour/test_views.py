"""A view gives one client's runs a tenant, defaults and lower bounds."""

import asyncio
import logging
import threading
import time

import pytest
from support.waiting import SHORT_LIMIT, wait_until

from codemode import ContinuationError, InputError, Limits, current_context


def test_a_view_shares_its_parents_tools_and_leaves_it_open(client, registry):
    with client.with_options(tenant="acme") as view:
        registry.register_tool("later", lambda: 7)
        assert view.execute("tools.later()") == "7"
    assert client.execute("tools.later()") == "7"


def test_context_and_files_are_defaults(client, registry):
    registry.register_tool("who", current_context)
    view = client.with_options(context="ann", files={"helpers.py": "RATE = 2", "a": "view"})
    code = "import helpers; tools.who(), helpers.RATE, open('a').read()"
    assert view.run(code).value == ("ann", 2, "view")
    assert view.run(code, context="bo", files={"a": "run"}).value == ("bo", 2, "run")
    assert asyncio.run(view.with_options(files={"a": "child"}).run_async(code)).value == ("ann", 2, "child")
    assert client.run("import os; tools.who(), os.path.exists('a')").value == (None, False)


def test_a_views_files_do_not_overwrite_what_a_session_wrote(client):
    with client.with_options(files={"notes": "first"}).session() as session:
        session.run("open('notes', 'a').write(', second')")
        assert session.run("open('notes').read()").value == "first, second"


def test_steps_that_are_sent_at_once_keep_their_order_and_what_the_first_wrote(client):
    async def send(session):
        first = session.run_async("open('notes', 'a').write(f', {len(rows)}')", inputs={"rows": [0] * 100_000})
        return await asyncio.gather(first, session.run_async("open('notes').read()"))

    with client.with_options(files={"notes": "first"}).session() as session:
        assert asyncio.run(send(session))[1].value == "first, 100000"


@pytest.mark.parametrize(
    ("limit", "code", "holds"),
    [
        ({"max_timeout": 0.2}, "import time; time.sleep(20)", lambda result: result.status == "timeout"),
        ({"max_memory_bytes": 64 << 20}, "x = b'x' * (200 << 20)", lambda result: result.status == "out_of_memory"),
        ({"max_disk_bytes": 1 << 20}, "open('f', 'wb').write(bytes(5 << 20))", lambda result: not result.success),
        ({"max_tool_calls": 2}, "for _ in range(3): tools.ping()", lambda result: len(result.tool_calls) == 2),
        ({"max_output_bytes": 1000}, "print('x' * 5000)", lambda result: result.truncated),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_each_limit_binds_and_a_child_cannot_raise_it(client, registry, limit, code, holds):
    registry.register_tool("ping", lambda: None)
    higher = Limits(**{name: value * 100 for name, value in limit.items()})
    view = client.with_options(limits=Limits(**limit)).with_options(limits=higher)
    assert holds(view.run(code, timeout=30))
    with view.session() as session:
        assert holds(asyncio.run(session.run_async(code, timeout=30)))
    assert "max_timeout" in limit or not holds(client.run(code))


def test_a_view_bounds_how_many_calls_overlap(client, registry):
    running, most = set(), []

    def work(n):
        running.add(n)
        most.append(len(running))
        time.sleep(0.02)
        running.remove(n)

    registry.register(work)
    view = client.with_options(limits=Limits(max_concurrent_calls=2))
    assert view.run("tools.work.map([{'n': n} for n in range(10)])").success
    assert max(most) <= 2


def test_a_pause_keeps_its_tenant_and_limits(client, registry):
    registry.register_tool("pay", lambda: None, requires_approval=True)
    paused = client.with_options(tenant="acme", limits=Limits(max_output_bytes=1000)).run(
        "tools.pay(); print('x' * 5000)"
    )
    approve = [paused.pending[0].id]
    with pytest.raises(ContinuationError, match="another tenant"):
        client.with_options(tenant="rival").resume(paused.continuation, approve=approve)
    assert client.resume(paused.continuation, approve=approve).truncated


def test_a_session_stays_with_its_first_tenant(client):
    with client.with_options(tenant=lambda user: user).session(context="ann") as session:
        session.run("secret = 1")
        with pytest.raises(InputError, match="another tenant"):
            session.run("secret", context="bo")


@pytest.mark.parametrize("tenant", [lambda user: user.company, lambda user: None, lambda user: ""])
def test_a_tenant_function_that_cannot_tell_fails_the_run(client, tenant):
    with pytest.raises(InputError, match="tenant function"):
        client.with_options(tenant=tenant).run("1")


@pytest.mark.parametrize(
    "options", [{"tenant": ""}, {"tenant": 7}, {"tenant": "x" * 201}, {"limits": {"max_timeout": 1}}, {"files": ["a"]}]
)
def test_a_bad_option_is_named(client, options):
    with pytest.raises(InputError, match=next(iter(options))):
        client.with_options(**options)


@pytest.mark.parametrize(
    "limit", [{"max_timeout": 0}, {"max_timeout": "5"}, {"max_memory_bytes": 256}, {"max_sessions": 1.5}]
)
def test_a_bad_limit_is_named(limit):
    with pytest.raises(InputError, match=next(iter(limit))):
        Limits(**limit)


def test_the_largest_limits_are_no_limits(client):
    limits = Limits(**dict.fromkeys(vars(Limits()), 2**63 - 1))
    assert client.with_options(limits=limits).execute("1") == "1"


def test_a_tenant_is_data_in_the_log(client, caplog):
    caplog.set_level(logging.INFO, "codemode")
    assert client.with_options(tenant='a\n"ż"').run("1").success
    assert any(r'"tenant": "a\n\"\u017c\""' in record.getMessage() for record in caplog.records)


def test_a_result_says_what_the_run_used(client):
    usage = client.run("x = b'x' * (50 << 20)\nfor _ in range(2_000_000): pass").usage
    assert usage.peak_memory_bytes > 50 << 20
    assert usage.cpu_ms > 10


def test_a_tool_that_hangs_is_bounded_for_its_tenant_alone(connect, registry):
    release, calls = threading.Event(), []
    registry.register_tool("hang", lambda wait: calls.append(wait) or not wait or release.wait(60))
    client = connect(max_overdue_calls=2)
    stuck, other = client.with_options(tenant="stuck"), client.with_options(tenant="other")
    assert stuck.run("tools.hang(True)", timeout=SHORT_LIMIT).status == "timeout"
    assert asyncio.run(stuck.run_async("tools.hang(True)", timeout=SHORT_LIMIT)).status == "timeout"
    assert "max_overdue_calls" in stuck.run("tools.hang(True)").text
    assert other.run("tools.hang(False)").success
    assert calls == [True, True, False]
    release.set()
    wait_until(lambda: stuck.run("tools.hang(False)").success)


def test_an_async_tool_is_cancelled_when_its_run_times_out(client, registry):
    cancelled = threading.Event()

    async def sleep():
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            cancelled.set()
            raise

    registry.register(sleep)
    assert client.run("tools.sleep()", timeout=SHORT_LIMIT).tool_calls[0].status == "unknown"
    assert cancelled.wait(30)
