"""Quantises a float graph that states its own quantisation, as QDQ models do.

A QUANTIZE whose float output has a quantisation rounds and saturates to it. Every other range is a bound that
follows from those.
"""

import math
from dataclasses import replace

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.ranges import UNBOUNDED, Range, Ranges, variables
from litenpu.compiler.operators.record import Values
from litenpu.compiler.passes.structure import prune
from litenpu.graph import Graph, Operator, Tensor
from litenpu.quantiser.floats import compute
from litenpu.quantiser.folding import fold
from litenpu.quantiser.integers import to_integers
from litenpu.quantiser.needs import plan


def quantise_annotated(graph: Graph) -> Graph:
    """The integer twin of a valid graph. If the model leaves open a range that is needed, it stays float."""
    graph = prune(graph)
    values = dict.fromkeys(graph.sources, UNBOUNDED)
    for operator in graph.operators:
        values.update(dict.fromkeys(operator.outputs, _bound(operator, values)))
    _widen_tails(graph, values)
    planned, ranges = plan(fold(graph), values, 8)
    if not all(math.isfinite(each.span) for each in ranges.values()):
        return graph
    for operator in planned.operators:
        if operator.kind == "QUANTIZE" and operator.input(0) in graph.inputs:
            source, result = ranges[operator.input(0)], ranges[operator.output]
            if source.wide and source.quantisation(16).scale > result.quantisation(8).scale:
                return graph
    return to_integers(planned, ranges, 8, {})[0]


def _bound(operator: Operator, values: Ranges) -> Range:
    """A range that the result cannot leave. It is wide unless it is as tight as the stated ranges."""
    record, sources = OPERATORS[operator.kind], [values[tensor] for tensor in variables(operator)]
    if operator.kind == "QUANTIZE" and operator.output.quantisation:
        return Range.stated(operator.output.quantisation)
    if operator.output.dtype.kind != "f":
        return Range()
    # A loose bound is of no use in 8 bits.
    if any(
        not math.isfinite(each.span) or (each.wide and not record.has_int16(operator)) for each in sources
    ):
        return UNBOUNDED
    return record.bound(operator, values, compute)


def _widen_tails(graph: Graph, values: dict[Tensor, Range]) -> None:
    """The model does not round what follows its last QUANTIZE, so that gets 16 bits unless it only moves."""
    tail, reached = [], set(graph.outputs)
    for operator in reversed(graph.operators):
        record = OPERATORS[operator.kind]
        if operator.output in reached and operator.kind != "QUANTIZE" and record.has_int16(operator):
            tail.append((operator, record.values))
            reached.update(variables(operator))
    for operator, kind in reversed(tail):
        sources = variables(operator)
        moves = kind in (Values.ALL, Values.SOME) and not any(values[tensor].wide for tensor in sources)
        if sources and not moves and kind is not Values.PRESCRIBED and operator.output.dtype.kind == "f":
            values[operator.output] = replace(values[operator.output], wide=True)
