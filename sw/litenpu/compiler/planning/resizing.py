"""Takes a `Resize` apart into weighted sums of shifted views, tile by tile.

Where a few weights repeat, each pair of a row's and a column's phase is one sum of four taps. Or else a tile
is first interpolated along its rows, exactly, and then down its columns, where a whole row has the same
weights. What lies between has more bits than an element, and so may take several *planes*.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from litenpu.compiler import timing
from litenpu.compiler.layers import Buffer, Layer, Scale, View, X, Y
from litenpu.compiler.layers.resize import Phase, Resize
from litenpu.compiler.plan import Choice, Cut, Feed, Group, Location, Turn, Unfit
from litenpu.compiler.planning.pricing import check_count, price
from litenpu.compiler.planning.sizing import Site
from litenpu.compiler.planning.steps import Mode, choose_steps
from litenpu.formats.commands import COUNT_BITS, Compute, Rounding
from litenpu.formats.fixed_point import ONE

FEW_PHASES = 64
"""So many sums of four taps share the segment memory with other layers."""

MOST_PHASES = 1200
"""More are never the fastest way."""

COMMAND_CYCLES = 200
"""About what a command costs that has segments of its own."""

WIDE_WEIGHT_BITS = 14
"""Weights of more bits take a sum of 16-bit elements past what a lane can round away from zero."""

Terms = list[tuple[View, int]]


class _Way(NamedTuple):
    """The planes' sum, each times its gain, is the input interpolated along its rows."""

    name: str
    gains: tuple[int, ...] = ()
    itemsize: int = 1
    spares: int = 0
    """Further planes, for the lowest bits of the results."""

    @property
    def in_step(self) -> bool:
        """Whether a plane takes what the ones before it left over, and so reads them beside the input."""
        return len(self.gains) > 1


DIRECT = _Way("in one sum of four taps")


def is_direct(layer: Resize, most: int = FEW_PHASES) -> bool:
    """Whether so many sums of four taps do it, which need no room for planes."""
    return not _is_long(layer) and math.prod(layer.phase_counts) <= most


def plan_resize(layer: Resize, site: Site) -> Group:
    """The cheapest way, by the price of one tile."""
    best, bound, causes = None, math.inf, []
    for way in _ways(layer):
        try:
            tiles = _Tiles.largest(layer, way, site)
            cycles = tiles.price(bound)
        except Unfit as unfit:
            causes.append(unfit)
            continue
        if cycles < bound:
            best, bound = tiles, cycles
    if not best:
        raise causes[-1]
    turns = tuple(best.turns())
    why = f"{best.way.name}, in tiles of {'x'.join(map(str, best.shape))} (price {bound:,.0f})"
    return Group((Choice(layer, tuple(turn.cut for turn in turns), (why,)),), turns, best.sheets)


def direct_turns(layer: Resize, rows: range, site: Site) -> Iterator[Turn]:
    """Some rows of results from an input that is on chip, perhaps in a ring."""
    tiles = _Tiles(layer, DIRECT, site, (*layer.output.size, layer.output.channels), {}, 0)
    return tiles.tile(rows, range(layer.output.width), range(layer.output.channels), None)


def _is_long(layer: Resize) -> bool:
    return layer.itemsize > 1 and sum(taps.bits for taps in layer.axes) > WIDE_WEIGHT_BITS


def _ways(layer: Resize) -> Iterator[_Way]:
    bits = layer.axes[X].bits
    if layer.itemsize == 1 and bits <= 8:
        yield _Way("through a plane of 16 bits", (1,), 2)
    if is_direct(layer, MOST_PHASES) or not bits:
        yield DIRECT
    if bits:
        gains = (1 << bits, 1 << bits - 8, 1) if bits > 8 * layer.itemsize else (1 << bits, 1)
        yield _Way(f"through {len(gains)} planes", gains, layer.itemsize, 2 * _is_long(layer))


@dataclass(frozen=True)
class _Tiles:
    """A tile lies on a *sheet*, whose rows have one of each plane, and one of the input where needed."""

    layer: Resize
    way: _Way
    site: Site
    shape: tuple[int, int, int]
    sheets: dict[Buffer, Location]
    pitch: int

    @classmethod
    def largest(cls, layer: Resize, way: _Way, site: Site) -> "_Tiles":
        """Tall tiles interpolate few rows twice, and wide ones take few commands down the columns."""
        output, config, remote = layer.output, site.board.config, site.remote(layer.inputs[0])
        staged, planes = remote or way.in_step, len(way.gains) + way.spares
        count = 2 if remote and not way.in_step else int(staged or planes > 0)
        room = len(site.workspace) // count if count else config.map_bytes
        most = max(config.cols, room // 64 // config.cols * config.cols) if count else output.channels
        channels = min(output.channels, most)
        phases = layer.phase_counts[Y], output.width if way.in_step else layer.phase_counts[X]

        def reach(axis: int, results: int) -> int:
            taps = layer.axes[axis]
            lasts = np.maximum.reduceat(taps.last, range(0, len(taps.last), results))
            return int((lasts - taps.first[::results]).max()) + 1

        options = []
        sides = [[(n, reach(axis, n)) for n in _sides(output.size[axis])] for axis in (Y, X)]
        for (rows, height), (columns, width) in itertools.product(*sides):
            loaded = staged * width * channels * layer.itemsize
            pitch = loaded + planes * columns * channels * way.itemsize
            if height * pitch <= room:
                down, along = min(rows, phases[Y]), min(columns, phases[X])
                commands = down + along * len(way.gains) if way.gains else down * along
                steps = len(way.gains) * columns * -(-channels // config.cols) * 4
                cycles = commands * COMMAND_CYCLES + height * (steps + loaded / timing.bandwidth(site.board))
                tiles = -(-output.height // rows) * -(-output.width // columns)
                options.append((cycles * (tiles + remote / 2), rows, columns, height, pitch))
        if not options:
            raise Unfit(f"the {room:,} bytes that are free in the map memory are too few for one result")
        _, rows, columns, height, pitch = min(options)
        size = height * pitch
        starts = site.workspace[::size][:count] if count else ()
        sheets = {Buffer(f"{layer.name} (tile)", size): Location(None, at, "a tile") for at in starts}
        places = {buffer: site.locations[buffer] for buffer in (*layer.reads, layer.writes)}
        return cls(
            layer, way, replace(site, locations=places | sheets), (rows, columns, channels), sheets, pitch
        )

    def price(self, bound: float) -> float:
        """From a tile in the middle, and the time that the input takes to come."""
        blocks, source = self._blocks(), self.layer.inputs[0]
        rows, columns, channels = (each[(len(each) - 1) // 2] for each in blocks)
        share = len(rows) * len(columns) * len(channels) / math.prod(each[-1].stop for each in blocks)
        turns = list(self.tile(rows, columns, channels, next(iter(self.sheets), None)))
        check_count(len(turns) * math.prod(map(len, blocks)))
        loading = source.extent * self.site.remote(source) / timing.bandwidth(self.site.board)
        exposed = loading * (len(self.sheets) == 1)
        return price([turn.cut for turn in turns], self.site, (bound - exposed) * share) / share + exposed

    def turns(self) -> Iterator[Turn]:
        """Strip by strip, so that a strip's segments serve all its tiles."""
        rows, columns, channels = self._blocks()
        sheets = itertools.cycle(self.sheets or [None])
        for depth, strip, band in itertools.product(channels, columns, rows):
            yield from self.tile(band, strip, depth, next(sheets))

    def tile(self, rows: range, columns: range, channels: range, sheet: Buffer | None) -> Iterator[Turn]:
        source, output, brings = self.layer.inputs[0], self.layer.output, []
        for axis, results in enumerate((rows, columns)):
            needed = self.layer.axes[axis].sources(results)
            source = source.slice(axis, needed.start, len(needed))
            output = output.slice(axis, results.start, len(results))
        source, output = (view.slice_channels(channels.start, channels.stop) for view in (source, output))
        used, parts = 0, []

        def on_sheet(width: int, itemsize: int) -> View:
            nonlocal used
            assert sheet is not None
            shape = source.height, width, len(channels)
            view = View(sheet, *shape, itemsize, self.pitch, len(channels) * itemsize, used)
            used += view.row_bytes
            return view

        if self.site.remote(source) or self.way.in_step:
            place = on_sheet(source.width, source.itemsize)
            if self.site.remote(source):
                brings.append((source, place))
            else:
                parts.append(self._sum([(source, 1)], place, Scale.identity(source.itemsize)))
            source = place
        planes = [
            on_sheet(len(columns), self.way.itemsize) for _ in range(len(self.way.gains) + self.way.spares)
        ]
        down, along = self.layer.axes[Y].phases(rows), self.layer.axes[X].phases(columns, self.way.in_step)
        if planes:
            parts += self._along(source, planes, along)
            parts += self._down(planes, output, down)
        else:
            for row, column in itertools.product(down, along):
                terms = _tapped(_tapped([(source, 1)], Y, row), X, column)
                parts.append(self._result(terms, _results(_results(output, Y, row), X, column)))
        for part in parts:
            for cut in self._cuts(part):
                yield Turn(0, cut, range(cut.part.output.height), tuple(brings))
                brings = []

    def _blocks(self) -> list[list[range]]:
        sizes = (*self.layer.output.size, self.layer.output.channels)
        pairs = zip(sizes, self.shape, strict=True)
        return [[range(at, min(at + side, size)) for at in range(0, size, side)] for size, side in pairs]

    def _along(self, source: View, planes: Sequence[View], phases: Sequence[Phase]) -> Iterator[Layer]:
        for phase in phases:
            terms = _tapped([(source, 1)], X, phase)
            for plane, gain in zip(planes, self.way.gains, strict=False):
                place = _results(plane, X, phase)
                yield self._sum(terms, place, _dividing(plane.itemsize, gain))
                terms.append((place, -gain))

    def _down(self, planes: Sequence[View], output: View, phases: Sequence[Phase]) -> Iterator[Layer]:
        gains = self.way.gains
        for phase in phases:
            place = _results(output, Y, phase)
            if not self.way.spares:
                yield self._result(_tapped(list(zip(planes, gains, strict=False)), Y, phase), place)
                continue
            # The lower plane's part, rounded down and rounded up, keeps all that decides a tie.
            high, low, *spares = planes
            terms, bits = _tapped([(high, 2)], Y, phase), self.layer.axes[Y].bits + 1
            for spare, bias in zip(spares, (-gains[0] // 2, gains[0] // 2 - 1), strict=True):
                (kept, _), *_ = _tapped([(spare, 1)], Y, phase)
                yield self._sum(_tapped([(low, 1)], Y, phase), kept, _dividing(2, gains[0], bias))
                terms.append((kept, 1))
            yield self._result(terms, place, bits)

    def _result(self, terms: Terms, place: View, bits: int | None = None) -> Layer:
        """A multiplier next to 1 changes no sum, and the shift behind it rounds away from zero."""
        one, shift = np.array([[ONE], [31 + (bits or sum(taps.bits for taps in self.layer.axes))]])
        scale = replace(self.layer.scale, multiplier=one, shift=shift, rounding=Rounding.TWICE)
        return self._sum(terms, place, scale)

    def _sum(self, terms: Terms, place: View, scale: Scale) -> Layer:
        """Where all pixels touch, a row is one run of elements."""
        views, factors = zip(*terms, strict=True)
        if place.width > 1 and all(view.pixel_pitch == view.pixel_bytes for view in (place, *views)):
            place, *rest = (replace(v, width=1, channels=v.width * v.channels) for v in (place, *views))
            views = tuple(rest)
        return Layer.elementwise(self.layer.name, views, place, scale, factors)

    def _cuts(self, part: Layer) -> Iterator[Cut]:
        """A command cannot follow its views round the end of a ring."""
        config, height, ends = self.site.board.config, part.output.height, set[int]()
        for view in (*part.inputs, part.output):
            if ring := self.site.locations[view.buffer].ring:
                laps = (view.offset + np.arange(height) * view.row_pitch) // len(ring)
                ends.update((np.flatnonzero(np.diff(laps)) + 1).tolist())
        steps = choose_steps(part, Mode.NATURAL, part.inputs[0].pixel_pitch, config)
        groups = min(-(-part.output.channels // steps.width), Compute.layout(config)["groups"].range[-1])
        for start, stop in itertools.pairwise([0, *sorted(ends), height]):
            piece = part.positions(Y, range(start, stop)) if ends else part
            yield Cut(piece, steps, Feed.IN_PLACE, piece.output.size, groups)


def _sides(size: int) -> set[int]:
    """Lengths that divide `size` about evenly, and that a command can count."""
    counts = np.geomspace(1, size, 4 * size.bit_length()).astype(int).tolist()
    return {side for count in counts if not (side := -(-size // count)) >> COUNT_BITS - 1}


def _tapped(terms: Terms, axis: int, phase: Phase) -> Terms:
    return [
        (view.slice(axis, phase.first + tap, len(phase.results), phase.step), factor * weight)
        for view, factor in terms
        for tap, weight in enumerate(phase.weights)
    ]


def _results(view: View, axis: int, phase: Phase) -> View:
    return view.slice(axis, phase.results.start, len(phase.results), phase.results.step)


def _dividing(itemsize: int, divisor: int, bias: int = 0) -> Scale:
    """By a power of two, with halves rounded up."""
    return replace(Scale.identity(itemsize), bias=np.array([bias]), shift=np.array([divisor.bit_length()]))
