"""What a tool is: a callable, with a name, a description and schemas."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, overload

from codemode.errors import InputError
from codemode.registry import foreign

if TYPE_CHECKING:
    from pydantic import BaseModel

    from codemode.registry.parameters import Parameters
    from executor_sidecar.wire.values.dialect import FrameParameters

    Schema = type[BaseModel] | dict[str, Any]
else:
    Schema = Any

Approval = bool | Callable[[dict[str, Any]], bool]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_MARK = "__codemode_tool__"


@dataclass(frozen=True)
class ToolOptions:
    """What was said about a tool. None leaves it to be found out from the tool itself."""

    name: str | None = None
    description: str | None = None
    input_schema: Schema | None = None
    output_schema: Schema | None = None
    requires_approval: Approval | None = None
    read_only: bool | None = None
    idempotent: bool | None = None
    show_samples: bool | None = None

    def over(self, defaults: "ToolOptions") -> "ToolOptions":
        """These options, with `defaults` for those that aren't set."""
        given = {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}
        return replace(defaults, **given)


@overload
def tool(function: _Function, /) -> _Function: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    input_schema: Schema | None = None,
    output_schema: Schema | None = None,
    requires_approval: Approval = False,
    read_only: bool = False,
    idempotent: bool = False,
    show_samples: bool = True,
) -> Callable[[_Function], _Function]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Mark a function as a tool, for `register` and `discover_tools`. It stays an ordinary function.

    `requires_approval` may be a predicate, which gets the validated arguments as a dict. `read_only` says that the
    tool changes nothing, and `idempotent` that a second call with the same `current_call().id` changes nothing more.
    With `show_samples` false, a failure's text gives the keys and types of the tool's results, and no values.
    """
    marks = ToolOptions(**options)

    def mark(function: _Function) -> _Function:
        if not callable(function):
            raise InputError(f"@tool goes on a function; to name one, write @tool(name={function!r})")
        setattr(function, _MARK, marks)
        return function

    return mark if function is None else mark(function)


def is_marked(candidate: object) -> bool:
    """Whether `@tool` marks it. This runs none of the object's properties."""
    return isinstance(inspect.getattr_static(getattr(candidate, "__func__", candidate), _MARK, None), ToolOptions)


class ToolSpec:
    """A registered tool. Its schemas are worked out on first use, so that registering thousands is quick."""

    def __init__(self, source: Any, options: ToolOptions) -> None:
        self.source = source
        self._given_schema = options.input_schema
        self._foreign = foreign.adapt(source)
        if adapted := self._foreign:
            self.function = adapted.call
            found = ToolOptions(source.name, adapted.description, adapted.input_schema, adapted.output_schema)
        else:
            self.function, found = _inspect(source)
        options = options.over(getattr(source, _MARK).over(found) if is_marked(source) else found)
        if options.name is None:
            raise InputError(f"{source!r} has no name; use register_tool(name=..., tool=...)")
        if not isinstance(options.name, str):
            raise InputError(f"a tool's name is text, not {type(options.name).__name__}")
        self.name = options.name
        self.description = options.description or ""
        self.requires_approval = options.requires_approval or False
        self.read_only = bool(options.read_only)
        self.idempotent = bool(options.idempotent)
        self.show_samples = options.show_samples is None or bool(options.show_samples)
        self.options = options
        if not isinstance(self.description, str):
            raise InputError(f"tool {self.name!r}: a description is text, not {type(self.description).__name__}")
        if not (isinstance(options.requires_approval, bool | None) or callable(options.requires_approval)):
            raise InputError(f"tool {self.name!r}: requires_approval is True, False or a function of the arguments")
        for schema in (options.input_schema, options.output_schema):
            if not (schema is None or isinstance(schema, dict) or hasattr(schema, "model_json_schema")):
                raise InputError(f"tool {self.name!r}: a schema is a pydantic model or a JSON Schema dict")

    def repeats(self, earlier: "ToolSpec") -> bool:
        """Whether registering this may do nothing: it is the same tool, and brings no guard that would be lost."""
        return bool(
            self.source == earlier.source
            and self.requires_approval in (False, earlier.requires_approval)
            and (self.show_samples or not earlier.show_samples)
            and self._given_schema in (None, earlier.options.input_schema)
        )

    @property
    def repeatable(self) -> bool:
        """Whether a call whose outcome is unknown may be made again, under the same id."""
        return self.read_only or self.idempotent

    @cached_property
    def is_async(self) -> bool:
        """Whether calling it only makes something to await."""
        call = self.function if inspect.isroutine(self.function) else type(self.function).__call__
        return inspect.iscoroutinefunction(self.function) or inspect.iscoroutinefunction(call)

    @cached_property
    def parameters(self) -> "Parameters":
        """Validates a call's arguments, and calls the tool. Its first use imports pydantic."""
        from codemode.registry.arguments import parameters_of

        return parameters_of(self.function, self.options.input_schema, as_given=bool(self._foreign))

    @cached_property
    def frame_parameters(self) -> "FrameParameters":
        """The parameters that are hinted as frames, Series or arrays."""
        from codemode.registry.frames import frame_parameters

        try:
            return frame_parameters(self.function, self.options.input_schema)
        except Exception:  # One broken tool mustn't stop every run. Calling it tells what is wrong.
            return {}

    @property
    def input_schema(self) -> dict[str, Any]:
        return self.parameters.schema

    @cached_property
    def output_schema(self) -> dict[str, Any] | None:
        from codemode.registry.arguments import output_schema_of

        return output_schema_of(self._foreign.written if self._foreign else self.function, self.options.output_schema)


def _inspect(source: Any) -> tuple[Callable[..., Any], ToolOptions]:
    """The function to call, and what the tool says about itself."""
    if inspect.isclass(source) and hasattr(source, "run"):
        raise InputError(f"register an instance of {source.__name__}, not the class")
    if callable(run := getattr(source, "run", None)):
        description = getattr(source, "description", None) or inspect.getdoc(run) or type(source).__doc__
        found = ToolOptions(getattr(source, "name", None), description and inspect.cleandoc(description))
        return run, getattr(run, _MARK).over(found) if is_marked(run) else found
    if not callable(source):
        raise InputError(f"a tool is a function or an object with `run`, not {type(source).__name__}")
    named = getattr(source, "func", source)  # Looks through functools.partial.
    name = getattr(named, "__name__", None) or getattr(named, "name", None)
    found = ToolOptions(None if name == "<lambda>" else name, inspect.getdoc(named))
    return source, getattr(named, _MARK).over(found) if is_marked(named) else found
