"""Sums of products in which each row of values has weights of its own.

The array gives all its columns the same inputs, so a step has use for one column, and a word of weights
would be mostly zeros. Several rows can share their words instead: each then meets the others' weights too,
and of that square of sums only the diagonal is kept.
"""

import math
from dataclasses import replace

import numpy as np

from litenpu.compiler.building.arrays import Array
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.layers import Layer, Scale, View, Window
from litenpu.formats.fixed_point import Integers


def weigh_rows(
    builder: Builder, values: Array, weights: Integers, scale: Scale, output: Array, room: int
) -> None:
    """Weigh dense (batch, rows, depth) values into (batch, rows), in `room` bytes of weights if it can.

    The sums may wrap.
    """
    config, rows = builder.config, len(weights)
    elements = min(config.rows, config.fetch_bytes // values.itemsize)
    planes = 1 + math.ceil((np.abs(weights).max() - 128) / (127 << 8))
    size = planes * weights.size * config.macs // elements
    side = 1
    while side < config.cols and size > side * room:
        side *= 2
    whole = rows - rows % side
    for part in filter(None, (range(whole), range(whole, rows))):
        own = slice(part.start, part.stop)
        operands = values.take(1, part), weights[own], scale.pick(np.array(part)), output.take(1, part)
        _in_squares(builder, *operands, min(side, len(part)))


def _in_squares(
    builder: Builder, values: Array, weights: Integers, scale: Scale, output: Array, side: int
) -> None:
    """Row `p * squares + s` is in pixel p and group s of a convolution, and its weights in column p."""
    (batch, rows, depth), squares = values.shape, len(weights) // side
    order = np.arange(rows).reshape(side, squares).T.ravel()
    pitches = values.strides[0], squares * values.strides[1]
    source = View(values.buffer, batch, side, squares * depth, values.itemsize, *pitches, values.offset)
    sums = output if side == 1 else builder.temporary(output.itemsize, (batch, side, rows))
    place = View(
        sums.buffer, batch, side, rows, sums.itemsize, sums.strides[0], rows * sums.itemsize, sums.offset
    )
    kernels = weights[order, np.newaxis, np.newaxis]
    layer = Layer.convolution(builder.name, source, place, scale.pick(order), Window(), kernels, squares)
    builder.emit(replace(layer, macs=layer.macs // side), cancels=True)
    if side > 1:
        strides = sums.strides[0], (rows + 1) * sums.itemsize, side * sums.itemsize
        builder.copy(replace(sums, shape=(batch, side, squares), strides=strides), output.blocks(squares))
