"""QuantizeLinear and DequantizeLinear. Each pair becomes a QUANTIZE from floats to floats, which rounds."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.rules import axis_of, expect
from litenpu.graph import Quantisation, Tensor
from litenpu.importers.onnx.builder import Builder, Operand
from litenpu.importers.onnx.node import Node, converts
from litenpu.importers.onnx.values import Value


def _parameters(node: Node, source: Operand) -> tuple[NDArray[Any], NDArray[Any]]:
    """The scale and the zero point, shaped to broadcast over `source`."""
    scale = node.constant(1)
    if node.get("block_size") or node.get("output_dtype"):
        raise node.refuse("is not plain 8-bit quantisation", "quantise to int8, per tensor or per channel")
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
        raise node.refuse(
            "does not give 8-bit activations with one scale",
            "quantise them to int8 or uint8, or pass the float model with --calibrate",
        )
    signed = int(zero_point.item()) - (128 if zero_point.dtype == np.uint8 else 0)
    quantisation = Quantisation((float(scale.item()),), (signed,))
    rounded = builder.add(
        "QUANTIZE", [source.tensor], replace(source.tensor, name=builder.name, quantisation=quantisation)
    )
    own = Quantisation(quantisation.scales, (int(zero_point.item()),))
    integers = Tensor(builder.name, rounded.shape, zero_point.dtype, own)
    builder.rounded[integers] = rounded
    return replace(source, tensor=integers)


@converts("DequantizeLinear")
def dequantise(node: Node, builder: Builder) -> Operand:
    source = node.operand(0)
    scale, zero_point = _parameters(node, source)
    if not isinstance(source, Value):
        return np.asarray((source.astype(np.float64) - zero_point) * scale, np.float32)
    rounded, integers = builder.rounded.get(source.tensor), source.tensor
    if rounded is None or (scale != integers.scale).any() or (zero_point != integers.zero_point).any():
        raise node.refuse(
            "does not undo a QuantizeLinear", "put it right after one with the same scale and zero point"
        )
    return replace(source, tensor=rounded)
