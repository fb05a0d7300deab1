"""Exponential back-off with jitter."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from codemode.config import ClientConfig
from codemode.errors import ExecutorConnectionError

_T = TypeVar("_T")
_jitter = random.SystemRandom()  # Leaves the application's own sequence alone.


class Backoff:
    """Counts the attempts at one request."""

    def __init__(self, config: ClientConfig) -> None:
        self._config = config
        self._attempts = 1
        self._waits = 0

    def delay(self, time_left: float, *, counts: bool = True) -> float | None:
        """The seconds to wait before another attempt; None if there is to be none."""
        config = self._config
        self._attempts += counts
        ceiling = min(config.retry_backoff_max_ms, config.retry_backoff_base_ms << min(self._waits, 30)) / 1000
        delay = _jitter.uniform(ceiling / 2, ceiling)
        self._waits += 1
        allowed = config.retry_enabled and self._attempts <= config.retry_max_attempts and delay < time_left
        return delay if allowed else None


def retrying(config: ClientConfig, action: Callable[[], _T]) -> _T:
    """For requests that have no effect."""
    backoff, deadline = Backoff(config), time.monotonic() + config.executor_timeout
    while True:
        try:
            return action()
        except ExecutorConnectionError:
            if (delay := backoff.delay(deadline - time.monotonic())) is None:
                raise
            time.sleep(delay)
