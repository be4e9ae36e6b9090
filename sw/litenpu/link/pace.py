"""How long things take: the client's times on a slow device, and what it expects of a model's next run."""

from collections import deque
from dataclasses import dataclass, field
from statistics import median_low

TIMEOUT_SECONDS = 5.0
"""The usual time for an answer to a read. A client that is given more stretches its other times alike."""

REMEMBERED = 3


def stretched(seconds: float, timeout: float) -> float:
    """One of the client's times, for a device that needs `timeout`."""
    return seconds * max(1, timeout / TIMEOUT_SECONDS)


@dataclass
class Pace:
    """All in seconds. No single slow run changes `expected`."""

    counted: float = 0
    """The last warm run by its cycles. That is right for a board, and far too short for a simulator."""
    longest: float = 0
    """The longest run so far, or 0 if none has outlasted a poll."""
    _seen: deque[float] = field(default_factory=lambda: deque(maxlen=REMEMBERED))

    @property
    def expected(self) -> float:
        return median_low(self._seen) if len(self._seen) > 1 else self.counted

    def note(self, seconds: float | None) -> None:
        """Take what `Mailbox.wait` returned. If it slept through the run's end, earlier times are void."""
        if seconds is None:
            self._seen.clear()
        else:
            self._seen.append(seconds)
            self.longest = max(self.longest, seconds)
