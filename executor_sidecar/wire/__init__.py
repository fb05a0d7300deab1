"""What host and executor must agree on: the protocol and the value codec."""

import re
from collections.abc import Iterator

PROTOCOL = 2
SERVICE = "codemode.v1.Executor"
PIECE_BYTES = 1 << 20
MESSAGE_BYTES = 80 << 20  # Room for the longest code that max_code_length can allow.
HEARTBEAT_SECONDS = 1.0
_UNPRINTABLE = re.compile("[\x00-\x1f\ud800-\udfff]")


def pieces(payload: bytes) -> Iterator[tuple[bytes, bool]]:
    """Split a payload into (data, more) pairs; an empty payload is one piece."""
    for start in range(0, len(payload) or 1, PIECE_BYTES):
        yield payload[start : start + PIECE_BYTES], start + PIECE_BYTES < len(payload)


def check_file_name(name: str) -> None:
    """Raise ValueError unless the name stays inside the directory that it is joined to."""
    parts = name.split("/")
    if "\\" in name or _UNPRINTABLE.search(name) or {"", ".", ".."} & set(parts):
        raise ValueError(
            f"{name!r} can't name a file of a run: use a relative path such as 'data/rows.csv', "
            "without '..', backslashes or control characters"
        )
    if len(name) > 1024 or len(parts) > 32 or any(len(part.encode()) > 255 for part in parts):
        raise ValueError(
            f"the file name {name[:60]!r}... is past a limit: 1,024 characters, 32 levels, 255 bytes a level"
        )
