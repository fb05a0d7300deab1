"""The standard streams, as a script would find them on pipes."""

import codecs
import io
import os
import sys
from contextlib import suppress
from typing import Any

_NAMES = {1: "stdout", 2: "stderr"}
_kept: list[Any] = []


def open_as_pipes() -> None:
    """For the zygote. A stream remembers whether its file could seek, and every worker's will be a pipe."""
    pipe = os.pipe()
    for descriptor in _NAMES:
        original = os.dup(descriptor)
        os.dup2(pipe[1], descriptor)
        _open(descriptor)
        os.dup2(original, descriptor)
        os.close(original)
    for end in pipe:
        os.close(end)


def flush() -> None:
    """The script may have put buffered streams in place of ours."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


def begin_later_step() -> None:
    """Each step is written as if it were a program, so it may wrap, detach or close what an earlier one did."""
    for descriptor, name in _NAMES.items():
        _kept.append(stream := getattr(sys, name))  # A wrapper that is dropped closes what it wraps.
        if isinstance(stream, codecs.StreamWriter) or not _is_open(stream):  # The first has no `buffer` to wrap.
            with suppress(OSError):
                _open(descriptor)


def _is_open(stream: Any) -> bool:
    try:
        return stream is not None and not getattr(stream, "closed", False)
    except ValueError:  # It was detached.
        return False


def _open(descriptor: int) -> None:
    """Unbuffered, so that a kill loses no output."""
    name = _NAMES[descriptor]
    file: Any = io.FileIO(descriptor, "wb", closefd=False)
    file.name, file.raw = f"<{name}>", file  # Under a buffer, as usual, it would be `sys.stdout.buffer.raw`.
    errors = "surrogateescape" if name == "stdout" else "backslashreplace"
    stream: Any = io.TextIOWrapper(file, "utf-8", errors, newline="\n", write_through=True)
    stream.mode = "w"
    setattr(sys, name, stream)
    setattr(sys, f"__{name}__", stream)
