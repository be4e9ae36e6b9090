"""Multiplies stacks of matrices, of which either may be a constant."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from litenpu.compiler.building.arrays import FEW_PIECES, MAX_PIECES, Array
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.scales import make_scale
from litenpu.compiler.layers import Layer, Scale, View, Window
from litenpu.compiler.layers.product import Product


def is_in_rows(matrices: Array) -> bool:
    """Whether the elements of each row are neighbours."""
    return matrices.shape[-1] == 1 or matrices.strides[-1] == matrices.itemsize


def turned(matrices: Array) -> Array:
    *batch, rows, columns = range(len(matrices.shape))
    return matrices.transpose([*batch, columns, rows])


def multiply_matrices(
    builder: Builder, left: Array, right: Array, result: Array, scale: Scale, zero_points: tuple[int, int]
) -> None:
    """result = scale((left - zero_points[0]) @ (right - zero_points[1])), with numpy's broadcasting.

    `left` and `result` lie in rows, and `right` in rows or in columns.
    """
    transposed = is_in_rows(turned(right))
    for source, weights, output in _stacks(left, turned(right) if transposed else right, result):
        if weights.buffer.data is None:
            builder.emit(Product.of(builder.name, (source, weights), output, scale, zero_points, transposed))
            continue
        pitches = weights.pixel_pitch, weights.itemsize
        shape, dtype = (weights.width, weights.channels), f"<i{weights.itemsize}"
        stored = np.ndarray(shape, dtype, weights.buffer.data, weights.offset, pitches)
        values = (stored if transposed else stored.T).astype(np.int32)[:, None, None] - zero_points[1]
        bias, bounds = scale.bias - zero_points[0] * values.sum(axis=(1, 2, 3)), (scale.low, scale.high)
        own = make_scale(bias, scale.multiplier, scale.shift, scale.rounding, bounds, scale.zero_point)
        builder.emit(Layer.convolution(builder.name, source, output, own, Window(), values))


def _stacks(left: Array, right: Array, result: Array) -> Iterator[tuple[View, ...]]:
    """Views of the three with a matrix in each row. Those that meet the same `right` are joined."""
    arrays = left, right, result
    rows, steps = result.shape[-2], (left.strides[-2], 0, result.strides[-2])
    axes: list[tuple[int, tuple[int, ...]]] = [(rows, steps)]
    for axis in range(3, len(result.shape) + 1):
        size, (inner, last) = result.shape[-axis], axes[-1]
        own = tuple(
            a.strides[-axis] if a.shape[-axis:][:1] == (size,) and len(a.shape) >= axis else 0 for a in arrays
        )
        if size == 1 or own == tuple(inner * step for step in last):
            axes[-1] = inner * size, last
        else:
            axes.append((size, own))
    (rows, _), *batches = axes
    stackable = [axis for axis in batches if right.buffer.data is None or not axis[1][1]]
    height, pitches = max(stackable, default=(1, (0, 0, 0)))
    if stackable:
        batches.remove((height, pitches))
    FEW_PIECES.require(math.prod(size for size, _ in batches) <= MAX_PIECES)
    firsts = [
        View(a.buffer, height, width, a.shape[-1], a.itemsize, pitch, a.strides[-2], a.offset).tidy()
        for a, width, pitch in zip(arrays, (rows, right.shape[-2], rows), pitches, strict=True)
    ]
    for position in itertools.product(*(range(size) for size, _ in batches)):
        offsets = (sum(n * own[i] for n, (_, own) in zip(position, batches, strict=True)) for i in range(3))
        yield tuple(replace(v, offset=v.offset + offset) for v, offset in zip(firsts, offsets, strict=True))
