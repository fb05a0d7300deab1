"""How the executor says no to a run."""

from typing import Literal

# The names of gRPC's statuses, as the protocol explains them. The last three never reach gRPC as they are:
# FAILED_PRECONDITION is a machine that can't confine, CANCELLED a closed executor, and REJECTED a script's own fault.
Code = Literal[
    "UNAVAILABLE",
    "RESOURCE_EXHAUSTED",
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "UNIMPLEMENTED",
    "FAILED_PRECONDITION",
    "CANCELLED",
    "REJECTED",
]


class RefusalError(Exception):
    """A run isn't started, or can't go on."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def invalid(message: str) -> RefusalError:
    """The refusal of a request that is malformed or past a limit."""
    return RefusalError("INVALID_ARGUMENT", message)
