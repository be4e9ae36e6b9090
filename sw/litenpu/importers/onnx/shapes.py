"""Nodes that only change how data is seen. They serve constants and computed values alike."""

import math

import numpy as np
from onnx import TensorProto, helper

from litenpu.compiler.geometry import axis_of
from litenpu.importers.onnx.builder import Builder, Operand
from litenpu.importers.onnx.node import Node, converts
from litenpu.importers.onnx.values import Value


@converts("Identity", "Dropout")
def identity(node: Node, builder: Builder) -> Operand:
    return node.operand(0)


@converts("Cast")
def cast(node: Node, builder: Builder) -> Operand:
    value = node.value()
    if helper.tensor_dtype_to_np_dtype(node.get("to")) != value.tensor.dtype:
        wanted = TensorProto.DataType.Name(node.get("to")).lower()
        raise node.refuse(
            f"turns {value.tensor.dtype} into {wanted}", "export the model in float32 throughout"
        )
    return value


@converts("CastLike")
def cast_like(node: Node, builder: Builder) -> Operand:
    like = node.operand(1)
    return node.constant(0).astype(like.tensor.dtype if isinstance(like, Value) else like.dtype)


@converts("Shape")
def shape_of(node: Node, builder: Builder) -> Operand:
    return np.array(node.operand(0).shape[node.get("start") : node.get("end")], np.int64)


@converts("Reshape")
def reshape(node: Node, builder: Builder) -> Operand:
    source = node.operand(0)
    keeps_zeros = node.get("allowzero", 0)
    sizes = [
        size if size or keeps_zeros else source.shape[axis] for axis, size in enumerate(node.integers(1))
    ]
    known = math.prod(size for size in sizes if size != -1)
    return source.reshape(tuple(source.size // known if size == -1 else size for size in sizes))


@converts("Flatten")
def flatten(node: Node, builder: Builder) -> Operand:
    source = node.operand(0)
    rows = math.prod(source.shape[: node.get("axis", 1)])
    return source.reshape((rows, source.size // rows))


@converts("Squeeze")
def squeeze(node: Node, builder: Builder) -> Operand:
    source = node.operand(0)
    ones = [axis for axis, size in enumerate(source.shape) if size == 1]
    axes = [axis_of(axis, source.ndim) for axis in node.integers(1, "axes", ones)]
    return source.reshape(tuple(size for axis, size in enumerate(source.shape) if axis not in axes))


@converts("Unsqueeze")
def unsqueeze(node: Node, builder: Builder) -> Operand:
    source, axes = node.operand(0), node.integers(1, "axes")
    shape = list(source.shape)
    for axis in sorted(axis_of(axis, source.ndim + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return source.reshape(tuple(shape))


@converts("Transpose")
def transpose(node: Node, builder: Builder) -> Operand:
    source = node.operand(0)
    order = tuple(node.get("perm", reversed(range(source.ndim))))
    return builder.transpose(source, order) if isinstance(source, Value) else source.transpose(order)
