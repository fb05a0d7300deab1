"""Who gives way when runs want more than there is. Tenants have equal shares. Nothing here touches a process."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Protocol, TypeVar

from executor_sidecar.conversation.orders import Claim

_WEIGHT_A_NICE_LEVEL = 1.25  # Each level divides a thread's weight in the kernel's scheduler by this.
_NICEST = 19


class Holder(Protocol):
    """A run, or a session between its steps."""

    @property
    def claim(self) -> Claim: ...


_H = TypeVar("_H", bound=Holder)


def over_their_share(uses: Mapping[_H, int], lacking: int, *, small: int, plenty: int) -> list[_H]:
    """The runs to end so that `lacking` comes free.

    The tenant that uses most is furthest over its share, and it gives up its largest run. A run that uses no more
    than `small` is left alone, unless its tenant has so many that they add up to more than `plenty`.
    """
    tenants: Counter[str] = Counter()
    for run, use in uses.items():
        tenants[run.claim.tenant] += use
    left, chosen = dict(uses), []
    while lacking > 0:
        large = (run for run, use in left.items() if use > small or tenants[run.claim.tenant] > plenty)
        if (largest := max(large, key=lambda run: (tenants[run.claim.tenant], uses[run]), default=None)) is None:
            break
        chosen.append(largest)
        tenants[largest.claim.tenant] -= left.pop(largest)
        lacking -= uses[largest]
    return chosen


def nice_level(threads: int, cores: int) -> int:
    """The level at which this many busy threads together weigh no more than one ordinary thread a core."""
    return min(_NICEST, math.ceil(math.log(threads / cores, _WEIGHT_A_NICE_LEVEL))) if threads > cores else 0
