"""Predicts an inference's counters from its image, with the cost model."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import NamedTuple

from litenpu.compiler import timing
from litenpu.formats.boards import Board
from litenpu.formats.commands import Compute, Load, Segment, Target
from litenpu.formats.image import StepKind
from litenpu.formats.kernels import KERNEL
from litenpu.formats.program import read_commands, read_steps
from litenpu.image import Image

JOB_CYCLES = 250
"""System cycles that the firmware spends on an inference, apart from its steps."""

PROGRAM_CYCLES = 165
"""System cycles in which the firmware starts a program and checks its end."""

KERNEL_CYCLES = {
    (StepKind.SOFTMAX, 1): (1050, 780, 134),
    (StepKind.SOFTMAX, 2): (1200, 300, 394),
    (StepKind.LOG_SOFTMAX, 1): (1200, 2340, 338),
    (StepKind.LOG_SOFTMAX, 2): (1200, 2340, 600),
    (StepKind.L2_NORMALIZATION, 1): (1000, 990, 290),
    (StepKind.ARG_MAX, 1): (900, 67, 28),
    (StepKind.ARG_MAX, 2): (900, 67, 34),
}
"""System cycles of a CPU kernel by element size: once, for each row, and for each element of typical data.

They are fitted to the simulated ulx3s, but those of LOG_SOFTMAX and ARG_MAX on 16 bits are extrapolated.
"""


class Prediction(NamedTuple):
    """The counters after each COMPUTE, and the cycles of the firmware and of a whole inference."""

    records: list[Mapping[str, int]]
    firmware: int
    warm: int
    cold: int


def predict(image: Image, board: Board) -> Prediction:
    """`image` must have been compiled for `board`."""
    records: list[Mapping[str, int]] = []
    setup = core = 0.0
    firmware = float(JOB_CYCLES)
    counts = [0] * board.config.segment_entries
    for step in read_steps(image.device):
        if step.kind not in (StepKind.SETUP, StepKind.CORE):
            firmware += _kernel_cycles(image.device, step)
            continue
        cycles, traced = _program(image.device, step, counts, board)
        if step.kind == StepKind.SETUP:
            setup += cycles + PROGRAM_CYCLES * board.array_mhz / board.system_mhz
        else:
            core, firmware = core + cycles, firmware + PROGRAM_CYCLES
            records += traced
    firmware *= timing.dram_of(board).cpu_slowdown * board.array_mhz / board.system_mhz
    warm = core + firmware
    return Prediction(records, round(firmware), round(warm), round(warm + setup))


def _kernel_cycles(image: bytes, step: SimpleNamespace) -> int:
    kernel = KERNEL.unpack(image, step.offset)
    once, per_row, per_element = KERNEL_CYCLES[step.kind, kernel.input_bytes]
    elements: int = step.source_bytes // kernel.input_bytes
    return once + per_row * int(elements // kernel.depth) + per_element * elements


def _program(
    image: bytes, step: SimpleNamespace, counts: list[int], board: Board
) -> tuple[float, list[dict[str, int]]]:
    """A program's cycles and its trace. `counts` follows the steps of each entry in the segment memory."""
    timeline = timing.Timeline(board, step.size)
    totals = {"steps": 0, "output_wait": 0, "read_bytes": 0, "write_bytes": 0}
    records, busy = [], []
    for command in read_commands(image[step.offset : step.offset + step.size], board.config):
        if isinstance(command, Load):
            transfer = timing.transfer(command, board)
            timeline.load(transfer, command.barrier)
            totals["read_bytes"] += Load.SIZE + transfer.size
            if command.target == Target.SEGMENTS:
                starts = range(command.address, command.address + command.length, Segment.SIZE)
                first = command.destination // Segment.SIZE
                counts[first : first + len(starts)] = [
                    Segment.unpack(board.config, image, at).count for at in starts
                ]
            continue
        lists = range(command.groups if command.segment_step else 1)
        firsts = (command.segment + group * command.segment_step for group in lists)
        work = timing.work(command, [sum(counts[at : at + command.segments]) for at in firsts], board)
        timeline.compute(work, command.wait, command.backlog)
        busy.append(max(work.cycles, work.write_cycles))
        totals["steps"] += work.steps
        totals["output_wait"] += round(
            max(0, max(work.cycles, work.write_cycles) - work.steps - work.overhead)
        )
        totals["read_bytes"] += Compute.SIZE
        totals["write_bytes"] += work.write_bytes
        records.append(dict(totals))
    cycles, before, waited = timeline.finish(), 0.0, 0.0
    for record, own, end in zip(records, busy, timeline.ends, strict=True):
        before, waited = end, waited + max(0.0, end - before - own)
        record |= {"cycles": round(end), "load_wait": round(waited)}
    return cycles, records
