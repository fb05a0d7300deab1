"""Arguments that list names."""

from collections.abc import Iterable

from codemode.errors import InputError


def listed(names: Iterable[str], argument: str) -> list[str]:
    """A lone string is one name, and not a name for each letter."""
    found = list(names) if isinstance(names, Iterable) and not isinstance(names, str | bytes) else [names]
    for name in found:
        if not isinstance(name, str):
            raise InputError(f"{argument} holds names, not {type(name).__name__} objects")
    return found
