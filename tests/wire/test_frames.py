"""The frame reader, which meets a hostile worker's bytes inside the application."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.values import seeded

from executor_sidecar.frames import FrameError, FrameReader, frame
from executor_sidecar.wire import PIECE_BYTES

_frames = st.lists(st.tuples(st.integers(0, 255), st.booleans(), st.integers(0, 2**64 - 1), st.binary(max_size=40)))
_cuts = st.lists(st.integers(0, 400))


def joined(frames):
    return b"".join(frame(kind, data, frame_id, more) for kind, more, frame_id, data in frames)


def read(stream, cuts):
    """The frames, or None if the stream is refused."""
    reader, bounds = FrameReader(), [0, *sorted(cuts), None]
    try:
        return [part for start, end in pairwise(bounds) for part in reader.feed(stream[start:end])]
    except FrameError:
        return None


@seeded
@given(_frames, _cuts)
def test_frames_come_back_however_the_stream_is_cut(frames, cuts):
    assert read(joined(frames), cuts) == frames


@seeded
@given(_frames, st.integers(0, 400), st.binary(min_size=1, max_size=20), _cuts)
def test_a_damaged_stream_gives_frames_or_a_clean_error_however_it_is_cut(frames, place, damage, cuts):
    stream = joined(frames)
    stream = stream[:place] + damage + stream[place + 1 :]
    assert read(stream, cuts) == read(stream, [])


def test_a_frame_past_the_bound_is_refused_at_its_header():
    header = frame(0, bytes(PIECE_BYTES + 1))[: -PIECE_BYTES - 1]
    with pytest.raises(FrameError, match="1,048,577 bytes"):
        FrameReader().feed(header)
