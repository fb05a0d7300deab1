"""The protocol's events as a conversation's messages, and back."""

import os
from collections import deque
from collections.abc import Iterator
from typing import Any

from msgspec import structs, to_builtins

from executor_sidecar.conversation.refusals import RefusalError, invalid
from executor_sidecar.wire import PROTOCOL, messages
from executor_sidecar.wire import executor_pb2 as pb

_LANGUAGES: dict[int, Any] = {number: name for name, number in pb.Language.items()}
_AS_THEY_ARE = {field.name for field in pb.Start.DESCRIPTOR.fields} - {
    "protocol",
    "language",
    "env",
    "limits",
    "wheels",
}


class Events(Iterator[pb.HostEvent]):
    """The host's events, whatever messages they came in."""

    def __init__(self, messages: Iterator[pb.HostMessage]) -> None:
        self._messages = messages
        self._at_hand: deque[pb.HostEvent] = deque()

    def __next__(self) -> pb.HostEvent:
        while not self._at_hand:
            self._at_hand.extend(next(self._messages).events)
        return self._at_hand.popleft()

    def replies_at_hand(self) -> Iterator[pb.Piece]:
        """The replies that come next and have already arrived."""
        while self._at_hand and self._at_hand[0].HasField("reply"):
            yield self._at_hand.popleft().reply

    def skip_go(self) -> bool:
        """Take the next event if it has arrived and is a go."""
        return bool(self._at_hand and self._at_hand[0].HasField("go") and self._at_hand.popleft())

    def expect(self) -> pb.HostEvent:
        """The next event of an upload."""
        if (event := next(self, None)) is None:
            raise invalid("the stream ended during an upload")
        return event

    def file_data(self, piece: pb.FilePiece, kind: str) -> Iterator[bytes]:
        """The bytes of the file or wheel that begins with `piece`."""
        yield piece.data
        while piece.more:
            piece = getattr(self.expect(), kind)
            yield piece.data


def start_of(start: pb.Start) -> messages.Start:
    """A run without its uploads. Raises RefusalError if it needs a later executor."""
    if start.protocol > PROTOCOL or start.language not in _LANGUAGES:
        reason = f"the client speaks protocol {start.protocol} and this executor {PROTOCOL}; upgrade the executor"
        raise RefusalError("UNIMPLEMENTED", reason)
    return messages.Start(
        language=_LANGUAGES[start.language],
        env=dict(start.env),
        limits=messages.Limits(*[getattr(start.limits, name) for name in messages.Limits.__struct_fields__]),
        # Only the name is kept: a supervisor reads a wheel from an absolute path, and that is for an embedded host.
        wheels=[messages.Wheel(_name_of(wheel), wheel.sha256) for wheel in start.wheels],
        **{name: getattr(start, name) for name in _AS_THEY_ARE},
    )


def message_of(events: list[messages.ExecutorMessage]) -> pb.ExecutorMessage:
    """One message for all of these. Without any it is a heartbeat."""
    message = pb.ExecutorMessage()
    add = message.events.add
    for event in events:
        match event:
            case messages.Piece("file"):
                add(file=pb.FilePiece(name=event.name, data=event.data, more=event.more))
            case messages.Piece():
                piece = getattr(add(), event.kind)
                piece.id, piece.data, piece.more = event.id, event.data, event.more
            case messages.Output():
                add(output=structs.asdict(event))
            case messages.Started():
                add(started=to_builtins(event))
            case messages.Stalled():
                add(stalled=event.stalled)
            case messages.Abandoned():
                add(abandoned=event.id)
            case messages.Finished():
                add(finished=to_builtins(event))
    return message


def _name_of(wheel: pb.Wheel) -> str:
    """It is cut by bytes, as all of a run's names must fit in one message to the supervisor."""
    return os.path.basename(wheel.filename).encode()[:255].decode(errors="ignore")
