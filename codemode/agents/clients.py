"""The client for a caller who brought none, and the one for a caller who opts out of the sandbox."""

import threading
import warnings

from codemode.client import Codemode, client_like
from codemode.config import ClientConfig

_lock = threading.Lock()
_shared: Codemode | None = None


def shared_client() -> Codemode:
    """One for the whole process, as `from_env` would make it now. It has no tools.

    Keep it referenced during a run: once the settings change, the last reference to go closes it.
    """
    global _shared
    config = ClientConfig()
    with _lock:
        if _shared is None or _shared.config.model_dump() != config.model_dump():
            _shared = client_like(None, config)
        return _shared


def unconfined_client(given: Codemode | None) -> Codemode:
    """A client with the given one's tools, hooks and options, whose scripts run without the sandbox."""
    return client_like(given, given.config if given else ClientConfig(), confined=False)


def warn_unconfined(option: str, stacklevel: int) -> None:
    warnings.warn(
        f"{option}: code runs without the sandbox, with this user's files, processes and network",
        stacklevel=stacklevel + 1,
    )
