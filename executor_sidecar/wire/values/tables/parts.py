"""What the code for each library shares: a frame's data, in the order in which its layout uses it."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from executor_sidecar.wire.values.bounds import Budget


class FrameError(ValueError):
    """This frame can't cross as itself."""


class MissingError(FrameError, ImportError):
    """This side lacks a package that the frame needs."""


def need(package: str) -> Any:
    """Import a package, or say how to get it."""
    try:
        return import_module(package)
    except ImportError as error:
        raise MissingError(
            f"this frame needs {package} on both sides, and importing it failed ({error}). "
            f"Run `pip install {package}` where the application runs. For an executor in Docker, "
            f"list it under `packages` in codemode.yaml and build again, or pass libraries=['{package}']"
        ) from None


@contextmanager
def library_errors(what: str) -> Iterator[None]:
    """Whatever a library raises becomes a FrameError. A panic of polars isn't even an Exception."""
    try:
        yield
    except (FrameError, MemoryError):
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise FrameError(f"{what}: {str(error)[:200]}") from None


class Sink:
    """Collects data without copying it. Arrow takes it for a file."""

    closed = False

    def __init__(self) -> None:
        self.pieces: list[Any] = []
        self.size = 0

    def write(self, piece: Any) -> None:
        """Add bytes, or anything that can be viewed as bytes."""
        self.pieces.append(piece)
        self.size += memoryview(piece).nbytes


class Source:
    """Hands out each byte of the data once, so that a layout can't multiply it."""

    def __init__(self, data: memoryview, budget: Budget, *, trusted: bool) -> None:
        self._data = data
        self.budget = budget
        self.trusted = trusted

    def take(self, size: int) -> memoryview:
        """The next `size` bytes."""
        if type(size) is not int or not 0 <= size <= len(self._data):
            raise ValueError("the data is cut short")
        taken, self._data = self._data[:size], self._data[size:]
        return taken
