"""The records of failed runs take bounded memory, whatever fails."""

import tracemalloc

from codemode.record import tries
from codemode.record.tries import EarlierCall, Tokens, Tries


def record(token, *reply_sizes, payload=b"call"):
    calls = [EarlierCall(str(n), "send", payload, "ok", bytes(size)) for n, size in enumerate(reply_sizes)]
    return Tries(token, b"seed", calls)


def test_memory_stays_flat_however_many_runs_and_tenants_fail(monkeypatch):
    monkeypatch.setattr(tries, "MAX_BYTES", 1 << 18)
    tokens, sizes = Tokens(), []
    tracemalloc.start()
    try:
        for n in range(3000):
            tokens.keep(record(str(n), 500), f"tenant {n}", None, None)
            sizes += [tracemalloc.get_traced_memory()[0]] * (n % 1000 == 999)
    finally:
        tracemalloc.stop()
    assert sizes[-1] < 1.2 * sizes[0]
    assert tokens.take("2999", b"me", "tenant 2999", None, None)


def test_one_tenants_failures_leave_the_records_of_the_others():
    tokens = Tokens()
    tokens.keep(record("mine", 10), "quiet", None, None)
    for n in range(10):
        assert tokens.keep(record(str(n), 7 << 20), "noisy", None, None)
    assert tokens.take("mine", b"me", "quiet", None, None)
    assert [n for n in range(10) if tokens.take(str(n), b"me", "noisy", None, None)] == [6, 7, 8, 9]


def test_a_large_record_loses_its_largest_results_and_still_knows_their_calls():
    tokens = Tokens()
    assert tokens.keep(record("t", 1, 9 << 20, 2), "", None, None)
    assert [call.reply and len(call.reply) for call in tokens.take("t", b"me", "", None, None).calls] == [1, None, 2]


def test_a_chain_that_no_longer_fits_stops_working():
    tokens = Tokens()
    tokens.keep(record("t", 1), "", None, None)
    assert not tokens.keep(record("t", 1, payload=bytes(9 << 20)), "", None, None)
    assert tokens.take("t", b"me", "", None, None) is None
