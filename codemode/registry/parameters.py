"""What all ways of describing a tool's parameters have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from codemode._util.text import shorten
from codemode.registry import hints

Arguments = dict[str, Any]
PROBLEMS_SHOWN = 5
_MAX_PROBLEMS_READ = 5000  # Past this, listing costs too much: pydantic can't give just the first few.


class Parameters(ABC):
    """Calling a tool takes three steps: `bind`, `validate`, `call`."""

    def __init__(self, function: Callable[..., Any], positional: Sequence[str], rest: str | None = None) -> None:
        self._function = function
        self.positional = positional
        self._rest = rest  # The name of *args.

    @property
    @abstractmethod
    def schema(self) -> dict[str, Any]:
        """The parameters as JSON Schema."""

    @abstractmethod
    def validate(self, arguments: Arguments) -> Arguments:
        """The arguments as the tool gets them. Raises ValueError with a message for the model."""

    def revise(self, earlier: Arguments, arguments: Arguments, changed: set[str]) -> Arguments:
        """Validate arguments that are the `earlier` ones as they were given, but for those that `changed`."""
        return self.validate(arguments)

    def bind(self, args: list[Any], kwargs: Arguments) -> Arguments:
        """Name the positional arguments."""
        for name in hints.bound_keywords(self._function):
            if name in kwargs and name not in self.schema.get("properties", ()):
                raise TypeError(self._unknown(name))
        if not args:
            return kwargs
        named = dict(zip(self.positional, args, strict=False))
        if extra := args[len(self.positional) :]:
            if self._rest is None:
                raise TypeError(f"it takes ({', '.join(self.positional)}), but got {len(args)} positional arguments")
            named[self._rest] = extra
        if twice := named.keys() & kwargs.keys():
            raise TypeError(f"{twice.pop()!r} is given twice")
        return named | kwargs

    def call(self, validated: Arguments) -> Any:
        """Call the tool with what `validate` gave."""
        return self._function(**validated)

    def _unknown(self, name: str) -> str:
        names = list(self.schema.get("properties", ()))
        near = get_close_matches(name[:100], names, n=1)
        hint = f"did you mean {near[0]!r}?" if near else f"it takes ({', '.join(names)})"
        return f"unknown argument {name[:100]!r}; {hint}"

    def _explain(self, error: ValidationError) -> ValueError:
        if error.error_count() > _MAX_PROBLEMS_READ:
            return ValueError(f"they have {error.error_count():,} problems. Try a smaller part of them")
        problems = []
        for problem in error.errors(include_url=False)[:PROBLEMS_SHOWN]:
            place = ".".join(map(str, problem["loc"])) or "arguments"
            if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
                problems.append(self._unknown(place))
            else:
                problems.append(f"{shorten(place, 200)}: {shorten(problem['msg'], 2000)}")
        return ValueError("; ".join(problems))
