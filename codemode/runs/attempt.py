"""One attempt at a run, on one stream: send it, then take the executor's events until it has finished."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from codemode._util.files import read_pieces
from codemode.result import ExecutionResult, ScriptError, Status
from codemode.runs.dispatch import Dispatcher, ProtocolError
from codemode.runs.output import Output
from codemode.runs.supervision import Supervisor, Verdict
from codemode.transport.stream import Stream
from executor_sidecar.wire import check_file_name, codec, pieces
from executor_sidecar.wire import executor_pb2 as pb

if TYPE_CHECKING:
    from codemode.runs.run import Run

_LIMITS = [field.name for field in pb.Limits.DESCRIPTOR.fields[:5]]
_kind_of = methodcaller("WhichOneof", "kind")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


class Attempt:
    def __init__(self, run: Run, stream: Stream) -> None:
        self._run = run
        self._config = run.config
        self._stream = stream
        self.dispatcher = Dispatcher(run, stream)
        self._supervisor = Supervisor(self.dispatcher, stream)
        self.outputs = {
            name: Output(
                run.config.max_output_bytes,
                partial(run.show, name) if run.on_output else None,
                shown=shown,
                returned=run.returned_output[name],
            )
            for name, shown in run.journal.shown.items()
        }
        self.started = False
        self.verdict: Verdict | None = None
        self._parts: list[bytes] = []
        self._parts_size = 0
        self._value: list[Any] = []
        self._images: list[bytes] = []
        self._files: dict[str, bytes] = {}
        self._artefacts = {"file": [0, 0], "image": [0, 0]}  # Count and bytes.
        stream.send(self._opening())

    def follow(self) -> pb.Finished:
        """Raises StreamLostError, or ProtocolError or CodecError for what a hostile script can cause."""
        try:
            while True:
                for kind, events in groupby(self._stream.receive().events, _kind_of):
                    if kind == "finished":
                        return next(events).finished
                    if kind == "call":
                        self._take_calls([event.call for event in events])
                    else:
                        for event in events:
                            self._take(kind, event)
                if self.dispatcher.replay.output_is_due and all(output.caught_up for output in self.outputs.values()):
                    self.dispatcher.replay.output_is_due = False
                self.dispatcher.dispatch()
                if not self.verdict and (verdict := self._supervisor.review()):
                    self.verdict = verdict
                    self.stop()
        finally:
            self.dispatcher.close()
            for name, output in self.outputs.items():
                self._run.journal.shown[name] = max(self._run.journal.shown[name], output.size)

    def stop(self) -> None:
        self.dispatcher.close(last_word=pb.HostEvent(stop=pb.Signal()))

    def result(self, status: Status, exit_code: int, error: ScriptError | None) -> ExecutionResult:
        stdout, stderr = self.outputs.values()
        return ExecutionResult(
            status=status,
            value=self._value[0] if self._value else None,
            has_value=bool(self._value),
            stdout=stdout.text(),
            stderr=stderr.text(),
            truncated=stdout.truncated or stderr.truncated,
            exit_code=exit_code,
            error=error,
            files=self._files,
            images=self._images,
        )

    def _opening(self) -> Iterator[pb.HostEvent]:
        run, request = self._run, self._run.request
        start = pb.Start(
            protocol=1,
            code=request.code,
            language=request.language,
            timeout=run.timeout_for_attempt(),
            replay_time=run.journal.elapsed,
            env=request.env,
            correlation_id=request.correlation_id,
            seed=request.seed,
            session=run.in_session,
            depth=run.invoker.depth,
            limits=pb.Limits(**{name: getattr(self._config, name) for name in _LIMITS}),
            wheels=[pb.Wheel(filename=wheel.path.name, sha256=wheel.sha256) for wheel in run.wheels],
        )
        yield pb.HostEvent(start=start)
        if not run.wheels:
            yield from self._uploads([])

    def _uploads(self, wanted_wheels: list[str]) -> Iterator[pb.HostEvent]:
        run = self._run
        paths = {wheel.sha256: wheel.path for wheel in run.wheels}
        for digest in filter(paths.get, wanted_wheels):
            for data, more in read_pieces(paths[digest]):
                yield pb.HostEvent(wheel=pb.FilePiece(name=digest, data=data, more=more))
        for name, content in run.request.files.items():
            for data, more in read_pieces(content):
                yield pb.HostEvent(file=pb.FilePiece(name=name, data=data, more=more))
        for data, more in pieces(run.request.inputs) if run.request.inputs else ():
            yield pb.HostEvent(inputs=pb.Piece(data=data, more=more))
        for readings in list(run.journal.clock):
            for data, more in pieces(readings):
                yield pb.HostEvent(clock=pb.Piece(data=data, more=more))
        yield pb.HostEvent(go=pb.Signal())

    def _take_calls(self, pieces: list[pb.Piece]) -> None:
        payloads = [(piece.id, self._assemble("call", piece)) for piece in pieces]
        self.dispatcher.submit([(wire_id, payload) for wire_id, payload in payloads if payload is not None])

    def _take(self, kind: str | None, event: pb.ExecutorEvent) -> None:
        match kind:
            case "value" | "clock" | "image" | "file":
                piece = getattr(event, kind)
                if (payload := self._assemble(kind, piece)) is not None:
                    self._take_payload(kind, piece, payload)
            case "output":
                self.outputs["stderr" if event.output.stderr else "stdout"].add(event.output.data, event.output.skipped)
            case "started":
                self._take_start(event.started)
            case "stalled":
                self._supervisor.note_answer(event.stalled)
            case "abandoned":
                self.dispatcher.abandon(event.abandoned)
            case "wheels_wanted":
                self._stream.send(self._uploads(list(event.wheels_wanted.sha256)))

    def _take_start(self, started: pb.Started) -> None:
        self.started = True
        self._run.note_start(started.timeout)
        self.dispatcher.max_value_bytes = min(self._config.max_value_bytes, started.limits.max_value_bytes)
        for output in self.outputs.values():
            output.limit = min(output.limit, started.limits.max_output_bytes)

    def _assemble(self, kind: str, piece: pb.Piece | pb.FilePiece) -> bytes | None:
        data = piece.data
        self._parts_size += len(data) or 1
        if kind in self._artefacts:
            count, size = self._artefacts[kind]
            if count >= self._config.max_file_count or size + self._parts_size - 1 > self._config.max_files_bytes:
                raise ProtocolError(f"{kind}s past max_file_count or max_files_bytes")
        elif self._parts_size > self._config.max_value_bytes and (kind != "clock" or self._parts_size > 32 << 20):
            raise ProtocolError("a value past max_value_bytes")
        if piece.more:
            self._parts.append(data)
            return None
        if self._parts:
            data, self._parts = b"".join([*self._parts, data]), []
        self._parts_size = 0
        return data

    def _take_payload(self, kind: str, piece: Any, payload: bytes) -> None:
        if tally := self._artefacts.get(kind):
            tally[:] = tally[0] + 1, tally[1] + len(payload)
        match kind:
            case "clock":
                self.dispatcher.record_clock(payload)
            case "value" if not self._value:
                self._value.append(codec.decode(payload))
            case "image" if payload.startswith(_PNG_SIGNATURE):
                self._images.append(payload)
            case "file" if _is_safe(piece.name):
                self._files[piece.name] = payload
            case _:
                raise ProtocolError(f"a malformed {kind}")


def _is_safe(name: str) -> bool:
    try:
        check_file_name(name)
    except ValueError:
        return False
    return True
