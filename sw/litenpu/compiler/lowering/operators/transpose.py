"""Operators that change the order of axes. Those that move the last axis go through the array."""

import math
from collections.abc import Sequence

import numpy as np

from litenpu.compiler.geometry import axis_of
from litenpu.compiler.layers import Window
from litenpu.compiler.lowering.builder import Builder
from litenpu.compiler.lowering.gather import MAX_SELECTION, gather, select
from litenpu.compiler.lowering.registry import lowers
from litenpu.compiler.rules import WELL_FORMED
from litenpu.graph import Operator, Tensor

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
    elif order == [1, 0] or (order == [0, 2, 1] and shape[0] <= min(shape[1:])):
        (_interleave if shape[-2] <= _RUN else _turn_strips)(builder, source, output, *shape[-2:])
    elif order[0] == 0 and order[-1] != len(order) - 1 and math.prod(shape[1:]) ** 2 <= MAX_SELECTION:
        # Each pixel's channels are shuffled among themselves.
        channels = np.arange(source.size // shape[0]).reshape(1, *shape[1:]).transpose(order).ravel()
        pixels = (shape[0], len(channels))
        gather(builder, builder.array(source, pixels), builder.array(output, pixels), [1], lambda _: channels)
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


def _parts(total: int, size: int) -> list[tuple[range, int]]:
    """The indices that make whole runs of `size`, and those that make one shorter run, each with its size."""
    whole = total - total % size
    return [(part, run) for part, run in ((range(whole), size), (range(whole, total), total % size)) if part]


def _interleave(builder: Builder, source: Tensor, output: Tensor, rows: int, columns: int) -> None:
    """A few long rows: neighbours in each are taken as channels, under a kernel as tall as all rows."""
    batch = source.size // (rows * columns)
    matrices, results = (
        builder.array(source, (batch, rows, columns)),
        builder.array(output, (batch, 1, columns * rows)),
    )
    for part, run in _parts(columns, min(_RUN, 4 * _RUN // rows)):
        weights = np.eye(run * rows, dtype=np.int8).reshape(-1, run, 1, rows).transpose(0, 3, 2, 1).copy()
        places = results.take(2, range(part.start * rows, part.stop * rows)).blocks(run * rows)
        for image, place in zip(matrices.take(2, part).blocks(run).maps(), places.maps(), strict=True):
            select(builder, image, weights, Window((rows, 1)), place)


def _turn_strips(builder: Builder, source: Tensor, output: Tensor, rows: int, columns: int) -> None:
    """Many rows: a kernel that strides down them turns each column of a strip into a run of channels."""
    batch = source.size // (rows * columns)
    matrices, results = (
        builder.array(source, (batch, rows, columns, 1)),
        builder.array(output, (batch, columns, rows)),
    )
    for part, run in _parts(rows, _RUN):
        weights = np.eye(run, dtype=np.int8).reshape(run, run, 1, 1)
        places = results.take(2, part).blocks(run).transpose((0, 2, 1, 3))
        for image, place in zip(matrices.take(1, part).maps(), places.maps(), strict=True):
            select(builder, image, weights, Window((run, 1), (run, 1)), place)
