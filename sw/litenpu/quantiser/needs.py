"""Chooses the range that each tensor is stored in: the part of its values that its readers can tell apart.

A convolution before a Clip to -1..1 needs no more than that, however large its sums are. Where readers need
very different ranges, or the model prescribes several, the tensor is computed once for each.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from litenpu.graph import Graph, Operator, Tensor
from litenpu.quantiser.kinds import SELECTING, has_int16, variables
from litenpu.quantiser.ranges import COARSEST, UNBOUNDED, Range, Ranges

_FLAT = 1 / 1024
"""A curve that has come within this share of its range of a limit has reached it."""


def needed(operator: Operator, result: Range, values: Range) -> Range:
    """The range beyond which an operand with these `values` may saturate, and leave the `result` alone."""
    if operator.kind in SELECTING or operator.kind == "QUANTIZE":
        return result
    if operator.kind in ("ADD", "SUB", "MUL"):
        return values & _before_arithmetic(operator, result)
    if operator.kind == "DEPTHWISE_CONV_2D" and operator.input(1).shape[1:3] == (1, 1):
        return values & _before_scaling(operator, result)
    # Without a bound on the values, a flat curve would leave a range that is far too wide for them.
    return values & _before_curve(operator, result) if math.isfinite(values.span) else values


def _before_arithmetic(operator: Operator, result: Range) -> Range:
    left, right = operator.input(0).data, operator.input(1).data
    constant = left if right is None else right
    if constant is None:
        return UNBOUNDED
    ends, numbers = np.array([[result.low], [result.high]]), constant.ravel()
    if operator.kind == "MUL":
        return Range.of(ends / numbers[numbers != 0])
    if operator.kind == "ADD":
        return Range.of(ends - numbers)
    return Range.of(numbers - ends if right is None else ends + numbers)


def _before_scaling(operator: Operator, result: Range) -> Range:
    """A scale and an offset for each channel, such as batch normalisation becomes."""
    factors, bias = operator.input(1).data, operator.optional(2)
    offsets = bias.data if bias else np.zeros(1)
    if factors is None or offsets is None:
        return UNBOUNDED
    ends = (np.array([[result.low], [result.high]]) - offsets.ravel()) * np.ones(factors.size)
    return Range.of(ends[:, factors.ravel() != 0] / factors[factors != 0])


def _before_curve(operator: Operator, result: Range) -> Range:
    ends = np.array([result.low, result.high])
    match operator.kind:
        case "NEG":
            return Range.of(-ends)
        case "TANH":
            return Range.of(np.arctanh(ends.clip(_FLAT - 1, 1 - _FLAT)))
        case "LOGISTIC" if result.high > 0:
            shares = np.minimum([result.high * _FLAT, result.high], 1 - _FLAT)
            return Range.of(np.log(shares / (1 - shares)))
        case "HARD_SWISH":
            return Range(-3, max(3, result.high))
        case "LEAKY_RELU":
            slope = operator.options.get("alpha", 0.0)
            return Range(min(ends / slope) if slope else 0, result.high)
    return UNBOUNDED


@dataclass(frozen=True)
class _Demand:
    """What `reader`, or with None the graph's user, wants `tensor` to be stored in."""

    tensor: Tensor
    reader: Operator | None
    range: Range


def plan(graph: Graph, values: Ranges, bits: int) -> tuple[Graph, dict[Tensor, Range]]:
    """A graph with the same results, and its tensors' ranges. `values` has all that each tensor can take."""
    planner = _Planner(graph, values, bits)
    for operator in reversed(graph.operators):
        planner.visit(operator)
    for tensor in graph.inputs:
        planner.enter(tensor)
    return replace(graph, operators=planner.operators()), planner.ranges


class _Planner:
    """Goes backwards, so that all the demands on a tensor are known when its producer is reached."""

    def __init__(self, graph: Graph, values: Ranges, bits: int) -> None:
        self.values = values
        self.bits = bits
        self.ranges: dict[Tensor, Range] = {}
        self._gates = _gates(graph)
        self._operands: dict[Operator, dict[Tensor, Tensor]] = {}
        self._demands: dict[Tensor, list[_Demand]] = defaultdict(list)
        for tensor in graph.outputs:
            self._demands[tensor].append(_Demand(tensor, None, values[tensor] | Range()))

    def operators(self) -> tuple[Operator, ...]:
        return tuple(
            replace(
                operator, inputs=tuple(tensor and copies.get(tensor, tensor) for tensor in operator.inputs)
            )
            for operator, copies in reversed(self._operands.items())
        )

    def visit(self, operator: Operator) -> None:
        if operator.kind == "QUANTIZE" and operator.output.quantisation:
            self._add(operator, Range.stated(operator.output.quantisation))
            return
        demands = [demand for tensor in operator.outputs for demand in self._demands[tensor]]
        groups = self._groups(demands, self.bits if has_int16(operator) else 8)
        # The graph's outputs stay the tensors that they are.
        owners = {
            each.tensor: number for number, group in enumerate(groups) for each in group if not each.reader
        }
        for number, group in enumerate(groups):
            outputs = [
                tensor if owners.get(tensor, 0) == number else self._copy(tensor, group, number)
                for tensor in operator.outputs
            ]
            stored = self._range(group, may_widen=has_int16(operator))
            self._add(replace(operator, outputs=tuple(outputs)), stored, operator in self._gates)

    def enter(self, tensor: Tensor) -> None:
        """An input is quantised only once, so one with several ranges gets 16 bits and is requantised."""
        groups = self._groups(self._demands[tensor], self.bits)
        if len(groups) < 2:
            self.ranges[tensor] = self._range(groups[0], may_widen=True) if groups else Range()
            return
        self.ranges[tensor] = replace(self._held(self._demands[tensor]), wide=True)
        for number, group in enumerate(groups):
            if self.bits == 8:
                copy = self._copy(tensor, group, number)
                self.ranges[copy] = self._range(group, may_widen=True)
                self._operands[Operator("QUANTIZE", (tensor,), (copy,))] = {}

    def _add(self, operator: Operator, stored: Range, is_gate: bool = False) -> None:
        self._operands[operator] = {}
        self.ranges.update(dict.fromkeys(operator.outputs, stored))
        for tensor in dict.fromkeys(each for each in operator.inputs if each and each.data is None):
            values = self.values[tensor] | Range()
            wanted = values if is_gate else needed(operator, stored, values)
            self._demands[tensor].append(_Demand(tensor, operator, wanted))

    def _copy(self, tensor: Tensor, group: Sequence[_Demand], number: int) -> Tensor:
        copy = replace(tensor, name=f"{tensor.name}/range_{number}", quantisation=None)
        for demand in group:
            if demand.reader and demand.tensor is tensor:
                self._operands[demand.reader][tensor] = copy
        return copy

    def _held(self, demands: Iterable[_Demand]) -> Range:
        """The values that occur and matter."""
        return _union(self.values[demand.tensor] & demand.range for demand in demands)

    def _groups(self, demands: Sequence[_Demand], bits: int) -> list[list[_Demand]]:
        """The demands, in few groups that one range each can serve."""

        def agree(group: Sequence[_Demand]) -> bool:
            held = self._held(group).span
            fine_enough = all(held <= COARSEST[bits] * each.range.span for each in group if each.range.span)
            return fine_enough and len({each.range.given for each in group}) == 1

        groups: list[list[_Demand]] = []
        for demand in sorted(demands, key=lambda each: -each.range.span):
            group = next((group for group in groups if agree([*group, demand])), None)
            if group is None:
                groups.append([demand])
            else:
                group.append(demand)
        return groups

    def _range(self, group: Sequence[_Demand], *, may_widen: bool) -> Range:
        """A range that all readers want is taken even if it is too wide, which saves requantising."""
        wanted = group[0].range
        if wanted.given:
            return wanted
        widens = may_widen and not wanted.wide and all(each.range == wanted for each in group)
        is_wide = any(self.values[demand.tensor].wide for demand in group)
        return replace(wanted if widens else self._held(group), wide=is_wide)


def _union(ranges: Iterable[Range]) -> Range:
    return functools.reduce(Range.__or__, ranges, Range())


def _gates(graph: Graph) -> set[Operator]:
    """The operators that read x first in x * f(x). The product is as coarse as x, however fine f is."""
    producers = {tensor: operator for operator in graph.operators for tensor in operator.outputs}
    gates = set()
    for product in graph.operators:
        factors = variables(product) if product.kind == "MUL" else []
        for source, gate in zip(factors, reversed(factors), strict=True):
            while (step := producers.get(gate)) and _is_function(step):
                [gate] = variables(step)
                if gate is source:
                    gates.add(step)
                    break
    return gates


def _is_function(operator: Operator) -> bool:
    kinds = ("ADD", "SUB", "MUL", "RELU", "RELU6", "MINIMUM", "MAXIMUM", "LOGISTIC", "TANH")
    return operator.kind in kinds and len(variables(operator)) == 1
