"""The store by itself: turns, fencing, forks, large values and signatures."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import Struct
from support.waiting import wait_until

from codemode import InputError, StoreError
from codemode.record.store.lines import Head, Key
from codemode.record.store.turns import TurnLostError

CHAT, OTHER = Key("", "session", "chat"), Key("", "session", "other")
EXPIRE = "UPDATE codemode_lines SET expires = 0 WHERE expires IS NOT NULL"
TABLES = ["lines", "parts", "shares", "values", "uses"]


class Part(Struct):
    text: str
    data: bytes = b""


@pytest.fixture
def store(open_store):
    return open_store()


def add(store, key, *texts, data=b""):
    for text in texts:
        turn = store.take_turn(key)
        head = turn.line.head
        turn.finish(Head(head.length + 1, "ok", head.shared), head.length + 1, Part(text, data))


def texts(store, key):
    line = store.line(key)
    return [parts[0].text for parts in store.steps(line, 1, line.head.length, Part).values()]


def fork(store, key, new_key, length=None):
    turn = store.take_turn(key)
    try:
        turn.fork(new_key, Head(length or turn.line.head.length, "ok", turn.line.head.shared))
    finally:
        turn.release()


def count(sql, table):
    return sql(f"SELECT count(*) FROM codemode_{table}")[0][0]


def test_of_processes_that_start_together_on_an_empty_database_one_gets_the_turn(open_store):
    stores = [open_store() for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        (turn,) = filter(None, pool.map(lambda store: store.take_turn(CHAT), stores))
    turn.release()
    assert stores[0].take_turn(CHAT)


def test_a_holder_that_was_succeeded_can_write_nothing(open_store, sql):
    frozen = open_store().take_turn(CHAT, "the first step")
    frozen.append(1, Part("written ahead"))
    sql(EXPIRE)
    successor = open_store().take_turn(CHAT, "the next step")
    assert (successor.unfinished_intent, successor.read_step(1, Part)) == ("the first step", [Part("written ahead")])
    for write in (lambda: frozen.append(1, Part("late")), lambda: frozen.finish(Head(1), 1, Part("late"))):
        with pytest.raises(TurnLostError):
            write()
    with pytest.raises(TurnLostError):
        frozen.delete()
    assert open_store().take_turn(CHAT) is None
    successor.finish(Head(1), 1, Part("cut off"))
    assert texts(open_store(), CHAT) == ["cut off"]
    assert open_store().take_turn(CHAT, "a third").unfinished_intent is None


def test_a_dead_holders_intent_outlasts_a_turn_that_wrote_nothing(store, sql):
    store.take_turn(CHAT, "the step")
    sql(EXPIRE)
    store.take_turn(CHAT).release()
    assert store.take_turn(CHAT, "the next").unfinished_intent == "the step"


def test_a_turn_is_renewed_while_it_is_held(open_store, sql):
    turn = open_store(store_turn_timeout=0.2).take_turn(CHAT)
    first = sql("SELECT expires FROM codemode_lines")
    assert abs(first[0][0] - time.time()) < 30
    wait_until(lambda: sql("SELECT expires FROM codemode_lines") > first)
    turn.release()


def test_threads_append_to_one_step_and_nothing_is_lost(store):
    turn = store.take_turn(CHAT)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda number: turn.append(1, Part(str(number))), range(100)))
    assert sorted(int(part.text) for part in turn.read_step(1, Part)) == list(range(100))


def test_ids_and_tenants_are_data(store):
    names = ["a", "A", "a ", "a\0", "a\0b", "'; DROP TABLE codemode_lines; --", "../a", "%", "é", "e\u0301", "\ud800"]
    keys = [Key(tenant, "session", name) for name in names for tenant in ("", name)] + [Key("", "run", "a")]
    for key in keys:
        add(store, key, ascii(key))
    assert [texts(store, key) for key in keys] == [[ascii(key)] for key in keys]
    assert {summary.key for summary in store.summaries()} == set(keys)
    assert [summary.key for summary in store.summaries("%")] == [Key("%", "session", "%")]


def test_a_large_value_is_stored_once_for_each_tenant(store, sql):
    data = os.urandom(100_000)
    add(store, CHAT, "one", "two", data=data)
    add(store, OTHER, "é" * 5000, data=data)
    assert count(sql, "values") == 2
    assert store.steps(store.line(OTHER), 1, 1, Part) == {1: [Part("é" * 5000, data)]}
    add(store, Key("acme", "session", "chat"), "one", data=data)
    assert count(sql, "values") == 3


def test_forks_share_steps_which_stay_until_the_last_of_them_goes(store, sql):
    third = Key("", "session", "third")
    add(store, CHAT, "a", "b", data=os.urandom(10_000))
    fork(store, CHAT, OTHER)
    assert (count(sql, "parts"), count(sql, "values")) == (2, 1)
    add(store, CHAT, "c", data=os.urandom(10_000))
    add(store, OTHER, "d")
    fork(store, OTHER, third, length=1)
    add(store, third, "e")
    assert [texts(store, key) for key in (CHAT, OTHER, third)] == [[*"abc"], [*"abd"], [*"ae"]]
    with pytest.raises(InputError, match="'other' exists already"):
        fork(store, CHAT, OTHER)

    store.take_turn(CHAT).delete()
    assert (texts(store, OTHER), count(sql, "parts"), count(sql, "values")) == ([*"abd"], 4, 1)
    store.take_turn(OTHER).delete()
    assert (texts(store, third), count(sql, "parts")) == ([*"ae"], 2)
    store.take_turn(third).delete()
    assert [count(sql, table) for table in TABLES] == [0] * 5


def test_pruning_spares_what_is_recent_in_use_or_shared(store, sql):
    busy, foreign = Key("", "run", "busy"), Key("acme", "session", "chat")
    for key in (CHAT, busy, foreign):
        add(store, key, "old")
    sql("UPDATE codemode_lines SET updated = updated - 1000")
    fork(store, CHAT, OTHER)
    store.take_turn(busy)
    assert (store.prune(2000), store.prune(500, "acme"), store.prune(500)) == (0, 1, 1)
    assert {(line.key, line.status) for line in store.summaries()} == {(OTHER, "ok"), (busy, "running")}
    assert texts(store, OTHER) == ["old"]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE codemode_parts SET body = :junk WHERE line = :line",
        "UPDATE codemode_parts SET step = step + 2 WHERE line = :line AND step = 1",
        "UPDATE codemode_parts SET body = (SELECT body FROM codemode_parts WHERE line <> :line) WHERE line = :line",
        "UPDATE codemode_lines SET head = (SELECT head FROM codemode_lines WHERE token <> :line) WHERE token = :line",
        "UPDATE codemode_values SET data = :junk",
    ],
)
def test_damage_harms_only_its_own_line_which_can_still_be_deleted(store, sql, damage):
    add(store, CHAT, "a", "b", data=os.urandom(10_000))
    add(store, OTHER, "c")
    sql(damage, junk=b"\0" * 50, line=store.line(CHAT).token)
    with pytest.raises(StoreError, match="a record of the session 'chat' that"):
        texts(store, CHAT)
    assert (texts(store, OTHER), len(list(store.summaries()))) == (["c"], 2)
    store.take_turn(CHAT).delete()
    assert (store.line(CHAT), count(sql, "parts"), count(sql, "values")) == (None, 1, 0)


def test_records_are_signed_with_the_continuation_secret(open_store):
    add(open_store(continuation_secret="first"), CHAT, "signed")
    add(open_store(), OTHER, "unsigned")
    assert texts(open_store(continuation_secret="second", previous_continuation_secret="first"), CHAT) == ["signed"]
    for secret, key, problem in [
        ("second", CHAT, "another secret"),
        (None, CHAT, "isn't set"),
        ("x", OTHER, "demands"),
    ]:
        with pytest.raises(StoreError, match=problem):
            texts(open_store(continuation_secret=secret), key)


def test_a_kept_record_is_its_tenants_until_it_expires(store, sql):
    store.keep("acme", "k3v9", b"record", 3600)
    assert [store.recall(*name) for name in [("acme", "k3v9"), ("", "k3v9"), ("acme", "x")]] == [b"record", None, None]
    sql("UPDATE codemode_kept SET expires = expires - 3601")
    assert store.recall("acme", "k3v9") is None
    store.keep("acme", "next", b"record", 3600)
    assert count(sql, "kept") == 1
