"""Where each buffer lies: in the map memory while it fits, or else in DRAM."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from litenpu.compiler.layers import Buffer, CpuKernel, Network
from litenpu.compiler.layers.product import Product
from litenpu.compiler.plan import Location
from litenpu.compiler.planning.grouping import Grouping
from litenpu.formats.commands import Region
from litenpu.formats.config import Config
from litenpu.formats.image import HEADER, aligned

ALIGNMENT = 16
"""Buffers start on a whole group of results, so that a wide DRAM port takes one in one word."""

LONG_STAY, MOST_LODGERS, LODGING_SHARE = 64, 32, 0.25
"""Of the maps that more groups pass by, only so many stay on chip at a time, which keeps planning linear, and
only in this share of the memory."""

MOST_MOVES = 5
"""How many earlier maps may move, to make room for one that is wanted on chip."""


class Placement:
    """Places maps in the order of their birth, always leaving each group the workspace that it needs.

    With `keep_all`, every buffer has DRAM of its own, so that all can be read after a run. `on_chip` names
    the only maps that may stay.
    """

    def __init__(
        self,
        network: Network,
        groups: Sequence[Grouping],
        config: Config,
        keep_all: bool,
        on_chip: Collection[Buffer] | None = None,
    ) -> None:
        self.locations: dict[Buffer, Location] = {}
        self.sizes = {Region.IMAGE: HEADER.size, Region.SCRATCH: 0, Region.INPUT: 0, Region.OUTPUT: 0}
        self._groups, self._config, self._on_chip = groups, config, on_chip
        self._live: list[list[range]] = [[] for _ in groups]
        self._spans: dict[Buffer, range] = {}
        self._lodgers: list[Buffer] = []
        self._lifetimes = lifetimes = dict[Buffer, range]()
        for index, group in enumerate(groups):
            used = (buffer for layer in group.layers for buffer in (*layer.reads, layer.writes))
            for buffer in (buffer for buffer in used if buffer not in group.inner):
                birth = lifetimes[buffer].start if buffer in lifetimes else index
                lifetimes[buffer] = range(birth, index + 1)
        self._append(Region.INPUT, (binding.buffer for binding in network.inputs), "it is an input")
        self._append(Region.OUTPUT, (binding.buffer for binding in network.outputs), "it is an output")
        self._append(
            Region.IMAGE, (buffer for buffer in lifetimes if buffer.data is not None), "it is constant"
        )
        self._append(Region.SCRATCH, (state.before for state in network.states), "it is a state")
        for state in network.states:
            home = replace(self.locations[state.before], is_state=True)
            self.locations[state.before] = self.locations[state.after] = home
        kept = range(aligned(self.sizes[Region.SCRATCH], ALIGNMENT))
        if keep_all:
            self._append(Region.SCRATCH, lifetimes, "every result is kept")

        kernels = (layer for layer in network.layers if isinstance(layer, CpuKernel))
        needs_dram = {b: "the CPU uses it" for kernel in kernels for b in (kernel.input, kernel.writes)}
        products = (layer for group in groups for layer in group.layers if isinstance(layer, Product))
        needs_dram |= {each.staging: "weights load from DRAM" for each in products if each.staging}
        in_scratch: dict[Buffer, range] = {}
        for buffer, lifetime in lifetimes.items():
            if buffer in self.locations:
                continue
            if why := needs_dram.get(buffer) or self._try_on_chip(buffer):
                in_scratch = {b: span for b, span in in_scratch.items() if lifetimes[b].stop > lifetime.start}
                size = footprint(buffer)
                gaps = _gaps([kept, *in_scratch.values()], 1 << 62)
                start = next(gap for gap in gaps if len(gap) >= size).start
                in_scratch[buffer] = range(start, start + size)
                self.locations[buffer] = Location(Region.SCRATCH, start, why)
                self.sizes[Region.SCRATCH] = max(self.sizes[Region.SCRATCH], start + size)
        for buffer, span in self._spans.items():
            self.locations[buffer] = Location(None, span.start, f"its {buffer.size:,} bytes fit")

    def workspace(self, index: int, *more: range) -> range:
        """The largest span of the map memory that is free while a group runs."""
        return max(_gaps([*self._live[index], *more], self._config.map_bytes), key=len)

    def _append(self, region: Region, buffers: Iterable[Buffer], why: str) -> None:
        for buffer in buffers:
            if buffer not in self.locations:
                start = aligned(self.sizes[region], ALIGNMENT)
                self.locations[buffer] = Location(region, start, why)
                self.sizes[region] = start + aligned(buffer.size)

    def _try_on_chip(self, buffer: Buffer) -> str:
        """Place it in the map memory, or say why not."""
        if len(self._lifetimes[buffer]) > LONG_STAY and not self._may_lodge(buffer):
            return "it is needed for too long"
        size, wanted = footprint(buffer), self._on_chip is not None and buffer in self._on_chip
        free = max(map(len, self._free(buffer)))
        if size > free and not wanted:
            return f"it has {size:,} bytes, and {free:,} are free in the map memory"
        if self._on_chip is not None and not wanted:
            return f"the map memory has better uses than its {size:,} bytes"
        moving: dict[Buffer, range] = {}
        while not self._place([*reversed(moving), buffer]):
            if not wanted or not self._spans or len(moving) == MOST_MOVES:
                for other in reversed(moving):
                    self._hold(other, moving[other])
                return f"its {size:,} bytes would leave too little of the map memory for rings and tiles"
            latest = next(reversed(self._spans))
            moving[latest] = self._release(latest)
        return ""

    def _may_lodge(self, buffer: Buffer) -> bool:
        birth = self._lifetimes[buffer].start
        self._lodgers = [b for b in self._lodgers if b in self._spans and birth in self._lifetimes[b]]
        self._lodgers.append(buffer)
        room = LODGING_SHARE * self._config.map_bytes
        return len(self._lodgers) <= MOST_LODGERS and sum(map(footprint, self._lodgers)) <= room

    def _place(self, buffers: Sequence[Buffer]) -> bool:
        """Find room for all of them, or for none."""
        if not buffers:
            return True
        buffer, total = buffers[0], self._config.map_bytes

        def remote(other: Buffer) -> bool:
            return other in self.locations or (
                other not in self._spans and other not in (self._on_chip or [buffer])
            )

        size = footprint(buffer)
        starts = {
            start for gap in self._free(buffer) if len(gap) >= size for start in (gap.start, gap.stop - size)
        }
        needs = {index: self._groups[index].need(remote, self._config) for index in self._lifetimes[buffer]}
        # Near either end, a map leaves the free memory in one piece.
        for start in sorted(starts, key=lambda start: (min(start, total - size - start), start)):
            span = range(start, start + size)
            if all(len(self.workspace(index, span)) >= need for index, need in needs.items()):
                self._hold(buffer, span)
                if self._place(buffers[1:]):
                    return True
                self._release(buffer)
        return False

    def _free(self, buffer: Buffer) -> list[range]:
        spans = {span for index in self._lifetimes[buffer] for span in self._live[index]}
        return _gaps(spans, self._config.map_bytes)

    def _hold(self, buffer: Buffer, span: range) -> None:
        self._spans[buffer] = span
        for index in self._lifetimes[buffer]:
            self._live[index].append(span)

    def _release(self, buffer: Buffer) -> range:
        span = self._spans.pop(buffer)
        for index in self._lifetimes[buffer]:
            self._live[index].remove(span)
        return span


def footprint(buffer: Buffer) -> int:
    return aligned(buffer.size, ALIGNMENT)


def _gaps(spans: Iterable[range], size: int) -> list[range]:
    gaps, start = [], 0
    for span in sorted(spans, key=lambda span: span.start):
        gaps.append(range(start, span.start))
        start = max(start, span.stop)
    return [*gaps, range(start, size)]
