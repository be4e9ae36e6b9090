"""Splits each sum of a layer into terms, which take a command each and add up in the slot memory.

A term has some of the input's channels or of the kernel's taps. Its input and weights are small, however long
the sum is. The slots limit how many sums can be under way, which a tile shares between pixels and groups.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from litenpu.compiler import timing
from litenpu.compiler.emission.packing import plane_count
from litenpu.compiler.layers import Layer, X, Y
from litenpu.compiler.plan import Cut, Feed, Unfit
from litenpu.compiler.planning.sizing import Site
from litenpu.compiler.planning.steps import Mode, choose_steps, group_width, step_elements
from litenpu.formats.commands import LONGEST_SEGMENT, WINDOW_ROW_BITS, Compute, Load

SMALLEST_TERM = 32
"""Weight words that are worth a command."""

WORTH_TRYING = 1.1
"""A layer that is within this factor of its steps or of its maps' bytes is left whole."""

STRIDED_BYTES = 8
"""What it adds to a pixel's bytes, in time, to fetch only some of its channels."""


def can_split(layer: Layer) -> bool:
    """Pools and functions need the slots themselves."""
    return len(layer.inputs) == 1 and layer.kind != "elementwise" and not (layer.pool_mode or layer.function)


def split_sums(layer: Layer, site: Site, bound: float = math.inf) -> tuple[Cut, ...]:
    """A cut for each pass. Raises Unfit if no split promises fewer cycles than `bound`."""
    splitter = _Splitter(layer, site)
    if (least := splitter.least_cycles()) * WORTH_TRYING >= bound:
        raise Unfit(f"price over {least:,.0f}")
    best = min(splitter.shapes(), key=splitter.cycles, default=None)
    if best is None:
        raise Unfit("its sums cannot be split into terms that fit")
    if (cycles := splitter.cycles(best)) >= bound:
        raise Unfit(f"price about {cycles:,.0f}")
    return tuple(splitter.cuts(best))


@dataclass(frozen=True)
class _Shape:
    """The largest command: its groups, its tile of results, and its term's taps and input channels."""

    groups: int
    tile: tuple[int, int]
    taps: tuple[int, int]
    depth: int


def _parts(total: int, largest: int) -> int:
    return -(-total // largest)


def _sizes(total: int, largest: int) -> list[int]:
    """Sizes up to `largest` that divide `total` about evenly, falling by about a third each time."""
    sizes = [largest * 3 // 2 + 1]
    while sizes[-1] > 1:
        sizes.append(_parts(total, _parts(total, max(1, sizes[-1] * 2 // 3))))
    return sizes[1:]


class _Splitter:
    """The shapes are too many to draft them all, so they are ranked by a sum of their steps and bytes."""

    def __init__(self, layer: Layer, site: Site) -> None:
        self.layer, self.site, self.config = layer, site, site.board.config
        self.source, self.remote = layer.inputs[0], site.remote(layer.inputs[0])
        self.depthwise = layer.depthwise
        self.mode = Mode.NATURAL if self.depthwise else Mode.DENSE
        self.width = group_width(layer, self.mode, self.config)
        self.groups = _parts(layer.output.channels, self.width)
        self.drain = _parts(self.width, self.config.lanes)
        self.elements = step_elements(self.config, layer.itemsize)
        self.planes = plane_count(layer)
        self.depths: dict[int, int] = {}

    def least_cycles(self) -> float:
        layer, output = self.layer, self.layer.output
        words = self._words(_Shape(1, (1, 1), layer.window.kernel, self._pass_depth(1)))
        computing = output.height * output.width * self.groups * max(words * layer.itemsize, 2 * self.drain)
        remote = (view for view in (self.source, output) if self.site.remote(view))
        return max(
            computing,
            sum(math.prod(v.size) * v.pixel_bytes for v in remote) / timing.bandwidth(self.site.board),
        )

    def shapes(self) -> Iterator[_Shape]:
        config, (height, width) = self.config, self.layer.window.kernel
        kernels = [(rows, width) for rows in _sizes(height, height)] + [
            (1, n) for n in _sizes(width, width)[1:]
        ]
        most = min(config.pool_slots, config.constant_entries // 2) // self.drain
        for groups in _sizes(self.groups, max(1, most)):
            whole = self.depths[groups] = self._pass_depth(groups)
            for tile, taps in itertools.product(self._tiles(groups), kernels):
                depth = self._deepest(_Shape(groups, tile, taps, whole))
                if depth and (taps, depth) != (self.layer.window.kernel, whole):
                    yield _Shape(groups, tile, taps, depth)

    def cycles(self, shape: _Shape) -> float:
        layer, config, whole = self.layer, self.config, self.depths[shape.groups]
        terms = math.prod(map(_parts, layer.window.kernel, shape.taps)) * _parts(whole, shape.depth)
        passes, rows, columns = _parts(self.groups, shape.groups), *self._tile_counts(shape.tile)
        commands, words = passes * rows * columns * terms, self._words(shape)
        sums = layer.output.height * layer.output.width * self.groups * terms
        computing = sums * max(words * layer.itemsize, self.drain) + commands * timing.COMMAND_GAP

        height, width = self._reach(shape)
        sliced = shape.depth * layer.itemsize < self.source.pixel_pitch
        fetched = height * width * (shape.depth * layer.itemsize + STRIDED_BYTES * sliced) * self.remote
        loads = 1 + (height if sliced and width < self.source.width else 1) * self.remote
        term = shape.groups * words * config.macs * (layer.weights is not None)
        first = term * terms * self.groups // shape.groups
        again = passes * (rows * columns - 1) * max(0, term * (terms + 2) - config.weight_bytes)
        traffic = commands * (fetched + Compute.SIZE + loads * Load.SIZE) + again
        traffic += max(0, first - config.weight_bytes) + layer.output.extent * self.site.remote(layer.output)
        rate = timing.bandwidth(self.site.board)
        return max(computing, traffic / rate) + min(computing, traffic / rate) / 16 + fetched / rate

    def cuts(self, shape: _Shape) -> Iterator[Cut]:
        layer, space, size = self.layer, self.site.workspace, shape.groups * self.width
        room = math.prod(self._reach(shape)) * shape.depth * layer.itemsize
        buffers = (space[:room], space[room:][:room]) if self.remote else ()
        feed, why = (
            Feed.TILES if self.remote else Feed.IN_PLACE,
            ("the terms go back and forth from tile to tile",),
        )
        for start in range(0, layer.output.channels, size):
            cuts = []
            for term in self._terms(layer.channels(start, min(start + size, layer.output.channels)), shape):
                view = term.inputs[0]
                steps = choose_steps(
                    term, self.mode, view.pixel_bytes if self.remote else view.pixel_pitch, self.config
                )
                cuts.append(Cut(term, steps, feed, shape.tile, shape.groups, buffers))
            yield replace(cuts[0], terms=tuple(cuts[1:]), why=why)

    def _terms(self, part: Layer, shape: _Shape) -> Iterator[Layer]:
        slices = [part]
        if not self.depthwise:
            weights, view = part.full_weights(), part.inputs[0]
            part = replace(part, origins=np.zeros(len(weights), np.int64))
            slices = [
                replace(
                    part,
                    inputs=(view.slice_channels(at, min(at + shape.depth, view.channels)),),
                    weights=weights[..., at : at + shape.depth],
                )
                for at in range(0, view.channels, shape.depth)
            ]
        for axis, (size, step) in enumerate(zip(part.window.kernel, shape.taps, strict=True)):
            if step < size:
                slices = [
                    s.taps(axis, at, min(at + step, size)) for s in slices for at in range(0, size, step)
                ]
        return iter(slices)

    def _pass_depth(self, groups: int) -> int:
        """The most input channels that a pass of so many groups reads."""
        layer, size = self.layer, groups * self.width
        if layer.weights is None or layer.origins is None:
            return min(size, layer.output.channels)
        firsts = range(0, len(layer.origins), size)
        spread = np.maximum.reduceat(layer.origins, firsts) - np.minimum.reduceat(layer.origins, firsts)
        return int(spread.max() + layer.weights.shape[3])

    def _tiles(self, groups: int) -> Iterator[tuple[int, int]]:
        """A wide one, a square one and a single result; and one row of several images, if they are small."""
        rows, width = self.layer.image_rows, self.layer.output.width
        pixels = self.config.pool_slots // self.drain // groups
        for most in dict.fromkeys((pixels, max(1, pixels // 8), 1)):
            for columns in {_parts(width, _parts(width, n)) for n in (most, math.isqrt(most))}:
                yield _parts(rows, _parts(rows, most // columns)), columns
            if (images := min(self.layer.images, most // width)) > rows:
                yield _parts(self.layer.images, _parts(self.layer.images, images)) * rows, width

    def _tile_counts(self, tile: tuple[int, int]) -> tuple[int, int]:
        layer, rows = self.layer, self.layer.image_rows
        down = (
            _parts(layer.output.height, tile[Y]) * rows
            if tile[Y] > rows
            else _parts(rows, tile[Y]) * layer.images
        )
        return down, _parts(layer.output.width, tile[X])

    def _span(self, shape: _Shape, axis: int, results: int = 1) -> int:
        window = self.layer.window
        return (results - 1) * window.stride[axis] + (shape.taps[axis] - 1) * window.dilation[axis] + 1

    def _reach(self, shape: _Shape) -> tuple[int, int]:
        """The most rows and columns of a term's input."""
        rows, height = self.layer.image_rows, self.source.height // self.layer.images
        across = shape.tile[Y] > rows
        return (
            shape.tile[Y] // rows * height if across else min(self._span(shape, Y, shape.tile[Y]), height),
            min(self._span(shape, X, shape.tile[X]), self.source.width),
        )

    def _words(self, shape: _Shape) -> int:
        """The most steps that a term takes for each byte of its elements."""
        rows, columns = shape.taps[Y] * self.planes, shape.taps[X]
        if self.depthwise:
            return rows * columns
        touching = self.layer.window.dilation[X] == 1 and (self.remote or shape.depth == self.source.channels)
        return rows * (
            _parts(columns * shape.depth, self.elements)
            if touching
            else columns * _parts(shape.depth, self.elements)
        )

    def _term_words(self, shape: _Shape) -> int:
        """Small terms load while most others stay. Where few could stay, larger ones save commands."""
        room = self.config.weight_words
        total = shape.groups * self._words(replace(shape, taps=self.layer.window.kernel))
        return max(room // (4 if total > 2 * room else 8), min(room // 2, SMALLEST_TERM))

    def _deepest(self, shape: _Shape) -> int:
        """The most of its channels that fit, in whole steps and even parts, or 0."""
        layer, config, depth = self.layer, self.config, shape.depth
        if self.remote:
            depth = min(
                depth,
                len(self.site.workspace) // 2 // max(1, math.prod(self._reach(shape))) // layer.itemsize,
            )
        words = max(1, self._term_words(shape) // shape.groups)
        if layer.weights is not None and self._words(replace(shape, depth=depth)) > words:
            depth = min(depth, words // math.prod(shape.taps) // self.planes * self.elements)
            depth *= not self.depthwise
        if depth < shape.depth:
            if self.depthwise or not depth:
                return 0
            unit = self.elements if depth >= self.elements else 1
            depth = _parts(shape.depth, _parts(shape.depth, depth // unit * unit) * unit) * unit
        pitch = depth * layer.itemsize if self.remote else self.source.pixel_pitch
        steps = self._words(replace(shape, depth=depth))
        runs = shape.taps[Y] if self.depthwise else min(steps, math.prod(shape.taps))
        runs += steps - steps // self.planes  # The steps for wide weights may lie anywhere.
        fits = (
            not self._span(shape, Y) >> WINDOW_ROW_BITS
            and self._span(shape, X) * pitch <= config.map_bytes
            and 2 * (runs + steps // LONGEST_SEGMENT) * layer.itemsize <= config.segment_entries
            and (layer.weights is None or 2 * steps * shape.groups <= config.weight_words)
        )
        return depth * fits
