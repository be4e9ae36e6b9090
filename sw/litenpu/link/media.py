"""The UART and Ethernet as the client sees them: the bursts that are safe, and the traffic of each."""

from dataclasses import dataclass
from typing import Protocol

BAUD = 3_000_000
UDP_PORT = 1234

LONGEST_WORDS = 255
"""UARTBone and Etherbone both count a burst's words in one byte."""


@dataclass(frozen=True)
class Traffic:
    """What crosses the cable, in both directions together."""

    bytes: int = 0
    round_trips: int = 0

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(self.bytes + other.bytes, self.round_trips + other.round_trips)


class Medium(Protocol):
    @property
    def read_bytes(self) -> int:
        """The longest read."""

    @property
    def write_bytes(self) -> int:
        """The longest write."""

    @property
    def window(self) -> int | None:
        """How many writes may follow each other before a read shows that they have arrived."""

    @property
    def bytes_a_second(self) -> float: ...

    @property
    def slack_seconds(self) -> float:
        """How much later than its bytes suggest a write may arrive."""

    def reading(self, size: int) -> Traffic: ...

    def writing(self, size: int) -> Traffic: ...


@dataclass(frozen=True)
class Uart:
    baud: int = BAUD
    through_server: bool = False

    HEADER_BYTES = 6
    SERVER_WRITE_BYTES = 32
    """litex_server cuts every write into commands of this size."""
    READ_BYTES = 8 * 62
    """An answer has no flow control. This fits an FT231X's buffer of 512, and fills whole USB packets."""
    COMMAND_SECONDS = 0.025
    """UARTBone drops a command that lasts four times as long."""

    window = None
    slack_seconds = 0.0005

    @property
    def bytes_a_second(self) -> float:
        return self.baud / 10

    @property
    def write_bytes(self) -> int:
        return 4 * max(1, min(LONGEST_WORDS, int(self.COMMAND_SECONDS * self.bytes_a_second / 4)))

    @property
    def read_bytes(self) -> int:
        return min(self.READ_BYTES, self.write_bytes)

    def reading(self, size: int) -> Traffic:
        return Traffic(self.HEADER_BYTES + size, 1)

    def writing(self, size: int) -> Traffic:
        commands = -(-size // self.SERVER_WRITE_BYTES) if self.through_server else 1
        return Traffic(commands * self.HEADER_BYTES + size)


@dataclass(frozen=True)
class Etherbone:
    """Nothing holds UDP back, and Etherbone locks up unless a burst and its address fit its buffer."""

    buffer_words: int = 4
    """By default LiteEth's own."""
    has_frame_buffer: bool = False
    """Whether three of the longest frames can wait while Etherbone works on a fourth."""
    through_server: bool = False

    FRAMING_BYTES = 82
    """Around a record's words: the preamble, the headers, the address, the CRC and the gap."""

    bytes_a_second = 125e6
    slack_seconds = 0.0001

    @property
    def write_bytes(self) -> int:
        return 4 * min(LONGEST_WORDS, self.buffer_words - 1)

    @property
    def read_bytes(self) -> int:
        return Uart.READ_BYTES if self.through_server else self.write_bytes

    @property
    def window(self) -> int:
        return 4 if self.has_frame_buffer else 1

    def reading(self, size: int) -> Traffic:
        """A question holds the address of each word. litex_server asks for one word at a time."""
        questions = size // 4 if self.through_server else 1
        return Traffic(2 * (questions * self.FRAMING_BYTES + size), questions)

    def writing(self, size: int) -> Traffic:
        return Traffic(self.FRAMING_BYTES + size)
