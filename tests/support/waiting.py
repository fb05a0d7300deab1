"""Waiting for what happens in another thread or process."""

import time


def wait_until(condition, seconds=30):
    """Returns the condition's first true value, and fails the test if there is none in time."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value
