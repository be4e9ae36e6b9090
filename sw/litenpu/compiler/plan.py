"""The compiler's third form: what lives where, how each layer is cut, and what runs together.

A plan is a value with no commands in it. `planning` makes one, and `emission` turns it into commands,
or says how long it would take.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from textwrap import indent
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.layers import Buffer, CpuKernel, Layer, View
from litenpu.formats.boards import Board
from litenpu.formats.commands import Operand, Region

SHOWN_CUTS = 3


class Unfit(Exception):
    """Work, cut in some way, exceeds a memory or a command's field. The text says which, and by how much."""

    layer = 0
    """The index of the layer, once the planner has given up on it."""


def count(number: int, thing: str) -> str:
    return f"{number:,} {thing}" + ("" if number == 1 else "es" if thing.endswith("s") else "s")


@dataclass(frozen=True)
class Location:
    """An offset in a region of DRAM, or in the map memory if `region` is None."""

    region: Region | None
    offset: int
    why: str
    part_bytes: int | None = None
    """Inside a cascade the buffer never exists whole. Its rows go round a ring of this size, or its channels
    take these bytes in turn."""
    is_ring: bool = False
    is_state: bool = False

    @property
    def is_spilled(self) -> bool:
        """Whether it is in DRAM although nothing outside the run needs it there."""
        return self.region is Region.SCRATCH and not self.is_state

    @property
    def ring(self) -> range:
        """The map memory that its rows go round, if they do."""
        return (
            range(self.offset, self.offset + self.part_bytes)
            if self.is_ring and self.part_bytes
            else range(0)
        )

    def address(self, view: View) -> int:
        return self.offset + (view.offset % self.part_bytes if self.part_bytes else view.offset)

    def __str__(self) -> str:
        space = "the map memory" if self.region is None else f"DRAM ({self.region.name})"
        return f"{space} at {self.offset}: {self.why}"


class Run(NamedTuple):
    """Steps at even distances. It becomes a `Segment` once input number `source` has an address."""

    row: int
    column: int
    steps: int
    weight: int
    operand: Operand = Operand.WEIGHTS
    shift: int = 0
    unsigned: bool = False
    source: int = 0


@dataclass(frozen=True, eq=False)
class Steps:
    """How the array takes one sum for `width` output channels. `step` to `warmup` are as in `Compute`."""

    width: int
    pitch: int
    """Bytes from one input pixel to the next in the map memory."""
    depthwise: bool
    runs: tuple[tuple[Run, ...], ...]
    """One list for each group, all equally long, or a single list that they share."""
    picks: Sequence[NDArray[np.int64]] = ()
    """For each group, which of a channel's weights meets each (weight word, row of the array), or -1.

    The count runs on from one plane of bytes to the next.
    """
    step: int = 0
    group_step: int = 0
    delay: int = 0
    warmup: int = 0
    bytewise: bool = False
    """Whether the array's rows take neighbouring bytes, whatever the size of the elements."""

    def __str__(self) -> str:
        mode = f"depthwise, {count(self.warmup + 1, 'tap')} a step" if self.depthwise else "dense"
        return f"({mode}), {count(self.width, 'channel')} at once"


class Feed(Enum):
    """How a layer's inputs reach the array."""

    IN_PLACE = "read in place"
    RING = "streamed through a ring"
    TILES = "fetched in tiles"


@dataclass(frozen=True, eq=False)
class Cut:
    """One layer, or one part of it, as a loop: for each pass over the channels, a COMPUTE for each tile."""

    part: Layer
    steps: Steps
    feed: Feed
    tile: tuple[int, int]
    """The most rows and columns of results in one command."""
    groups: int
    """The most groups of output channels in one pass."""
    buffers: tuple[range, ...] = ()
    """Map memory for the ring, or for the tiles, which take these in turn."""
    ring_rows: int = 0
    kept: bool = False
    """Whether the first pass leaves the input on chip for the others."""
    terms: tuple["Cut", ...] = ()
    """The rest of a split sum. Each term adds to what the one before left in the slots."""
    why: tuple[str, ...] = ()
    words: View | bytes | None = None
    """Weight words as they are loaded: each group's, which earlier cuts have written to DRAM, or the same
    bytes for all groups. With these, nothing takes Winograd's term off the sum."""

    @property
    def passes(self) -> list[range]:
        """The groups of each pass."""
        total = -(-self.part.output.channels // self.steps.width)
        return [range(first, min(first + self.groups, total)) for first in range(0, total, self.groups)]

    @property
    def tiles(self) -> int:
        return -(-self.part.output.height // self.tile[0]) * -(-self.part.output.width // self.tile[1])

    def __str__(self) -> str:
        output, ring = self.part.output, f" of {count(self.ring_rows, 'row')}" * bool(self.ring_rows)
        steps = sum(max(sum(run.steps for run in own) for own in c.steps.runs) for c in (self, *self.terms))
        split = f", in {len(self.terms) + 1:,} commands" * bool(self.terms)
        lines = [
            f"{output.height}x{output.width}x{output.channels} results, in {count(len(self.passes), 'pass')}"
            f" over tiles of {self.tile[0]}x{self.tile[1]}, the input {self.feed.value}{ring}",
            f"  {count(steps, 'step')} a sum {self.steps}{split}",
            *(f"  {reason}" for reason in self.why),
        ]
        return "\n".join(lines)


@dataclass(frozen=True)
class Choice:
    """The cuts that together compute a layer. `why` names the form that they have, and those that lost."""

    layer: Layer | CpuKernel
    cuts: tuple[Cut, ...] = ()
    why: tuple[str, ...] = ()


@dataclass(frozen=True)
class Turn:
    """Some rows of one cut's results. `member` counts the layers of its group."""

    member: int
    cut: Cut
    rows: range
    brings: tuple[tuple[View, View], ...] = ()
    """Parts of maps in DRAM that are loaded first, each with its place in a ring."""


@dataclass(frozen=True)
class Group:
    """Layers that run together. One of several is a cascade: they take turns, and pass maps on in pieces."""

    choices: tuple[Choice, ...]
    turns: tuple[Turn, ...] = ()
    locations: Mapping[Buffer, Location] = field(default_factory=dict)
    """Where the maps between its layers lie."""
    why: str = ""

    @property
    def comes_back(self) -> bool:
        """Whether a cut has several turns, and so needs its weights again after others have run."""
        return len({turn.cut for turn in self.turns}) < len(self.turns)


@dataclass(frozen=True)
class Plan:
    board: Board
    groups: tuple[Group, ...]
    locations: Mapping[Buffer, Location]
    sizes: Mapping[Region, int]
    """The size of each region. For IMAGE, that is the header and the constant buffers."""
    no_cascade: Mapping[Buffer, str] = field(default_factory=dict)
    """Why no cascade saves a map that goes to scratch."""

    @property
    def layers(self) -> list[Layer | CpuKernel]:
        return [choice.layer for group in self.groups for choice in group.choices]

    def numbered(self) -> Iterator[tuple[int, Group]]:
        """Each group with the index of its first layer."""
        firsts = itertools.accumulate((len(group.choices) for group in self.groups), initial=0)
        return zip(firsts, self.groups, strict=False)

    def describe(self) -> Iterator[str]:
        """A paragraph for each layer."""
        for group in self.groups:
            for choice in group.choices:
                cuts, result = list(Counter(map(str, choice.cuts)).items()), choice.layer.writes
                lines = [group.why, *choice.why]
                lines += (f"{n:,} parts, each of " * (n > 1) + cut for cut, n in cuts[:SHOWN_CUTS])
                if more := sum(n for _, n in cuts[SHOWN_CUTS:]):
                    lines.append(f"and {count(more, 'more part')}")
                lines += f"the result goes to {self.locations[result]}", self.no_cascade.get(result, "")
                yield f"{choice.layer}\n" + indent("\n".join(filter(None, lines)), "  ")

    def __str__(self) -> str:
        return "\n".join(self.describe())
