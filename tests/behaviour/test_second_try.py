"""A corrected script that begins with the offered line repeats no effect."""

import asyncio
import re
import threading
import uuid
from collections import Counter
from dataclasses import dataclass
from typing import Annotated

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, Field, SecretStr
from support.waiting import SHORT_LIMIT

from codemode import ComponentRegistry, current_call, tool
from codemode.errors import OutcomeUnknownError, PauseWithdrawnError


def line(failed):
    """The first line of the next script, read from the text as a model would."""
    return re.search(r"^tools\['__continue__'\]\('\w+'\)$", failed.text, re.MULTILINE)[0] + "\n"


def replayed(result):
    return [call.replayed for call in result.tool_calls if call.name != "__continue__"]


@pytest.fixture
def sent(registry):
    sent = []

    @registry.register
    def send(to: str, copies: int = 1) -> int:
        if to == "nobody":
            raise ValueError("no such address")
        sent.append(to)
        if to == "cut" and sent.count(to) == 1:
            raise OutcomeUnknownError("the line went dead")
        return len(sent)

    @registry.register
    @tool(read_only=True)
    def count(of: str = "") -> int:
        return sum(to.startswith(of) for to in sent)

    return sent


def test_the_corrected_script_makes_only_the_calls_that_remain(client, sent):
    failed = client.run("[tools.send(to) for to in ['a', 'b', 'nobody']]")
    done = client.run(line(failed) + "[tools.send(to) for to in ['a', 'b', 'c']]")
    assert (done.value, sent, replayed(done)) == ([1, 2, 3], ["a", "b", "c"], [True, True, False])
    assert [call.id for call in done.tool_calls[1:3]] == [call.id for call in failed.tool_calls[:2]]
    assert failed.continue_token in line(failed)
    assert done.continue_token is None
    assert re.search(
        r'made now:\n- send\(to="c"\): ok\n\nReplayed.*\n- send\(to="a"\).*\n- send\(to="b"\).*$', done.text
    )


def test_async_runs_and_awaited_calls_behave_the_same(client, sent):
    script = "import asyncio\nresult = await asyncio.gather(*[tools.send(to) for to in {}])"
    failed = asyncio.run(client.run_async(script.format(["a", "nobody", "b"])))
    done = asyncio.run(client.run_async(line(failed) + script.format(["a", "c", "b"])))
    assert (sorted(sent), replayed(done)) == (["a", "b", "c"], [True, False, True])


@pytest.mark.parametrize("script", ["1 / 0", "tools.count()\n1 / 0", "tools.send('nobody')", "list(tools)\n1 / 0"])
def test_no_line_is_offered_where_nothing_took_effect(client, sent, script):
    failed = client.run(script)
    assert (failed.status, failed.continue_token) == ("error", None)
    assert "__continue__" not in failed.text


@pytest.mark.parametrize("ending", ["import time; time.sleep(60)", "import os; os._exit(3)", "raise SystemExit(2)"])
def test_any_kind_of_failure_offers_the_line(client, sent, ending):
    failed = client.run(f"tools.send('a')\n{ending}", timeout=SHORT_LIMIT)
    assert client.run(line(failed) + "tools.send('a')").success
    assert sent == ["a"]


@pytest.mark.parametrize("again", ["send(to='a')", "send(copies=1, to='a')", "send('a', '1')", "send.map(['a'])"])
def test_calls_are_compared_after_validation(client, sent, again):
    assert replayed(client.run(line(client.run("tools.send('a')\n1 / 0")) + f"tools.{again}")) == [True]


def test_the_order_of_keys_and_a_default_from_a_factory_make_no_difference(client, registry):
    @registry.register
    def file(data: dict, tags: set[int], key: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]):
        return str(key)

    failed = client.run("print(tools.file({'a': 1, 'b': 2}, {0, 8}))\n1 / 0")
    done = client.run(line(failed) + "print(tools.file(tags={8, 0}, data={'b': 2, 'a': 1}))")
    assert (done.stdout, replayed(done)) == (failed.stdout, [True])


def test_values_that_only_look_alike_are_not_equal(client, registry):
    @registry.register
    def set_key(key: SecretStr, cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]):
        pass

    first = line(client.run("tools.set_key('one', '5')\n1 / 0"))
    assert "held back" in client.run(first + "tools.set_key('two', '5')").error.message
    assert "held back" in client.run(first + "tools.set_key('one', 500)").error.message
    assert replayed(client.run(first + "tools.set_key('one', '5')")) == [True]


def test_a_record_answers_once_for_each_time_that_the_call_was_made(client, sent):
    failed = client.run("print(tools.send.map(['a'] * 30))\n1 / 0")
    done = client.run(line(failed) + "got = tools.send.map(['a'] * 31)\nprint(got[:30])")
    assert (done.stdout, len(sent), replayed(done)) == (failed.stdout, 31, [True] * 30 + [False])


def test_random_and_uuid4_repeat_through_a_chain(client, sent):
    script = "import random, uuid\ntools.send(f'{uuid.uuid4()} {random.random()}')\n"
    second = client.run(line(client.run(script + "1 / 0")) + script + "1 / 0")
    third = client.run("tools.__continue__(token)\n" + script, inputs={"token": second.continue_token})
    assert (replayed(second), replayed(third), len(sent)) == ([True], [True], 1)


@pytest.mark.parametrize("key", ["uuid4()", "uuid4().hex", "f'order-{uuid4()}'"])
def test_a_new_call_does_not_get_the_key_of_a_call_that_was_left_out(client, registry, key):
    paid, payer = {}, uuid.uuid4()
    registry.register_tool("payer", lambda: payer)
    registry.register_tool("pay", lambda payer, to, key: paid.setdefault(key, to))
    begin = "from uuid import uuid4\npayer = tools.payer()\n"
    first = line(client.run(f"{begin}tools.pay(payer, 'a', {key})\n1 / 0")) + begin
    assert "`uuid4` repeats" in client.run(f"{first}tools.pay.anew(payer, 'b', {key})").error.message
    assert client.run(f"{first}uuid4()\ntools.pay.anew(payer, 'b', {key})").value == "b"
    assert [*paid.values()] == ["a", "b"]


def test_a_different_call_is_held_back_with_the_difference_and_the_way_to_make_it(client, sent):
    first = line(client.run("tools.send('a', copies=1)\n1 / 0"))
    refused = client.run(first + "tools.send('a', copies=2)")
    assert (refused.error.type, sent) == ("ToolError", ["a"])
    assert "copies was 1, and is now 2" in refused.text
    way = re.search(r"as (tools\S+)\(\.\.\.\)", refused.error.message)[1]
    assert client.run(line(refused) + f"{way}('a', copies=2)").value == 2


def test_a_batch_is_judged_as_a_whole(connect, sent):
    client = connect(max_concurrent_calls=2)
    first = line(client.run("tools.send.map(['a', 'b'])\n1 / 0"))
    refused = client.run(first + "tools.send.map(['c', 'a', 'B'])")
    assert [call.status for call in refused.tool_calls[1:]] == ["error", "ok", "error"]
    assert client.run(first + "tools.send.map(['c', 'd', 'e', 'b', 'a'])").success
    assert sorted(sent) == ["a", "b", "c", "d", "e"]


def test_a_call_that_failed_is_held_back_while_its_fallback_stands(client, registry):
    paid, outages = [], [ConnectionError()]

    @registry.register
    def pay(by: str):
        if outages:
            raise outages.pop()
        paid.append(by)

    script = "try: tools.pay('card')\nexcept ToolError: tools.pay('bank')\n"
    assert client.run(line(client.run(script + "1 / 0")) + script).success
    assert paid == ["bank"]


def test_a_script_that_catches_a_refusal_does_not_hide_it(client, sent):
    first = line(client.run("tools.send('a')\n1 / 0"))
    done = client.run(
        first + "for to in 'bcd':\n    try: tools.send(to)\n    except ToolError: pass\nprint('All sent')"
    )
    assert (done.success, sent) == (True, ["a"])
    assert 'Calls that were held back:\n- send(to="b")' in done.text


def test_reads_are_replayed_unless_they_are_new_or_made_anew(client, sent):
    first = line(client.run("tools.count()\ntools.send('a')\n1 / 0"))
    assert client.run(first + "tools.count('a'), tools.count.anew(), tools.count()").value == (1, 1, 0)


def test_a_call_that_was_made_anew_is_not_repeated_by_the_next_try(client, sent):
    script = line(client.run("tools.send('a')\n1 / 0")) + "tools.send.anew('a')\n"
    assert not client.run(script + "1 / 0").success
    assert replayed(client.run(script + "tools.send('b')")) == [True, False]
    assert sent == ["a", "a", "b"]


def test_a_call_whose_outcome_is_unknown_is_made_again_only_on_purpose(client, sent):
    failed = client.run("tools.send('cut')")
    assert "whose outcome is unknown" in failed.text
    retrying = "for _ in range(3):\n    try: tools.send('cut')\n    except ToolError as error: print(error)\n"
    careful = client.run(line(failed) + retrying + "tools.send('b')")
    assert (careful.stdout.count("may have taken effect"), sent) == (3, ["cut", "b"])
    assert client.run(line(failed) + "tools.send.anew('cut')").success
    assert replayed(client.run(line(failed) + "tools.send('cut')")) == [True]
    assert sent == ["cut", "b", "cut"]


def test_an_idempotent_call_whose_outcome_is_unknown_is_made_again_under_its_id(client, registry):
    ids = []

    @registry.register
    @tool(idempotent=True)
    def charge():
        ids.append(current_call().id)
        if len(ids) == 1:
            raise OutcomeUnknownError

    assert client.run(line(client.run("tools.charge()")) + "tools.charge()").success
    assert ids == [ids[0]] * 2


def test_a_call_whose_result_could_not_cross_is_not_made_again(client, registry):
    made = []
    registry.register_tool("open", lambda: made.append(1) or object())
    again = client.run(line(client.run("tools.open()")) + "tools.open()")
    assert "took effect, but its result wasn't kept" in again.error.message
    assert made == [1]


def test_a_call_whose_middleware_raised_after_the_tool_is_not_made_again(connect, sent):
    def audit(call, proceed):
        if proceed() == 1:
            raise OSError("the audit log is full")

    client = connect(middleware=[audit])
    failed = client.run("tools.send('a')")
    assert 'send(to="a"): it ran, but gave no result' in failed.text
    assert "took effect" in client.run(line(failed) + "tools.send('a')").error.message
    assert (client.run("tools.send('nobody')").continue_token, sent) == (None, ["a"])


def test_a_call_that_its_middleware_gave_up_on_is_made_again_only_on_purpose(connect, registry):
    begun = []

    @registry.register
    async def pay():
        begun.append(1)
        await asyncio.Event().wait()

    async def impatient(call, proceed):
        async with asyncio.timeout(0):
            return await proceed()

    client = connect(middleware=[impatient])
    failed = client.run("tools.pay()")
    assert "pay(): unknown, it may have taken effect" in failed.text
    assert "may have taken effect" in client.run(line(failed) + "tools.pay()").error.message
    assert begun == [1]


def test_a_token_covers_every_try_of_its_chain_however_that_ended(client, sent):
    first = line(client.run("tools.send('a')\n1 / 0"))
    second = line(client.run(first + "tools.send.anew('b')\n1 / 0"))
    for _ in range(2):
        assert client.run(second + "tools.send.map(['a', 'b', 'c'])").value == [1, 2, 3]
    assert client.run(first + "tools.send.map(['c', 'b', 'a'])").value == [3, 2, 1]


def test_a_cancelled_try_joins_its_chain_too(client, registry, sent):
    reached = asyncio.Event()

    @registry.register
    @tool(read_only=True)
    async def hang():
        reached.set()
        await asyncio.Event().wait()

    async def cancel_midway():
        running = asyncio.create_task(client.run_async(script + "tools.hang()"))
        await reached.wait()
        running.cancel()
        await running

    script = line(client.run("tools.send('a')\n1 / 0")) + "tools.send('a'), tools.send('b')\n"
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel_midway())
    assert replayed(client.run(script)) == [True, True]


def test_of_two_tries_at_once_only_one_has_the_token(client, registry, sent):
    others = []
    registry.register_tool("meanwhile", lambda: others.append(client.run(script)), read_only=True)
    first = line(client.run("tools.send('a')\n1 / 0"))
    script = first + "tools.send('a'), tools.send('b')\n"
    assert client.run(script + "tools.meanwhile()").success
    assert "another script with this token is still running" in others[0].error.message
    assert (client.run(script).value, sent) == ((1, 2), ["a", "b"])


def test_of_two_paused_tries_only_the_first_to_act_goes_on(client, registry, sent):
    registry.register_tool("pay", lambda: sent.append("paid"), requires_approval=True)
    script = line(client.run("tools.send('a')\n1 / 0")) + "tools.send('a'), tools.pay()"
    one, other = client.run(script), client.run(script)
    assert client.resume(other.continuation, approve=[other.pending[0].id]).success
    with pytest.raises(PauseWithdrawnError, match="a later try"):
        client.resume(one.continuation, approve=[one.pending[0].id])
    assert (client.run(script).success, sent) == (True, ["a", "paid"])


@dataclass
class User:
    name: str


class Account:
    def __init__(self, name):
        self.name = name

    def __eq__(self, other):
        return self.name == other.name


@pytest.mark.parametrize("kind", [str, User, Account, lambda name: {"user": name}])
def test_a_token_is_for_one_tenant_and_an_equal_context(client, sent, kind):
    acme = client.with_options(tenant="acme")
    script = line(acme.run("tools.send('a')\n1 / 0", context=kind("ada"))) + "tools.send('a'), tools.send('b')"
    strangers = [(client.with_options(tenant="other"), kind("ada")), (client, kind("ada")), (acme, kind("bo"))]
    for view, context in [*strangers, (acme, None)]:
        refused = view.run(script, context=context)
        assert (refused.error.line, sent) == (1, ["a"])
        assert "unknown or has expired" in refused.error.message
    assert acme.run(script, context=kind("ada")).value == (1, 2)


@pytest.mark.parametrize("argument", ["'k3v9x2m1'", "''", "'é' * 100", "7", ""])
def test_nothing_is_called_after_a_bad_token_even_if_the_error_is_caught(client, sent, argument):
    refused = client.run(f"try: tools['__continue__']({argument})\nexcept ToolError: pass\ntools.send('a')")
    assert (refused.error.line, refused.continue_token, sent) == (3, None, [])


def test_an_expired_token_raises(client, sent, monkeypatch):
    monkeypatch.setattr("codemode.record.tries.LIFETIME_SECONDS", 0.05)
    script = line(client.run("tools.send('a')\n1 / 0")) + "tools.send('a')"
    assert "unknown or has expired" in client.run("import time; time.sleep(0.06)\n" + script).error.message
    assert sent == ["a"]


def test_a_script_takes_one_token(client, sent):
    one, other = (line(client.run(f"tools.send('{to}')\n1 / 0")) for to in "ab")
    assert client.run(one + one + "tools.send('a')").value == 1
    assert "takes one __continue__ line" in client.run(one + other).error.message
    assert client.run(other + "tools.send('b')").value == 2


def test_the_record_shows_nothing_of_a_tool_that_is_now_hidden(client, sent):
    first = line(client.run("tools.send('secret')\n1 / 0"))
    hidden = client.run(first + "name = 'send'\ntools[name]('other')", tool_filter=["count"])
    assert "no tool 'send'" in hidden.error.message
    assert "secret" not in hidden.text


def test_it_is_not_listed_and_a_tool_of_that_name_wins(client, registry, sent):
    assert client.run("list(tools)").value == ["count", "send"]
    registry.register_tool("__continue__", lambda token: f"mine, {token}")
    registry.register_tool("send.anew", lambda: "mine too")
    assert client.run("tools['__continue__']('x'), tools.send.anew()").value == ("mine, x", "mine too")
    assert client.run("tools.send('a')\n1 / 0").continue_token is None


def test_a_session_has_no_second_try(client, sent):
    first = line(client.run("tools.send('a')\n1 / 0"))
    with client.session() as session:
        assert "__continue__" not in session.run("tools.send('b')\n1 / 0").text
        assert "a session keeps its state" in session.run(first).error.message


def test_replayed_calls_pass_neither_the_approver_nor_the_middleware(connect, registry):
    seen = []
    registry.register_tool("pay", lambda to: to, requires_approval=True)
    client = connect(
        approver=lambda call: not seen.append(f"asked {call.arguments['to']}"),
        middleware=[lambda call, proceed: seen.append(f"passed {call.arguments['to']}") or proceed()],
    )
    assert client.run(line(client.run("tools.pay('a')\n1 / 0")) + "tools.pay('a') + tools.pay('b')").value == "ab"
    assert seen == ["asked a", "passed a", "asked b", "passed b"]


def test_a_second_try_can_pause_and_go_on_in_another_client(client, connect, registry, sent):
    registry.register_tool("pay", lambda to: sent.append(f"${to}"), requires_approval=True)
    script = "import uuid\ntools.send(str(uuid.uuid4()))\n{}\ntools.send('b')\n{}"
    failed = client.run(script.format("", "1 / 0"))
    paused = client.run(line(failed) + script.format("tools.pay('x')", "tools.pay('y')\ntools.send('c')"))
    done = connect().resume(paused.continuation, approve=[call.id for call in paused.pending + paused.upcoming])
    assert (sent[1:], replayed(done)) == (["b", "$x", "$y", "c"], [True, False, True, False, False])


def test_the_line_is_never_cut(connect, sent):
    failed = connect(max_text_length=300).run("tools.send('a')\nprint('x' * 5000)\nraise ValueError('y' * 5000)")
    assert line(failed)
    assert len(failed.text) <= 300


# The ways to write one block of calls. A correction may change to another way of the same family.
_FAMILIES = [
    ["for item in {items}:\n    tools.{tool}(item)", "[tools['{tool}'](item=item) for item in {items}]"],
    [
        "tools.{tool}.map([{{'item': item}} for item in {items}])",
        "tools.{tool}.map(reversed({items}))",
        "with ThreadPoolExecutor(4) as pool:\n    jobs = [pool.submit(tools.{tool}, item) for item in {items}]\n"
        "[job.result() for job in jobs]",
    ],
    ["for item in {items}:\n    tools.confirm(tools.{tool}(item))"],
]
_BLOCKS = st.tuples(
    st.sampled_from(_FAMILIES),
    st.sampled_from(["mail", "pay"]),
    st.lists(st.sampled_from("abc"), min_size=1, max_size=4),
)


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(blocks=st.lists(_BLOCKS, min_size=1, max_size=4), data=st.data())
def test_the_ledger_equals_that_of_the_corrected_script_run_once(client, blocks, data):
    ledger, lock, state = [], threading.Lock(), {}

    def effect(item):
        with lock:
            state["calls"] += 1
            if state["calls"] == state["fails_at"]:
                raise ConnectionError
            ledger.append((current_call().name, item))
            return f"receipt for {item}"

    client.registry = ComponentRegistry()
    for name in ("mail", "pay", "confirm"):
        client.registry.register_tool(name, effect)

    def attempt(first="", raises_at=None, fails_at=0):
        """Each try writes each block in another way."""
        parts = [data.draw(st.sampled_from(ways)).format(tool=name, items=items) for ways, name, items in blocks]
        if raises_at is not None:
            parts.insert(raises_at, "1 / 0")
        state.update(calls=0, fails_at=fails_at)
        return client.run("\n".join([first, "from concurrent.futures import ThreadPoolExecutor", *parts]))

    assert attempt().success
    expected, first = Counter(ledger), ""
    ledger.clear()
    for _ in range(data.draw(st.integers(1, 4))):
        failed = attempt(first, data.draw(st.integers(0, len(blocks))), data.draw(st.integers(0, 8)))
        assert not Counter(ledger) - expected
        first = line(failed) if ledger else ""
    last = attempt(first)
    assert Counter(ledger) == expected, last.text


def test_a_frame_is_compared_by_its_content_and_can_be_sent_anew(client, registry):
    pandas, saved = pytest.importorskip("pandas"), []

    @registry.register
    def save(frame: pandas.DataFrame):
        saved.append(frame.index.tolist())

    script = "import pandas\nframe = pandas.DataFrame({'a': [1, 2]}, index=[7, 9])\ntools.save(frame)\n"
    done = client.run(line(client.run(script + "1 / 0")) + script + "tools.save.anew(frame)")
    assert (replayed(done), saved) == ([True, False], [[7, 9]] * 2)
