"""Builds the integer twin of a float graph, by TFLite's rules for int8 and 16x8 models."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from litenpu.compiler.lowering.registry import OPERATORS
from litenpu.compiler.lowering.scales import quantise
from litenpu.graph import Graph, Operator, Quantisation, Tensor
from litenpu.quantiser.floats import Array
from litenpu.quantiser.kinds import FIXED, JOINING, KEEPING, WEIGHTED, bias_position

_SMALLEST_SPAN = 1e-6
_LARGEST_BIAS = {8: 2.0**29, 16: 2.0**36}
"""Leaves most of the accumulator to the sum."""


@dataclass(frozen=True)
class Range:
    """The real values that a tensor takes, which include 0. `given` is what the model prescribes for them."""

    low: float = 0.0
    high: float = 0.0
    given: Quantisation | None = None

    @classmethod
    def of(cls, values: Array) -> "Range":
        return cls(float(values.min(initial=0)), float(values.max(initial=0)))

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))

    def quantisation(self, bits: int) -> Quantisation:
        if self.given:
            return self.given
        low, high = (self.low, self.high) if self.high - self.low > _SMALLEST_SPAN else (-1.0, 1.0)
        if bits == 16:
            return Quantisation((float(np.float32(max(-low, high) / 32767)),), (0,))
        scale = float(np.float32((high - low) / 255))
        return Quantisation((scale,), (round(-low / scale) - 128,))


def to_integers(
    graph: Graph, ranges: Mapping[Tensor, Range], bits: int
) -> tuple[Graph, dict[Tensor, Tensor]]:
    """The integer graph, with float edges, and the float tensor that each of its own stands for."""
    twin = _Twin(ranges, bits)
    for tensor in graph.inputs:
        twin.enter(tensor)
    for operator in graph.operators:
        twin.convert(operator)
    outputs = tuple(twin.leave(tensor) for tensor in graph.outputs)
    return Graph(graph.inputs, outputs, tuple(twin.operators)), twin.origins


class _Twin:
    def __init__(self, ranges: Mapping[Tensor, Range], bits: int) -> None:
        self.ranges = ranges
        self.bits = bits
        self.operators: list[Operator] = []
        self.origins: dict[Tensor, Tensor] = {}
        self._twins: dict[Tensor, Tensor] = {}

    def enter(self, tensor: Tensor) -> None:
        if tensor.dtype.kind == "f":
            inner = self._new(tensor, self.ranges[tensor].quantisation(self.bits), self.bits, "/quantised")
            self.operators.append(Operator("QUANTIZE", (tensor,), (inner,)))
            self._twins[tensor] = inner

    def leave(self, tensor: Tensor) -> Tensor:
        if tensor in self._twins:
            self.operators.append(Operator("DEQUANTIZE", (self._twins[tensor],), (replace(tensor),)))
            return self.operators[-1].output
        return tensor

    def convert(self, operator: Operator) -> None:
        """An operator that exists only for int8 runs so even in a 16-bit graph."""
        support = OPERATORS.get(operator.kind)
        bits = self.bits if support is None or "int16" in support.types else 8
        shared = self._shared(operator, bits)
        operands = [tensor and self._operand(tensor, bits, shared) for tensor in operator.inputs]
        if operator.kind in WEIGHTED and operator.input(1).data is not None:
            operands = _with_weights(operator, operands, bits)
        prescribed = shared or FIXED.get((operator.kind, bits))
        outputs = [
            self._new(tensor, prescribed or self.ranges[tensor].quantisation(bits), bits)
            if tensor.dtype.kind == "f"
            else tensor
            for tensor in operator.outputs
        ]
        self.operators.append(replace(operator, inputs=tuple(operands), outputs=tuple(outputs)))
        for tensor, twin in zip(operator.outputs, outputs, strict=True):
            if twin is not tensor:
                self._twins[tensor] = twin
                self._twins[tensor] = self._operand(tensor, bits, self.ranges[tensor].given)

    def _shared(self, operator: Operator, bits: int) -> Quantisation | None:
        """The one quantisation of all the operator's tensors, if it needs that."""
        if operator.kind in JOINING and operator.output.dtype.kind == "f":
            return self.ranges[operator.output].quantisation(bits)
        source = next((tensor for tensor in operator.inputs if tensor in self._twins), None)
        if source is None or operator.kind not in KEEPING:
            return None
        twin = self._twins[source]
        return twin.quantisation if _bits(twin) == bits else self.ranges[source].quantisation(bits)

    def _operand(self, tensor: Tensor, bits: int, wanted: Quantisation | None) -> Tensor:
        """`tensor` in integers of `bits` bits, requantised if it must be."""
        if tensor.dtype.kind != "f":
            return tensor
        twin = self._twins.get(tensor)
        if twin is None:  # A constant, or the state of an operator that will be refused.
            reals = np.zeros(0) if tensor.data is None else np.nan_to_num(tensor.data)
            twin = self._new(tensor, wanted or Range.of(reals).quantisation(bits), bits)
            return (
                twin if tensor.data is None else replace(twin, data=quantise(reals, twin).astype(twin.dtype))
            )
        if _bits(twin) == bits and wanted in (None, twin.quantisation):
            return twin
        suffix = f"/requantised_{len(self.operators)}"
        result = self._new(tensor, wanted or self.ranges[tensor].quantisation(bits), bits, suffix)
        self.operators.append(Operator("QUANTIZE", (twin,), (result,)))
        return result

    def _new(self, tensor: Tensor, quantisation: Quantisation, bits: int, suffix: str = "") -> Tensor:
        twin = Tensor(tensor.name + suffix, tensor.shape, np.dtype(f"int{bits}"), quantisation)
        self.origins[twin] = tensor
        return twin


def _bits(tensor: Tensor) -> int:
    return 8 * tensor.dtype.itemsize


def _with_weights(operator: Operator, operands: list[Tensor | None], bits: int) -> list[Tensor | None]:
    """The operands, with symmetric int8 weights that have a scale for each output channel, and their bias."""
    weights, axis, position = operator.input(1), WEIGHTED[operator.kind], bias_position(operator)
    source, bias = operands[2 if operator.kind == "TRANSPOSE_CONV" else 0], operator.optional(position)
    if source is None or (bias and bias.data is None):
        return operands
    rows = np.moveaxis(weights.values, axis, 0).reshape(weights.shape[axis], -1).astype(np.float64)
    offsets = bias.values.reshape(len(rows)).astype(np.float64) if bias else np.zeros(len(rows))
    # A channel with tiny weights gets a coarser scale, or else its bias would not fit.
    floor = np.maximum(np.abs(offsets) / (source.scale * _LARGEST_BIAS[bits]), 1e-12)
    scales = (
        np.maximum(_weight_scales(rows, weights.quantisation), floor).astype(np.float32).astype(np.float64)
    )
    along = [-1 if each == axis else 1 for each in range(len(weights.shape))]
    result = list(operands[:position])
    result[1] = _constant(weights.name, weights.values / scales.reshape(along), np.int8, scales, axis)
    steps = scales * source.scale
    name = bias.name if bias else f"{weights.name}/bias"
    return [*result, _constant(name, offsets / steps, np.int32 if bits == 8 else np.int64, steps, 0)]


def _weight_scales(rows: Array, given: Quantisation | None) -> Array:
    """The model's own scales, if the weights are int8 multiples of them, or else the finest that fit."""
    if given and len(given.scales) in (1, len(rows)):
        scales = np.broadcast_to(given.scales, len(rows))
        steps = rows / scales[:, np.newaxis]
        if np.abs(steps - np.rint(steps).clip(-128, 127)).max() < 1e-3:
            return scales
    return np.asarray(np.abs(rows).max(axis=1) / 127)


def _constant(name: str, steps: Array, dtype: type[np.integer[Any]], scales: Array, axis: int) -> Tensor:
    if not np.isfinite(steps).all():
        raise ValueError(f"{name!r} holds NaN or infinity")
    quantisation = Quantisation(tuple(scales.tolist()), (0,) * len(scales), axis)
    return Tensor(name, steps.shape, np.dtype(dtype), quantisation, np.rint(steps).astype(dtype))
