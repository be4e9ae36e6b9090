"""Takes a product of two maps apart into plain layers.

The weights go to DRAM in the layout of their memory, and are loaded from there like any others. The array
then gives `sum(x * w)` and Winograd's term. A second term of a split sum, whose weights are constant, takes
off what is too much:

- for x's zero point and Winograd's term, the *digits*: what the array gives for a pixel of that zero point;
- for w's zero point, `sum(x)` times that.

With 16 bits in x only half of the array's rows are in use. The weights then take the even ones, which leaves
no term of Winograd's.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from litenpu.compiler.emission import plan_cycles
from litenpu.compiler.emission.drafts import pieces
from litenpu.compiler.layers import Buffer, Layer, Scale, View, Window, X, Y
from litenpu.compiler.layers.product import Product
from litenpu.compiler.plan import Choice, Cut, Feed, Group, Location, Plan, Run, Steps, count
from litenpu.compiler.planning.corrections import MOST_DIGITS, Lists, correction, most_runs
from litenpu.compiler.planning.pricing import check_count, computes
from litenpu.compiler.planning.sizing import Site, size_cut
from litenpu.compiler.planning.steps import Mode, choose_steps
from litenpu.formats.config import Config
from litenpu.formats.image import aligned

SHARE = 8
"""A command's weights fill at most one part in so many of their memory, and its segments two."""

FEW_GROUPS = 4
"""Groups whose digits are sure of room."""

FEWEST_PIXELS = 4
"""A command takes no more groups than leave it the slots for so many pixels."""

FEW_COMPUTES = 500
"""With more for one matrix, the parts are as large as they can be, and others are not timed."""


class _Part(NamedTuple):
    """Some output channels of one matrix. `weights` has each term's, as (group, plane, word)."""

    layer: Layer
    weights: list[View]


def with_staging(layer: Product, config: Config) -> Product:
    words = -(-layer.inputs[0].channels // _elements(layer, config)) * layer.inputs[1].itemsize
    size = layer.images * -(-layer.output.channels // config.cols) * words * aligned(config.macs)
    return replace(layer, staging=Buffer(f"{layer.name} (weights)", size))


def digit_room(layer: Product, config: Config) -> int:
    """The map memory that it needs even if its inputs are on chip."""
    return MOST_DIGITS * min(layer.output.channels, FEW_GROUPS * config.cols)


def plan_product(layer: Product, site: Site) -> Group:
    """Small parts hide the loads of their weights, and large ones save commands. Two matrices are timed."""
    planner = _Planner(layer, site)
    groups, sample, least = planner.most_groups, min(2, layer.images), math.inf
    best = planner.group(groups, sample)
    while groups > 1 and computes(best.choices[0].cuts) <= FEW_COMPUTES * sample:
        least = planner.cycles(best) if least == math.inf else least
        trial = planner.group(fewer := -(-groups // 2), sample)
        if (cycles := planner.cycles(trial)) >= least:
            break
        groups, best, least = fewer, trial, cycles
    check_count(computes(best.choices[0].cuts) * layer.images // sample)
    return best if sample == layer.images else planner.group(groups, layer.images)


def _elements(layer: Layer, config: Config) -> int:
    """How many of a pixel's channels one step takes."""
    return -(-config.rows // layer.itemsize)


class _Planner:
    def __init__(self, layer: Product, site: Site) -> None:
        self.layer, self.config = layer, (config := site.board.config)
        (source, weights), room = layer.inputs, len(site.workspace)
        self.remote, self.planes = site.remote(source), weights.itemsize
        self.elements, self.width = _elements(layer, config), min(config.cols, layer.output.channels)
        self.slots = config.pool_slots // -(-self.width // config.lanes)
        words, segments = config.weight_words // SHARE // self.planes, 2 * config.segment_entries // SHARE

        most = min(words, segments // SHARE)
        most = min(most, room // 4 // self.elements // layer.itemsize) if self.remote else most
        steps = pieces(range(0, source.channels, self.elements), max(1, most))
        self.depths = [range(each.start, min(each.stop, source.channels)) for each in steps]
        """The input channels of each term."""

        self.firsts = range(0, layer.output.channels, self.width)
        check_count(layer.images * len(self.firsts) * len(steps) * self.planes)
        limits = (
            words // len(steps[0]),
            segments // most_runs(len(steps[0]), self.width, config) if layer.itemsize == 1 else words,
            self.slots // FEWEST_PIXELS,
            room // (1 + any(map(site.remote, layer.inputs))) // MOST_DIGITS // self.width,
        )
        self.most_groups = len(pieces(self.firsts, max(1, min(limits)))[0])

        size = MOST_DIGITS * min(self.most_groups * self.width, layer.output.channels) * (layer.itemsize == 1)
        self.digits = View.temporary(f"{layer.name} (digits)", 1, 1, size, 1)
        self.places = {self.digits.buffer: Location(None, site.workspace.start, "it stays")} if size else {}
        self.site = replace(site, workspace=site.workspace[size:])
        self._selection = functools.cache(self._select)

    def group(self, groups: int, images: int) -> Group:
        """Each part's weights are written before the part before it runs, so that they can load meanwhile."""
        parts = list(self._parts(groups, images))
        cuts = list(self._writes(parts[0]))
        for part, following in itertools.zip_longest(parts, parts[1:]):
            cuts += self._writes(following) if following else ()
            cuts += self._sums(part)
        why = f"its weights go through DRAM, {count(parts[0].layer.output.channels, 'channel')} at a time"
        return Group((Choice(self.layer, tuple(cuts), (why,)),), self.site.turns(cuts), self.places)

    def cycles(self, group: Group) -> float:
        own = {buffer: self.site.locations[buffer] for buffer in (*self.layer.reads, self.layer.writes)}
        return plan_cycles(Plan(self.site.board, (group,), own | self.places, {}))

    def _parts(self, most: int, images: int) -> Iterator[_Part]:
        layer, macs, offset = self.layer, self.config.macs, 0
        assert layer.staging is not None
        for image, groups in itertools.product(
            map(layer.of_images, range(images)), pieces(self.firsts, most)
        ):
            (source, matrix), stop = image.inputs, min(groups.stop, layer.output.channels)
            if layer.transposed:
                matrix = matrix.slice(X, groups.start, stop - groups.start)
            else:
                matrix = matrix.slice_channels(groups.start, stop)
            weights = []
            for depth in self.depths:
                size = -(-len(depth) // self.elements) * macs
                weights.append(
                    View(layer.staging, len(groups), self.planes, size, 1, self.planes * size, size, offset)
                )
                offset += aligned(weights[-1].extent)
            output = image.output.slice_channels(groups.start, stop)
            yield _Part(Layer(layer.name, layer.kind, (source, matrix), output, layer.scale), weights)

    def _writes(self, part: _Part) -> Iterator[Cut]:
        """A layer for each group and plane picks the bytes of the weight words, and pads them with zeros."""
        matrix, config, transposed = part.layer.inputs[1], self.config, self.layer.transposed
        across = Y if transposed else X
        elements = View(
            matrix.buffer, matrix.width, matrix.channels, 1, 1, matrix.pixel_pitch, self.planes, matrix.offset
        )
        feed = Feed.TILES if self.site.remote(matrix) else Feed.IN_PLACE
        for depth, weights in zip(self.depths, part.weights, strict=True):
            for group, plane in np.ndindex(weights.size):
                first = group * self.width
                columns = min(self.width, part.layer.output.channels - first)
                source = elements.slice(across, first, columns).slice(1 - across, depth.start, len(depth))
                offset = weights.slice(Y, group, 1).slice(X, plane, 1).offset
                words = weights.channels // config.macs
                output = View(
                    weights.buffer, words, columns, config.rows, 1, config.macs, config.rows, offset
                )
                selection, steps = self._selection(plane)
                layer = replace(
                    selection,
                    inputs=(replace(source, offset=source.offset + plane),),
                    output=output.transposed() if transposed else output,
                )
                yield size_cut(layer, steps, feed, self.site)

    def _select(self, plane: int) -> tuple[Layer, Steps]:
        """The low byte of 16 bits is unsigned, so a table takes 128 off it."""
        rows, layer = self.config.rows, self.layer
        kernel = (1, self.elements) if layer.transposed else (self.elements, 1)
        weights = np.eye(rows, dtype=np.int8)[:, :: layer.itemsize]
        scale, window = Scale.identity(1), Window(kernel, kernel)
        if plane < self.planes - 1:
            zeros = np.where(weights.any(axis=1), 0, -128)
            table = (np.arange(256) - 128).astype(np.int8)
            scale = replace(
                scale, bias=zeros, multiplier=np.full(rows, 2), shift=np.full(rows, 1), table=table
            )
            window = replace(window, pad_value=-128)
        blank = View.temporary(layer.name, 1, 1, rows, 1)
        selection = Layer.convolution(
            layer.name, blank, blank, scale, window, weights.reshape(rows, *kernel, 1)
        )
        return selection, choose_steps(selection, Mode.DENSE, self.planes, self.config)

    def _sums(self, part: _Part) -> Iterator[Cut]:
        """The digits, from the highest, and then the results."""
        layer, source, channels = part.layer, part.layer.inputs[0], part.layer.output.channels
        zero, offset = self.layer.zero_points[0], 128 * (self.planes - 1) - self.layer.zero_points[1]
        largest = source.channels * 128 * (abs(zero) + 64)
        digits = (2 + (largest > 127 << 8) + (largest > 127 << 16)) * (layer.itemsize == 1)
        nothing = replace(self.digits, height=0, width=0, channels=1)
        for byte in reversed(range(digits)):
            lowest = 128 * (256**byte - 1) // 255  # What the bytes below can take off.
            bias, shift = np.array([[lowest - 256**byte // 2], [8 * byte + 1]])
            scale = replace(Scale.identity(1), bias=bias, shift=shift)
            place = self.digits.slice_channels(byte * channels, (byte + 1) * channels)
            probe = Layer(layer.name, layer.kind, (nothing,), place, scale, Window(pad_value=zero))
            yield self._split(probe, part, 0, range(byte + 1, digits))
        scale = replace(layer.scale, bias=layer.scale.bias - source.channels * zero * offset)
        yield self._split(replace(layer, inputs=(source,), scale=scale), part, offset, range(digits))

    def _split(self, layer: Layer, part: _Part, offset: int, digits: range) -> Cut:
        """One sum of x times the part's weights, of x times `offset`, and of these digits negated."""
        (source,), channels, bias = layer.inputs, layer.output.channels, layer.scale.bias
        fixed, terms = (self.digits,) * bool(digits), []
        for depth, weights in zip(self.depths, part.weights, strict=True):
            view = source.slice_channels(depth.start, depth.stop) if source.extent else source
            own = replace(layer, inputs=(view, *fixed), broadcast=frozenset({1} if fixed else ()))
            words = weights.channels // self.config.macs
            runs = tuple(
                Run(0, byte, words, plane * words, shift=plane + byte, unsigned=byte < layer.itemsize - 1)
                for plane, byte in np.ndindex(self.planes, layer.itemsize)
            )
            terms.append(self._term(own, (runs,), weights))
            last = digits if depth is self.depths[-1] else range(0)
            if offset or last:
                made = correction(len(depth), layer.itemsize, offset, last, channels, self.config)
                terms.append(self._term(own, made.runs, made.words))
                bias = bias - made.excess
        first, *rest = terms
        return replace(
            first, part=replace(first.part, scale=replace(layer.scale, bias=bias)), terms=tuple(rest)
        )

    def _term(self, layer: Layer, runs: Lists, words: View | bytes) -> Cut:
        source, output = layer.inputs[0], layer.output
        remote, groups = self.remote and source.extent, -(-output.channels // self.width)
        pitch, step = source.pixel_bytes if remote else source.pixel_pitch, self.elements * layer.itemsize
        steps = Steps(min(self.width, output.channels), pitch, False, runs, step=step, bytewise=True)
        pixels, buffers = min(output.width, self.slots // groups), tuple[range, ...]()
        if remote:
            space, depth = self.site.workspace, len(self.depths[0]) * layer.itemsize
            pixels = min(pixels, len(space) // 2 // depth)
            buffers = space[: pixels * depth], space[pixels * depth :][: pixels * depth]
        tile = 1, len(pieces(range(output.width), pixels)[0])
        return Cut(layer, steps, Feed.TILES if remote else Feed.IN_PLACE, tile, groups, buffers, words=words)
