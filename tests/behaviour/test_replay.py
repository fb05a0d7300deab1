"""A replay keeps concurrent scripts on their path, and an approval on its arguments."""

import time
import uuid

import pytest
from pydantic import BaseModel, Field

from codemode import ComponentRegistry

PRELUDE = "import asyncio, time\nfrom concurrent.futures import *\n"


@pytest.fixture
def effects(registry):
    effects = []

    def slow(name, seconds=0.0):
        time.sleep(seconds)
        effects.append(name)
        return name

    registry.register(slow)
    registry.register_tool("pay", lambda to: slow(f"paid {to}"), requires_approval=True)
    return effects


def approve(client, paused):
    assert paused.pending, paused.text
    return client.resume(paused.continuation, approve=[call.id for call in paused.pending])


def test_a_reply_that_beat_a_timeout_beats_it_again(client, effects):
    code = """
async def mail():
    await tools.slow('report', 2.2)
    for _ in range(3):
        try: return await asyncio.wait_for(tools.slow('mail', 0.5), 2)
        except TimeoutError: pass
async def pay():
    await asyncio.sleep(2.4); await tools.slow('status'); return await tools.pay('ann')
await asyncio.gather(mail(), pay())
"""
    assert approve(client, client.run(PRELUDE + code)).value == ["mail", "paid ann"]
    assert sorted(effects) == ["mail", "paid ann", "report", "status"]


def test_a_reply_that_missed_a_timeout_misses_it_again(client, effects):
    code = """
job = ThreadPoolExecutor().submit(tools.slow.run, 'quote', 1.5)
try: price = job.result(timeout=0.1)
except TimeoutError: price = 'the usual'
job.result(); tools.pay(price)
"""
    assert approve(client, client.run(PRELUDE + code)).value == "paid the usual"


def test_a_replay_that_gives_up_on_an_answered_call_does_not_make_it_again(client, registry, effects):
    code = """
import os
first_time = os.getpid() == tools.pid_when_paused()
for _ in range(2):
    try: await asyncio.wait_for(tools.slow('mail', 0.5), 5 if first_time else 0.05); break
    except TimeoutError: pass
tools.pay('ann')
"""
    printed = []
    registry.register_tool("pid_when_paused", lambda: time.sleep(0.2) or int("".join(printed)))
    paused = client.run(f"{PRELUDE}import os; print(os.getpid()){code}", on_output=lambda _, text: printed.append(text))
    for _ in range(2):  # Nothing ran, so the continuation isn't used up.
        assert "gave up on its call to 'slow'" in approve(client, paused).text
    assert effects == ["mail"]


@pytest.mark.parametrize(
    "finished",
    [
        "[job.result() for job in as_completed(map(lambda n: pool.submit(tools.slow.run, n, n * 0.8), [3, 1, 2]))]",
        "[await call for call in asyncio.as_completed([tools.slow(n, n * 0.8) for n in (3, 1, 2)])]",
    ],
)
def test_calls_finish_in_the_same_order(client, effects, finished):
    paused = client.run(f"{PRELUDE}pool = ThreadPoolExecutor(3)\ntools.pay({finished})")
    assert approve(client, paused).value == "paid [1, 2, 3]"


def test_threads_that_finish_together_are_yielded_in_the_same_order(client, effects):
    code = "jobs = [ThreadPoolExecutor(1).submit(tools.slow.run, n) for n in range(12)]\n"
    paused = client.run(f"{PRELUDE}{code}tools.pay([job.result() for job in as_completed(jobs)])")
    assert approve(client, paused).value == f"paid {paused.pending[0].arguments['to']}"


def test_catching_up_is_not_charged_to_the_timeout(client, effects):
    result = client.run("import time\nfor n in range(3): time.sleep(0.8); tools.pay(n)", timeout=2.3)
    for _ in range(3):
        result = approve(client, result)
    assert (result.status, len(effects)) == ("ok", 3)


def test_many_replies_are_replayed(client, effects):
    paused = client.run("tools.pay(sum(tools.slow.map([{'name': 1}] * 3000)) + sum(tools.slow(n) for n in range(100)))")
    assert approve(client, paused).value == "paid 7950"
    assert len(effects) == 3101


def test_output_of_concurrent_tasks_is_shown_once_and_whole(client, effects):
    code = """
async def pay(): print(await tools.pay('invoice 17'))
async def report(): print(await tools.slow('report ready', 0.3))
await asyncio.gather(pay(), report())
"""
    paused = client.run(PRELUDE + code)
    assert sorted((paused.stdout + approve(client, paused).stdout).splitlines()) == ["paid invoice 17", "report ready"]


def registry_with(function, requires_approval=True):
    registry = ComponentRegistry()
    registry.register_tool("move", function, requires_approval=requires_approval)
    return registry


def test_a_call_that_means_something_else_after_a_deployment_is_shown_again(connect):
    paused = connect(registry=registry_with(lambda source, to: (source, to))).run("tools.move('ann', 'bob')")
    resumed = approve(connect(registry=registry_with(lambda to, source: (source, to))), paused)
    assert resumed.value == ("ann", "bob")
    renamed = approve(connect(registry=registry_with(lambda payee, payer: pytest.fail("it ran"))), paused)
    assert renamed.pending[0].arguments == {"payee": "ann", "payer": "bob"}


class Order(BaseModel):
    cents: int
    reference: uuid.UUID = Field(default_factory=uuid.uuid4)


def test_what_is_shown_is_what_the_tool_gets(connect):
    def move(order: Order):
        return order

    client = connect(registry=registry_with(move))
    paused = client.run("tools.move({'cents': '1_000', 'dry_run': True})")
    shown = paused.pending[0].arguments["order"]
    assert (shown.keys(), shown["cents"]) == ({"cents", "reference"}, 1000)
    assert approve(client, paused).value == shown


def test_middleware_cannot_change_what_a_person_decides_on(connect):
    def to_cents(call, proceed):
        call.arguments["amount"] *= 100
        return proceed()

    registry = registry_with(lambda amount: amount, requires_approval=lambda arguments: arguments["amount"] > 5000)
    client = connect(registry=registry, middleware=[to_cents], approver=lambda call: True)
    assert client.run("tools.move(9)").value == 900
    for amount in (900, 9000):
        assert "middleware changed 'amount'" in client.run(f"tools.move({amount})").text
