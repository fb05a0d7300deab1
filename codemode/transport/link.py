"""What a run needs of the way to its worker."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from codemode.errors import CodemodeError
from executor_sidecar.wire.messages import ExecutorMessage, HostMessage

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

MAX_UNSENT_BYTES = 128 << 20


@dataclass(frozen=True)
class Lost:
    """The link has ended, and any script on it. Only an ExecutorConnectionError is worth another attempt.

    `cause` is what happened without the remedy, for a session that can't try again.
    """

    error: CodemodeError
    cause: str


@dataclass(frozen=True)
class Backlog:
    """The replies that the script has left unread have passed MAX_UNSENT_BYTES, or fallen below it again."""

    full: bool


LinkEvent = ExecutorMessage | Lost | Backlog


class Link(Protocol):
    """Carries one run, or the steps of one session. Only `receive` ever waits, and no method raises.

    Every failure arrives as Lost, which is the link's last event: an executor that can't be started or reached,
    refuses the run, falls silent or is closed. While a run is under way, `receive` returns at least once a second.
    """

    def send(self, message: HostMessage) -> None:
        """Queue a message. Any thread may send and flush while another receives, but only one at a time."""

    def flush(self) -> None:
        """Write what is queued. What can't be written now is written later, without another call."""

    def receive(self, timeout: float | None) -> list[LinkEvent]:
        """The events that are ready, waiting up to `timeout` for the first. It may return none, and early.

        One thread receives at a time. The link reads ahead only a bounded amount, so a host that doesn't receive
        holds its script up.
        """

    def wake(self) -> None:
        """Make the `receive` that is under way return now, or else the next one. Any thread may call this."""

    def watch(self, loop: AbstractEventLoop, ready: Callable[[], object]) -> None:
        """Have the loop call `ready` whenever `receive(0)` is due, and after `wake`. Called on that loop."""

    def unwatch(self) -> None:
        """End `watch`. Called on the same loop, also after `close`."""

    def close(self, error: CodemodeError | None = None) -> None:
        """End the link from any thread, at any time, also twice. A run on it gets Lost, with `error` if given."""


class FailedLink:
    """The Link of a run that failed before it had one."""

    def __init__(self, error: CodemodeError) -> None:
        self._events: list[LinkEvent] = [Lost(error, str(error))]
        self._watcher: tuple[AbstractEventLoop, Callable[[], object]] | None = None

    def send(self, message: HostMessage) -> None: ...
    def flush(self) -> None: ...
    def close(self, error: CodemodeError | None = None) -> None: ...

    def receive(self, timeout: float | None) -> list[LinkEvent]:
        events, self._events = self._events, []
        return events

    def wake(self) -> None:
        if watcher := self._watcher:
            watcher[0].call_soon_threadsafe(lambda: watcher is self._watcher and watcher[1]())

    def watch(self, loop: AbstractEventLoop, ready: Callable[[], object]) -> None:
        self._watcher = loop, ready
        self.wake()

    def unwatch(self) -> None:
        self._watcher = None
