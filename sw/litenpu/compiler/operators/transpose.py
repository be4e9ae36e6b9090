"""Operators that change the order of axes. Those that move the last axis go through the array."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from litenpu.compiler.building.arrays import Array
from litenpu.compiler.building.batches import emit_batch, first_image
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.gather import MAX_SELECTION, gather, move
from litenpu.compiler.building.scales import limits, unit_scale
from litenpu.compiler.layers import Layer, Window
from litenpu.compiler.layers.layer import Weights
from litenpu.compiler.operators import ranges
from litenpu.compiler.operators.form import IMAGE, LIST, MAP, PAIRS, POSITIVE, ROWS, Shape, numbers
from litenpu.compiler.operators.movement import pad_array
from litenpu.compiler.operators.record import MOVES, Values, of_constants
from litenpu.compiler.rules import axis_of, expect
from litenpu.graph import Operator, Tensor

_RUN = 16
"""Neighbouring results that a step should give, so that whole words are written."""


def _order(operator: Operator) -> list[int]:
    rank = len(operator.input(0).shape)
    order = [axis_of(axis, rank) for axis in numbers(operator, 1)]
    expect(sorted(order) == list(range(rank)), f"{order} is no order of {rank} axes")
    return order


def _blocks_shape(operator: Operator) -> Shape:
    (batch, height, width, channels), block = operator.input(0).shape, operator.options["block_size"]
    if operator.kind == "SPACE_TO_DEPTH":
        expect(height % block == width % block == 0, f"its map does not come apart into blocks of {block}")
        return batch, height // block, width // block, channels * block**2
    expect(channels % block**2 == 0, f"its channels do not make up blocks of {block}")
    return batch, height * block, width * block, channels // block**2


def _blocks(operator: Operator) -> Shape:
    """The input's shape in five axes, of which a shuffle of blocks swaps the third and the fourth."""
    block, is_deep = operator.options["block_size"], operator.kind == "DEPTH_TO_SPACE"
    batch, height, width, channels = (operator.input(0) if is_deep else operator.output).shape
    return batch, height, *((width, block) if is_deep else (block, width)), channels // block


def _phases_shape(operator: Operator) -> Shape:
    (batch, *rest), block, edges = operator.input(0).shape, numbers(operator, 1), operator.input(2).values
    fits = 0 < len(block) <= len(rest) and min(block) > 0 and edges.shape == (len(block), 2)
    expect(fits and edges.min() >= 0, f"blocks of {block} do not fit its operands")
    axes, depth = list(zip(rest, block, map(sum, edges.tolist()), strict=False)), rest[len(block) :]
    if operator.kind == "SPACE_TO_BATCH_ND":
        expect(
            not any((size + edge) % step for size, step, edge in axes), f"it is no whole blocks of {block}"
        )
        return batch * math.prod(block), *((size + edge) // step for size, step, edge in axes), *depth
    expect(batch % math.prod(block) == 0, f"its batch is no whole blocks of {block}")
    return batch // math.prod(block), *(size * step - edge for size, step, edge in axes), *depth


class _Phases(NamedTuple):
    """A map with `edges` around it fills `space`, and is a batch of `shape` with its axes in `order`."""

    space: Shape
    edges: list[list[int]]
    shape: Shape
    order: list[int]


def _phases(operator: Operator) -> _Phases:
    ends = operator.input(0), operator.output
    plain, batched = ends if operator.kind == "SPACE_TO_BATCH_ND" else ends[::-1]
    block, count = numbers(operator, 1), operator.input(1).size
    edges = [[0, 0], *operator.input(2).values.tolist(), *[[0, 0]] * (len(plain.shape) - count - 1)]
    shape = (*block, plain.shape[0], *batched.shape[1:])
    pairs = (axis for n in range(count) for axis in (count + 1 + n, n))
    space = tuple(size + sum(sides) for size, sides in zip(plain.shape, edges, strict=True))
    return _Phases(space, edges, shape, [count, *pairs, *range(2 * count + 1, len(shape))])


def _to_batch(operator: Operator, maps: ranges.Array, *__: ranges.Array) -> Any:
    _, edges, shape, order = _phases(operator)
    return np.pad(maps, edges).reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _to_space(operator: Operator, maps: ranges.Array, *_: ranges.Array) -> Any:
    space, edges, shape, order = _phases(operator)
    inside = (slice(before, size - after) for size, (before, after) in zip(space, edges, strict=True))
    return maps.reshape(shape).transpose(order).reshape(space)[tuple(inside)]


def space_to_batch(operator: Operator, builder: Builder) -> None:
    (space, edges, shape, order), source = _phases(operator), builder.array(operator.input(0))
    padded, result = builder.temporary(source.itemsize, space), builder.array(operator.output, shape)
    pad_array(builder, source, [before for before, _ in edges], padded, operator.output.zero_point)
    result = result.transpose(order)
    move(builder, Array.dense(padded.buffer, padded.itemsize, result.shape), result)


def batch_to_space(operator: Operator, builder: Builder) -> None:
    (space, edges, shape, order), result = _phases(operator), builder.array(operator.output)
    source = builder.array(operator.input(0), shape).transpose(order)
    whole = builder.temporary(result.itemsize, space)
    move(builder, source, Array.dense(whole.buffer, whole.itemsize, source.shape))
    for axis, (before, _) in enumerate(edges):
        whole = whole.take(axis, range(before, before + result.shape[axis]))
    move(builder, whole, result)


def _permute(operator: Operator, builder: Builder, shape: Sequence[int], order: Sequence[int]) -> None:
    source, output = operator.input(0), operator.output
    shape, order = _simplify(shape, order)
    is_small = math.prod(shape[1:]) ** 2 <= MAX_SELECTION
    if len(order) <= 1:
        builder.alias(source, output)
    elif source.dtype.itemsize > 2:
        moved = builder.array(source, shape).transpose(order)
        move(builder, moved, builder.array(output, moved.shape))
    elif order == [1, 0] or (order == [0, 2, 1] and not (is_small and shape[0] > min(shape[1:]))):
        (_interleave if shape[-2] <= _RUN else _turn_strips)(builder, source, output, *shape[-2:])
    elif order[0] == 0 and order[-1] != len(order) - 1 and is_small:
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


def _selection(builder: Builder, images: Array, weights: Weights, window: Window, places: Array) -> Layer:
    """A convolution of the first image, in which each output has one weight of 1."""
    scale = unit_scale(limits(images.itemsize))
    return Layer.convolution(builder.name, first_image(images), first_image(places), scale, window, weights)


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
        images = matrices.take(2, part).blocks(run)
        emit_batch(builder, _selection(builder, images, weights, Window((rows, 1)), places), images, places)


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
        layer = _selection(builder, matrices.take(1, part), weights, Window((run, 1), (run, 1)), places)
        emit_batch(builder, layer, matrices, places)


_SHUFFLE = replace(
    MOVES,
    operands=(IMAGE,),
    options={"block_size": POSITIVE},
    shape=_blocks_shape,
    compute=lambda op, maps: maps.reshape(_blocks(op)).swapaxes(2, 3),
    lower=lambda op, builder: _permute(op, builder, _blocks(op), (0, 1, 3, 2, 4)),
)
_PHASES = replace(MOVES, operands=(ROWS, LIST, PAIRS), shape=_phases_shape)
RECORDS = {
    "TRANSPOSE": replace(
        MOVES,
        operands=(MAP, LIST),
        shape=lambda op: tuple(op.input(0).shape[axis] for axis in _order(op)),
        compute=lambda op, values, _: values.transpose(_order(op)),
        folds=of_constants,
        lower=lambda op, builder: _permute(op, builder, op.input(0).shape, _order(op)),
        note="Any order; between NCHW and NHWC is the fast one.",
    ),
    "DEPTH_TO_SPACE": _SHUFFLE,
    "SPACE_TO_DEPTH": _SHUFFLE,
    "SPACE_TO_BATCH_ND": replace(
        _PHASES,
        compute=_to_batch,
        lower=space_to_batch,
        departure="TFLite Micro pads with a value that it never sets; LiteRT's zero point is used.",
    ),
    "BATCH_TO_SPACE_ND": replace(_PHASES, values=Values.SOME, compute=_to_space, lower=batch_to_space),
}
