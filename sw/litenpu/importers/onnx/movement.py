"""Nodes that copy data. Each works in the order that its input already has."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from litenpu.compiler.geometry import axis_of
from litenpu.importers.onnx.builder import Builder, check_shape
from litenpu.importers.onnx.constants import slices
from litenpu.importers.onnx.node import Node, converts
from litenpu.importers.onnx.values import Value, channels_last

_BORDERS: dict[str, Literal["reflect", "edge", "wrap"]] = {
    "reflect": "reflect",
    "edge": "edge",
    "wrap": "wrap",
}


def common_order(values: Sequence[Value]) -> tuple[int, ...]:
    """The order for an operator that joins `values`: channels last if any of them lies so."""
    orders = [value.stored_order() for value in values]
    return max(orders, key=lambda order: order == channels_last(len(order)))


def pad(builder: Builder, value: Value, amounts: Sequence[tuple[int, int]], order: tuple[int, ...]) -> Value:
    """`value` with zeros before and after each axis."""
    if not any(map(any, amounts)):
        return value
    source, ordered = builder.arrange(value, order), [amounts[axis] for axis in order]
    shape = [size + sum(amount) for size, amount in zip(source.shape, ordered, strict=True)]
    return builder.restore(builder.emit("PAD", [source, builder.integers(ordered)], shape), order)


def cut(builder: Builder, value: Value, taken: Sequence[slice]) -> Value:
    """`value[taken]`, with steps above 0."""
    order = value.stored_order()
    spans = [range(value.shape[axis])[taken[axis]] for axis in order]
    shape = [len(span) for span in spans]
    if math.prod(shape) == value.size:
        return value
    bounds = zip(*((span.start, span.stop, min(span.step, span.stop)) for span in spans), strict=True)
    operands = [builder.arrange(value, order), *map(builder.integers, bounds)]
    masks = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
    return builder.restore(builder.emit("STRIDED_SLICE", operands, shape, **masks), order)


def take(builder: Builder, value: Value, axis: int, indices: ArrayLike, order: tuple[int, ...]) -> Value:
    """`value` with these indices along one axis."""
    picked = np.arange(value.shape[axis])[np.ravel(indices)]
    if np.array_equal(picked, np.arange(value.shape[axis])):
        return value
    operands = [builder.arrange(value, order), builder.integers(picked)]
    shape = [len(picked) if each == axis else value.shape[each] for each in order]
    return builder.restore(
        builder.emit("GATHER", operands, shape, axis=order.index(axis), batch_dims=0), order
    )


def _spatial_order(value: Value, axis: int) -> tuple[int, ...]:
    """The order for work along one axis. The core copies runs of channels, so it should not be last."""
    order = value.stored_order()
    return channels_last(value.ndim) if order[-1] == axis and axis > 1 else order


@converts("Concat")
def concatenate(node: Node, builder: Builder) -> Value:
    operands = [node.operand(position) for position in range(len(node.operands))]
    order = common_order([operand for operand in operands if isinstance(operand, Value)])
    axis = order.index(axis_of(node.get("axis"), len(order)))
    parts = [builder.arrange(operand, order) for operand in operands if operand.size]
    [(before, after)] = {(part.shape[:axis], part.shape[axis + 1 :]) for part in parts}
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    joined = builder.emit("CONCATENATION", parts, shape, axis=axis, fused_activation_function="NONE")
    return builder.restore(joined, order)


@converts("Split")
def split(node: Node, builder: Builder) -> list[Value]:
    value = node.value()
    axis = axis_of(node.get("axis", 0), value.ndim)
    equal = [-(-value.shape[axis] // len(node.outputs))] * len(node.outputs)
    edges = [0, *itertools.accumulate(node.integers(1, "split", equal))]
    parts = []
    for name, (start, end) in zip(node.outputs, itertools.pairwise(edges), strict=True):
        builder.name = name
        parts.append(cut(builder, value, _along(axis, slice(start, end), value.ndim)))
    return parts


@converts("Slice")
def slice_of(node: Node, builder: Builder) -> Value:
    value, taken = node.value(), list(slices(node, node.value().shape))
    for axis, part in enumerate(taken):
        if part.step is not None and part.step < 0:
            value = take(builder, value, axis, np.arange(value.shape[axis])[part], value.stored_order())
            taken[axis] = slice(None)
    return cut(builder, value, taken)


@converts("Gather")
def gather(node: Node, builder: Builder) -> Value:
    value, indices = node.value(), node.constant(1)
    axis = axis_of(node.get("axis", 0), value.ndim)
    part = take(builder, value, axis, indices, value.stored_order())
    return part.reshape((*value.shape[:axis], *indices.shape, *value.shape[axis + 1 :]))


@converts("Pad")
def pad_node(node: Node, builder: Builder) -> Value:
    value, sizes = node.value(), node.integers(1, "pads")
    axes = node.integers(3, "", range(value.ndim))
    amounts, kept = [(0, 0)] * value.ndim, [slice(None)] * value.ndim
    for axis, before, after in zip(axes, sizes[: len(axes)], sizes[len(axes) :], strict=True):
        amounts[axis] = (max(0, before), max(0, after))
        kept[axis] = slice(max(0, -before), min(0, after) or None)
    value = cut(builder, value, kept)
    check_shape(builder.name, [size + sum(pair) for size, pair in zip(value.shape, amounts, strict=True)])
    mode = node.get("mode", "constant")
    if mode == "constant":
        if np.any(node.setting(2, default=0)):
            raise node.refuse("pads with a number other than 0", "pad with zeros")
        widens = any(amounts[-1]) and not any(map(any, amounts[:2]))
        return pad(builder, value, amounts, channels_last(value.ndim) if widens else value.stored_order())
    for axis in reversed(range(value.ndim)):
        indices = np.pad(np.arange(value.shape[axis]), amounts[axis], _BORDERS[mode])
        value = take(builder, value, axis, indices, _spatial_order(value, axis))
    return value


@converts("Tile", "Expand")
def tile(node: Node, builder: Builder) -> Value:
    value, repeats = node.value(), node.integers(1)
    if node.kind == "Expand":
        shape = np.broadcast_shapes(value.shape, tuple(repeats))
        value = value.reshape((1,) * (len(shape) - value.ndim) + value.shape)
        repeats = [wanted // size for wanted, size in zip(shape, value.shape, strict=True)]
    if all(count == 1 for count in repeats):
        return value
    order = value.stored_order()
    operands = [builder.arrange(value, order), builder.integers([repeats[axis] for axis in order])]
    tiled = builder.emit("TILE", operands, [value.shape[axis] * repeats[axis] for axis in order])
    return builder.restore(tiled, order)


@converts("DepthToSpace")
def depth_to_space(node: Node, builder: Builder) -> Value:
    (batch, channels, height, width), block = node.value().shape, node.get("blocksize")
    depth = channels // block**2
    if node.get("mode", "DCR") == "DCR":
        split, order = (batch, block, block, depth, height, width), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (batch, depth, block, block, height, width), (0, 1, 4, 2, 5, 3)
    moved = builder.transpose(node.value().reshape(split), order)
    return moved.reshape((batch, depth, height * block, width * block))


@converts("SpaceToDepth")
def space_to_depth(node: Node, builder: Builder) -> Value:
    (batch, channels, height, width), block = node.value().shape, node.get("blocksize")
    split = node.value().reshape((batch, channels, height // block, block, width // block, block))
    moved = builder.transpose(split, (0, 3, 5, 1, 2, 4))
    return moved.reshape((batch, channels * block**2, height // block, width // block))


@converts("Resize")
def resize(node: Node, builder: Builder) -> Value:
    value = node.value()
    if node.get("mode", "nearest") != "nearest":
        raise node.refuse(f"interpolates ({node.get('mode')})", "resize to the nearest neighbour")
    if node.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise node.refuse("keeps the aspect ratio", "give it the sizes that it should have")
    axes, sizes, scales = node.get("axes", range(value.ndim)), node.integers(3), node.setting(2)
    shape, factors = list(value.shape), [1.0] * value.ndim
    for index, axis in enumerate(axes):
        factors[axis] = sizes[index] / shape[axis] if sizes else float(scales[index])
        shape[axis] = sizes[index] if sizes else math.floor(np.float32(shape[axis] * factors[axis]))
    check_shape(builder.name, shape)
    for axis in reversed(range(value.ndim)):
        sources = _nearest_sources(node, value.shape[axis], shape[axis], factors[axis])
        value = take(builder, value, axis, sources, _spatial_order(value, axis))
    return value


def _nearest_sources(node: Node, before: int, after: int, factor: float) -> NDArray[np.int64]:
    """For each output position along one axis, the input position that a Resize node copies."""
    at, scale = np.arange(after, dtype=np.float32), np.float32(factor)
    centred = (at + 0.5) / scale - 0.5
    exact = {
        "asymmetric": at / scale,
        "half_pixel": centred,
        "pytorch_half_pixel": centred * (after > 1),
        "tf_half_pixel_for_nn": centred + 0.5,
        "align_corners": at * (before - 1) / max(1, after - 1),
    }[node.get("coordinate_transformation_mode", "half_pixel")]
    rounded = {
        "floor": np.floor(exact),
        "ceil": np.ceil(exact),
        "round_prefer_floor": np.ceil(exact - 0.5),
        "round_prefer_ceil": np.floor(exact + 0.5),
    }[node.get("nearest_mode", "round_prefer_floor")]
    return np.asarray(np.clip(rounded, 0, before - 1), np.int64)


def _along(axis: int, part: slice, rank: int) -> list[slice]:
    return [part if each == axis else slice(None) for each in range(rank)]
