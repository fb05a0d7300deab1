"""Reading what a server sends, within a bound."""

import json
import zlib
from collections.abc import AsyncIterator, Callable
from functools import cache
from typing import Any

# Only what `bound` can unpack a piece at a time.
ACCEPT_ENCODING = {"Accept-Encoding": "gzip"}
_PIECE = 1 << 16
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32


class UnreadableResponseError(RuntimeError):
    """The response is too large or is damaged. Asking again wouldn't help."""


def from_text(text: str) -> Any:
    """Text, or the JSON in it. Only an object or an array counts: "007" and "1e5" may well be names."""
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else text
    except (ValueError, RecursionError):
        return text


def bound(
    response: Any,
    limit: int,
    stream_type: type,
    setting: str = "max_response_bytes",
    report: Callable[[Exception], bool] | None = None,
) -> None:
    """Make a response that is still unread raise once it has unpacked to more than `limit` bytes.

    httpx would unpack each piece whole, whatever that comes to. `stream_type` is the AsyncByteStream of the
    response's own library, since release 2 of the MCP SDK has a fork of httpx. If `report` takes the error and
    returns true, the response just ends.
    """
    encoding = response.headers.pop("content-encoding", "").strip().lower()
    response.stream = _bounded_stream(stream_type)(response.stream, encoding, limit, setting, report)


@cache
def _bounded_stream(stream_type: type) -> Any:
    return type("BoundedStream", (_Bounded, stream_type), {})


class _Bounded:
    def __init__(
        self, stream: Any, encoding: str, limit: int, setting: str, report: Callable[[Exception], bool] | None
    ) -> None:
        self._stream = stream
        self._encoding = encoding
        self._limit = limit
        self._setting = setting
        self._report = report

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        try:
            async for piece in self._stream if self._encoding in ("", "identity") else self._unpacked():
                if (size := size + len(piece)) > self._limit:
                    raise UnreadableResponseError(
                        f"the response is larger than {self._limit:,} bytes ({self._setting})"
                    )
                yield piece
        except UnreadableResponseError as error:
            if not (self._report and self._report(error)):
                raise

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def _unpacked(self) -> AsyncIterator[bytes]:
        unpacker, begun = zlib.decompressobj(_ZLIB_OR_GZIP), False
        async for packed in self._stream:
            if self._encoding not in ("gzip", "x-gzip", "deflate"):
                raise UnreadableResponseError(f"the response is packed as {self._encoding[:40]!r}, not as gzip")
            piece, begun = b"", True
            while packed or (piece and not unpacker.eof):
                if unpacker.eof:  # A gzip stream may have several members.
                    unpacker = zlib.decompressobj(_ZLIB_OR_GZIP)
                try:
                    piece = unpacker.decompress(packed, _PIECE)
                except zlib.error:
                    raise UnreadableResponseError("the response's compression is damaged") from None
                packed = unpacker.unused_data if unpacker.eof else unpacker.unconsumed_tail
                yield piece
        if begun and not unpacker.eof:
            raise UnreadableResponseError("the response's compression is cut short")
