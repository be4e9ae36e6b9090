"""An image on a device: what the API and the commands run inferences through. Runs are consecutive steps."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from litenpu.client.targets import LOCAL_TARGETS, open_device
from litenpu.compiler.host import evaluate
from litenpu.formats.boards import Board
from litenpu.formats.device import Device
from litenpu.image import Image
from litenpu.models import Source


@dataclass(frozen=True)
class Result:
    """What one inference gave."""

    outputs: tuple[NDArray[Any], ...]
    """In the model's own order, type and layout."""
    cycles: int | None
    """Cycles of the array's clock, from the hardware's counter. None on the emulator."""
    warm: bool
    """Whether this model's weights were on the chip from the inference before."""


@dataclass(frozen=True)
class Session:
    device: Device
    image: Image
    handle: int

    @classmethod
    def load(cls, device: Device, image: Image) -> "Session":
        return cls(device, image, device.load(image.device))

    def run(self, arrays: Sequence[NDArray[Any]]) -> Result:
        reply = self.device.run(self.handle, self.pack(arrays))
        outputs = self.image.unpack_outputs(reply.output)
        if self.image.tail:
            outputs = evaluate(self.image.tail, [*outputs, *arrays])
        return Result(tuple(outputs), reply.cycles, reply.warm)

    def pack(self, arrays: Sequence[NDArray[Any]]) -> bytes:
        """The input region for the model's inputs."""
        return self.image.pack_inputs(evaluate(self.image.head, arrays) if self.image.head else arrays)

    def reset(self) -> None:
        """Make the next run the model's first step."""
        self.device.reset(self.handle)


@contextmanager
def open_session(
    source: Source, target: str, board: Board, *, fuse: bool = True, trace: Path | None = None
) -> Iterator[Session]:
    """Load `source` on `target`. A model that cannot run is refused before any simulator is built."""
    image = source.compile(board, fuse=fuse) if target in LOCAL_TARGETS else None
    with open_device(target, board, trace) as device:
        yield Session.load(device, image or source.compile(device.board, fuse=fuse))
