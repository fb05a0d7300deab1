from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack
from support.values import exactly, seeded, values

from executor_sidecar.frames import FrameError, FrameReader, Kind, frames
from executor_sidecar.wire import codec

LIMIT = 1 << 20


@settings(seeded, max_examples=400)
@given(values)
def test_a_value_decodes_as_it_was_encoded(value):
    assert exactly(codec.decode(codec.encode(value, LIMIT))) == exactly(value)


def assert_a_value_or_a_clean_error(payload):
    with suppress(codec.CodecError):
        value = codec.decode(payload)
        assert exactly(codec.decode(codec.encode(value, LIMIT, dialect=codec.LOSSLESS))) == exactly(value)


@settings(seeded, max_examples=500)
@given(st.binary() | st.builds(msgpack.Ext, st.integers(-2, 16), st.binary(max_size=20)).map(msgpack.encode))
def test_arbitrary_bytes_give_a_value_or_a_clean_error(payload):
    assert_a_value_or_a_clean_error(payload)


@settings(seeded, max_examples=300)
@given(values, st.integers(0, 10_000), st.binary(max_size=3))
def test_a_damaged_value_gives_a_value_or_a_clean_error(value, place, damage):
    payload = codec.encode(value, LIMIT)
    place %= len(payload)
    assert_a_value_or_a_clean_error(payload[:place] + damage + payload[place + 1 :])


@settings(seeded, max_examples=300)
@given(st.integers(0, 14), values)
def test_any_value_inside_any_extension_gives_a_value_or_a_clean_error(code, value):
    assert_a_value_or_a_clean_error(msgpack.encode(msgpack.Ext(code, codec.encode(value, LIMIT))))


def nested(depth, kind):
    value = kind()
    for _ in range(depth - 1):
        value = {"a": value} if kind is dict else kind([value])
    return value


@pytest.mark.parametrize("kind", [list, tuple, dict])
def test_nesting_is_limited_to_200_levels(kind):
    assert codec.decode(codec.encode(nested(200, kind), LIMIT)) == nested(200, kind)
    with pytest.raises(codec.CodecError, match="limit of 200"):
        codec.encode(nested(201, kind), LIMIT)


@pytest.mark.parametrize("payload", [b"\x91" * 201 + b"\x01", b"\x91" * 10**6, b"\xdd\xff\xff\xff\xff"])
def test_a_payload_that_claims_too_much_is_refused(payload):
    with pytest.raises(codec.CodecError):
        codec.decode(payload)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_value_that_contains_itself_is_refused(copies):
    loop = []
    loop += [loop] * copies
    with pytest.raises(codec.CodecError, match="contains itself"):
        codec.encode(loop, LIMIT)


def test_an_endless_iterator_is_refused():
    with pytest.raises(codec.CodecError, match="max_value_bytes"):
        codec.encode(iter(int, 1), 1000)


def test_keys_that_the_encoder_knows_by_itself_keep_their_types():
    value = {(1, 2): 1, datetime(2030, 1, 1, tzinfo=UTC): 2, frozenset([1]): 3}
    assert exactly(codec.decode(codec.encode(value, LIMIT))) == exactly(value)


@settings(seeded, max_examples=100)
@given(st.lists(st.binary(max_size=50)), st.integers(1, 40))
def test_frames_survive_any_cutting_of_the_stream(payloads, step):
    stream = b"".join(frame for payload in payloads for frame in frames(Kind.CALL, payload))
    reader = FrameReader()
    read = [frame[3] for start in range(0, len(stream), step) for frame in reader.feed(stream[start : start + step])]
    assert read == payloads


def test_a_frame_that_claims_too_much_is_refused():
    with pytest.raises(FrameError):
        FrameReader().feed(b"\xff" * 14)
