"""Builds the integer twin of a float graph, by TFLite's rules for int8 and 16x8 models."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from litenpu.compiler import geometry
from litenpu.compiler.lowering.operators.pooling import MAX_DIVISOR
from litenpu.compiler.lowering.scales import quantise
from litenpu.graph import Graph, Operator, Quantisation, Tensor
from litenpu.quantiser.floats import Array
from litenpu.quantiser.kinds import FIXED, JOINING, KEEPING, WEIGHTED, bias_position, has_int16, variables
from litenpu.quantiser.needs import needed
from litenpu.quantiser.ranges import COARSEST, Range, Ranges

_LARGEST_BIAS = {8: 2.0**29, 16: 2.0**36}
"""Leaves most of the accumulator to the sum."""


def to_integers(graph: Graph, ranges: Ranges, bits: int) -> tuple[Graph, dict[Tensor, Tensor]]:
    """The integer graph, with float edges, and the float tensor that each of its own stands for."""
    twin = _Twin(ranges, bits)
    for tensor in graph.inputs:
        twin.enter(tensor)
    for operator in graph.operators:
        twin.convert(operator)
    outputs = tuple(twin.leave(tensor) for tensor in graph.outputs)
    return Graph(graph.inputs, outputs, tuple(twin.operators)), twin.origins


class _Twin:
    def __init__(self, ranges: Ranges, bits: int) -> None:
        self.ranges = ranges
        self.bits = bits
        self.operators: list[Operator] = []
        self.origins: dict[Tensor, Tensor] = {}
        self._twins: dict[Tensor, Tensor] = {}
        self._requantised: dict[tuple[Tensor, Quantisation, int], Tensor] = {}

    def enter(self, tensor: Tensor) -> None:
        if tensor.dtype.kind == "f":
            bits = 16 if self.ranges[tensor].wide else self.bits
            inner = self._new(tensor, self.ranges[tensor].quantisation(bits), bits, "/quantised")
            self.operators.append(Operator("QUANTIZE", (tensor,), (inner,)))
            self._twins[tensor] = inner

    def leave(self, tensor: Tensor) -> Tensor:
        if tensor in self._twins:
            outer = replace(tensor, quantisation=None)
            self.operators.append(Operator("DEQUANTIZE", (self._twins[tensor],), (outer,)))
            return outer
        return tensor

    def convert(self, operator: Operator) -> None:
        if operator.kind == "QUANTIZE":
            result = operator.output
            bits = 16 if self.ranges[result].wide else 8
            wanted = result.quantisation or self.ranges[result].quantisation(bits)
            self._twins[result] = self._operand(operator, operator.input(0), bits, wanted)
            self.origins[self._twins[result]] = result
            return
        bits = self._bits(operator)
        shared = self._shared(operator, bits)
        operands = [tensor and self._operand(operator, tensor, bits, shared) for tensor in operator.inputs]
        if operator.kind in WEIGHTED and operator.input(1).data is not None:
            operands = _with_weights(operator, operands, bits)
        twin = replace(operator, inputs=tuple(operands))
        for tensor in operator.outputs:
            if tensor.dtype.kind == "f":
                self._twins[tensor] = self._new(tensor, shared or self._result(twin, tensor, bits), bits)
        outputs = tuple(self._twins.get(tensor, tensor) for tensor in operator.outputs)
        self.operators.append(replace(twin, outputs=outputs))

    def _bits(self, operator: Operator) -> int:
        """An operator that exists only for int8 runs so even in a 16-bit graph.

        One that cannot choose its output's scale takes 16 bits where 8 would leave its results too few steps.
        """
        if not has_int16(operator):
            return 8
        if any(self.ranges[tensor].wide for tensor in (*variables(operator), *operator.outputs)):
            return 16
        if operator.kind == "SOFTMAX":
            forced = FIXED[operator.kind, 8]
        elif operator.kind == "AVERAGE_POOL_2D" and math.prod(geometry.kernel(operator)) <= min(
            MAX_DIVISOR[2]
        ):
            forced = self._shared(operator, 8) or Range().quantisation(8)
        else:
            return self.bits
        return 16 if _is_coarse(forced, self.ranges[operator.output]) else self.bits

    def _shared(self, operator: Operator, bits: int) -> Quantisation | None:
        """The one quantisation of all the operator's tensors, if it needs that."""
        sources = variables(operator)
        twin = self._twins.get(sources[0]) if sources else None
        own = twin.quantisation if twin and _width(twin) == bits else None
        if operator.kind == "AVERAGE_POOL_2D" and twin:
            return own or self.ranges[sources[0]].quantisation(bits)
        if operator.kind not in KEEPING | JOINING or operator.output.dtype.kind != "f":
            return None
        result = self.ranges[operator.output]
        operands = sum(tensor.dtype.kind == "f" for tensor in operator.inputs if tensor)
        return own if own and operands == 1 and not result.given else result.quantisation(bits)

    def _result(self, twin: Operator, tensor: Tensor, bits: int) -> Quantisation:
        """The quantisation of an output that is scaled apart from the operands, which `twin` has."""
        fixed, result = FIXED.get((twin.kind, bits)), self.ranges[tensor]
        if fixed and (twin.kind == "SOFTMAX" or not (result.given or _is_coarse(fixed, result))):
            return fixed
        own = result.quantisation(bits)
        return replace(own, scales=(max(own.scale, float(np.float32(_finest_step(twin, bits)))),))

    def _operand(self, reader: Operator, tensor: Tensor, bits: int, wanted: Quantisation | None) -> Tensor:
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
        if _width(twin) == bits and wanted in (None, twin.quantisation):
            return twin
        values = self.ranges[tensor]
        if wanted is None and bits == 8 and reader.outputs:
            values &= needed(reader, self.ranges[reader.output], values)
        key = twin, wanted or values.quantisation(bits), bits
        if key not in self._requantised:
            self._requantised[key] = self._new(tensor, key[1], bits, f"/requantised_{len(self.operators)}")
            self.operators.append(Operator("QUANTIZE", (twin,), (self._requantised[key],)))
        return self._requantised[key]

    def _new(self, tensor: Tensor, quantisation: Quantisation, bits: int, suffix: str = "") -> Tensor:
        twin = Tensor(tensor.name + suffix, tensor.shape, np.dtype(f"int{bits}"), quantisation)
        self.origins[twin] = tensor
        return twin


def _width(tensor: Tensor) -> int:
    return 8 * tensor.dtype.itemsize


def _is_coarse(forced: Quantisation, result: Range) -> bool:
    """Whether int8 values quantised so lose too much of the result, or over a step of the model's own."""
    return forced.scale > (2 if result.given else COARSEST[8]) * result.quantisation(8).scale


def _finest_step(twin: Operator, bits: int) -> float:
    """The limit that the lowerings set to an output's scale, however little of the output matters."""
    steps = 1 << bits
    maps = [tensor for tensor in twin.inputs if tensor and tensor.quantisation]
    if twin.kind == "LOG_SOFTMAX":
        return max(math.log(twin.output.shape[-1] + 1), maps[0].scale * 256) / steps
    if twin.kind == "HARD_SWISH":
        return maps[0].scale / 100
    if twin.kind in WEIGHTED and twin.input(1).data is not None and len(maps) == 3:
        weights, bias = twin.input(1), maps[2]
        sums = steps * np.abs(_rows(weights, WEIGHTED[twin.kind])).sum(axis=1) + np.abs(bias.values) + steps
        assert bias.quantisation is not None
        return float((sums * bias.quantisation.scales).max() / 2**29)
    if twin.kind == "MUL":
        return math.prod(tensor.scale * steps for tensor in maps) / 2**29
    count = maps[0].size / twin.output.size if twin.kind == "SUM" else 1
    return max((tensor.scale for tensor in maps), default=0) * count * steps / 2**26


def _rows(weights: Tensor, axis: int) -> Array:
    """The weights of each output channel."""
    return np.moveaxis(weights.values, axis, 0).reshape(weights.shape[axis], -1).astype(np.float64)


def _with_weights(operator: Operator, operands: list[Tensor | None], bits: int) -> list[Tensor | None]:
    """The operands, with symmetric int8 weights that have a scale for each output channel, and their bias."""
    weights, axis, position = operator.input(1), WEIGHTED[operator.kind], bias_position(operator)
    source, bias = operands[2 if operator.kind == "TRANSPOSE_CONV" else 0], operator.optional(position)
    if source is None or (bias and bias.data is None):
        return operands
    rows = _rows(weights, axis)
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
