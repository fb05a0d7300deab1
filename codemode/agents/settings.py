"""How a CodeAgent runs code."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from codemode.errors import ConfigError


@dataclass
class CodeConfig:
    """How a code agent runs its scripts."""

    sandbox: bool = True
    """False runs code unconfined, in a separate process on this machine, with a warning."""
    timeout: float = 30
    """Seconds for each script."""
    allowed_languages: list[str] = field(default_factory=lambda: ["python"])
    """What may be run: "python" and "javascript"."""
    max_output_length: int = 10_000
    """Characters kept of stdout and of stderr, and of a failure that `solve` shows to the model."""
    working_directory: str | os.PathLike[str] | None = None
    """Copied in before a script, and its new and changed files copied back."""
    environment: dict[str, str] = field(default_factory=dict)
    """The script's environment variables. It sees none of this process's."""

    def __post_init__(self) -> None:
        languages, directory = self.allowed_languages, self.working_directory
        for name, is_valid, wanted in (
            ("sandbox", isinstance(self.sandbox, bool), "True or False"),
            ("timeout", isinstance(self.timeout, int | float) and self.timeout > 0, "a positive number of seconds"),
            ("allowed_languages", isinstance(languages, list | tuple | set), 'a list, such as ["python"]'),
            ("max_output_length", isinstance(self.max_output_length, int) and self.max_output_length > 0, "above 0"),
            ("working_directory", isinstance(directory, str | os.PathLike | None) and directory != "", "a path"),
        ):
            if not is_valid:
                raise ConfigError(f"CodeConfig: {name} must be {wanted}, not {getattr(self, name)!r}")
        variables = self.environment or {}
        if not (isinstance(variables, Mapping) and all(isinstance(x, str) for x in [*variables, *variables.values()])):
            raise ConfigError("CodeConfig: environment must map strings to strings")  # Its values may be secret.

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """From the fields' names and values. An unknown name is a ConfigError."""
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in values if name not in known]:
            raise ConfigError(f"CodeConfig has no field {unknown[0]!r}; it has {', '.join(known)}")
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        """The fields that aren't None."""
        return {name: value for name, value in asdict(self).items() if value is not None}
