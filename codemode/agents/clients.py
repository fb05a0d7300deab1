"""The client for a caller who brought none, and the one for a caller who opts out of the sandbox."""

import threading
import warnings

from codemode.client import Codemode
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
            _shared = Codemode.from_client_config(config)
        return _shared


def client_like(model: Codemode | None, config: ClientConfig, *, confined: bool = True) -> Codemode:
    """A new client with another's tools, approver and middleware."""
    if model is None:
        return Codemode(_config=config, _confined=confined)
    return Codemode(
        model.registry, approver=model._approver, middleware=model._middleware, _config=config, _confined=confined
    )


def unconfined_client(given: Codemode | None) -> Codemode:
    return client_like(given, given.config if given else ClientConfig(), confined=False)


def warn_unconfined(option: str, stacklevel: int) -> None:
    warnings.warn(
        f"{option}: code runs without the sandbox, with this user's files, processes and network",
        stacklevel=stacklevel + 1,
    )
