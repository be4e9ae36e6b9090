"""An image on a device: what the API and the commands run inferences through. Runs are consecutive steps."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray

from litenpu.client.targets import LOCAL_TARGETS, open_device
from litenpu.compiler.host import evaluate
from litenpu.formats.boards import Board
from litenpu.formats.device import Device, Reply
from litenpu.formats.image import HEADER
from litenpu.image import Image
from litenpu.inputs.reader import Reading
from litenpu.models import Source

T = TypeVar("T")
Arrays = Sequence[NDArray[Any]]

MOST_AHEAD = 32
GATHER_SECONDS = 0.05
"""Once samples have been waited for so long, those at hand are run."""


@dataclass(frozen=True)
class Result:
    """What one inference gave."""

    outputs: tuple[NDArray[Any], ...]
    """In the model's own order, type and layout."""
    cycles: int | None
    """Cycles of the array's clock, from the hardware's counter. None on the emulator."""
    warm: bool
    """Whether this model's weights were on the chip from the inference before."""
    wall_seconds: float = field(default=0, compare=False)
    """From sending the input to having the checked output. Inferences sent together share theirs evenly."""


@dataclass(frozen=True)
class Session:
    device: Device
    image: Image
    handle: int

    @classmethod
    def load(cls, device: Device, image: Image) -> "Session":
        return cls(device, image, device.load(image.device))

    def run(self, arrays: Arrays) -> Result:
        return self._result(self.device.run(self.handle, self.pack(arrays)), arrays)

    def run_many(self, samples: Iterable[Arrays]) -> Iterator[Result]:
        """As calls of `run`. Samples are taken ahead, and their source may reuse its arrays."""
        ready = ((self.pack(each), deepcopy(each) if self.image.tail else ()) for each in samples)
        for handful in _handfuls(ready):
            replies = self.device.run_many(self.handle, [packed for packed, _ in handful])
            for reply, (_, arrays) in zip(replies, handful, strict=True):
                yield self._result(reply, arrays)

    def run_readings(self, readings: Iterable[Reading]) -> Iterator[tuple[Reading, list[Result]]]:
        """Each with the results of its steps, from the model's start."""
        if HEADER.unpack(self.image.device).state_bytes:
            for reading in readings:
                self.reset()
                yield reading, list(self.run_many(reading.steps))
            return

        begun: deque[Reading] = deque()

        def samples() -> Iterator[Arrays]:
            for reading in readings:
                begun.append(reading)
                yield from reading.steps

        results = self.run_many(samples())
        for first in results:
            reading = begun.popleft()
            yield reading, [first, *islice(results, len(reading.steps) - 1)]

    def _result(self, reply: Reply, arrays: Arrays) -> Result:
        outputs = self.image.unpack_outputs(reply.output)
        if self.image.tail:
            outputs = evaluate(self.image.tail, [*outputs, *arrays])
        return Result(tuple(outputs), reply.cycles, reply.warm, reply.seconds)

    def pack(self, arrays: Arrays) -> bytes:
        """The input region for the model's inputs."""
        return self.image.pack_inputs(evaluate(self.image.head, arrays) if self.image.head else arrays)

    def reset(self) -> None:
        """Make the next run the model's first step."""
        self.device.reset(self.handle)


def _handfuls(items: Iterator[T]) -> Iterator[list[T]]:
    """If the source raises, what it gave before comes first."""
    while True:
        handful, deadline = [], time.monotonic() + GATHER_SECONDS
        try:
            for item in items:
                handful.append(item)
                if len(handful) == MOST_AHEAD or time.monotonic() > deadline:
                    break
        except Exception:
            yield handful
            raise
        if not handful:
            return
        yield handful


@contextmanager
def open_session(
    source: Source, target: str, board: Board, *, fuse: bool = True, trace: Path | None = None
) -> Iterator[Session]:
    """Load `source` on `target`. A model that cannot run is refused before any simulator is built."""
    image = source.compile(board, fuse=fuse) if target in LOCAL_TARGETS else None
    with open_device(target, board, trace) as device:
        yield Session.load(device, image or source.compile(device.board, fuse=fuse))
