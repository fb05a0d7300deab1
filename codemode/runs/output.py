"""One of a script's output streams, on the host."""

import codecs
from collections.abc import Callable


class Output:
    """Keeps the head and the tail. Bytes that an earlier attempt showed aren't shown again."""

    def __init__(self, limit: int, show: Callable[[str], None] | None, *, shown: int, returned: int) -> None:
        self.limit = limit
        self.size = 0  # All that the script wrote.
        self._show = show
        self._shown = shown
        self._returned = returned  # By the result that paused the run.
        self._kept = bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace") if show else None

    def add(self, data: bytes, skipped: int) -> None:
        """Take the next bytes. The executor dropped `skipped` bytes just before them."""
        position = self.size + skipped
        self.size = position + len(data)
        self._kept += data[max(0, self._returned - position) :]
        if len(self._kept) > 2 * self.limit:
            del self._kept[self.limit : -self.limit]
        if self._show and self._decoder and self.size > self._shown:
            gap = _marker(skipped) if skipped else ""
            if text := gap + self._decoder.decode(data[max(0, self._shown - position) :]):
                self._show(text)

    @property
    def caught_up(self) -> bool:
        """Whether a replay has printed as much as the earlier attempts did."""
        return self.size >= min(self._shown, self.limit)  # What lies past the limit arrives only at the end.

    @property
    def truncated(self) -> bool:
        return self.size - self._returned > min(self.limit, len(self._kept))

    def text(self) -> str:
        """What the result holds: the head and the tail, less what a pause has returned already."""
        if not self.truncated:
            return self._kept.decode(errors="replace")
        head = self._kept[: max(0, min(self.limit // 2, self.limit - self._returned))]
        tail = self._kept[len(head) :][-(self.limit - self.limit // 2) :]
        dropped = self.size - self._returned - len(head) - len(tail)
        return head.decode(errors="replace") + _marker(dropped) + tail.decode(errors="replace")


def _marker(dropped: int) -> str:
    return f"\n[... {dropped:,} bytes dropped ...]\n"
