"""A lock that a fork can't catch held."""

import os
import threading


def fork_safe_lock() -> threading.RLock:
    """A fork waits for it, so the child inherits what it guards in a sound state. It is never freed."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
