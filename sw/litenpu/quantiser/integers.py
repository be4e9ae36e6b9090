"""Builds the integer twin of a float graph, by TFLite's rules for int8 and 16x8 models."""

from dataclasses import replace

import numpy as np

from litenpu.compiler.building.scales import quantise
from litenpu.compiler.operators.ranges import COARSEST, Range, Ranges, variables
from litenpu.compiler.operators.record import Record, Values
from litenpu.compiler.operators.validation import sound_record
from litenpu.graph import Graph, Operator, Quantisation, State, Tensor
from litenpu.quantiser.needs import needed
from litenpu.quantiser.observation import Means
from litenpu.quantiser.structure import changes_width, is_quantised
from litenpu.quantiser.weights import Weights

_REFUSED = Record(compute=None, finest=lambda *_: 0)
"""Stands in for an operator that is unknown or not valid, whose twin `check` will refuse."""


def to_integers(graph: Graph, ranges: Ranges, bits: int, means: Means) -> tuple[Graph, dict[Tensor, Tensor]]:
    """The integer graph, with float edges, and the float tensor that each of its own stands for."""
    twin, uses = _Twin(ranges, bits, Weights(means)), graph.readers()
    ports = {
        operator.input(0): operator
        for operator in graph.operators
        if _leaves_floats(operator) and operator.input(0) in graph.inputs and uses[operator.input(0)] == 1
    }
    for tensor in graph.inputs:
        if tensor not in ports:
            twin.enter(tensor)
    for state in graph.states:
        twin.recall(state)
    for operator in graph.operators:
        if is_quantised(operator) or operator in ports.values():
            twin.keep(operator)
        else:
            twin.convert(operator)
    states = tuple(map(twin.store, graph.states))
    outputs = tuple(twin.leave(tensor) for tensor in graph.outputs)
    return Graph(graph.inputs, outputs, tuple(twin.operators), states), twin.origins


class _Twin:
    def __init__(self, ranges: Ranges, bits: int, weights: Weights) -> None:
        self._weights = weights
        self.ranges = ranges
        self.bits = bits
        self.operators: list[Operator] = []
        self.origins: dict[Tensor, Tensor] = {}
        self._twins: dict[Tensor, Tensor] = {}
        self._requantised: dict[tuple[Tensor, Quantisation, int], Tensor] = {}

    def enter(self, tensor: Tensor) -> None:
        if tensor.dtype.kind == "f":
            self.operators.append(Operator("QUANTIZE", (tensor,), (self._source(tensor, "/quantised"),)))

    def recall(self, state: State) -> None:
        if state.before.dtype.kind == "f":
            self._source(state.before)

    def store(self, state: State) -> State:
        """The state with `before` and `after` quantised alike."""
        before = self._twins.get(state.before)
        if before is None:
            return state
        after = self._operand(state.after, _width(before), before.quantisation)
        return State(before, after, quantise(state.initial, before).astype(before.dtype))

    def keep(self, operator: Operator) -> None:
        """An operator of the model's integer part. Float operators read the integers behind a DEQUANTIZE."""
        if operator.kind == "DEQUANTIZE" and sound_record(operator):
            self._twins[operator.output] = operator.input(0)
        else:
            self.operators.append(operator)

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
            if _leaves_floats(operator):
                source = self._twins.get(operator.input(0)) or self._operand(operator.input(0), 16, None)
                self.operators.append(replace(operator, inputs=(source,)))
                return
            bits = 16 if self.ranges[result].wide else 8
            wanted = result.quantisation or self.ranges[result].quantisation(bits)
            self._twins[result] = self._operand(operator.input(0), bits, wanted)
            self.origins[self._twins[result]] = result
            return
        bits = self._bits(record, operator)
        shared = self._shared(record, operator, bits)

        def operand(tensor: Tensor) -> Tensor:
            part = self.ranges[tensor] if tensor in self._twins else Range()
            if bits == 8 and operator.outputs:
                part &= needed(record, operator, self.ranges[operator.output], part)
            return self._operand(tensor, bits, shared, part)

        if record.is_weighted and operator.output.dtype.kind == "f":
            source = operand(operator.input(record.position("map")))
            operands = self._weights.operands(record, operator, source)
        else:
            operands = [tensor and operand(tensor) for tensor in operator.inputs]
        twin = replace(operator, inputs=tuple(operands))
        width = bits
        if changes_width(record):
            width = 16 if self.ranges[operator.output].wide else self.bits
            twin = twin if width == bits else replace(twin, options={**twin.options, "other_width": True})
        for tensor in operator.outputs:
            if tensor.dtype.kind == "f":
                own = shared or self._result(record, twin, tensor, bits, width)
                self._twins[tensor] = self._new(tensor, own, width)
        outputs = tuple(self._twins.get(tensor, tensor) for tensor in operator.outputs)
        self.operators.append(replace(twin, outputs=outputs))

    def _source(self, tensor: Tensor, suffix: str = "") -> Tensor:
        bits = 16 if self.ranges[tensor].wide else self.bits
        self._twins[tensor] = self._new(tensor, self.ranges[tensor].quantisation(bits), bits, suffix)
        return self._twins[tensor]

    def _bits(self, record: Record, operator: Operator) -> int:
        """An operator that exists only for int8 runs so even in a 16-bit graph.

        One that cannot choose its output's scale takes 16 bits where 8 would leave its results too few steps.
        """
        if not record.has_int16(operator):
            return 8
        # A constant factor is as fine as the operands, so a wide result needs those wide too.
        is_free = changes_width(record) and all(tensor.data is None for tensor in record.maps(operator))
        results = () if is_free else operator.outputs
        if record.needs_int16 or any(self.ranges[t].wide for t in (*variables(operator), *results)):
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

    def _result(self, record: Record, twin: Operator, tensor: Tensor, bits: int, width: int) -> Quantisation:
        """That of an output of `width` bits that is scaled apart from the operands, which `twin` has."""
        fixed, result = record.fixed.get(bits), self.ranges[tensor]
        # An int16 curve is several times faster with a scale other than TFLite's.
        is_free = bits == 16 or result.given or (fixed and _is_coarse(fixed, result))
        if fixed and (record.values is Values.PRESCRIBED or not is_free):
            return fixed
        own = result.quantisation(width)
        return replace(own, scales=(max(own.scale, float(np.float32(record.finest(twin, 1 << bits)))),))

    def _operand(
        self, tensor: Tensor, bits: int, wanted: Quantisation | None, part: Range | None = None
    ) -> Tensor:
        """`tensor` in integers of `bits` bits, requantised if it must be. Only `part` of it matters."""
        if tensor.dtype.kind != "f":
            return tensor
        twin = self._twins.get(tensor)
        if twin is None:  # A constant, or the state of an operator that will be refused.
            reals = np.zeros(0) if tensor.data is None else np.nan_to_num(tensor.data)
            twin = self._new(tensor, wanted or Range.of(reals).quantisation(bits), bits)
            return (
                twin if tensor.data is None else replace(twin, data=quantise(reals, twin).astype(twin.dtype))
            )
        if twin.dtype == f"int{bits}" and wanted in (None, twin.quantisation):
            return twin
        key = twin, wanted or (part or self.ranges[tensor]).quantisation(bits), bits
        if key not in self._requantised:
            self._requantised[key] = self._new(tensor, key[1], bits, f"/requantised_{len(self.operators)}")
            self.operators.append(Operator("QUANTIZE", (twin,), (self._requantised[key],)))
        return self._requantised[key]

    def _new(self, tensor: Tensor, quantisation: Quantisation, bits: int, suffix: str = "") -> Tensor:
        twin = Tensor(tensor.name + suffix, tensor.shape, np.dtype(f"int{bits}"), quantisation)
        self.origins[twin] = tensor
        return twin


def _leaves_floats(operator: Operator) -> bool:
    """Whether it is the QUANTIZE that ends a float part of an integer model."""
    is_sound = operator.kind == "QUANTIZE" and sound_record(operator)
    return bool(is_sound and variables(operator)) and operator.output.dtype.kind != "f"


def _width(tensor: Tensor) -> int:
    return 8 * tensor.dtype.itemsize


def _is_coarse(forced: Quantisation, result: Range) -> bool:
    """Whether int8 values quantised so lose too much of the result, or over a step of the model's own."""
    return forced.scale > (2 if result.given else COARSEST[8]) * result.quantisation(8).scale
