"""Memory for large payloads. Touching new pages of 4 KiB costs several times what copying into them does."""

import mmap
from contextlib import suppress

HUGE_PAGE = 2 << 20
HAS_HUGE_PAGES = hasattr(mmap, "MADV_HUGEPAGE")
_Map = mmap.mmap  # A worker later puts a class in its place whose maps can't grow.


class LargeBuffer:
    """Grows in whole huge pages, without copying. Only for Linux."""

    def __init__(self) -> None:
        self._memory: mmap.mmap | None = None

    def write(self, data: bytes | memoryview) -> None:
        """Add bytes at the end."""
        end = len(data) + (self._memory.tell() if self._memory else 0)
        room = -(-end // HUGE_PAGE) * HUGE_PAGE
        try:
            if self._memory is None:
                self._memory = _Map(-1, room, mmap.MAP_PRIVATE)
                with suppress(OSError):  # The kernel may be built without them.
                    self._memory.madvise(mmap.MADV_HUGEPAGE)
            elif end > len(self._memory):
                self._memory.resize(room)
        except OSError:
            raise MemoryError from None
        self._memory.write(data)

    def view(self) -> memoryview:
        """All that was written. The memory is freed with the last view of it."""
        return memoryview(self._memory)[: self._memory.tell()] if self._memory else memoryview(b"")
