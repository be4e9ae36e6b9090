"""Bytes to and from the SoC's bus, in the bursts that the link allows, and with an error for what is lost."""

import time
from abc import ABC, abstractmethod
from array import array
from dataclasses import replace
from types import SimpleNamespace
from typing import Protocol

from litenpu.formats.boards import BOARDS
from litenpu.formats.protocol import described_board
from litenpu.link.media import LONGEST_WORDS, Etherbone, Medium


class LinkError(Exception):
    """Something was lost or damaged between the client and the SoC. Trying again may help."""


class NoAnswer(LinkError):
    """The server or the board is gone, or hangs."""


def no_answer(error: Exception) -> NoAnswer:
    return NoAnswer(getattr(error, "strerror", None) or str(error))


def swapped(data: bytes) -> bytes:
    """Both links send each word with its highest byte first."""
    words = array("I", data)
    words.byteswap()
    return words.tobytes()


class Bus(ABC):
    """One connection to a SoC. After a `LinkError` it must be replaced: its answers may be stale."""

    def __init__(self, medium: Medium, timeout: float) -> None:
        self.medium, self.timeout = medium, timeout
        self._unconfirmed_bytes = self._unconfirmed_bursts = 0
        self._busy_until = 0.0

    @abstractmethod
    def _fetch(self, address: int, size: int) -> bytes:
        """Read one burst."""

    @abstractmethod
    def _store(self, address: int, data: bytes) -> None:
        """Write one burst."""

    @abstractmethod
    def close(self) -> None: ...

    def fit(self, descriptor: SimpleNamespace) -> None:
        """Use the buffers that the SoC says it has. Only our own boards are known to buffer frames."""
        if isinstance(self.medium, Etherbone) and (words := descriptor.etherbone_words):
            is_ours = words > LONGEST_WORDS and described_board(descriptor).name in BOARDS
            self.medium = replace(self.medium, buffer_words=words, has_frame_buffer=is_ours)

    @property
    def backlog(self) -> float:
        """Seconds until all that was written should have arrived. Writes are not acknowledged."""
        return max(0, self._busy_until - time.monotonic()) + self.medium.slack_seconds

    def read(self, address: int, size: int) -> bytes:
        """Read whole words."""
        data, longest = bytearray(), self.medium.read_bytes
        for start in range(0, size, longest):
            data += self._fetch(address + start, min(longest, size - start))
            self._unconfirmed_bytes = self._unconfirmed_bursts = 0
            self._busy_until = 0
        return bytes(data)

    def write(self, address: int, data: bytes, window: int | None = None) -> None:
        """Write whole words, with at most `window` bursts on their way, unless the link has its own limit."""
        medium = self.medium
        window = medium.window or window
        for start in range(0, len(data), medium.write_bytes):
            if window and self._unconfirmed_bursts >= window:
                self.read(address + start, 4)
            burst = data[start : start + medium.write_bytes]
            self._unconfirmed_bytes += len(burst)
            self._unconfirmed_bursts += 1
            seconds = medium.writing(len(burst)).bytes / medium.bytes_a_second
            self._busy_until = max(self._busy_until, time.monotonic()) + seconds
            self._store(address + start, burst)


class Route(Protocol):
    """A way to a SoC. As a string, it is the target that names it."""

    @property
    def peer(self) -> str:
        """What answers there, as the subject of a sentence."""

    @property
    def remedy(self) -> str:
        """What to do if it has stopped answering."""

    def open(self, timeout: float) -> Bus:
        """Raises NoAnswer."""

    def unreachable(self, error: NoAnswer) -> str:
        """The message for a first `open` that failed."""
