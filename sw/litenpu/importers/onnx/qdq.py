"""Nodes that make or read quantised integers. The graph holds their real values.

QuantizeLinear becomes a QUANTIZE from floats to floats, which rounds. DynamicQuantizeLinear has no range to
keep, so it becomes nothing, and such a model is a float one.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from litenpu.compiler.operators.arithmetic import broadcast_shape
from litenpu.compiler.rules import axis_of, expect
from litenpu.graph import Quantisation
from litenpu.importers.onnx.arithmetic import combine
from litenpu.importers.onnx.builder import FLOAT, Builder, Operand
from litenpu.importers.onnx.node import Node, Unfit, convert, converts
from litenpu.importers.onnx.values import Value

_UNDERSTAND = (
    *("DequantizeLinear", "MatMulInteger", "ConvInteger"),
    *("Cast", "CastLike", "Shape", "Size", "Where", "Not", "And", "Or", "Attention"),
)
_VIEWS = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "DepthToSpace", "SpaceToDepth"),
    *("Expand", "Tile", "Gather", "Slice", "Split"),
)
_PICK = ("Concat", "Pad", "Resize", "MaxPool", "ReduceMax", "ReduceMin", "ArgMax", "Clip", "Max", "Min")
"""These too mean on quantised integers what they mean on their reals, if the result is rounded again."""


def _parameters(node: Node, source: Operand) -> tuple[NDArray[Any], NDArray[Any]]:
    """The scale and the zero point, shaped to broadcast over `source`."""
    scale = node.constant(1)
    if node.get("block_size") or node.get("output_dtype"):
        raise Unfit("is not plain 8-bit quantisation", "quantise to int8, per tensor or per channel")
    expect((np.isfinite(scale) & (scale > 0)).all(), "its scale is not a positive number")
    node.ignore("axis", "saturate")  # One scale has no axis, and only 8-bit floats may not saturate.
    shape = [1] * source.ndim
    if scale.size > 1:
        axis = axis_of(node.get("axis", 1), source.ndim)
        shape[axis] = source.shape[axis]
    zero_point = node.setting(2, default=np.zeros(scale.shape, np.uint8))
    expect(scale.size == zero_point.size == math.prod(shape), "its scales do not fit their axis")
    return scale.reshape(shape), zero_point.reshape(shape)


@converts("QuantizeLinear")
def quantise(node: Node, builder: Builder) -> Operand:
    source = node.operand(0)
    scale, zero_point = _parameters(node, source)
    if not isinstance(source, Value):
        expect(zero_point.dtype.kind in "iu", f"it gives {zero_point.dtype}")
        limits = np.iinfo(zero_point.dtype)
        return np.asarray(
            np.clip(np.rint(source / scale) + zero_point, limits.min, limits.max), zero_point.dtype
        )
    if scale.size > 1 or zero_point.dtype not in (np.int8, np.uint8):
        raise Unfit(
            "does not give 8-bit activations with one scale",
            "quantise them to int8 or uint8, or pass the float model with --calibrate",
        )
    given = Quantisation((float(scale.item()),), (int(zero_point.item()),))
    return _rounded(builder, source, zero_point.dtype, given)


def _rounded(builder: Builder, value: Value, dtype: np.dtype[Any], given: Quantisation) -> Value:
    signed = replace(given, zero_points=(given.zero_point - (128 if dtype == np.uint8 else 0),))
    result = replace(value.tensor, name=builder.name, quantisation=signed)
    return builder.disguise(
        replace(value, tensor=builder.add("QUANTIZE", [value.tensor], result)), dtype, given
    )


@converts("DequantizeLinear")
def dequantise(node: Node, builder: Builder) -> Operand:
    source = node.operand(0)
    scale, zero_point = _parameters(node, source)
    if not isinstance(source, Value):
        return np.asarray((source.astype(np.float64) - zero_point) * scale, np.float32)
    expect_codes(builder, source, zero_point, scale)
    return builder.reveal(source)


def expect_codes(builder: Builder, value: Value, zero_point: ArrayLike, scale: ArrayLike) -> None:
    codes = value.tensor
    if (
        codes not in builder.reals
        or np.any(scale != np.float32(codes.scale))
        or np.any(zero_point != codes.zero_point)
    ):
        raise Unfit(
            "does not undo a QuantizeLinear", "put it right after one with the same scale and zero point"
        )


@converts("DynamicQuantizeLinear")
def quantise_dynamically(node: Node, builder: Builder) -> list[Operand]:
    """With a scale of 1 and no rounding, the integers are the real values."""
    if len(node.feeds) < 2 or not frozenset() < node.feeds[1] <= {"Mul", "DequantizeLinear"}:
        raise Unfit("has a scale that does not serve to undo it", "use quantize_dynamic, or the float model")
    return [builder.disguise(node.value(), np.uint8), np.ones((), FLOAT), np.zeros((), np.uint8)]


@converts("MatMulInteger", "ConvInteger")
def integer_product(node: Node, builder: Builder) -> Value:
    """The sums are floats too, which a Cast reveals."""
    operands: list[Operand] = []
    for position in (0, 1):
        operand, zero_point = node.operand(position), np.asarray(node.setting(position + 2, default=0))
        if isinstance(operand, Value):
            expect_codes(builder, operand, zero_point, operand.tensor.scale)
            operands.append(
                combine(builder, "MUL", builder.reveal(operand), np.array(1 / operand.tensor.scale))
            )
            continue
        if zero_point.ndim == 1 and (node.kind, position) != ("MatMulInteger", 1):
            zero_point = zero_point.reshape(-1, *[1] * (operand.ndim - 1))
        expect(
            broadcast_shape(operand.shape, zero_point.shape) == operand.shape, "its zero points do not fit"
        )
        operands.append(operand.astype(FLOAT) - zero_point.astype(FLOAT))
    [sums] = convert(replace(node, kind=node.kind.removesuffix("Integer"), operands=tuple(operands)), builder)
    assert isinstance(sums, Value)
    return builder.disguise(sums, np.int32)


def convert_coded(node: Node, builder: Builder) -> list[Operand]:
    """Convert a node whose operands may be disguised. One that only picks values picks their reals."""
    disguised = [each for each in node.operands if isinstance(each, Value) and each.tensor in builder.reals]
    if not disguised or node.kind in _UNDERSTAND:
        return convert(node, builder)
    codes = disguised[0].tensor
    is_alike = all(each.tensor.quantisation == codes.quantisation for each in disguised)
    if node.kind not in _VIEWS and not (node.kind in _PICK and is_alike and codes.quantisation):
        raise Unfit(f"works on computed {codes.dtype} values", "put a DequantizeLinear or a Cast before it")

    def real(operand: Operand | None) -> Operand | None:
        if isinstance(operand, Value):
            return builder.reveal(operand)
        if operand is None or operand.dtype != codes.dtype:
            return operand
        return (operand.astype(FLOAT) - codes.zero_point) * FLOAT.type(codes.scale)

    def coded(result: Operand) -> Operand:
        if not isinstance(result, Value):
            return result.astype(codes.dtype)  # It is empty.
        if result.tensor.dtype != FLOAT:
            return result
        if codes.quantisation and node.kind not in _VIEWS:
            return _rounded(builder, result, codes.dtype, codes.quantisation)
        return builder.disguise(result, codes.dtype, codes.quantisation)

    operands = node.operands
    if node.kind == "Pad" and not node.has(2):
        operands = (*operands[:2], np.zeros((), codes.dtype), *operands[3:])
    return [coded(each) for each in convert(replace(node, operands=tuple(map(real, operands))), builder)]
