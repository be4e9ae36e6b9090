"""Computes the nodes whose operands are all constant: shape arithmetic, and the preparation of weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import helper

from litenpu.importers.onnx.builder import check_shape
from litenpu.importers.onnx.node import Node


def slices(node: Node, shape: tuple[int, ...]) -> tuple[slice, ...]:
    """What a Slice node takes of each axis."""
    starts, ends = node.integers(1, "starts"), node.integers(2, "ends")
    axes, steps = node.integers(3, "axes", range(len(starts))), node.integers(4, "", [1] * len(starts))
    taken = [slice(None)] * len(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        taken[axis] = slice(start, end, step)
    return tuple(taken)


def _limited(node: Node, shape: tuple[int, ...]) -> tuple[int, ...]:
    check_shape(node.outputs[0], [max(1, size) for size in shape])
    return shape


def _elementwise(function: Callable[..., Any]) -> Callable[[Node], ArrayLike]:
    def compute(node: Node) -> ArrayLike:
        arrays = [node.constant(position) for position in range(len(node.operands))]
        _limited(node, np.broadcast_shapes(*(array.shape for array in arrays)))
        return np.asarray(function(*arrays))

    return compute


def _divide(dividend: NDArray[Any], divisor: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(dividend / divisor).astype(dividend.dtype)


def _concatenate(node: Node) -> ArrayLike:
    arrays = [node.constant(position) for position in range(len(node.operands))]
    _limited(node, (sum(array.size for array in arrays),))
    return np.concatenate(arrays, node.get("axis"))


def _gather(node: Node) -> ArrayLike:
    data, indices, axis = node.constant(0), node.constant(1), node.get("axis", 0)
    _limited(node, (data.size // data.shape[axis], indices.size))
    return np.take(data, indices, axis)


def _range(node: Node) -> ArrayLike:
    start, end, step = (node.constant(position).item() for position in range(3))
    _limited(node, (math.ceil((end - start) / step),))
    return np.asarray(np.arange(start, end, step), node.constant(0).dtype)


def _fill(node: Node) -> ArrayLike:
    return np.full(
        _limited(node, tuple(node.integers(0))), node.get("value", np.zeros(1, np.float32)).flat[0]
    )


def _expand(node: Node) -> ArrayLike:
    shape = np.broadcast_shapes(node.constant(0).shape, tuple(node.integers(1)))
    return np.broadcast_to(node.constant(0), _limited(node, shape))


def _product(node: Node) -> ArrayLike:
    axes = tuple(node.integers(1, "axes")) or None
    return np.asarray(np.prod(node.constant(0), axes, keepdims=bool(node.get("keepdims", 1))))


def _constant(node: Node) -> ArrayLike:
    [value] = node.attributes.values()
    return np.asarray(value)


FOLDERS: dict[str, Callable[[Node], ArrayLike]] = {
    "Add": _elementwise(np.add),
    "Cast": lambda node: node.constant(0).astype(helper.tensor_dtype_to_np_dtype(node.get("to"))),
    "Ceil": _elementwise(np.ceil),
    "Concat": _concatenate,
    "Constant": _constant,
    "ConstantOfShape": _fill,
    "Div": _elementwise(_divide),
    "Equal": _elementwise(np.equal),
    "Expand": _expand,
    "Floor": _elementwise(np.floor),
    "Gather": _gather,
    "Max": _elementwise(np.maximum),
    "Min": _elementwise(np.minimum),
    "Mod": _elementwise(np.mod),
    "Mul": _elementwise(np.multiply),
    "Neg": _elementwise(np.negative),
    "Pow": _elementwise(np.power),
    "Range": _range,
    "Reciprocal": _elementwise(np.reciprocal),
    "ReduceProd": _product,
    "Slice": lambda node: node.constant(0)[slices(node, node.constant(0).shape)],
    "Sqrt": _elementwise(np.sqrt),
    "Sub": _elementwise(np.subtract),
    "Where": _elementwise(np.where),
}
