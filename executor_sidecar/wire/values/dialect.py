"""Which forms of values a run uses beyond those of the first release.

The host chooses when a run begins, and the choice is part of the run's record: a replay knows a call by its bytes,
so a worker must encode it as it did the first time. A run with no dialect has only the first release's forms.
"""

from functools import lru_cache
from typing import Literal

from msgspec import Struct, msgpack

Library = Literal["pandas", "polars", "pyarrow", "numpy"]
FrameParameters = dict[str | int, Library | None]
"""By name and by position, with "*" and "**" for all of either. None stands for a hint that names several libraries."""


class Dialect(Struct, frozen=True, omit_defaults=True):
    """Fractions, the names of a row's fields and the labels of counts cross. So do frames, where this says so."""

    keep_frames: bool = False
    frame_parameters: dict[str, FrameParameters] = {}  # For each tool that has some.

    @property
    def has_frames(self) -> bool:
        """Whether a call may hold a frame."""
        return self.keep_frames or bool(self.frame_parameters)

    def pack(self) -> bytes:
        """The form in which it is sent and stored."""
        return msgpack.encode(self)


@lru_cache(maxsize=32)
def unpack_dialect(packed: bytes) -> Dialect | None:
    """The reverse of `Dialect.pack`. No bytes mean no dialect."""
    return msgpack.decode(packed, type=Dialect) if packed else None
