"""Bounds that an application puts on some of its runs."""

import math
from dataclasses import dataclass

from codemode.errors import InputError

_LEAST = {"max_memory_bytes": 16 << 20}  # The interpreter itself needs this much.
_MOST = (1 << 63) - 1


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds for the runs of a view. They only ever lower those of its parent, its client and the executor.

    Each is the setting of the same name. `max_concurrent_runs` and `max_sessions` count all that the view's
    tenant has on one executor, from whichever client. None leaves a bound as it is.
    """

    max_memory_bytes: int | None = None
    max_disk_bytes: int | None = None
    max_timeout: float | None = None
    max_tool_calls: int | None = None
    max_concurrent_calls: int | None = None
    max_output_bytes: int | None = None
    max_concurrent_runs: int | None = None
    max_sessions: int | None = None

    def __post_init__(self) -> None:
        for name, value in self.as_dict().items():
            if name == "max_timeout":
                if isinstance(value, bool) or not (isinstance(value, int | float) and 0 < value < math.inf):
                    raise InputError(f"max_timeout must be a positive number of seconds, not {value!r}")
            elif type(value) is not int or not _LEAST.get(name, 1) <= value <= _MOST:
                raise InputError(f"{name} must be a whole number of at least {_LEAST.get(name, 1):,}, not {value!r}")

    def as_dict(self) -> dict[str, float]:
        """The bounds that are set."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def within(self, other: "Limits") -> "Limits":
        """The lower of each bound."""
        if other is UNLIMITED or self is UNLIMITED:
            return self if other is UNLIMITED else other
        ours, theirs = self.as_dict(), other.as_dict()
        lowest = ours | {name: min(value, ours.get(name, value)) for name, value in theirs.items()}
        return Limits(**lowest)  # type: ignore[arg-type]


UNLIMITED = Limits()
