"""Chooses the range that each tensor is stored in: the part of its values that its readers can tell apart.

A convolution before a Clip to -1..1 needs no more than that, however large its sums are. Where readers need
very different ranges, or the model prescribes several, the tensor is computed once for each.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.ranges import COARSEST, Range, Ranges
from litenpu.compiler.operators.record import Record, Values
from litenpu.graph import Graph, Operator, Tensor
from litenpu.quantiser.structure import is_quantised


def needed(record: Record, operator: Operator, result: Range, values: Range) -> Range:
    """The range beyond which an operand with these `values` may saturate, and leave the `result` alone."""
    selects = record.keeps_scale or record.values is Values.CLAMPED
    return result if selects else record.needs(operator, result, values)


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
        if tensor.dtype.kind == "f":
            planner.enter(tensor)
    return replace(graph, operators=planner.operators()), planner.ranges


class _Planner:
    """Goes backwards, so that all the demands on a tensor are known when its producer is reached."""

    def __init__(self, graph: Graph, values: Ranges, bits: int) -> None:
        self.values = values
        self.bits = bits
        self.ranges: dict[Tensor, Range] = {}
        self._operands: dict[Operator, dict[Tensor, Tensor]] = {}
        self._demands: dict[Tensor, list[_Demand]] = defaultdict(list)
        self.ranges |= {state.before: values[state.before] for state in graph.states}
        for tensor in graph.results:
            self._demands[tensor].append(_Demand(tensor, None, values.get(tensor, Range()) | Range()))

    def operators(self) -> tuple[Operator, ...]:
        return tuple(operator.with_tensors(copies) for operator, copies in reversed(self._operands.items()))

    def visit(self, operator: Operator) -> None:
        if operator.kind == "QUANTIZE" and (given := operator.output.quantisation):
            is_int8 = operator.output.dtype.name in ("float32", "int8")
            self._add(operator, Range.stated(given) if is_int8 else self.values[operator.input(0)] | Range())
            return
        if is_quantised(operator):
            self._add(operator, self.values[operator.output], whole=True)
            return
        demands = [demand for tensor in operator.outputs for demand in self._demands[tensor]]
        has_int16 = OPERATORS[operator.kind].has_int16(operator)
        groups = self._groups(demands, self.bits if has_int16 else 8)
        # The graph's outputs stay the tensors that they are.
        owners = {
            each.tensor: number for number, group in enumerate(groups) for each in group if not each.reader
        }
        for number, group in enumerate(groups):
            outputs = [
                tensor if owners.get(tensor, 0) == number else self._copy(tensor, group, number)
                for tensor in operator.outputs
            ]
            stored = self._range(group, may_widen=has_int16)
            self._add(replace(operator, outputs=tuple(outputs)), stored)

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

    def _add(self, operator: Operator, stored: Range, whole: bool = False) -> None:
        """With `whole`, it needs all of its operands' values."""
        self._operands[operator] = {}
        self.ranges.update(dict.fromkeys(operator.outputs, stored))
        for tensor in dict.fromkeys(each for each in operator.inputs if each and each.data is None):
            values = self.values[tensor] | Range()
            wanted = values if whole else needed(OPERATORS[operator.kind], operator, stored, values)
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
