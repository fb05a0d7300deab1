"""Collecting a script's cycles, without the full collection that would take a fifth of a short run."""

import gc
import sys

_HAS_GENERATIONS = sys.version_info < (3, 14)  # Later collectors may work in increments.
_promotions_at_freeze = -1


def freeze() -> None:
    """Leave all that exists now out of later collections, which would copy its pages."""
    global _promotions_at_freeze
    gc.freeze()
    _promotions_at_freeze = _promotions()


def collect() -> None:
    """Collect all that was made since `freeze`. It is still young, unless an older generation has been collected."""
    gc.collect(1 if _HAS_GENERATIONS and _promotions() == _promotions_at_freeze else 2)


def _promotions() -> int:
    return sum(generation["collections"] for generation in gc.get_stats()[1:])
