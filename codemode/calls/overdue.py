"""Calls that are still under way after their run has ended.

Python can't stop a thread, so a sync tool that hangs keeps one for good. Past a bound, that tool isn't called again
until some of its calls return. Other tools go on, and so do other tenants until the process has had its fill.
"""

import os
from collections import Counter

from codemode._util.locks import fork_safe_lock

UnderWay = dict[object, str]  # One run's unfinished work, each piece with the name of its tool.
_PROCESS_SHARES = 8  # The whole process may have this many times one tenant's bound.

_runs: list[tuple[str | None, UnderWay]] = []
_lock = fork_safe_lock()


def adopt(tenant: str | None, under_way: UnderWay) -> None:
    """Count what a run leaves behind. Each piece of work removes itself when it ends."""
    if under_way:
        with _lock:
            _runs.append((tenant, under_way))


def refusal(tenant: str | None, tool: str, bound: int) -> str | None:
    """Why the tool mustn't be called now, if it mustn't."""
    if not _runs:
        return None
    with _lock:
        _runs[:] = [run for run in _runs if run[1]]
        counts = Counter((owner, name) for owner, under_way in _runs for name in list(under_way.values()))
    count = counts[tenant, tool]
    if count < bound:
        is_full = counts.total() >= _PROCESS_SHARES * bound
        count = sum(number for (_, name), number in counts.items() if name == tool) if is_full else 0
    advice = "It can be called again when they return (max_overdue_calls)"
    problem = f"{tool} wasn't called: {count} earlier calls outlasted their runs and still hang. {advice}"
    return problem if count else None


if hasattr(os, "register_at_fork"):  # Threads don't survive a fork.
    os.register_at_fork(after_in_child=_runs.clear)
