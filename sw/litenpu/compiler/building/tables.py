"""Any function of one tensor, exactly, from its result for every value."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.interpolation import interpolate
from litenpu.compiler.building.scales import INT8_VALUES, limits, make_scale, table_scale, unit_scale
from litenpu.compiler.layers import Layer, Scale, View, Window, X
from litenpu.formats.commands import Rounding
from litenpu.formats.fixed_point import Integers
from litenpu.formats.functions import FRACTION_BITS
from litenpu.graph import Tensor

PIECE = 1 << FRACTION_BITS
"""Input values from one point of an int16 curve to the next."""

_BATCH = 4096
"""Elements that pick from a table together. Each takes 2 KiB on the way."""


def every_value(tensor: Tensor) -> Integers:
    """The values of its type, in the order of a table's entries."""
    return np.arange(256**tensor.dtype.itemsize).astype(tensor.dtype).astype(np.int64)


def column(builder: Builder, tensor: Tensor) -> View:
    """A tensor with each element as a pixel."""
    return builder.array(tensor, (1, 1, tensor.size, 1)).maps()[0]


def digit(view: View, number: int, itemsize: int) -> View:
    """One part of each element of a `column`, counted from the lowest."""
    return replace(view, itemsize=itemsize, offset=view.offset + number * itemsize)


def between(points: Integers) -> Integers:
    """The table of TFLite's int16 curve through these 513 points."""
    rises = np.diff(points)[:, None] * np.arange(PIECE) + PIECE // 2 >> FRACTION_BITS
    return np.roll((points[:-1, None] + rises).ravel(), 1 << 15)


def look_up(builder: Builder, table: Integers, source: Tensor, result: Tensor) -> None:
    """`table` has the result for each of `every_value(source)`. With int16, only a curve is fast."""
    keys, results = column(builder, source), column(builder, result)
    if keys.itemsize == results.itemsize == 1:
        builder.look_up(table, source, result)
    elif keys.itemsize == 1:
        for byte in range(results.itemsize):
            builder.combine([(keys, 1)], table_scale(table >> 8 * byte), digit(results, byte, 1))
    elif results.itemsize == 2 and (points := _points(table)) is not None:
        interpolate(builder, points, builder.array(source, result.shape).view(), builder.view(result))
    else:
        rows = table.astype(result.dtype).view(np.int8).reshape(256, -1)
        for start in range(0, source.size, _BATCH):
            count = min(_BATCH, source.size - start)
            _pick(builder, rows, keys.slice(X, start, count), results.slice(X, start, count))


def _points(table: Integers) -> Integers | None:
    """The points that the table lies `between`, if there are such and each rise fits 16 bits."""
    points, (low, high) = table[np.arange(-256, 256) * PIECE], limits(2)
    rise = (table[high] - points[-1]) * PIECE // (PIECE - 1)
    for last in points[-1] + rise + np.arange(-1, 2):
        rises = np.diff(whole := np.append(points, last))
        if low <= rises.min() and rises.max() <= high and np.array_equal(between(whole), table):
            return whole
    return None


def _pick(builder: Builder, rows: NDArray[np.int8], keys: View, results: View) -> None:
    """The array's weights are the table. A key's high byte picks a row of them, and its low byte a result."""
    size, plain = results.itemsize, unit_scale(limits(1))
    distinct, numbers = np.unique(rows, axis=0, return_inverse=True)
    number = builder.combine([(digit(keys, 1, 1), 1)], table_scale(numbers.ravel()))
    row = _weigh(builder, _marks(builder, number, INT8_VALUES[: len(distinct)]), distinct.T, plain)
    marks = _marks(builder, digit(keys, 0, 1), INT8_VALUES.repeat(size))
    picked = builder.combine([(row, 0), (marks, 0)], plain, product=True)
    _weigh(
        builder,
        picked,
        np.tile(np.eye(size, dtype=int), 256),
        plain,
        replace(results, itemsize=1, channels=size),
    )


def _marks(builder: Builder, keys: View, values: Integers) -> View:
    """A channel for each of the values, which is 1 where the key has that value and else 0."""
    scale = replace(
        make_scale(-values, 2, 1, Rounding.ONCE, (-1, 1)), table=(INT8_VALUES == 0).astype(np.int8)
    )
    return _weigh(builder, keys, np.ones((len(values), 1), int), scale)


def _weigh(
    builder: Builder, source: View, weights: NDArray[Any], scale: Scale, output: View | None = None
) -> View:
    output = output or builder.temporary(1, (1, *source.size, len(weights))).maps()[0]
    kernels = np.ascontiguousarray(weights, np.int8)[:, None, None]
    builder.emit(replace(Layer.convolution(builder.name, source, output, scale, Window(), kernels), macs=0))
    return output
