"""Nodes that copy data. Each works in the order that its input already has."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from litenpu.compiler.operators.arithmetic import broadcast_shape
from litenpu.compiler.rules import Malformed, axis_of, expect
from litenpu.importers.onnx.builder import FLOAT, Builder, Operand, check_shape, dtype_of
from litenpu.importers.onnx.node import Node, converts
from litenpu.importers.onnx.values import Value, channels_last

_BORDERS: dict[str, Literal["reflect", "edge", "wrap"]] = {
    "reflect": "reflect",
    "edge": "edge",
    "wrap": "wrap",
}
_BLOCK_ORDERS = ("DCR", "CRD")


def distinct_axes(axes: Iterable[int], rank: int) -> list[int]:
    """The axes counted from the front. ONNX leaves it open what a repeated one means."""
    listed = list(axes)
    found = [axis % rank for axis in listed if -rank <= axis < rank]
    expect(len(set(found)) == len(listed), f"its axes {listed} are not different axes out of {rank}")
    return found


def common_order(values: Sequence[Value]) -> tuple[int, ...]:
    """The order for an operator that joins `values`: channels last if any of them lies so."""
    orders = [value.stored_order() for value in values]
    return max(orders, key=lambda order: order == channels_last(len(order)))


def pad(
    builder: Builder,
    value: Value,
    amounts: Sequence[tuple[int, int]],
    order: tuple[int, ...],
    filler: float = 0,
) -> Value:
    """`value` with `filler` before and after each axis."""
    if not any(map(any, amounts)):
        return value
    operands = [builder.arrange(value, order), builder.integers([amounts[axis] for axis in order])]
    if filler:
        return builder.restore(builder.emit("PADV2", [*operands, builder.floats(filler, "value")]), order)
    return builder.restore(builder.emit("PAD", operands), order)


def cut(builder: Builder, value: Value, taken: Sequence[slice]) -> Value:
    """`value[taken]`, with steps above 0."""
    order = value.stored_order()
    spans = [range(value.shape[axis])[taken[axis]] for axis in order]
    expect(all(spans), "it leaves nothing")
    if math.prod(map(len, spans)) == value.size:
        return value
    bounds = zip(*((span.start, span.stop, min(span.step, span.stop)) for span in spans), strict=True)
    operands = [builder.arrange(value, order), *map(builder.integers, bounds)]
    return builder.restore(builder.emit("STRIDED_SLICE", operands), order)


def take(builder: Builder, value: Value, axis: int, indices: ArrayLike, order: tuple[int, ...]) -> Value:
    """`value` with these indices along one axis."""
    size, picked = value.shape[axis], np.ravel(indices)
    expect(((-size <= picked) & (picked < size)).all(), f"an index is not one of {size}")
    picked = picked % size
    if np.array_equal(picked, np.arange(size)):
        return value
    operands = [builder.arrange(value, order), builder.integers(picked)]
    return builder.restore(builder.emit("GATHER", operands, axis=order.index(axis)), order)


def spatial_order(value: Value, axis: int) -> tuple[int, ...]:
    """The order for work along one axis. The core copies runs of channels, so it should not be last."""
    order = value.stored_order()
    return channels_last(value.ndim) if order[-1] == axis and axis > 1 else order


def join(builder: Builder, operands: Sequence[Operand], axis: int) -> Value:
    values = [operand for operand in operands if isinstance(operand, Value)]
    if len(operands) == 1:
        return values[0]
    order = common_order(values)
    parts = [builder.arrange(operand, order) for operand in operands if operand.size]
    return builder.restore(
        builder.emit("CONCATENATION", parts, axis=order.index(axis_of(axis, len(order)))), order
    )


@converts("Concat")
def concatenate(node: Node, builder: Builder) -> Value:
    return join(builder, node.all_operands(), node.get("axis"))


@converts("Split")
def split(node: Node, builder: Builder) -> list[Operand]:
    value, count = node.value(), len(node.outputs)
    axis = axis_of(node.get("axis", 0), value.ndim)
    length = value.shape[axis]
    share = -(-length // count)
    sizes = node.integers(1, "split") or [*[share] * (count - 1), length - share * (count - 1)]
    if sum(sizes) != length or min(sizes) < 0 or not len(sizes) == node.get("num_outputs", count) == count:
        raise Malformed(
            f"parts of {sizes} and its num_outputs do not suit {count} outputs of {length} in all"
        )
    parts = []
    for name, end, size in zip(node.outputs, itertools.accumulate(sizes), sizes, strict=True):
        builder.name = name
        parts.append(part_of(builder, value, {axis: slice(end - size, end)}))
    return parts


@converts("Slice")
def slice_of(node: Node, builder: Builder) -> Operand:
    source, starts, ends = node.operand(0), node.integers(1), node.integers(2)
    axes = distinct_axes(node.integers(3, default=range(len(starts))), source.ndim)
    steps = node.integers(4, default=[1] * len(starts))
    expect(len(axes) == len(starts) == len(ends) == len(steps) and all(steps), "its bounds are impossible")
    # Going backwards from before the first element, ONNX takes that element, and Python none.
    taken = {
        axis: slice(max(start, -source.shape[axis]), end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }
    return part_of(builder, source, taken)


def part_of(builder: Builder, source: Operand, parts: dict[int, slice]) -> Operand:
    """`source` with these slices of some axes. An empty part is a constant, which a Concat passes over."""
    taken = [parts.get(axis, slice(None)) for axis in range(source.ndim)]
    if not isinstance(source, Value):
        return np.asarray(source[tuple(taken)])
    spans = [range(size)[part] for size, part in zip(source.shape, taken, strict=True)]
    if not all(spans):
        return np.zeros([len(span) for span in spans], source.tensor.dtype)
    for axis, span in enumerate(spans):
        if span.step < 0:
            source, taken[axis] = take(builder, source, axis, span, source.stored_order()), slice(None)
    return cut(builder, source, taken)


@converts("Gather")
def gather(node: Node, builder: Builder) -> Value:
    table, indices = node.operand(0), node.operand(1)
    axis = axis_of(node.get("axis", 0), table.ndim)
    if isinstance(indices, Value):
        return _look_up(builder, table, indices, axis)
    value = node.value()
    part = take(builder, value, axis, indices, value.stored_order())
    return part.reshape((*value.shape[:axis], *indices.shape, *value.shape[axis + 1 :]))


def _look_up(builder: Builder, table: Operand, indices: Value, axis: int) -> Value:
    """ONNX counts a negative index from the end, and TFLite does not."""
    is_plain = indices.tensor not in builder.reals and dtype_of(table) == FLOAT
    expect(is_plain, "computed indices must be plain integers, and pick from floats")
    given = builder.store(indices)
    zero, size = (builder.exact(np.array(number, given.dtype)) for number in (0, table.shape[axis]))
    choices = [
        builder.compute("LESS", [given, zero], bool),
        builder.compute("ADD", [given, size], given.dtype),
        given,
    ]
    operands = [
        builder.arrange(table, tuple(range(table.ndim))),
        builder.compute("SELECT_V2", choices, given.dtype),
    ]
    return Value.of(builder.compute("GATHER", operands, FLOAT, axis=axis))


@converts("GatherND")
def gather_points(node: Node, builder: Builder) -> Value:
    value, points = node.value(), node.constant(1)
    node.choice("batch_dims", [0], 0)
    sizes, rest = value.shape[: points.shape[-1]], value.shape[points.shape[-1] :]
    expect(points.size and (abs(points + 0.5) < sizes).all(), f"an index is not within {sizes}")
    indices = np.ravel_multi_index(tuple(np.moveaxis(points, -1, 0)), sizes, "wrap")
    rows = value.reshape((math.prod(sizes), *rest))
    return take(builder, rows, 0, indices, rows.stored_order()).reshape((*points.shape[:-1], *rest))


@converts("Pad")
def pad_node(node: Node, builder: Builder) -> Value:
    value, sizes = node.value(), node.integers(1)
    axes = distinct_axes(node.integers(3, default=range(value.ndim)), value.ndim)
    expect(len(sizes) == 2 * len(axes), f"it has {len(sizes)} pads for {len(axes)} axes")
    amounts, kept = [(0, 0)] * value.ndim, [slice(None)] * value.ndim
    for axis, before, after in zip(axes, sizes[: len(axes)], sizes[len(axes) :], strict=True):
        amounts[axis] = (max(0, before), max(0, after))
        kept[axis] = slice(max(0, -before), min(0, after) or None)
    value = cut(builder, value, kept)
    check_shape(builder.name, [size + sum(pair) for size, pair in zip(value.shape, amounts, strict=True)])
    mode = node.choice("mode", ("constant", *_BORDERS), "constant")
    if mode == "constant":
        filler = np.asarray(node.setting(2, default=0))
        expect(filler.size == 1, "its constant_value is not a single number")
        widens = any(amounts[-1]) and not any(map(any, amounts[:2]))
        order = channels_last(value.ndim) if widens else value.stored_order()
        return pad(builder, value, amounts, order, filler.item())
    node.ignore(2)  # Only the mode "constant" has a value.
    for axis in reversed(range(value.ndim)):
        indices = np.pad(np.arange(value.shape[axis]), amounts[axis], _BORDERS[mode])
        value = take(builder, value, axis, indices, spatial_order(value, axis))
    return value


@converts("Tile", "Expand")
def tile(node: Node, builder: Builder) -> Value:
    value, repeats = node.value(), node.integers(1)
    if node.kind == "Expand":
        shape = broadcast_shape(value.shape, tuple(repeats))
        value = value.reshape((1,) * (len(shape) - value.ndim) + value.shape)
        repeats = [wanted // size for wanted, size in zip(shape, value.shape, strict=True)]
    expect(len(repeats) == value.ndim, f"it has {len(repeats)} repeats for {value.ndim} axes")
    if all(count == 1 for count in repeats):
        return value
    order = value.stored_order()
    operands = [builder.arrange(value, order), builder.integers([repeats[axis] for axis in order])]
    return builder.restore(builder.emit("TILE", operands), order)


@converts("DepthToSpace")
def depth_to_space(node: Node, builder: Builder) -> Value:
    (batch, channels, height, width), block = node.value().shape, node.get("blocksize")
    depth = channels // block**2
    if node.choice("mode", _BLOCK_ORDERS, "DCR") == "DCR":
        split, order = (batch, block, block, depth, height, width), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (batch, depth, block, block, height, width), (0, 1, 4, 2, 5, 3)
    moved = builder.transpose(node.value().reshape(split), order)
    return moved.reshape((batch, depth, height * block, width * block))


@converts("SpaceToDepth")
def space_to_depth(node: Node, builder: Builder) -> Value:
    (batch, channels, height, width), block = node.value().shape, node.get("blocksize")
    split = node.value().reshape((batch, channels, height // block, block, width // block, block))
    is_depth_last = node.choice("mode", _BLOCK_ORDERS, "DCR") == "DCR"
    moved = builder.transpose(split, (0, 3, 5, 1, 2, 4) if is_depth_last else (0, 1, 3, 5, 2, 4))
    return moved.reshape((batch, channels * block**2, height // block, width // block))
