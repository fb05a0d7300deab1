"""A link's messages as the protocol's events, and back."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct, structs

from codemode._util.files import read_pieces
from executor_sidecar.wire import PROTOCOL, messages, pieces
from executor_sidecar.wire import executor_pb2 as pb

_S = TypeVar("_S", bound=Struct)
_ENDINGS: dict[int, Any] = {number: name for name, number in pb.Status.items()}
_AS_THEY_ARE = set(messages.Start.__struct_fields__) - {"limits", "wheels", "files", "inputs", "clock", "needs_dialect"}
_LATER_LIMITS = ("max_memory_bytes", "max_disk_bytes", "max_timeout", "max_concurrent_runs", "max_sessions")


def start_event(start: messages.Start) -> pb.HostEvent:
    """The event that begins a run. `uploads` follow it."""
    # An older executor would skip these fields without a word, so it has to refuse a run that relies on one.
    later = [start.stored, start.hurried, start.looks_ahead, start.needs_dialect]
    later += (getattr(start.limits, name) for name in _LATER_LIMITS)
    return pb.HostEvent(
        start=pb.Start(
            protocol=PROTOCOL if any(later) else 1,
            limits=structs.asdict(start.limits),
            wheels=[pb.Wheel(filename=Path(wheel.path).name, sha256=wheel.sha256) for wheel in start.wheels],
            **{name: getattr(start, name) for name in _AS_THEY_ARE},
        )
    )


def uploads(start: messages.Start, wanted_wheels: list[str]) -> Iterator[pb.HostEvent]:
    """All that a run brings, a piece at a time. Raises InputError for a wheel that can't be read."""
    paths = {wheel.sha256: wheel.path for wheel in start.wheels}
    for digest in filter(paths.get, wanted_wheels):
        for data, more in read_pieces(Path(paths[digest])):
            yield pb.HostEvent(wheel=pb.FilePiece(name=digest, data=data, more=more))
    for name, content in start.files.items():
        for data, more in pieces(content):
            yield pb.HostEvent(file=pb.FilePiece(name=name, data=data, more=more))
    for data, more in pieces(start.inputs) if start.inputs else ():
        yield pb.HostEvent(inputs=pb.Piece(data=data, more=more))
    for readings in start.clock:
        for data, more in pieces(readings):
            yield pb.HostEvent(clock=pb.Piece(data=data, more=more))
    yield pb.HostEvent(go=pb.Signal())


def events_for(message: messages.HostMessage) -> Iterator[pb.HostEvent]:
    """The events for a message to a run that is under way."""
    match message:
        case messages.Reply():
            for data, more in pieces(message.payload):
                event = pb.HostEvent()
                piece = event.reply
                piece.id, piece.data, piece.more = message.id, data, more
                yield event
        case messages.Probe():
            yield pb.HostEvent(probe=pb.Signal())
        case messages.Hold():
            yield pb.HostEvent(hold=message.held)
        case messages.Stop():
            yield pb.HostEvent(stop=pb.Signal(reason=message.reason))


def message_for(event: pb.ExecutorEvent) -> messages.ExecutorMessage | None:
    """None for an event that isn't for the run, or that only a newer client knows."""
    match kind := event.WhichOneof("kind"):
        case "call" | "clock" | "value" | "image":
            piece = getattr(event, kind)
            return messages.Piece(kind, piece.data, piece.more, piece.id)
        case "file":
            return messages.Piece(kind, event.file.data, event.file.more, name=event.file.name)
        case "output":
            return _copy(event.output, messages.Output)
        case "started":
            started = event.started
            return messages.Started(started.timeout, _copy(started.limits, messages.Limits), started.dialect)
        case "stalled":
            return messages.Stalled(event.stalled)
        case "abandoned":
            return messages.Abandoned(event.abandoned)
        case "finished":
            end = event.finished
            return messages.Finished(
                _ENDINGS.get(end.status, "CRASHED"),
                end.exit_code,
                _copy(end.error, messages.Failure) if end.HasField("error") else None,
                end.session_alive,
                _copy(end.usage, messages.Usage),
                list(end.variables),
                end.value_note,
            )
    return None


def description(answer: pb.Description) -> messages.Description:
    """An executor's answer to Describe."""
    return structs.replace(
        _copy(answer, messages.Description),
        platforms=list(answer.platforms),
        markers=dict(answer.markers),
        packages=dict(answer.packages),
        load=_copy(answer.load, messages.Load),
    )


def _copy(source: object, kind: type[_S]) -> _S:
    return kind(*[getattr(source, name) for name in kind.__struct_fields__])
