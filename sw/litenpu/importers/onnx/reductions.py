"""Nodes that work along whole axes: means, extremes, softmax and argmax."""

import math
from collections.abc import Iterable

import numpy as np

from litenpu.compiler.rules import axis_of
from litenpu.graph import Tensor
from litenpu.importers.onnx.builder import Builder
from litenpu.importers.onnx.node import Node, converts
from litenpu.importers.onnx.values import Value

_REDUCTIONS = {
    "GlobalAveragePool": "MEAN",
    "GlobalMaxPool": "REDUCE_MAX",
    "ReduceMean": "MEAN",
    "ReduceMax": "REDUCE_MAX",
    "ReduceMin": "REDUCE_MIN",
    "ReduceSum": "SUM",
}


@converts(*_REDUCTIONS)
def reduce(node: Node, builder: Builder) -> Value:
    """The axes to reduce become the height and width, and all others the channels."""
    value = node.value()
    if node.kind.startswith("Global"):
        axes, keeps_axes = set(range(2, value.ndim)), True
    else:
        unlisted = () if node.flag("noop_with_empty_axes") else range(value.ndim)
        axes = {axis_of(axis, value.ndim) for axis in node.integers(1, "axes") or unlisted}
        keeps_axes = node.flag("keepdims", True)
    if not axes:
        return value
    reduced = [axis for axis in value.stored_order() if axis in axes]
    kept = [axis for axis in value.stored_order() if axis not in axes]
    count, width = math.prod(value.shape[axis] for axis in reduced), value.shape[reduced[-1]]
    maps = builder.transpose(value, (*reduced, *kept)).reshape(
        (1, count // width, width, value.size // count)
    )
    operands = [builder.store(maps), builder.integers([1, 2])]
    result = builder.emit(_REDUCTIONS[node.kind], operands, keep_dims=True)
    unordered = result.reshape((*(1 for _ in reduced), *(value.shape[axis] for axis in kept)))
    ordered = builder.restore(unordered, (*reduced, *kept))
    return ordered if keeps_axes else ordered.reshape(_without(value.shape, axes))


@converts("Softmax", "LogSoftmax")
def softmax(node: Node, builder: Builder) -> Value:
    value = node.value()
    axis = axis_of(node.get("axis", -1 if node.opset >= 13 else 1), value.ndim)
    if node.opset < 13:  # The axis then stood for itself and all that follow.
        value = value.reshape((*value.shape[:axis], math.prod(value.shape[axis:])))
    order = _ending_with(axis, value.stored_order())
    source = builder.arrange(value, order)
    result = builder.emit("SOFTMAX" if node.kind == "Softmax" else "LOG_SOFTMAX", [source])
    return builder.restore(result, order).reshape(node.value().shape)


@converts("ArgMax")
def arg_max(node: Node, builder: Builder) -> Value:
    if node.flag("select_last_index"):
        raise node.refuse("prefers the last of equal values", "leave out select_last_index")
    value = node.value()
    axis = axis_of(node.get("axis", 0), value.ndim)
    order = _ending_with(axis, range(value.ndim))  # The core could not transpose the indices afterwards.
    operands = [builder.arrange(value, order), builder.integers(value.ndim - 1)]
    indices = builder.add(
        "ARG_MAX", operands, Tensor(builder.name, (), np.dtype(np.int64)), output_type="INT64"
    )
    result = builder.restore(Value.of(indices).reshape((*indices.shape, 1)), order)
    return result if node.flag("keepdims", True) else result.reshape(_without(value.shape, {axis}))


def _ending_with(axis: int, order: Iterable[int]) -> tuple[int, ...]:
    return (*(other for other in order if other != axis), axis)


def _without(shape: tuple[int, ...], axes: set[int]) -> tuple[int, ...]:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)
