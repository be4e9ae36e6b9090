"""Averages over a sliding window. Padding is left out of them, so the divisor changes towards the edges."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from litenpu.compiler.building import scales
from litenpu.compiler.building.arrays import Array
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

FEW_LAYERS = 4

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
    if padded:
        layer = _mean(builder.name, first_image(source), first_image(result), window, bounds)
        emit_batch(builder, layer, source, result)
        return
    rows, columns = (_runs(window, axis, source.shape[1 + axis], result.shape[1 + axis]) for axis in (Y, X))
    two_passes = source.itemsize == 1 and len(rows) * len(columns) > FEW_REGIONS and window.kernel[X] < 256
    if two_passes:
        source = _row_totals(builder, source, result.shape[2], window)
    for y in rows:
        # A few rows of each image are no regular map. To save layers, they get a map of their own.
        apart = len(rows) > 1 and min(len(y.results), result.shape[0]) > FEW_LAYERS
        own = result.take(1, y.results)
        target = builder.temporary(result.itemsize, own.shape) if apart else own
        image, output = first_image(source.take(1, y.inputs)), first_image(target)
        if two_passes:
            down = Window((y.taps, 1), (window.stride[Y], 1))
            for layer in _down_the_columns(builder.name, image, output, down, columns, bounds):
                emit_batch(builder, layer, source, target)
        else:
            for x in columns:
                part = image.slice(X, x.inputs.start, len(x.inputs))
                place = output.slice(X, x.results.start, len(x.results))
                inside = replace(window, kernel=(y.taps, x.taps), padding=(0, 0))
                emit_batch(builder, _mean(builder.name, part, place, inside, bounds), source, target)
        if apart:
            builder.copy(target, own)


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


def _mean(name: str, image: View, output: View, window: Window, bounds: tuple[int, int]) -> Layer:
    count = math.prod(window.kernel)
    scale = division_scale(count, image.itemsize, bounds)
    return Layer.pooling(name, image, output, scale, window, Pool.AVERAGE, count)


def _row_totals(builder: Builder, source: Array, width: int, window: Window) -> Array:
    """The sum of each row of each window, in 16 bits."""
    totals = builder.temporary(2, (*source.shape[:2], width, source.shape[3]))
    along = Window((1, window.kernel[X]), (1, window.stride[X]), padding=(0, window.padding[X]))
    scale = scales.unit_scale(scales.limits(2))
    layer = Layer.pooling(builder.name, first_image(source), first_image(totals), scale, along, Pool.AVERAGE)
    emit_batch(builder, layer, source, totals)
    return totals


def _down_the_columns(
    name: str, totals: View, output: View, window: Window, runs: list[_Run], bounds: tuple[int, int]
) -> Iterator[Layer]:
    """Columns with divisors of their own are taken for channels, which can each have a scale."""
    for xs in _neighbours(runs, max(1, JOINED_CHANNELS // output.channels)):
        start, count = xs[0].results.start, sum(len(x.results) for x in xs)
        part, place = totals.slice(X, start, count), output.slice(X, start, count)
        scale, *others = own = [division_scale(window.kernel[Y] * x.taps, 1, bounds) for x in xs]
        if others:
            part, place = (
                replace(v, width=1, channels=count * v.channels, pixel_pitch=v.row_bytes)
                for v in (part, place)
            )
            bias, multiplier, shift = np.hstack([(s.bias, s.multiplier, s.shift) for s in own]).repeat(
                [len(x.results) * output.channels for x in xs], axis=1
            )
            scale = replace(scale, bias=bias, multiplier=multiplier, shift=shift)
        yield Layer.pooling(name, part, place, scale, window, Pool.AVERAGE)


def _neighbours(runs: list[_Run], most: int) -> Iterator[list[_Run]]:
    """The runs in lists of up to `most` results. A longer run is by itself."""
    joined: list[_Run] = []
    for run in runs:
        if joined and run.results.stop - joined[0].results.start > most:
            yield joined
            joined = []
        joined.append(run)
    yield joined
