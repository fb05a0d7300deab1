"""A run's time, as the host counts it."""


class Clock:
    """The executor enforces the time limit. This copy decides when no call may begin, and no retry."""

    def __init__(self, now: float, timeout: float) -> None:
        self.now = now
        self.granted = False
        self._timeout = timeout
        self._began = now
        self._held_since: float | None = None

    def start(self, timeout: float) -> None:
        """A worker has begun, with this much time."""
        self.granted, self._timeout, self._began, self._held_since = True, timeout, self.now, None

    def hold(self, held: bool) -> None:
        """Stand still while a person decides, or go on."""
        if self._held_since is not None:
            self._began += self.now - self._held_since
        self._held_since = self.now if held else None

    @property
    def used(self) -> float:
        """The seconds that the present attempt has taken."""
        return (self.now if self._held_since is None else self._held_since) - self._began

    @property
    def left(self) -> float:
        """The seconds that remain; below zero once time is up."""
        return self._timeout - self.used
