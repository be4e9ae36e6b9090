"""Does on the integers, exactly, what a converter left in float between DEQUANTIZE and QUANTIZE.

Going forwards, a float tensor may turn out to be a function of one integer tensor. Its QUANTIZE is then a
table. Any other QUANTIZE goes backwards past the operators that only move or pick values. The float operators
stay in the graph, for `prune` to drop if nothing needs them any more.
"""

from dataclasses import dataclass, replace

import numpy as np

from litenpu.compiler.building.scales import activation_of, is_quantised
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.tables import levels
from litenpu.compiler.operators.validation import sound_record
from litenpu.compiler.reals import to_reals, to_stored
from litenpu.graph import Graph, Operator, Tensor


@dataclass(frozen=True)
class _Function:
    """`reals` has the result for each of the source's levels. `index` is the last operator to change them."""

    source: Tensor
    reals: Array
    index: int


def close_islands(graph: Graph) -> Graph:
    islands = _Islands(graph)
    for operator in graph.operators:
        islands.add(operator)
    return replace(graph, operators=tuple(islands.operators))


def _reals(tensor: Tensor) -> Array:
    return to_reals(tensor, levels(tensor))


def is_integer_map(tensor: Tensor) -> bool:
    return tensor.dtype in (np.int8, np.int16) and is_quantised(tensor)


def moves(operator: Operator) -> bool:
    """Whether it may change places with any function that keeps the order of values, and 0."""
    record = OPERATORS[operator.kind]
    return record.keeps_scale and record.lower is not None and activation_of(operator) == "NONE"


def value_operands(operator: Operator) -> list[Tensor]:
    """The operands that its results' values come from."""
    pairs = zip(operator.inputs, OPERATORS[operator.kind].operands_of(operator), strict=False)
    return [tensor for tensor, operand in pairs if tensor and operand.role != "indices"]


def quantised_like(model: Tensor, tensor: Tensor) -> Tensor:
    return replace(tensor, name=f"{tensor.name}/integers", dtype=model.dtype, quantisation=model.quantisation)


class _Islands:
    def __init__(self, graph: Graph) -> None:
        self.operators: list[Operator] = []
        self._functions: dict[Tensor, _Function] = {}
        self._movers: dict[Tensor, Operator] = {}
        """Behind each float tensor that is no function, but is pieced together from what can be quantised."""
        self._quotients: dict[Tensor, Operator] = {}
        self._inputs = set(graph.inputs)
        """The floats that a QUANTIZE may go back to: these, and integers that were cast."""
        self._quantised: dict[tuple[object, ...], Tensor] = {}

    def add(self, operator: Operator) -> None:
        if not (sound_record(operator) and self._replaces(operator)):
            self.operators.append(operator)

    def _replaces(self, operator: Operator) -> bool:
        source, output = operator.input(0), operator.output
        if operator.kind == "QUANTIZE":
            is_inner = source not in self._inputs and self._can_quantise(source) and is_integer_map(output)
            is_inner &= output.dtype == np.int8 or not self._has_quotient(source)
            if is_inner:
                self._quantise(source, output, operator.index)
                self._quantised.setdefault((source, output.dtype, output.quantisation), output)
            return is_inner
        if operator.kind == "DEQUANTIZE":
            if is_integer_map(source) and output.dtype == np.float32:
                self._functions[output] = _Function(source, _reals(source), operator.index)
        elif operator.kind == "CAST" and source.dtype.kind != "f":
            self._inputs.add(output)
        elif output.dtype == np.bool_:
            self._compose(operator)
        elif operator.kind == "DIV" and not self._compose(operator) and self._is_quotient(operator):
            self._quotients[output] = operator
        elif output.dtype == np.float32 and not self._compose(operator) and moves(operator):
            return self._move(operator)
        return False

    def _compose(self, operator: Operator) -> bool:
        """Whether each element of the result depends on one element of one integer tensor alone."""
        record, output = OPERATORS[operator.kind], operator.output
        operands = [tensor for tensor in operator.inputs if tensor]
        if not record.elementwise or not all(tensor.size for tensor in operands):
            return False
        varying = (t for t in operands if t.data is None or (t.data != t.data.flat[0]).any())
        parts = [self._functions.get(tensor) for tensor in varying]
        sources = {part.source if part else None for part in parts}
        source = sources.pop() if len(sources) == 1 else None
        if source is None or source.shape != output.shape:
            return False
        arrays = [self._functions[t].reals if t.data is None else t.data.flat[0] for t in operands]
        [reals] = record.apply(replace(operator, outputs=(replace(output, shape=(-1,)),)), arrays)
        self._functions[output] = _Function(source, reals.astype(np.float32), operator.index)
        return True

    def _is_quotient(self, operator: Operator) -> bool:
        """Whether it divides an int8 tensor by a function of another."""
        top, bottom = (self._functions.get(operator.input(position)) for position in (0, 1))
        if not top or not bottom or activation_of(operator) != "NONE" or np.isnan(bottom.reals).any():
            return False
        return len(top.reals) == len(bottom.reals) == 256 and np.array_equal(top.reals, _reals(top.source))

    def _move(self, operator: Operator) -> bool:
        """Move the integers instead, if all operands are the same rising function of theirs."""
        operands = value_operands(operator)
        first = self._functions.get(operands[0])
        if first is None or not all(self._is_rising_like(tensor, first) for tensor in operands):
            if all(map(self._can_quantise, operands)):
                self._movers |= dict.fromkeys(operator.outputs, operator)
            return False
        twins = {tensor: quantised_like(first.source, tensor) for tensor in operator.outputs}
        self.operators.append(operator.with_tensors(twins | {t: self._functions[t].source for t in operands}))
        self._functions |= {tensor: replace(first, source=twin) for tensor, twin in twins.items()}
        if is_plain := np.array_equal(first.reals, _reals(first.source)):
            self.operators += (Operator("DEQUANTIZE", (b,), (a,), {}, first.index) for a, b in twins.items())
        return is_plain

    def _is_rising_like(self, tensor: Tensor, first: _Function) -> bool:
        own = self._functions.get(tensor)
        if own is None or own.source.quantisation != first.source.quantisation:
            return False
        keeps_zero = not own.reals[levels(own.source) == own.source.zero_point].any()
        rises = (own.reals[1:] >= own.reals[:-1]).all()
        return bool(keeps_zero and rises and np.array_equal(own.reals, first.reals))

    def _has_quotient(self, tensor: Tensor) -> bool:
        mover = self._movers.get(tensor)
        return tensor in self._quotients or bool(
            mover and any(map(self._has_quotient, value_operands(mover)))
        )

    def _can_quantise(self, tensor: Tensor) -> bool:
        is_known = any(
            tensor in kind for kind in (self._functions, self._movers, self._quotients, self._inputs)
        )
        return tensor.dtype == np.float32 and (is_known or tensor.data is not None)

    def _quantise(self, tensor: Tensor, result: Tensor, index: int) -> None:
        """Add the operators that make `result`. `index` is that of its QUANTIZE."""
        if function := self._functions.get(tensor):
            self.operators.append(_table(function, result))
        elif quotient := self._quotients.get(tensor):
            top, bottom = (self._functions[quotient.input(position)] for position in (0, 1))
            table = Tensor(f"{result.name}/divisors", (256,), bottom.reals.dtype, data=bottom.reals)
            operands = top.source, bottom.source, table
            self.operators.append(Operator("DIV_BY_TABLE", operands, (result,), {}, quotient.index))
        elif mover := self._movers.get(tensor):
            new = {operand: self._twin(operand, result, index) for operand in value_operands(mover)}
            new |= {output: quantised_like(result, output) for output in mover.outputs} | {tensor: result}
            self.operators.append(mover.with_tensors(new))
        elif tensor.data is not None:
            self.operators.append(
                Operator("RESHAPE", (self._twin(tensor, result, index),), (result,), {}, index)
            )
        else:
            self.operators.append(Operator("QUANTIZE", (tensor,), (result,), {}, index))

    def _twin(self, tensor: Tensor, model: Tensor, index: int) -> Tensor:
        """`tensor`, quantised like `model`."""
        key = tensor, model.dtype, model.quantisation
        if key not in self._quantised:
            twin = quantised_like(model, tensor)
            if tensor.data is None:
                self._quantise(tensor, twin, index)
            else:
                twin = replace(twin, data=to_stored(twin, tensor.data))
            self._quantised[key] = twin
        return self._quantised[key]


def _table(function: _Function, result: Tensor) -> Operator:
    values = to_stored(result, function.reals)
    if result.dtype == function.source.dtype and np.array_equal(values, levels(result)):
        return Operator("RESHAPE", (function.source,), (result,), {}, function.index)
    table = Tensor(f"{result.name}/table", values.shape, result.dtype, data=values)
    return Operator("TABLE", (function.source, table), (result,), {}, function.index)
