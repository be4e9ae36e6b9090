"""How long things take: the client's times on a slow device, and what it expects of a model's next runs."""

from collections import deque
from dataclasses import dataclass, field
from statistics import median_low

TIMEOUT_SECONDS = 5.0
"""The usual time for an answer to a read. A client that is given more stretches its other times alike."""

FIRST_POLL_SECONDS = 0.004
"""For a job of which nothing is known."""

REMEMBERED = 3
EARLY, LATE = 0.85, 1.2
"""Shares of the time that runs were seen to last, at which the next is hardly over, and nearly always."""

WATCHED_EVERY = 8
"""Of so many runs that outlast their count, one is polled before its end, to see if they still do."""


def stretched(seconds: float, timeout: float) -> float:
    """One of the client's times, for a device that needs `timeout`."""
    return seconds * max(1, timeout / TIMEOUT_SECONDS)


@dataclass(frozen=True)
class Forecast:
    """Of work that begins at `start`, on the monotonic clock. The other times count from there."""

    start: float
    seconds: float = 0
    first_look: float = FIRST_POLL_SECONDS
    is_sure: bool = False
    """Whether the work should be over at the first look."""


@dataclass
class Pace:
    """All in seconds a run. No single slow run changes a forecast."""

    counted: float = 0
    """The last run by its cycles. That is right for a board, and far too short for a simulator."""
    longest: float = 0
    """The longest that a run was seen to last."""
    wall: float = 0
    """What the last runs took from their first byte to their last."""
    _seen: deque[float] = field(default_factory=lambda: deque(maxlen=REMEMBERED))
    _unwatched: int = 0

    def forecast(self, start: float, runs: int) -> Forecast:
        counted = runs * self.counted
        if len(self._seen) < 2:
            return Forecast(start, counted, counted or FIRST_POLL_SECONDS, bool(counted) and not self._seen)
        seen = runs * median_low(self._seen)
        self._unwatched += runs
        if self._unwatched < WATCHED_EVERY:
            return Forecast(start, seen, LATE * seen + counted, is_sure=True)
        self._unwatched = 0
        return Forecast(start, seen, EARLY * seen)

    def note(self, seconds: float) -> None:
        """Take how long a run was seen to last. If its count would have served, earlier times are void."""
        self.longest = max(self.longest, seconds)
        if seconds >= self.counted:
            self._seen.append(seconds)
        else:
            self._seen.clear()
