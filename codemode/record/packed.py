"""Arguments that the record keeps as bytes. As objects they can take seventy times the memory."""

from dataclasses import dataclass, field, fields
from typing import Any

from codemode.result import CallStatus, ToolCall
from executor_sidecar.wire import codec

Arguments = dict[str, Any]
_SMALL_BYTES = 64
_OTHER_FIELDS = [each.name for each in fields(ToolCall) if each.name != "arguments"]


@dataclass(slots=True)
class Packed:
    """A call's name and arguments in the value codec, and those of the arguments that validation coerced."""

    data: bytes
    coerced: Arguments = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, arguments: Arguments) -> "Packed":
        """A copy that shares nothing with the arguments."""
        return cls(codec.encode([name, arguments], 1 << 62, lenient=True, envelope=2, dialect=codec.LOSSLESS))

    @property
    def name(self) -> str:
        """The tool's."""
        return codec.name_of_call(self.data)

    @property
    def is_small(self) -> bool:
        """Whether keeping it packed would save nothing."""
        return len(self.data) <= _SMALL_BYTES

    def unpack(self) -> Arguments:
        """New objects each time."""
        arguments: Arguments = codec.decode(self.data, envelope=2)[1]
        return arguments | self.coerced


class PackedCall(ToolCall):
    """A ToolCall whose `arguments` are built when they are first read."""

    __slots__ = ("held",)
    held: Arguments | Packed

    @property
    def arguments(self) -> Arguments:
        """As for any ToolCall."""
        self.held = arguments_of(self)
        return self.held

    @arguments.setter
    def arguments(self, arguments: Arguments | Packed) -> None:
        self.held = arguments

    def __eq__(self, other: object) -> bool:
        names = [*_OTHER_FIELDS, "arguments"]
        return isinstance(other, ToolCall) and all(getattr(self, name) == getattr(other, name) for name in names)


def with_arguments(call: ToolCall, arguments: Arguments | Packed) -> ToolCall:
    """The call with these arguments. It is another object if they are packed."""
    if isinstance(arguments, Packed):
        given: Any = arguments
        return PackedCall(arguments=given, **{name: getattr(call, name) for name in _OTHER_FIELDS})
    call.arguments = arguments
    return call


def copy_of(call: ToolCall, status: CallStatus) -> ToolCall:
    """A call's id, name and arguments under another status. Large arguments stay packed."""
    packed = Packed(packed_bytes(call))
    return with_arguments(ToolCall(call.id, call.name, {}, status), packed.unpack() if packed.is_small else packed)


def arguments_of(call: ToolCall) -> Arguments:
    """A call's arguments, for a look that leaves them packed."""
    held = call.held if isinstance(call, PackedCall) else call.arguments
    return held.unpack() if isinstance(held, Packed) else held


def packed_bytes(call: ToolCall) -> bytes:
    """A call's name and arguments as a record stores them."""
    if isinstance(call, PackedCall) and isinstance(call.held, Packed) and not call.held.coerced:
        return call.held.data
    return Packed.of(call.name, arguments_of(call)).data
