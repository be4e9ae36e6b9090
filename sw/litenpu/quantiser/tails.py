"""Leaves the end of a float graph to the host, where integers of one scale cannot serve."""

from collections import defaultdict
from collections.abc import Set
from dataclasses import replace

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.ranges import COARSEST, Ranges, variables
from litenpu.compiler.operators.record import Values
from litenpu.compiler.operators.validation import sound_record
from litenpu.graph import Graph, Operator, Tensor

_JOINS = ("CONCATENATION", "PACK")
_ARITHMETIC = ("ADD", "SUB", "MUL", "DIV")


def without_tail(graph: Graph, ranges: Ranges, bits: int) -> tuple[Graph, tuple[Operator, ...]]:
    """The part to quantise, whose outputs include what the tail reads, and the operators of the tail."""
    readers = defaultdict(list)
    for operator in graph.operators:
        for tensor in operator.inputs:
            readers[tensor].append(operator)
    kept = {state.after for state in graph.states}

    def leads_only_to(operator: Operator, others: Set[Operator]) -> bool:
        following = (reader for tensor in operator.outputs for reader in readers[tensor])
        is_float = variables(operator) and operator.kind != "QUANTIZE" and sound_record(operator)
        return bool(is_float) and kept.isdisjoint(operator.outputs) and all(r in others for r in following)

    last: set[Operator] = set()
    for operator in reversed(graph.operators):
        if leads_only_to(operator, last) and (_arranges(operator) or not OPERATORS[operator.kind].lower):
            last.add(operator)
    tail: set[Operator] = set()
    for operator in filter(last.__contains__, graph.operators):
        if operator in tail or not OPERATORS[operator.kind].lower or _is_uneven(operator, ranges, bits):
            tail.update([operator], *(readers[tensor] for tensor in operator.outputs))
    # A box is a few sums and products of coarse numbers, which lose nothing more on the host.
    for operator in reversed(graph.operators):
        is_inner = set(operator.outputs).isdisjoint(graph.outputs)
        if (
            is_inner
            and leads_only_to(operator, tail)
            and (_arranges(operator) or operator.kind in _ARITHMETIC)
        ):
            tail.add(operator)
    if not tail:
        return graph, ()
    late = tuple(filter(tail.__contains__, graph.operators))
    made: set[Tensor] = {tensor for operator in late for tensor in operator.outputs}
    read = (tensor for operator in late for tensor in operator.inputs if tensor and tensor.data is None)
    outputs = tuple(tensor for tensor in dict.fromkeys((*graph.outputs, *read)) if tensor not in made)
    early = tuple(operator for operator in graph.operators if operator not in tail)
    return replace(graph, outputs=outputs, operators=early), late


def with_tail(graph: Graph, core: Graph, integers: Graph, tail: tuple[Operator, ...]) -> Graph:
    """`integers`, the twin of `core`, followed by the tail that was taken from `graph`."""
    if not tail:
        return integers
    twins = dict(zip(core.outputs, integers.outputs, strict=True))
    operators = (*integers.operators, *(operator.with_tensors(twins) for operator in tail))
    return replace(integers, outputs=tuple(twins.get(t, t) for t in graph.outputs), operators=operators)


def _arranges(operator: Operator) -> bool:
    return OPERATORS[operator.kind].values is Values.ALL or operator.kind in _JOINS


def _is_uneven(operator: Operator, ranges: Ranges, bits: int) -> bool:
    """Whether it joins parts of which one would be left too few steps."""
    spans = (ranges[tensor].span for tensor in variables(operator))
    whole = ranges[operator.output].span
    return operator.kind in _JOINS and any(0 < span * COARSEST[bits] < whole for span in spans)
