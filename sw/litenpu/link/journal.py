"""What lets a client make a model's state again, after the device has used its place for something else."""

import zlib
from dataclasses import dataclass, replace

LONGEST_REPLAY = 64
"""The state is read back after so many steps."""


@dataclass(frozen=True)
class Journal:
    """A state that was `saved`, and the `inputs` of the steps since, which lead to a state of that `crc`."""

    saved: bytes
    crc: int
    inputs: tuple[bytes, ...] = ()
    interval: int = LONGEST_REPLAY
    """It is short while others keep taking the state's place, and doubles each time that they have not."""
    era: tuple[int, int] | None = None
    """At the last step: the device's boot mark, and how often this client had reset the SoC."""

    @classmethod
    def starting(cls, initial: bytes) -> "Journal":
        return cls(initial, zlib.crc32(initial))

    @property
    def is_due(self) -> bool:
        return len(self.inputs) >= self.interval

    @property
    def room(self) -> int:
        """How many steps may follow before the state must be read back."""
        return LONGEST_REPLAY - len(self.inputs)

    def stepped(self, inputs: bytes, crc: int, era: tuple[int, int]) -> "Journal":
        return replace(self, crc=crc, inputs=(*self.inputs, inputs), era=era)

    def saving(self, state: bytes) -> "Journal":
        return replace(self, saved=state, inputs=(), interval=min(2 * self.interval, LONGEST_REPLAY))

    def is_void(self, boot: int, resets: int) -> bool:
        """Whether the SoC has started again since the last step, and not at this client's wish."""
        return self.era is not None and boot != self.era[0] and resets == self.era[1]
