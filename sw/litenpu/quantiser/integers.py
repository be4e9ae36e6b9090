"""Builds the integer twin of a float graph, by TFLite's rules for int8 and 16x8 models."""

from dataclasses import replace
from typing import Any

import numpy as np

from litenpu.compiler.building.scales import quantise
from litenpu.compiler.operators.convolution import channel_rows
from litenpu.compiler.operators.ranges import COARSEST, Array, Range, Ranges, variables
from litenpu.compiler.operators.record import Record, Values
from litenpu.compiler.operators.validation import sound_record
from litenpu.errors import InputError
from litenpu.graph import Graph, Operator, Quantisation, Tensor
from litenpu.quantiser.needs import needed

_LARGEST_BIAS = {8: 2.0**29, 16: 2.0**36}
"""Leaves most of the accumulator to the sum."""
_REFUSED = Record(compute=None, finest=lambda *_: 0)
"""Stands in for an operator that is unknown or not valid, whose twin `check` will refuse."""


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
        record = sound_record(operator) or _REFUSED
        if operator.kind == "QUANTIZE" and record is not _REFUSED:
            result = operator.output
            bits = 16 if self.ranges[result].wide else 8
            wanted = result.quantisation or self.ranges[result].quantisation(bits)
            self._twins[result] = self._operand(record, operator, operator.input(0), bits, wanted)
            self.origins[self._twins[result]] = result
            return
        bits = self._bits(record, operator)
        shared = self._shared(record, operator, bits)
        operands = [
            tensor and self._operand(record, operator, tensor, bits, shared) for tensor in operator.inputs
        ]
        if record.is_weighted and operator.output.dtype.kind == "f":
            operands = _with_weights(record, operator, operands, bits)
        twin = replace(operator, inputs=tuple(operands))
        for tensor in operator.outputs:
            if tensor.dtype.kind == "f":
                self._twins[tensor] = self._new(
                    tensor, shared or self._result(record, twin, tensor, bits), bits
                )
        outputs = tuple(self._twins.get(tensor, tensor) for tensor in operator.outputs)
        self.operators.append(replace(twin, outputs=outputs))

    def _bits(self, record: Record, operator: Operator) -> int:
        """An operator that exists only for int8 runs so even in a 16-bit graph.

        One that cannot choose its output's scale takes 16 bits where 8 would leave its results too few steps.
        """
        if not record.has_int16(operator):
            return 8
        if any(self.ranges[tensor].wide for tensor in (*variables(operator), *operator.outputs)):
            return 16
        if record.values is Values.PRESCRIBED:
            forced = record.fixed[8]
        elif record.values is Values.AVERAGED:
            forced = self._shared(record, operator, 8) or Range().quantisation(8)
        else:
            return self.bits
        return 16 if _is_coarse(forced, self.ranges[operator.output]) else self.bits

    def _shared(self, record: Record, operator: Operator, bits: int) -> Quantisation | None:
        """The one quantisation of all the operator's tensors, if it needs that."""
        sources = variables(operator)
        twin = self._twins.get(sources[0]) if sources else None
        own = twin.quantisation if twin and _width(twin) == bits else None
        if record.values is Values.AVERAGED and twin:
            return own or self.ranges[sources[0]].quantisation(bits)
        if not record.keeps_scale or operator.output.dtype.kind != "f":
            return None
        result = self.ranges[operator.output]
        operands = sum(tensor.dtype.kind == "f" for tensor in operator.inputs if tensor)
        return own if own and operands == 1 and not result.given else result.quantisation(bits)

    def _result(self, record: Record, twin: Operator, tensor: Tensor, bits: int) -> Quantisation:
        """The quantisation of an output that is scaled apart from the operands, which `twin` has."""
        fixed, result = record.fixed.get(bits), self.ranges[tensor]
        if fixed and (record.values is Values.PRESCRIBED or not (result.given or _is_coarse(fixed, result))):
            return fixed
        own = result.quantisation(bits)
        return replace(own, scales=(max(own.scale, float(np.float32(record.finest(twin, 1 << bits)))),))

    def _operand(
        self, record: Record, reader: Operator, tensor: Tensor, bits: int, wanted: Quantisation | None
    ) -> Tensor:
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
            values &= needed(record, reader, self.ranges[reader.output], values)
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


def _with_weights(
    record: Record, operator: Operator, operands: list[Tensor | None], bits: int
) -> list[Tensor | None]:
    """The operands, with symmetric int8 weights that have a scale for each output channel, and their bias."""
    weights, axis, position = operator.input(1), record.channel_axis, record.position("bias")
    source, bias = operands[record.position("map")], operator.optional(position)
    assert source is not None
    rows = channel_rows(weights, axis)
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
        raise InputError(f"{name!r} holds NaN or infinity; check the weights, and export the model again.")
    quantisation = Quantisation(tuple(scales.tolist()), (0,) * len(scales), axis)
    return Tensor(name, steps.shape, np.dtype(dtype), quantisation, np.rint(steps).astype(dtype))
