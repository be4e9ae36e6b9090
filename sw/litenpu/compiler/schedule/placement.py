"""Where each buffer lies: in the map memory while it fits, or else in DRAM."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from litenpu.compiler.layers import Binding, Buffer, CpuKernel, Network
from litenpu.compiler.schedule import operation as ops
from litenpu.compiler.schedule.operation import Y
from litenpu.compiler.schedule.prepare import Stage
from litenpu.formats.commands import Region
from litenpu.formats.config import Config
from litenpu.formats.image import HEADER, aligned

ALIGNMENT = 16
"""Buffers start on a whole group of results, so that a wide DRAM port takes one in one word."""

LONGEST_STAY = 64
"""A map that more stages pass by goes to DRAM, which also keeps planning linear."""

SMALLEST_WORKSPACE = 4096


@dataclass(frozen=True)
class Location:
    """An offset in a region, or in the map memory if `region` is None."""

    region: Region | None
    offset: int


@dataclass(frozen=True)
class Placement:
    locations: Mapping[Buffer, Location]
    workspaces: Sequence[range]
    """For each stage, free map memory for its rings and tiles."""
    lifetimes: Mapping[Buffer, range]
    sizes: Mapping[Region, int]
    """The size of each region. For IMAGE, that is the header and the constant buffers."""


def align(size: int, unit: int) -> int:
    return size + -size % unit


def place(network: Network, stages: Sequence[Stage], config: Config, keep_all: bool) -> Placement:
    """With `keep_all`, every buffer has DRAM of its own, so that all can be read after a run."""
    lifetimes: dict[Buffer, range] = {}
    for index, stage in enumerate(stages):
        for buffer in (*stage.reads, stage.writes):
            lifetimes[buffer] = range(lifetimes[buffer].start if buffer in lifetimes else index, index + 1)

    locations: dict[Buffer, Location] = {}
    sizes = {Region.IMAGE: HEADER.size, Region.SCRATCH: 0, Region.INPUT: 0, Region.OUTPUT: 0}

    def append(region: Region, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if buffer not in locations:
                start = align(sizes[region], ALIGNMENT)
                locations[buffer], sizes[region] = Location(region, start), start + aligned(buffer.size)

    append(Region.INPUT, _buffers(network.inputs))
    append(Region.OUTPUT, _buffers(network.outputs))
    append(Region.IMAGE, (buffer for buffer in lifetimes if buffer.data is not None))
    if keep_all:
        append(Region.SCRATCH, lifetimes)

    chip = _MapMemory(stages, config)
    for_cpu = {
        b for stage in stages if isinstance(stage.work, CpuKernel) for b in (*stage.reads, stage.writes)
    }
    in_scratch: dict[Buffer, range] = {}
    for buffer, lifetime in lifetimes.items():
        if buffer in locations:
            continue
        if buffer not in for_cpu and chip.take(buffer, lifetime):
            locations[buffer] = Location(None, chip.spans[buffer].start)
            continue
        in_scratch = {
            other: span for other, span in in_scratch.items() if lifetimes[other].stop > lifetime.start
        }
        size = align(buffer.size, ALIGNMENT)
        start = next(gap for gap in _gaps(in_scratch.values(), 1 << 62) if len(gap) >= size).start
        in_scratch[buffer] = range(start, start + size)
        locations[buffer] = Location(Region.SCRATCH, start)
        sizes[Region.SCRATCH] = max(sizes[Region.SCRATCH], start + size)
    return Placement(locations, [chip.workspace(index) for index in range(len(stages))], lifetimes, sizes)


def _buffers(bindings: Iterable[Binding]) -> list[Buffer]:
    return [binding.buffer for binding in bindings]


def _gaps(spans: Iterable[range], size: int) -> list[range]:
    gaps, start = [], 0
    for span in sorted(spans, key=lambda span: span.start):
        gaps.append(range(start, span.start))
        start = max(start, span.stop)
    return [*gaps, range(start, size)]


class _MapMemory:
    """Places maps in the order of their birth, always leaving each stage room for what it reads from DRAM."""

    def __init__(self, stages: Sequence[Stage], config: Config) -> None:
        self.stages, self.size = stages, config.map_bytes
        self.spans: dict[Buffer, range] = {}
        self.live: list[list[range]] = [[] for _ in stages]

    def workspace(self, index: int, *more: range) -> range:
        return max(_gaps([*self.live[index], *more], self.size), key=len)

    def take(self, buffer: Buffer, lifetime: range) -> bool:
        if len(lifetime) > LONGEST_STAY:
            return False
        size = align(buffer.size, ALIGNMENT)
        gaps = [
            gap for gap in _gaps({s for i in lifetime for s in self.live[i]}, self.size) if len(gap) >= size
        ]
        starts = [start for gap in gaps for start in (gap.start, gap.stop - size)]
        # Near either end, a map leaves the free memory in one piece.
        for start in sorted(starts, key=lambda start: min(start, self.size - size - start)):
            span = range(start, start + size)
            if all(len(self.workspace(index, span)) >= self._need(index, buffer) for index in lifetime):
                self.spans[buffer] = span
                for index in lifetime:
                    self.live[index].append(span)
                return True
        return False

    def _need(self, index: int, arriving: Buffer) -> int:
        work = self.stages[index].work
        if isinstance(work, CpuKernel):
            return 0
        rows = work.reach(Y, 2) + 1
        needs = [
            max(SMALLEST_WORKSPACE, min(ops.extent(view), rows * ops.row_bytes(view)))
            for view in work.inputs
            if view.buffer is not arriving and view.buffer not in self.spans
        ]
        return min(sum(needs), self.size // 2)
