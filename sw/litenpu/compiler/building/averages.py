"""Averages over a sliding window. Padding is left out of them, so the divisor changes towards the edges."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from litenpu.compiler.building import scales
from litenpu.compiler.building.arrays import Array, crop
from litenpu.compiler.building.batches import emit_batch, first_image
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.layers import Layer, Scale, View, Window, X, Y
from litenpu.compiler.rules import Rule, expect
from litenpu.formats.commands import Pool, Rounding

MAX_DIVISOR = {1: (1 << 22, 1 << 22), 2: (65_534, 46_339)}
"""For each element size, the largest even and the largest odd count that `division_scale` is exact for."""
EXACT_DIVISION = Rule(
    f"an average must be of at most {MAX_DIVISOR[1][0]:,} int8 values, "
    f"or {MAX_DIVISOR[2][0]:,} int16 values and {MAX_DIVISOR[2][1]:,} if their count is odd",
    "average in two steps",
)

FEW_REGIONS = 36
"""With more parts of different divisors than this, an average is faster in two passes."""

JOINED_CHANNELS = 512
"""Most elements of neighbouring columns that share a layer, each with a divisor of its own."""


def division_scale(divisor: int, itemsize: int, bounds: tuple[int, int]) -> Scale:
    """Equals TFLite's division, which rounds halves away from zero.

    An odd divisor has no ties, and takes the nearest reciprocal. An even one takes the next higher, which
    tips its ties outwards. Where that would reach the next sum too, TWICE's nudge tips the lower one instead.
    """
    EXACT_DIVISION.require(divisor <= MAX_DIVISOR[itemsize][divisor % 2])
    shift = 30 + (divisor - 1).bit_length()
    multiplier = ((1 << shift) + (divisor // 2 if divisor % 2 else divisor)) // divisor
    largest_sum = -scales.limits(itemsize)[0] * divisor
    if divisor % 2 == 0 and largest_sum * (multiplier * divisor - (1 << shift)) > 1 << shift:
        return scales.make_scale(0, multiplier - 1, shift, Rounding.TWICE, bounds)
    return scales.make_scale(0, multiplier, shift, Rounding.ONCE, bounds)


class _Run(NamedTuple):
    """Results along one axis that each have `taps` inputs."""

    inputs: range
    results: range
    taps: int


def average(
    builder: Builder, source: Array, result: Array, window: Window, bounds: tuple[int, int], padded: bool
) -> None:
    """A layer for each part of the result that has one divisor. With `padded`, the padding counts too."""
    image, output = first_image(source), first_image(result)
    parts = [(image, output, window)]
    if not padded:
        rows, columns = (_runs(window, axis, image.size[axis], output.size[axis]) for axis in (Y, X))
        if source.itemsize == 1 and len(rows) * len(columns) > FEW_REGIONS and window.kernel[X] < 256:
            _in_two_passes(builder, source, result, window, bounds, (rows, columns))
            return
        parts = [
            (
                crop(image, y.inputs, x.inputs),
                crop(output, y.results, x.results),
                replace(window, kernel=(y.taps, x.taps), padding=(0, 0)),
            )
            for y, x in product(rows, columns)
        ]
    for part, place, own in parts:
        count = math.prod(own.kernel)
        scale = division_scale(count, source.itemsize, bounds)
        emit_batch(
            builder, Layer.pooling(builder.name, part, place, scale, own, Pool.AVERAGE, count), source, result
        )


def _runs(window: Window, axis: int, size: int, count: int) -> list[_Run]:
    kernel, stride, before = window.kernel[axis], window.stride[axis], window.padding[axis]

    def reach(output: int) -> range:
        return range(max(0, output * stride - before), min(size, output * stride - before + kernel))

    runs = []
    for _, run in groupby(range(count), lambda output: -1 if len(reach(output)) == kernel else output):
        outputs = list(run)
        first, last = reach(outputs[0]), reach(outputs[-1])
        expect(first, "a window lies wholly in the padding")
        stop = size if len(outputs) == count and len(first) == kernel else last.stop
        runs.append(_Run(range(first.start, stop), range(outputs[0], outputs[-1] + 1), len(first)))
    return runs


def _in_two_passes(
    builder: Builder,
    source: Array,
    result: Array,
    window: Window,
    bounds: tuple[int, int],
    runs: Sequence[list[_Run]],
) -> None:
    """Sum along the rows into 16 bits, and then down the columns, which may be taken for channels."""
    totals = builder.temporary(2, (*source.shape[:2], *result.shape[2:]))
    image, output, channels = first_image(totals), first_image(result), source.shape[3]
    along = Window((1, window.kernel[X]), (1, window.stride[X]), padding=(0, window.padding[X]))
    scale = scales.unit_scale(scales.limits(2))
    layer = Layer.pooling(builder.name, first_image(source), image, scale, along, Pool.AVERAGE)
    emit_batch(builder, layer, source, totals)

    def joined(view: View) -> View:
        return replace(view, width=1, channels=view.width * channels, pixel_pitch=view.row_bytes)

    for y, xs in product(runs[Y], _neighbours(runs[X], max(1, JOINED_CHANNELS // channels))):
        columns = range(xs[0].results.start, xs[-1].results.stop)
        own = [division_scale(y.taps * x.taps, 1, bounds) for x in xs]
        bias, multiplier, shift = (
            np.concatenate(values).repeat(channels if len(xs) > 1 else 1)
            for values in zip(*((each.bias, each.multiplier, each.shift) for each in own), strict=True)
        )
        part, place = crop(image, y.inputs, columns), crop(output, y.results, columns)
        views = (joined(part), joined(place)) if len(xs) > 1 else (part, place)
        scale = replace(own[0], bias=bias, multiplier=multiplier, shift=shift)
        down = Window((y.taps, 1), (window.stride[Y], 1))
        emit_batch(builder, Layer.pooling(builder.name, *views, scale, down, Pool.AVERAGE), totals, result)


def _neighbours(runs: list[_Run], most: int) -> Iterator[list[_Run]]:
    """Runs of one result in lists of up to `most`, and each longer one by itself."""
    for single, group in groupby(runs, lambda run: len(run.results) == 1):
        own, size = list(group), most if single else 1
        yield from (own[at : at + size] for at in range(0, len(own), size))
