"""Brings the operands of an elementwise operator into the two shapes that a layer can read."""

import math

import numpy as np

from litenpu.compiler.building.arrays import Array
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.gather import tile
from litenpu.compiler.building.scales import INT8_VALUES
from litenpu.compiler.layers import Scale, View
from litenpu.formats.fixed_point import Integers, scale_twice
from litenpu.graph import Operator, Tensor

SMALLEST_IMAGE = 128
"""Elements that are worth a command of their own."""

RECENT = 12
"""Layers for which a broadcast operand is kept, as the mean of a normalisation is needed more than once."""


def operand_views(operator: Operator, builder: Builder) -> tuple[View, View]:
    left, right = (builder.array(operator.input(position)) for position in (0, 1))
    return spread(builder, left, operator.output), spread(builder, right, operator.output)


def spread(builder: Builder, operand: Array, output: Tensor) -> View:
    """A dense operand in the output's shape, or as one pixel in all or for each image of a batch."""
    shape, buffer, itemsize = output.shape or (1,), operand.buffer, operand.itemsize
    own = (1,) * (len(shape) - len(operand.shape)) + operand.shape
    if math.prod(own) == own[-1]:
        own, shape = own[-1:], shape[-1:]
    if own == shape:
        return Array.dense(buffer, itemsize, own).view()
    if own == (shape[0], *(1 for _ in shape[2:]), shape[-1]) and math.prod(shape[1:]) >= SMALLEST_IMAGE:
        return Array.dense(buffer, itemsize, (1, own[0], 1, own[-1])).maps()[0]
    if buffer.data is not None:
        values = np.frombuffer(buffer.data, f"<i{itemsize}").reshape(own)
        return builder.constant(np.broadcast_to(values, shape)).view()
    key = Array.dense(buffer, itemsize, own), shape
    if key not in builder.spreads or len(builder.layers) > builder.spreads[key][0] + RECENT:
        result = builder.temporary(itemsize, shape)
        tile(builder, key[0], result)
        builder.spreads[key] = len(builder.layers), result.view()
    return builder.spreads[key][1]


def outcomes(sums: Integers, scale: Scale) -> Integers:
    """What a scale that rounds twice makes of sums that include its bias."""
    return (scale_twice(sums, scale.multiplier, scale.shift) + scale.zero_point).clip(scale.low, scale.high)


def look_up_pairs(operator: Operator, builder: Builder, levels: Integers) -> bool:
    """Use a table if only one value varies: beside a constant, or in two functions of it, as in swish.

    `levels` has the result for each pair of int8 operands. A table with one value counts as a constant.
    """
    origins: set[Tensor] = set()
    indices = []
    for operand in (operator.input(0), operator.input(1)):
        if operand.data is not None and operand.size == 1:
            indices.append(np.full(256, operand.data.item()))
        else:
            origin, table = builder.as_function(operand)
            if builder.readers[operand] > 1 and any(t and t.data is not None for t in operator.inputs):
                origin, table = operand, INT8_VALUES  # It is there anyway, and its table may then fuse.
            if np.ptp(table):
                origins.add(origin)
            indices.append(table)
    if len(origins) == 1 and next(iter(origins)).size == operator.output.size:
        builder.look_up(levels[indices[0], indices[1]], origins.pop(), operator.output)
        return True
    return False
