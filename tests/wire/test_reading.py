"""Large values are read a window at a time, within bounds, and runs without a dialect keep the first forms."""

import json
import random
from collections import namedtuple
from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack
from support.values import exactly, seeded, values

from codemode._util.text import as_json, jsonable, preview, shorten
from executor_sidecar.wire import codec
from executor_sidecar.wire.values import bounds, reading, scalars

LIMIT = 1 << 30
Item = namedtuple("Item", "id label")


def read(payload, window=reading.WINDOW):
    """As a script's value, and never by the short way for small ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(codec, "_SMALL", 0)
        patch.setattr(reading, "WINDOW", window)
        return codec.decode(payload, max_items=codec.MAX_ITEMS)


@settings(seeded, max_examples=150)
@given(st.lists(values | st.fractions(), max_size=8), st.sampled_from([1, 7, 40, 1000]))
def test_a_value_is_the_same_whatever_the_window(value, window):
    assert exactly(read(codec.encode(value, LIMIT, dialect=codec.Dialect()), window)) == exactly(value)


@settings(seeded, max_examples=60)
@given(st.lists(values | st.fractions(), min_size=3, max_size=6), st.integers())
def test_damage_gives_the_same_value_as_plain_decoding_or_a_clean_error(value, seed):
    payload, draw = codec.encode(value, LIMIT, dialect=codec.Dialect()), random.Random(seed)
    for _ in range(40):
        start = draw.randrange(len(payload))
        damage = draw.choice([b"", draw.randbytes(draw.randint(1, 4)), payload[draw.randrange(len(payload)) :][:9]])
        damaged = payload[:start] + damage + payload[start + draw.choice([0, len(damage), 1]) :]
        with suppress(codec.CodecError):
            codec.name_of_call(damaged)
        with suppress(codec.CodecError):
            codec.decode_call(b"\x93\xa1f" + damaged + b"\x80", codec.MAX_ITEMS, codec.LOSSLESS)
        with suppress(codec.CodecError):
            decoded = read(damaged, draw.choice([5, 60, 1000]))
            assert exactly(decoded) == exactly(codec.decode_trusted(damaged))
            json.loads(as_json(decoded))


@pytest.mark.parametrize("shape", [list, tuple, set, dict.fromkeys, lambda items: [[item] for item in items][:500]])
def test_items_are_counted_exactly(shape):
    payload = codec.encode(shape(range(1000)), LIMIT)
    assert codec.decode(payload, max_items=1000) == shape(range(1000))
    with pytest.raises(codec.BoundError, match="more than 999 items"):
        codec.decode(payload, max_items=999)


@pytest.mark.parametrize(
    ("value", "words"), [([[]] * 4000, "3,333 lists, dicts"), ([set()] * 3000, "500,000 bytes of the host's memory")]
)
def test_containers_and_memory_are_bounded_with_the_items(monkeypatch, value, words):
    monkeypatch.setattr(bounds, "MAX_ITEMS", 10_000)
    monkeypatch.setattr(codec, "_SMALL", 0)
    with pytest.raises(codec.BoundError, match=words):
        codec.decode(codec.encode(value, LIMIT), max_items=10_000)


@pytest.mark.parametrize("shape", [set, frozenset, dict.fromkeys, lambda keys: [{(key, 1) for key in keys}]])
def test_a_hundred_keys_may_share_a_hash_and_a_thousand_may_not(shape):
    keys = [n * (2**61 - 1) for n in range(1000)]
    assert read(codec.encode(shape(keys[:100]), LIMIT)) == shape(keys[:100])
    with pytest.raises(codec.BoundError, match="one hash"):
        read(codec.encode(shape(keys), LIMIT))


def test_colliding_keys_that_are_spread_among_others_are_refused_too():
    keys = [n * (2**61 - 1) if n % 6 == 0 else n for n in range(300_000)]
    with pytest.raises(codec.BoundError, match="collide too often"):
        read(msgpack.encode(msgpack.Ext(scalars.SET, codec.encode(keys, LIMIT))))


def test_rows_go_to_an_executor_of_the_first_release_as_plain_tuples():
    value = {"rows": [Item(1, "a"), Item(2, "b")], "keyed": {Item(3, "c"): (Item(4, "d"),)}}
    assert codec.as_released(codec.encode(value, LIMIT, dialect=codec.Dialect())) == codec.encode(value, LIMIT)
    inputs, needs_dialect = codec.encode_inputs(value, LIMIT, codec.Dialect())
    assert (codec.decode_inputs(inputs)["rows"][1].label, needs_dialect) == ("b", False)
    assert exactly(codec.decode_trusted(inputs)["rows"]) == exactly([(1, "a"), (2, "b")])
    assert codec.encode_inputs({"share": Fraction(1, 3)}, LIMIT, codec.Dialect())[1]


@settings(seeded, max_examples=150)
@given(values, st.integers(1, 200))
def test_json_is_the_same_written_whole_or_in_pieces(value, limit):
    whole = json.dumps(jsonable(value), ensure_ascii=False).encode(errors="backslashreplace").decode()
    assert as_json(value) == whole
    assert preview(value, limit) == shorten(whole, limit)


@pytest.mark.parametrize(
    "value", [list(range(50_000)), {str(n): (n, b"\xff") for n in range(9000)}, "żółw\n" * 10**6], ids=range(3)
)
def test_a_long_value_s_preview_is_the_head_and_the_tail_of_its_json(value):
    head, tail = preview(value, 500).split(" [... more than 100,000 characters dropped ...] ")
    assert (as_json(value).startswith(head), as_json(value).endswith(tail), len(head + tail)) == (True, True, 452)
