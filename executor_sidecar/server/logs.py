"""The sidecar's log: one JSON object a line, on stderr. It never holds keys, code or arguments."""

import logging
import sys
from functools import cached_property
from typing import Any


class Log:
    def __init__(self, level: str) -> None:
        self._threshold = logging.getLevelNamesMapping()[level]

    def __call__(self, event: str, level: int = logging.INFO, **fields: object) -> None:
        if level >= self._threshold:
            self._logger.log(level, event, **fields)

    @cached_property
    def _logger(self) -> Any:
        import structlog  # A silent executor starts sooner without it.

        processors: list[Any] = [
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer(),
        ]
        return structlog.wrap_logger(structlog.WriteLogger(sys.stderr), processors).bind()
