"""Takes a product of two maps apart into plain layers.

The weights go to DRAM in the layout of their memory, and are loaded from there like any others. The array
then gives `sum(x * w)` and Winograd's term, and further terms of a split sum take off what is too much:

- for x's zero point and Winograd's term, what the array gives for a pixel of that zero point, as bytes;
- for w's zero point, `sum(x)` times that, with constant weights.

With 16 bits in x only half of the array's rows are in use. The weights then take the even ones, which leaves
no term of Winograd's.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from litenpu.compiler.emission.drafts import pieces
from litenpu.compiler.layers import Buffer, Layer, Scale, View, Window, X, Y
from litenpu.compiler.layers.product import Product
from litenpu.compiler.plan import Choice, Cut, Feed, Group, Location, Run, Steps, count
from litenpu.compiler.planning.pricing import check_count
from litenpu.compiler.planning.sizing import Site, size_cut
from litenpu.compiler.planning.steps import Mode, choose_steps
from litenpu.formats.config import Config
from litenpu.formats.image import aligned

WEIGHT_SHARE = 8
"""A command's weights fill at most one part in so many of their memory."""

FEW_GROUPS = 4
"""Groups whose computing is worth the commands that lead it, while the next ones' weights load."""

FEWEST_PIXELS = 4
"""A command takes no more groups than leave it the slots for so many pixels."""

MOST_DIGITS = 4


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
    """Each part's weights are written before the part before it runs, so that they can load meanwhile."""
    planner = _Planner(layer, site)
    parts = list(planner.parts())
    cuts = list(planner.writes(parts[0]))
    for part, following in itertools.zip_longest(parts, parts[1:]):
        cuts += planner.writes(following) if following else ()
        cuts += planner.sums(part)
    why = f"its weights go through DRAM, {count(parts[0].layer.output.channels, 'channel')} at a time"
    return Group((Choice(layer, tuple(cuts), (why,)),), site.turns(cuts), planner.places)


def _elements(layer: Layer, config: Config) -> int:
    """How many of a pixel's channels one step takes."""
    return -(-config.rows // layer.itemsize)


class _Planner:
    def __init__(self, layer: Product, site: Site) -> None:
        self.layer, self.config = layer, (config := site.board.config)
        (source, weights), room = layer.inputs, len(site.workspace)
        self.remote, self.planes = site.remote(source), weights.itemsize
        self.elements, self.width = _elements(layer, config), min(config.cols, layer.output.channels)
        drain, share = -(-self.width // config.lanes), config.weight_words // WEIGHT_SHARE
        self.slots = config.pool_slots // drain

        most = min(share // self.planes, config.segment_entries // 8)
        most = min(most, room // 4 // self.elements // layer.itemsize) if self.remote else most
        words = pieces(range(0, source.channels, self.elements), max(1, most))
        self.depths = [range(each.start, min(each.stop, source.channels)) for each in words]
        """The input channels of each term."""

        wanted = self.slots if self.remote else max(FEW_GROUPS, self.slots // source.width)
        limits = (
            share // self.planes // len(words[0]),
            self.slots // FEWEST_PIXELS,
            config.constant_entries // 4 // drain,
            room // (1 + any(map(site.remote, layer.inputs))) // MOST_DIGITS // self.width,
        )
        groups = range(0, layer.output.channels, self.width)
        self.passes = pieces(groups, max(1, min(wanted, *limits)))
        check_count(layer.images * len(groups) * len(words) * self.planes)

        self.digits = Buffer(f"{layer.name} (offsets)", MOST_DIGITS * len(self.passes[0]) * self.width)
        size = min(self.digits.size, MOST_DIGITS * layer.output.channels) * (layer.itemsize == 1)
        self.places = {self.digits: Location(None, site.workspace.start, "it stays", size)} if size else {}
        self.site = replace(site, workspace=site.workspace[size:])
        self._selection = functools.cache(self._select)

    def parts(self) -> Iterator[_Part]:
        layer, macs, offset = self.layer, self.config.macs, 0
        assert layer.staging is not None
        for image, groups in itertools.product(map(layer.of_images, range(layer.images)), self.passes):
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
            output, scale = image.output.slice_channels(groups.start, stop), layer.scale
            own = Layer(
                layer.name, layer.kind, (source, matrix), output, scale.pick(np.arange(groups.start, stop))
            )
            yield _Part(own, weights)

    def writes(self, part: _Part) -> Iterator[Cut]:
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

    def sums(self, part: _Part) -> Iterator[Cut]:
        layer, source = part.layer, part.layer.inputs[0]
        zero, offset = self.layer.zero_points[0], 128 * (self.planes - 1) - self.layer.zero_points[1]
        found: list[tuple[View, int]] = []
        if layer.itemsize == 1:
            yield from self._probes(part, found)
        scale = replace(layer.scale, bias=layer.scale.bias - source.channels * zero * offset)
        terms: list[Cut] = []
        for depth, weights in zip(self.depths, part.weights, strict=True):
            view = source.slice_channels(depth.start, depth.stop)
            if offset:
                alike = np.broadcast_to(offset, (layer.output.channels, 1, 1, len(depth)))
                terms.append(
                    self._term(Layer.convolution(layer.name, view, layer.output, scale, Window(), alike))
                )
            terms.append(self._term(replace(layer, inputs=(view,), scale=scale), weights))
        yield self._joined(terms, found)

    def _probes(self, part: _Part, found: list[tuple[View, int]]) -> Iterator[Cut]:
        """Adds to `found` the signed bytes of the sums over padding alone, highest first, with factors."""
        layer, zero = part.layer, self.layer.zero_points[0]
        largest, channels = layer.inputs[0].channels * 128 * (abs(zero) + 64), layer.output.channels
        nothing, window = View(self.digits, 0, 0, 1, 1, 0, 1), Window(pad_value=zero)
        for byte in reversed(range(2 + (largest > 127 << 8) + (largest > 127 << 16))):
            place = View(self.digits, 1, 1, channels, 1, channels, channels, byte * channels)
            lowest = 128 * (256**byte - 1) // 255  # What the bytes below can take off.
            bias, shift = np.array([[lowest - 256**byte // 2], [8 * byte + 1]])
            scale = replace(Scale.identity(1), bias=bias, shift=shift)
            probe = Layer(layer.name, layer.kind, (nothing,), place, scale, window)
            yield self._joined([self._term(probe, weights) for weights in part.weights], found)
            found.append((place, -(256**byte)))

    def _term(self, layer: Layer, weights: View | None = None) -> Cut:
        """With `weights`, those are in DRAM. The steps of 16-bit elements take the bytes as they lie."""
        source, is_wide = layer.inputs[0], layer.itemsize == 2
        remote = self.remote and source.extent
        pitch = source.pixel_bytes if remote else source.pixel_pitch
        if weights is None:
            steps = choose_steps(layer, Mode.EVEN, pitch, self.config)
        else:
            words = weights.channels // self.config.macs
            runs = tuple(
                Run(0, byte, words, plane * words, shift=plane + byte, unsigned=is_wide and not byte)
                for plane, byte in np.ndindex(self.planes, layer.itemsize)
            )
            step = self.elements * layer.itemsize
            steps = Steps(
                min(self.width, layer.output.channels), pitch, False, (runs,), step=step, bytewise=True
            )
        groups = -(-layer.output.channels // self.width)
        pixels, buffers = min(layer.output.width, self.slots // groups), tuple[range, ...]()
        if remote:
            space, depth = self.site.workspace, len(self.depths[0]) * layer.itemsize
            pixels = min(pixels, len(space) // 2 // depth)
            buffers = space[: pixels * depth], space[pixels * depth :][: pixels * depth]
        feed = Feed.TILES if remote else Feed.IN_PLACE
        return Cut(
            layer,
            steps,
            feed,
            (1, len(pieces(range(layer.output.width), pixels)[0])),
            groups,
            buffers,
            weights=weights,
        )

    def _joined(self, terms: list[Cut], digits: list[tuple[View, int]]) -> Cut:
        """One split sum of the terms and of the digits times their factors."""
        first, *rest = terms
        if digits:
            views, factors = zip(*digits, strict=True)
            layer = Layer.elementwise(first.part.name, views, first.part.output, first.part.scale, factors)
            layer = replace(layer, broadcast=frozenset(range(len(views))))
            steps = choose_steps(layer, Mode.NATURAL, 0, self.config)
            rest.append(Cut(layer, steps, Feed.IN_PLACE, first.tile, first.groups))
        return replace(first, terms=tuple(rest))
