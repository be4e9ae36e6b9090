"""QuantizeLinear and DequantizeLinear. The graph stays float, and the builder notes each tensor's range."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.graph import Quantisation
from litenpu.importers.onnx.builder import Builder, Operand
from litenpu.importers.onnx.node import Node, converts
from litenpu.importers.onnx.values import Value


def _parameters(node: Node, source: Operand) -> tuple[NDArray[Any], NDArray[Any]]:
    """The scale and the zero point, shaped to broadcast over `source`."""
    scale = node.constant(1)
    if node.get("block_size") or node.get("output_dtype"):
        raise node.refuse("is not plain 8-bit quantisation", "quantise to int8, per tensor or per channel")
    if not (np.isfinite(scale) & (scale > 0)).all():
        raise ValueError("its scale is not a positive number")
    node.ignore("axis", "saturate")  # One scale has no axis, and only 8-bit floats may not saturate.
    shape = [1] * source.ndim
    if scale.size > 1:
        shape[node.get("axis", 1)] = scale.size
    zero_point = node.setting(2, default=np.zeros(scale.shape, np.uint8))
    return scale.reshape(shape), zero_point.reshape(shape)


@converts("QuantizeLinear")
def quantise(node: Node, builder: Builder) -> Operand:
    source = node.operand(0)
    scale, zero_point = _parameters(node, source)
    if not isinstance(source, Value):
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
    if builder.quantisations.get(source.tensor, quantisation) != quantisation:
        source = builder.map("QUANTIZE", source)
    builder.quantisations[source.tensor] = quantisation
    return source


@converts("DequantizeLinear")
def dequantise(node: Node, builder: Builder) -> Operand:
    source = node.operand(0)
    scale, zero_point = _parameters(node, source)
    if not isinstance(source, Value):
        return np.asarray((source.astype(np.float64) - zero_point) * scale, np.float32)
    known = builder.quantisations.get(source.tensor)
    if known is None or known.scale != scale.item():
        raise node.refuse("does not undo a QuantizeLinear", "use ONNX Runtime's QDQ format")
    return source
