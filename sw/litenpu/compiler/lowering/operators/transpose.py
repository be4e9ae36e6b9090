"""Operators that change the order of axes. Those that move the last axis go through the array."""

import math
from collections.abc import Sequence

import numpy as np

from litenpu.compiler.geometry import axis_of
from litenpu.compiler.layers import View, Window
from litenpu.compiler.lowering.arrays import FEW_PIECES, MAX_PIECES
from litenpu.compiler.lowering.builder import Builder
from litenpu.compiler.lowering.gather import select
from litenpu.compiler.lowering.registry import lowers
from litenpu.compiler.rules import WELL_FORMED
from litenpu.graph import Operator

_RUN = 16
"""Neighbouring results that a step should give, so that whole words are written."""


@lowers("TRANSPOSE", note="Any order; between NCHW and NHWC is the fast one.")
def transpose(operator: Operator, builder: Builder) -> None:
    source = operator.input(0)
    order = [axis_of(axis, len(source.shape)) for axis in operator.input(1).values.tolist()]
    WELL_FORMED.require(builder.array(source).transpose(order).shape == operator.output.shape)
    _permute(operator, builder, source.shape, order)


@lowers("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def shuffle_blocks(operator: Operator, builder: Builder) -> None:
    block, deep, wide = operator.options["block_size"], operator.input(0).shape, operator.output.shape
    if operator.kind == "SPACE_TO_DEPTH":
        deep, wide = wide, deep
    batch, height, width, channels = deep
    WELL_FORMED.require(wide == (batch, height * block, width * block, channels / block**2))
    middle = (block, width) if operator.kind == "SPACE_TO_DEPTH" else (width, block)
    _permute(operator, builder, (batch, height, *middle, block * wide[3]), (0, 1, 3, 2, 4))


def _permute(operator: Operator, builder: Builder, shape: Sequence[int], order: Sequence[int]) -> None:
    source, output = operator.input(0), operator.output
    shape, order = _simplify(shape, order)
    if len(order) <= 1:
        builder.alias(source, output)
    elif order in ([1, 0], [0, 2, 1]):
        *_, batch, rows, columns = 1, *shape
        FEW_PIECES.require(batch <= MAX_PIECES)
        matrices = builder.array(source, (batch, rows, columns, 1)).maps()
        results = builder.array(output, (batch, 1, columns, rows)).maps()
        for matrix, result in zip(matrices, results, strict=True):
            (_interleave if rows <= _RUN else _turn_strips)(builder, matrix, result)
    else:
        moved = builder.array(source, shape).transpose(order)
        builder.copy(moved, builder.array(output, moved.shape))


def _simplify(shape: Sequence[int], order: Sequence[int]) -> tuple[list[int], list[int]]:
    """The same permutation without axes of length 1, and with axes that stay neighbours joined."""
    kept = sorted(axis for axis in order if shape[axis] > 1)
    groups: list[list[int]] = []
    for axis in (axis for axis in order if shape[axis] > 1):
        if groups and kept.index(groups[-1][-1]) + 1 == kept.index(axis):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    stored = sorted(groups)
    return [math.prod(shape[axis] for axis in group) for group in stored], [stored.index(g) for g in groups]


def _blocks(total: int, size: int) -> list[tuple[int, int, int]]:
    """(start, count, size) of the whole blocks, and of the short one after them."""
    whole, rest = divmod(total, size)
    return [block for block in ((0, whole, size), (whole * size, 1, rest)) if all(block[1:])]


def _interleave(builder: Builder, planes: View, result: View) -> None:
    """A few long rows: neighbours in each are taken as channels, under a kernel as tall as all rows."""
    depth, item = planes.height, planes.itemsize
    for start, count, run in _blocks(planes.width, min(_RUN, 4 * _RUN // depth)):
        source = View(
            planes.buffer, depth, count, run, item, planes.row_pitch, run * item, planes.offset + start * item
        )
        pitch = run * depth * item
        target = View(
            result.buffer,
            1,
            count,
            run * depth,
            item,
            count * pitch,
            pitch,
            result.offset + start * depth * item,
        )
        weights = np.eye(run * depth, dtype=np.int8).reshape(-1, run, 1, depth).transpose(0, 3, 2, 1)
        select(builder, source, np.ascontiguousarray(weights), Window((depth, 1)), target)


def _turn_strips(builder: Builder, matrix: View, result: View) -> None:
    """Many rows: a kernel that strides down them turns each column of a strip into a run of channels."""
    item = matrix.itemsize
    for start, count, run in _blocks(matrix.height, _RUN):
        offset = matrix.offset + start * matrix.row_pitch
        source = View(matrix.buffer, count * run, matrix.width, 1, item, matrix.row_pitch, item, offset)
        target = View(
            result.buffer,
            count,
            matrix.width,
            run,
            item,
            run * item,
            result.pixel_pitch,
            result.offset + start * item,
        )
        weights = np.eye(run, dtype=np.int8).reshape(run, run, 1, 1)
        select(builder, source, weights, Window((run, 1), (run, 1)), target)
