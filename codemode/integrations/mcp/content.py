"""A run's figures and files as blocks of an MCP result."""

import base64
import mimetypes
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from codemode._util.text import shorten
from codemode.integrations import figures
from codemode.result import ExecutionResult

_MAX_FILES = 20
_MAX_BYTES = 8 << 20  # Clients keep a whole result in memory, and some refuse a large one.
_MAX_TEXT_BYTES = 16_000  # Clients put text before their model, so a longer file goes as bytes.


def beside_text(result: ExecutionResult, *, failed: bool) -> list[dict[str, Any]]:
    """Each figure as an image, then each file that fits as an embedded resource, then the names of the rest."""
    images, unshown = figures.for_model(result.images, in_an_error=failed)
    blocks = [{"type": "image", "mimeType": "image/png", "data": _base64(png)} for png in images]
    if unshown:
        blocks.append({"type": "text", "text": unshown.strip()})
    sent: list[dict[str, Any]] = []
    left_out, room = [], _MAX_BYTES
    for name, data in result.files.items():
        if len(data) > room or len(sent) >= _MAX_FILES:
            left_out.append(name)
        else:
            room -= len(data)
            sent.append({"type": "resource", "resource": _resource(name, data)})
    if left_out:
        names = shorten(", ".join(map(ascii, left_out)), 1000)
        sent.append(
            {"type": "text", "text": f"Not sent, being past {_MAX_FILES} files or {_MAX_BYTES >> 20} MiB: {names}"}
        )
    return [*blocks, *sent]


def _resource(name: str, data: bytes) -> dict[str, Any]:
    uri = f"file:///{quote(name, errors='replace')}"
    kind, packed = mimetypes.guess_type(uri)
    if len(data) <= _MAX_TEXT_BYTES and b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return {"uri": uri, "mimeType": kind or "text/plain", "text": data.decode()}
    return {"uri": uri, "mimeType": kind if kind and not packed else "application/octet-stream", "blob": _base64(data)}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
