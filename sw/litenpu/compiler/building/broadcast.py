"""Brings the operands of an elementwise operator into the two shapes that a layer can read."""

import math

import numpy as np

from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.gather import tile
from litenpu.compiler.layers import View
from litenpu.graph import Operator, Tensor

SMALLEST_IMAGE = 128
"""Elements that are worth a command of their own."""


def operand_views(operator: Operator, builder: Builder) -> tuple[View, View]:
    """Each of the two operands in the output's shape, or as one pixel in all or for each image of a batch."""
    left, right, shape = operator.input(0), operator.input(1), operator.output.shape
    return _spread(builder, left, shape or (1,)), _spread(builder, right, shape or (1,))


def _spread(builder: Builder, tensor: Tensor, shape: tuple[int, ...]) -> View:
    own = (1,) * (len(shape) - len(tensor.shape)) + tensor.shape
    if tensor.size == own[-1]:
        own, shape = own[-1:], shape[-1:]
    if own == shape:
        return builder.array(tensor, own).view()
    if own == (shape[0], *(1 for _ in shape[2:]), shape[-1]) and math.prod(shape[1:]) >= SMALLEST_IMAGE:
        return builder.array(tensor, (1, own[0], 1, own[-1])).maps()[0]
    if tensor.data is not None:
        return builder.constant(np.broadcast_to(tensor.data.astype(tensor.dtype).reshape(own), shape)).view()
    spread = builder.temporary(tensor.dtype.itemsize, shape)
    tile(builder, builder.array(tensor, own), spread)
    return spread.view()
