"""What a script sends besides its calls: output, a value, images and files. All of it is bounded here."""

from collections.abc import Callable
from functools import partial
from typing import Any

from codemode.result import ExecutionResult, ScriptError, Status
from codemode.runs.output import Output
from codemode.runs.plan import Plan, ProtocolError
from executor_sidecar.wire import check_file_name, codec
from executor_sidecar.wire.messages import Piece

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_MAX_CLOCK_BYTES = 32 << 20


class Harvest:
    """Collects what one attempt sends. `shown` and `returned` count the bytes of output that the caller has had."""

    def __init__(
        self, plan: Plan, show: Callable[[str, str], None], shown: dict[str, int], returned: dict[str, int]
    ) -> None:
        self._plan = plan
        self._limits = limits = plan.limits
        self.refusal: ScriptError | None = None  # Why the value wasn't taken.
        self.outputs = {
            name: Output(
                limits.max_output_bytes,
                partial(show, name) if plan.shows_output else None,
                shown=shown[name],
                returned=returned[name],
            )
            for name in ("stdout", "stderr")
        }
        self._parts: list[bytes] = []
        self._parts_size = 0
        self._value: list[Any] = []
        self.encoded_value: bytes | None = None
        self._images: list[bytes] = []
        self._files: dict[str, bytes] = {}
        self._tallies = {"file": [0, 0], "image": [0, 0]}  # Count and bytes.

    def assemble(self, piece: Piece) -> bytes | None:
        """The whole payload, once its last piece is in."""
        data, limits = piece.data, self._limits
        self._parts_size += len(data) or 1
        if tally := self._tallies.get(piece.kind):
            if tally[0] >= limits.max_file_count or tally[1] + self._parts_size - 1 > limits.max_files_bytes:
                raise ProtocolError(f"{piece.kind}s past max_file_count or max_files_bytes")
        elif self._parts_size > max(limits.max_value_bytes, _MAX_CLOCK_BYTES if piece.kind == "clock" else 0):
            raise ProtocolError("a value past max_value_bytes")
        if piece.more:
            self._parts.append(data)
            return None
        if self._parts:
            data, self._parts = b"".join([*self._parts, data]), []
        self._parts_size = 0
        if tally:
            tally[:] = tally[0] + 1, tally[1] + len(data)
        return data

    def keep(self, piece: Piece, payload: bytes) -> None:
        """Take a whole value, image or file."""
        if piece.kind == "value":
            self.encoded_value = payload
        match piece.kind:
            case "value" if not (self._value or self.refusal):
                self._take_value(payload)
            case "image" if payload.startswith(_PNG_SIGNATURE):
                self._images.append(payload)
            case "file" if _is_safe(piece.name):
                self._files[piece.name] = payload
            case _:
                raise ProtocolError(f"a malformed {piece.kind}")

    def _take_value(self, payload: bytes) -> None:
        plan = self._plan
        try:
            self._value.append(
                codec.decode(payload, max_items=plan.config.max_value_items, dialect=plan.request.dialect)
            )
        except codec.BoundError as error:
            self.refusal = ScriptError("ValueError", f"result can't be returned, as {error}")

    def result(self, status: Status, exit_code: int, error: ScriptError | None) -> ExecutionResult:
        """A result with all that has arrived. A paused script has no value yet."""
        stdout, stderr = self.outputs.values()
        has_value = bool(self._value) and status is not Status.AWAITING_APPROVAL
        return ExecutionResult(
            status=status,
            value=self._value[0] if has_value else None,
            has_value=has_value,
            stdout=stdout.text(),
            stderr=stderr.text(),
            truncated=stdout.truncated or stderr.truncated,
            exit_code=exit_code,
            error=error,
            files=self._files,
            images=self._images,
        )


def _is_safe(name: str) -> bool:
    try:
        check_file_name(name)
    except ValueError:
        return False
    return True
