"""How the executor says no to a run."""

import grpc


class RefusalError(Exception):
    """A run isn't started. It ends the stream with this status; see the protocol for each one's meaning."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def invalid(message: str) -> RefusalError:
    return RefusalError(grpc.StatusCode.INVALID_ARGUMENT, message)
