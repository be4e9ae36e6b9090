"""Nodes that work along whole axes: means, extremes, softmax and argmax."""

import math
from collections.abc import Iterable

import numpy as np

from litenpu.compiler.rules import axis_of
from litenpu.importers.onnx.builder import Builder
from litenpu.importers.onnx.node import Node, Unfit, converts
from litenpu.importers.onnx.values import Value

REDUCTIONS = {
    "GlobalAveragePool": ("", "MEAN", ""),
    "GlobalMaxPool": ("", "REDUCE_MAX", ""),
    "ReduceMean": ("", "MEAN", ""),
    "ReduceMax": ("", "REDUCE_MAX", ""),
    "ReduceMin": ("", "REDUCE_MIN", ""),
    "ReduceSum": ("", "SUM", ""),
    "ReduceL1": ("ABS", "SUM", ""),
    "ReduceSumSquare": ("SQUARE", "SUM", ""),
    "ReduceL2": ("SQUARE", "SUM", "SQRT"),
}
"""Each with the functions that come before and after it."""


def axes_of(node: Node) -> set[int]:
    rank = node.value().ndim
    if node.kind.startswith("Global"):
        return set(range(2, rank))
    unlisted = () if node.flag("noop_with_empty_axes") else range(rank)
    return {axis_of(axis, rank) for axis in node.integers(1, "axes") or unlisted}


def reduced(builder: Builder, kind: str, value: Value, axes: set[int]) -> Value:
    """Axes that lie side by side are reduced in place. Others go first, as the height and width of a map."""
    order = value.stored_order()
    places = [place for place, axis in enumerate(order) if axis in axes]
    if places[-1] - places[0] >= len(places) or not builder.transpose(value, order).is_in_order:
        order, places = tuple(sorted(order, key=lambda axis: axis not in axes)), list(range(len(axes)))
    sizes = [value.shape[axis] for axis in order]
    outer, count = math.prod(sizes[: places[0]]), math.prod(sizes[place] for place in places)
    width = sizes[places[-1]]
    maps = builder.transpose(value, order).reshape(
        (outer, count // width, width, value.size // outer // count)
    )
    result = builder.emit(kind, [builder.store(maps), builder.integers([1, 2])], keep_dims=True)
    return builder.restore(
        result.reshape(tuple(1 if axis in axes else value.shape[axis] for axis in order)), order
    )


@converts(*REDUCTIONS)
def reduce(node: Node, builder: Builder) -> Value:
    (before, kind, after), axes, value = REDUCTIONS[node.kind], axes_of(node), node.value()
    value = builder.map(before, value) if before else value
    value = reduced(builder, kind, value, axes) if axes else value
    value = builder.map(after, value) if after else value
    return value if node.flag("keepdims", True) else value.reshape(_without(value.shape, axes))


@converts("Softmax", "LogSoftmax")
def softmax(node: Node, builder: Builder) -> Value:
    value = node.value()
    axis = axis_of(node.get("axis", -1 if node.opset >= 13 else 1), value.ndim)
    if node.opset < 13:  # The axis then stood for itself and all that follow.
        value = value.reshape((*value.shape[:axis], math.prod(value.shape[axis:])))
    kind = "SOFTMAX" if node.kind == "Softmax" else "LOG_SOFTMAX"
    return along_lines(builder, kind, value, axis).reshape(node.value().shape)


def along_lines(builder: Builder, kind: str, value: Value, axis: int) -> Value:
    order = _ending_with(axis, value.stored_order())
    return builder.restore(builder.emit(kind, [builder.arrange(value, order)]), order)


@converts("ArgMax", "ArgMin")
def index_of_extreme(node: Node, builder: Builder) -> Value:
    if node.flag("select_last_index"):
        raise Unfit("prefers the last of equal values", "leave out select_last_index")
    value = node.value()
    axis = axis_of(node.get("axis", 0), value.ndim)
    order = _ending_with(axis, range(value.ndim))  # The core could not transpose the indices afterwards.
    operands = [builder.arrange(value, order), builder.integers(value.ndim - 1)]
    indices = builder.compute(f"ARG_{node.kind[3:].upper()}", operands, np.int64, output_type="INT64")
    result = builder.restore(Value.of(indices).reshape((*indices.shape, 1)), order)
    return result if node.flag("keepdims", True) else result.reshape(_without(value.shape, {axis}))


def _ending_with(axis: int, order: Iterable[int]) -> tuple[int, ...]:
    return (*(other for other in order if other != axis), axis)


def _without(shape: tuple[int, ...], axes: set[int]) -> tuple[int, ...]:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)
