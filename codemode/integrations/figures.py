"""Which of a run's images may go to a model. An API refuses a whole conversation over one that it can't take."""

import struct

# Anthropic's limits, which are the strictest. Its 5 MiB an image and 32 MB a request are counted in base64.
_MAX_IMAGES = 20
_MAX_SIDE = 8000
_MAX_BYTES = 3_750_000
_MAX_TOTAL_BYTES = 12_000_000
_HEADER = struct.Struct(">12x4sII")  # After PNG's signature and a length: "IHDR", the width and the height.


def for_model(images: list[bytes], *, in_an_error: bool = False) -> tuple[list[bytes], str]:
    """The images to send, and a paragraph to append to the text if any are left out.

    `in_an_error` is for a reply that is flagged as an error, which may hold only text when it reaches Claude.
    """
    sent: list[bytes] = []
    left_out: dict[str, int] = {}
    for png in images:
        if reason := "the script failed" if in_an_error else _obstacle(png, sent):
            left_out[reason] = left_out.get(reason, 0) + 1
        else:
            sent.append(png)
    reasons = "; ".join(f"{count:,} because {reason}" for reason, count in left_out.items())
    return sent, reasons and f"\n\nImages that you aren't shown: {reasons}."


def _obstacle(png: bytes, sent: list[bytes]) -> str:
    chunk, *sides = _HEADER.unpack(png[: _HEADER.size].ljust(_HEADER.size, b"\0"))
    if chunk != b"IHDR" or not all(sides) or b"IEND" not in png:
        return "it isn't a whole PNG"
    if max(sides) > _MAX_SIDE or len(png) > _MAX_BYTES:
        return f"an image may have {_MAX_SIDE:,} pixels a side and {_MAX_BYTES:,} bytes, so draw it smaller"
    if len(sent) >= _MAX_IMAGES or len(png) + sum(map(len, sent)) > _MAX_TOTAL_BYTES:
        return f"one reply holds {_MAX_IMAGES} images and {_MAX_TOTAL_BYTES:,} bytes"
    return ""
