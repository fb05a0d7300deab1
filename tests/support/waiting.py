"""Waiting for what happens in another thread or process."""

import time

# A time limit to wait out, where the script must first get something done. Limits go by the clock on the wall, and a
# busy machine can take most of a second over a few lines. Leave imports out of those lines.
SHORT_LIMIT = 2


def wait_until(condition, seconds=30):
    """Returns the condition's first true value, and fails the test if there is none in time."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value
