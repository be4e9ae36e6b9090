"""The seam between the API and whatever runs an image: a board, the simulated SoC or the emulator."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from litenpu.formats.boards import Board
from litenpu.formats.commands import Region


@dataclass(frozen=True)
class Reply:
    """What one inference gave."""

    output: bytes
    """The whole output region."""
    cycles: int | None
    """Array cycles from taking the job to the output standing in DRAM, or None where nothing counts them."""
    warm: bool
    """Whether the SETUP steps were skipped, because this image was the last to run."""
    trace: bytes = b""
    """With `trace=True`, one COUNTERS record for each COMPUTE. The totals restart with each program."""
    seconds: float = field(default=0, compare=False)
    """Wall time from taking the input to having the output. Runs that went together share theirs evenly."""


@dataclass(frozen=True)
class Exam:
    """An image without input, whose steps fill its output region from start to end, in whole DMA words."""

    image: bytes
    background: bytes
    """What the output region must start with before the run."""
    answers: tuple[bytes, ...]
    """What each step should leave in its part of that region."""


@dataclass(frozen=True)
class Findings:
    """What an `Exam` gave."""

    crcs: tuple[int, ...]
    """The CRC-32 of the part of each step that ran to its end."""
    fault: str = ""
    """Why the next step did not."""


class Device(Protocol):
    """Runs images, as bytes. Every method gives a right result or raises a `LiteNPUError`."""

    @property
    def board(self) -> Board:
        """The core's configuration, its clocks and its DRAM."""

    def load(self, image: bytes) -> int:
        """Put the device part of an image in DRAM, beside those already there, and return its handle.

        If the model keeps state, each handle has its own.
        """

    def reset(self, handle: int) -> None:
        """Make the next run the model's first step."""

    def run(
        self, handle: int, inputs: bytes, *, trace: bool = False, stop: tuple[int, int] | None = None
    ) -> Reply:
        """Run one inference on the bytes of the input region.

        `stop=(step, program_bytes)` ends after that step, of which a core program runs only its first bytes.
        Such a run, like one that fails, leaves the model's state as it was.
        """

    def run_many(self, handle: int, inputs: Sequence[bytes]) -> Iterator[Reply]:
        """As calls of `run`, each made when its reply is taken. A device may work ahead, unnoticed."""

    def read_map(self, address: int, size: int) -> bytes:
        """Read the map memory as the last run left it."""

    def read_region(self, handle: int, region: Region, offset: int, size: int) -> bytes:
        """Read one of an image's regions as its last run left it."""

    def examine(self, exam: Exam) -> Findings:
        """Load and run an exam. A fault of the core or the DRAM is a finding, and no error."""

    def close(self) -> None:
        """Release the device. Closing twice does nothing."""
