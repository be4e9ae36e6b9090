"""Chooses the groups of layers and the maps that stay on chip together, since they compete for one memory."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from litenpu.compiler.layers import Buffer, CpuKernel, Layer
from litenpu.compiler.layers.product import Product
from litenpu.compiler.plan import Plan, Unfit
from litenpu.compiler.planning.cascades.channels import ByChannels
from litenpu.compiler.planning.cascades.costs import Clock, Costs, Demand
from litenpu.compiler.planning.cascades.rows import ByRows
from litenpu.compiler.planning.grouping import Alone, Grouping, Remote
from litenpu.compiler.planning.placement import LONG_STAY, footprint
from litenpu.formats.commands import Region

LONGEST, EFFORT = 14, 30_000
"""Most layers in a cascade. A long model has fewer, so that its layers times their square are the effort."""

BEAM = 6
"""How many sets of maps on chip are followed up from each layer."""

MOST_RESULTS = 3
"""Most results of one group that may stay on chip."""

LEAST_GAIN = 0.005
"""The share of its own cycles that a cascade must promise to save."""

Cascade = ByRows | ByChannels
Maps = frozenset[Buffer]


class Outline(NamedTuple):
    """The cascades by their first layer, and the maps that are to stay on chip whole."""

    cascades: Mapping[int, Grouping]
    on_chip: Maps


class _Path(NamedTuple):
    """A way through the layers so far. Its last group starts at layer `first`, and keeps `born` on chip."""

    clock: Clock
    before: "_Path | None" = None
    first: int = 0
    cascade: Cascade | None = None
    born: Sequence[Buffer] = ()


class Search:
    """Dynamic programming over the layers, in which a state is the set of maps on chip between two groups."""

    def __init__(self, alone: Plan) -> None:
        self._layers, self._config, self._costs = alone.layers, alone.board.config, Costs(alone)
        self._lives: dict[Buffer, range] = {}
        for index, layer in enumerate(self._layers):
            for buffer in (*layer.reads, layer.writes):
                self._lives[buffer] = range(self._lives.get(buffer, range(index, 0)).start, index + 1)
        self._in_dram = {b for b in self._lives if alone.locations[b].region not in (None, Region.SCRATCH)}
        self._on_chip = {b for b in self._lives if alone.locations[b].region is None}
        kernels = (layer for layer in self._layers if isinstance(layer, CpuKernel))
        self._in_dram.update(buffer for kernel in kernels for buffer in (*kernel.reads, kernel.writes))
        self._in_dram.update(
            each.staging for each in self._layers if isinstance(each, Product) and each.staging
        )
        self._longest = min(LONGEST, math.isqrt(EFFORT // max(1, len(self._layers))))
        self._ending = functools.cache(self._cascades_to)
        self.refused: dict[Grouping, str] = {}
        """Cascades that are not to be chosen, and why."""

    def best(self) -> Outline:
        paths: list[dict[Maps, _Path]] = [{frozenset(): _Path(Clock())}]
        for stop in range(1, len(self._layers) + 1):
            found: dict[Maps, _Path] = {}
            for first, cascade in [(stop - 1, None), *self._ending(stop)]:
                if cascade not in self.refused:
                    self._extend(paths[first], range(first, stop), cascade, found)
            ranked = sorted(found, key=lambda maps: (bool(maps), found[maps].clock.rank))
            paths.append({maps: found[maps] for maps in ranked[:BEAM]})
        cascades, on_chip, path = {}, set[Buffer](), paths[-1][frozenset()]
        while path.before:
            on_chip.update(path.born)
            if path.cascade:
                cascades[path.first] = path.cascade
            path = path.before
        return Outline(cascades, frozenset(on_chip))

    def why_not(self, buffer: Buffer) -> str:
        """Why the shortest cascade that would have a map as a ring is in no plan."""
        life = self._lives.get(buffer, range(0))  # No layer need read a state.
        if buffer in self._in_dram or not 1 < len(life) <= self._longest or not (run := self._run(life)):
            return ""
        cascade = ByRows(run, life.start, self._inner(life), self._costs)
        try:
            cascade.check(self._config)
            cascade.demand(lambda other: other not in cascade.inner, self._config.map_bytes)
        except Unfit as unfit:
            return f"no cascade {cascade}: {unfit}"
        refusals = (why for each, why in self.refused.items() if buffer in each.inner)
        return f"no cascade {cascade}: {next(refusals, 'it would be no faster')}"

    def _extend(
        self, starts: Mapping[Maps, _Path], span: range, cascade: Cascade | None, found: dict[Maps, _Path]
    ) -> None:
        """Adds the paths that end with one group to those `found`, where they are better."""
        written = dict.fromkeys(layer.writes for layer in self._layers[span.start : span.stop])
        results = [b for b in written if self._may_stay(b, span) and not (cascade and b in cascade.inner)]
        choices = list(_subsets(results[-MOST_RESULTS:]))
        for (before, path), born in itertools.product(starts.items(), choices):
            present = before.union(born)
            room = self._config.map_bytes - sum(map(footprint, present))
            if room < 0:
                continue
            after = frozenset(buffer for buffer in present if self._lives[buffer].stop > span.stop)
            remote = functools.partial(_is_not_in, present)
            rival = found[after].clock.rank if after in found else float("inf")
            if cascade and self._after(path, cascade.least(remote), cascade).rank >= rival:
                continue
            try:
                demand = cascade.demand(remote, room) if cascade else self._alone(span.start, remote, room)
            except Unfit:
                continue
            if (clock := self._after(path, demand, cascade)).rank < rival:
                found[after] = _Path(clock, path, span.start, cascade, born)

    def _after(self, path: _Path, demand: Demand, cascade: Cascade | None) -> Clock:
        return self._costs.after(path.clock, demand.plus(LEAST_GAIN * demand.busy) if cascade else demand)

    def _alone(self, number: int, remote: Remote, room: int) -> Demand:
        layer = self._layers[number]
        if Alone(layer).need(remote, self._config) > room:
            raise Unfit("it has no room for its inputs")
        return (
            Demand(0, 0) if isinstance(layer, CpuKernel) else self._costs.alone(layer, number, remote, room)
        )

    def _may_stay(self, buffer: Buffer, span: range) -> bool:
        life = self._lives[buffer]
        fits = buffer.size <= self._config.map_bytes and (len(life) <= LONG_STAY or buffer in self._on_chip)
        return life.start in span and fits and buffer not in self._in_dram

    def _cascades_to(self, stop: int) -> list[tuple[int, Cascade]]:
        """The cascades that end before layer `stop`, with their first layers."""
        cascades = list[tuple[int, Cascade]]()
        for first in reversed(range(max(0, stop - self._longest), stop)):
            if not (run := self._run(range(first, stop))):
                break
            inner = self._inner(range(first, stop))
            kinds = (ByRows, ByChannels) if run[-1].output.height > 1 else (ByChannels,)
            for kind in kinds if _hang_together(run) else ():
                cascade = kind(run, first, inner, self._costs)
                try:
                    cascade.check(self._config)
                except Unfit:
                    continue
                cascades.append((first, cascade))
        return cascades

    def _run(self, span: range) -> list[Layer]:
        layers = self._layers[span.start : span.stop]
        run = [layer for layer in layers if isinstance(layer, Layer) and all(v.extent for v in layer.inputs)]
        return run if len(run) == len(span) and not any(isinstance(each, Product) for each in run) else []

    def _inner(self, span: range) -> list[Buffer]:
        layers = self._layers[span.start : span.stop]
        read = {buffer for layer in layers for buffer in layer.reads if buffer not in self._in_dram}
        lives = {layer.writes: self._lives[layer.writes] for layer in layers if layer.writes in read}
        return [buffer for buffer, life in lives.items() if life.start in span and life.stop <= span.stop]


def _is_not_in(maps: Maps, buffer: Buffer) -> bool:
    return buffer not in maps


def _subsets(buffers: Sequence[Buffer]) -> Iterator[Sequence[Buffer]]:
    for size in reversed(range(len(buffers) + 1)):
        yield from itertools.combinations(buffers, size)


def _hang_together(run: Sequence[Layer]) -> bool:
    """Whether shared buffers join all the layers."""
    parts: list[set[Buffer]] = []
    for layer in run:
        own = {*layer.reads, layer.writes}
        parts = [own.union(*(p for p in parts if p & own)), *(p for p in parts if not p & own)]
    return len(parts) == 1
