"""Nodes that only change how data is seen. They serve constants and computed values alike."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import helper

from litenpu.compiler.rules import expect
from litenpu.importers.onnx.builder import FLOAT, Builder, Operand, dtype_of
from litenpu.importers.onnx.movement import distinct_axes
from litenpu.importers.onnx.node import Node, Unfit, converts
from litenpu.importers.onnx.values import Value

_LITERALS = {
    "value": None,
    **dict.fromkeys(("value_float", "value_floats"), np.float32),
    **dict.fromkeys(("value_int", "value_ints"), np.int64),
}


@converts("Constant")
def literal(node: Node, builder: Builder) -> Operand:
    for name, dtype in _LITERALS.items():
        if name in node.attributes:
            return np.asarray(node.get(name), dtype)
    raise Unfit(f"has {' and '.join(node.attributes) or 'no value'}", "give it a dense tensor of numbers")


@converts("Identity")
def identity(node: Node, builder: Builder) -> Operand:
    return node.operand(0)


@converts("Dropout")
def dropout(node: Node, builder: Builder) -> Operand:
    if np.any(node.setting(2, default=False)):
        raise Unfit("has training_mode set", "call model.eval() before exporting")
    node.ignore(1, "ratio", "seed")  # They serve training.
    return node.operand(0)


@converts("Cast", "CastLike")
def cast(node: Node, builder: Builder) -> Operand:
    source = node.operand(0)
    wanted = (
        helper.tensor_dtype_to_np_dtype(node.get("to")) if node.kind == "Cast" else dtype_of(node.operand(1))
    )
    node.ignore("saturate", "round_mode")  # They serve 8-bit floats, which no computed value is.
    if not isinstance(source, Value):
        return source.astype(wanted)
    if wanted == dtype_of(source):
        return source
    if (
        wanted in (np.float32, np.float16)
        and builder.reveal(source).tensor.dtype == FLOAT
        and not source.tensor.quantisation
    ):
        return builder.reveal(source)
    raise Unfit(f"turns {dtype_of(source)} into {wanted}", "export the model in float32 throughout")


@converts("Shape")
def shape_of(node: Node, builder: Builder) -> Operand:
    return np.array(node.operand(0).shape[node.get("start") : node.get("end")], np.int64)


@converts("Size")
def size_of(node: Node, builder: Builder) -> Operand:
    return np.array(node.operand(0).size, np.int64)


@converts("Reshape")
def reshape(node: Node, builder: Builder) -> Operand:
    source = node.operand(0)
    keeps_zeros = node.flag("allowzero")
    own = {} if keeps_zeros else dict(enumerate(source.shape))
    sizes = [size or own.get(axis, 0) for axis, size in enumerate(node.integers(1))]
    known = math.prod(size for size in sizes if size != -1)
    return _reshape(source, [source.size // known if size == -1 and known else size for size in sizes])


def _reshape(source: Operand, shape: Sequence[int]) -> Operand:
    fits = math.prod(shape) == source.size and min(shape, default=0) >= 0
    expect(fits, f"{source.shape} cannot be reshaped to {tuple(shape)}")
    return source.reshape(tuple(shape))


@converts("Flatten")
def flatten(node: Node, builder: Builder) -> Operand:
    source = node.operand(0)
    axis = node.get("axis", 1)
    expect(abs(axis) <= source.ndim, f"it has no axis {axis}")
    return source.reshape((math.prod(source.shape[:axis]), math.prod(source.shape[axis:])))


@converts("Squeeze")
def squeeze(node: Node, builder: Builder) -> Operand:
    source = node.operand(0)
    ones = [axis for axis, size in enumerate(source.shape) if size == 1]
    axes = distinct_axes(node.integers(1, "axes", ones), source.ndim)
    if ones and not axes:
        raise Unfit("has an empty list of axes, on which runtimes differ", "list them, or leave it out")
    return _reshape(source, [size for axis, size in enumerate(source.shape) if axis not in axes])


@converts("Unsqueeze")
def unsqueeze(node: Node, builder: Builder) -> Operand:
    source, axes = node.operand(0), node.integers(1, "axes")
    shape = list(source.shape)
    for axis in sorted(distinct_axes(axes, source.ndim + len(axes))):
        shape.insert(axis, 1)
    return source.reshape(tuple(shape))


@converts("Transpose")
def transpose(node: Node, builder: Builder) -> Operand:
    source = node.operand(0)
    order = tuple(node.get("perm", reversed(range(source.ndim))))
    expect(sorted(order) == list(range(source.ndim)), f"{order} is no order of {source.ndim} axes")
    return builder.permute(source, order)
