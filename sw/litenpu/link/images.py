"""What the client must know of an image to run it: its regions, its programs and its CPU steps."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace

from litenpu.errors import InputError
from litenpu.formats.commands import COUNTERS, Compute, Region
from litenpu.formats.image import CRC_START, HEADER, LINE_BYTES, MAGIC, STEP, StepKind, aligned
from litenpu.formats.program import command_kinds
from litenpu.link.pace import Pace

_CORE_KINDS = (StepKind.SETUP, StepKind.CORE)


@dataclass
class Loaded:
    """An image that this client has loaded, and keeps so that it can load it again."""

    data: bytes
    header: SimpleNamespace
    steps: list[SimpleNamespace]
    addresses: dict[Region, int] = field(default_factory=dict)
    """Where its input, output and scratch lay on the device during the session's `epoch`."""
    epoch: int | None = None
    boot: int = 0
    """The device's boot mark in that epoch."""
    state_crc: int | None = 0
    """Of the state that lies there now, which may be another user's, or None if that is not known."""
    pace: Pace = field(default_factory=Pace)

    @classmethod
    def parse(cls, data: bytes) -> "Loaded":
        try:
            header = HEADER.unpack(data)
            if header.magic != MAGIC or header.size != len(data) or len(data) != aligned(len(data)):
                raise ValueError("its header is wrong")
            if header.crc != zlib.crc32(data[CRC_START:]):
                raise ValueError("it fails its CRC")
            steps = [STEP.unpack(data, header.steps + i * STEP.size) for i in range(header.step_count)]
        except ValueError as error:
            raise InputError(f"The image is malformed ({error}): compile the model again.") from None
        return cls(data, header, steps)

    @property
    def other_bytes(self) -> int:
        """DRAM for its scratch, input, output and trace regions."""
        regions = (self.header.scratch_bytes, self.header.input_bytes, self.header.output_bytes)
        trace = sum(step.size for step in self.steps if step.kind in _CORE_KINDS)
        return sum(aligned(size, LINE_BYTES) for size in (*regions, trace))

    @property
    def cpu_bytes(self) -> int:
        """What its CPU kernels read in one run."""
        return sum(step.source_bytes for step in self.steps if step.kind not in _CORE_KINDS)

    def trace_spans(self, warm: bool, stop: tuple[int, int] | None) -> Iterator[tuple[int, int]]:
        """Offset and size in the trace region of the counters of each program that ran."""
        offset = 0
        for index, step in enumerate(self.steps[: stop[0] + 1] if stop else self.steps):
            if step.kind not in _CORE_KINDS:
                continue
            size = stop[1] if stop and index == stop[0] else step.size
            if not (warm and step.kind == StepKind.SETUP):
                kinds = command_kinds(self.data[step.offset : step.offset + size])
                yield offset, COUNTERS.size * sum(kind is Compute for _, kind in kinds)
            offset += size
