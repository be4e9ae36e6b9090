"""What the client must know of an image to run it: its regions, its programs and its CPU steps."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace

from litenpu.errors import InputError
from litenpu.formats.boards import Board
from litenpu.formats.commands import COUNTERS, Compute, Region
from litenpu.formats.image import CRC_START, HEADER, LINE_BYTES, MAGIC, STEP, StepKind, aligned
from litenpu.formats.program import command_kinds
from litenpu.formats.protocol import REPLY
from litenpu.link.pace import Pace, stretched

_CORE_KINDS = (StepKind.SETUP, StepKind.CORE)

MOST_ENTRIES = 32
ENTRIES_SHARE = 32
"""More than two entries take at most one part in so many of the DRAM."""

FIRMWARE_CYCLES = 8000
"""System cycles that the job server spends on a run beside its `cycles`, and beside the bytes of its CRCs."""

SILENT_TIMEOUTS = 3
"""How many timeouts long a job may leave the core idle, beside the time of its CPU kernels."""

CPU_SECONDS_A_BYTE = 0.01
"""What a CPU kernel may take for a byte of its input, on a slow simulator."""

JOB_SECONDS = 2 * 3600
"""The longest job, on a slow simulator. A model that has run gets `SLOWDOWN` times its longest run."""
SLOWDOWN = 50


@dataclass
class Loaded:
    """An image that this client has loaded, and keeps so that it can load it again."""

    data: bytes
    header: SimpleNamespace
    steps: list[SimpleNamespace]
    board: Board
    addresses: dict[Region, int] = field(default_factory=dict)
    """Where its scratch and its first input and output lay on the device during the session's `epoch`."""
    epoch: int | None = None
    boot: int = 0
    """The device's boot mark in that epoch."""
    state_crc: int | None = 0
    """Of the state that lies there now, which may be another user's, or None if that is not known."""
    pace: Pace = field(default_factory=Pace)

    @classmethod
    def parse(cls, data: bytes, board: Board) -> "Loaded":
        try:
            header = HEADER.unpack(data)
            if header.magic != MAGIC or header.size != len(data) or len(data) != aligned(len(data)):
                raise ValueError("its header is wrong")
            if header.crc != zlib.crc32(data[CRC_START:]):
                raise ValueError("it fails its CRC")
            steps = [STEP.unpack(data, header.steps + i * STEP.size) for i in range(header.step_count)]
        except ValueError as error:
            raise InputError(f"The image is malformed ({error}): compile the model again.") from None
        return cls(data, header, steps, board)

    @property
    def input_stride(self) -> int:
        return aligned(self.header.input_bytes, LINE_BYTES)

    @property
    def output_stride(self) -> int:
        return REPLY.size + aligned(self.header.output_bytes, LINE_BYTES)

    @cached_property
    def entries(self) -> int:
        """How many inputs and outputs it has room for. Every client comes to the same number."""
        dram, entry = self.board.dram_bytes, self.input_stride + self.output_stride
        wanted = min(MOST_ENTRIES, max(2, dram // ENTRIES_SHARE // entry))
        free = dram - aligned(len(self.data), LINE_BYTES) - LINE_BYTES - self._scratch_and_trace_bytes
        return max(1, min(wanted, free // entry))

    @property
    def other_bytes(self) -> int:
        """DRAM for its scratch, its entries and its trace."""
        return self._scratch_and_trace_bytes + self.entries * (self.input_stride + self.output_stride)

    @property
    def _scratch_and_trace_bytes(self) -> int:
        trace = sum(step.size for step in self.steps if step.kind in _CORE_KINDS)
        return aligned(self.header.scratch_bytes, LINE_BYTES) + aligned(trace, LINE_BYTES)

    def results_bytes(self, runs: int) -> int:
        """From the first reply to the end of the last output."""
        return (runs - 1) * self.output_stride + REPLY.size + aligned(self.header.output_bytes)

    def padded(self, inputs: bytes) -> bytes:
        expected = self.header.input_bytes
        if len(inputs) != expected:
            raise InputError(
                f"The model takes {expected} bytes of input, not {len(inputs)}: check its shape."
            )
        return inputs.ljust(aligned(expected), b"\0")

    def job_seconds(self, cycles: int) -> float:
        """What a run of so many cycles takes on a board, with the job server's checks."""
        header, board = self.header, self.board
        checked: int = header.input_bytes + header.output_bytes + 2 * header.state_bytes
        system_cycles = FIRMWARE_CYCLES + checked / board.port_bytes_per_cycle
        return 1e-6 * (cycles / board.array_mhz + system_cycles / board.system_mhz)

    def patience(self, timeout: float, runs: int = 1, known: float = 0) -> tuple[float, float]:
        """Seconds for which the core may be idle, and for all, if a run is `known` to take so long."""
        cpu_bytes = sum(step.source_bytes for step in self.steps if step.kind not in _CORE_KINDS)
        silence = SILENT_TIMEOUTS * timeout + stretched(CPU_SECONDS_A_BYTE * runs * cpu_bytes, timeout)
        return silence, 4 * silence + runs * SLOWDOWN * known if known else stretched(JOB_SECONDS, timeout)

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
