"""The client's log lines. They go to the standard logger "codemode", and only where the host has enabled it."""

import logging
from functools import cache
from typing import Any

logger = logging.getLogger("codemode")
logger.addHandler(logging.NullHandler())


class Log:
    def __init__(self, level: str) -> None:
        self._threshold = logging.getLevelNamesMapping()[level]

    @property
    def level(self) -> int:
        return max(self._threshold, logger.getEffectiveLevel())

    def __call__(self, event: str, level: int = logging.INFO, **fields: object) -> None:
        if level >= self._threshold and logger.isEnabledFor(level):
            _structured().log(level, event, **fields)


@cache
def _structured() -> Any:
    import structlog

    # Every argument is given, so that the host's own structlog configuration is neither used nor touched.
    renderer = structlog.processors.JSONRenderer()
    return structlog.stdlib.BoundLogger(logger, processors=[renderer], context={})
