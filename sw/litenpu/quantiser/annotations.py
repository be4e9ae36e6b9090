"""Quantises a float graph that states its own quantisation, as QDQ models do.

A QUANTIZE whose float output has a quantisation rounds and saturates to it. Every other range is a bound that
follows from those.
"""

import itertools
import math
from dataclasses import replace

import numpy as np

from litenpu.compiler.passes.structure import prune
from litenpu.graph import Graph, Operator, Tensor
from litenpu.quantiser.floats import compute
from litenpu.quantiser.folding import fold
from litenpu.quantiser.integers import to_integers
from litenpu.quantiser.kinds import CLAMPS, JOINING, KEEPING, has_int16, variables
from litenpu.quantiser.needs import plan
from litenpu.quantiser.ranges import UNBOUNDED, Range, Ranges

_ARITHMETIC = ("ADD", "SUB", "MUL")
_CURVES = ("NEG", "LEAKY_RELU", "PRELU", "TANH", "LOGISTIC", "HARD_SWISH")
_SUMS = ("AVERAGE_POOL_2D", "MEAN", "SUM")
_HARD_SWISH_DIP = -1.5
_MOST_WIDE_CLASSES = 512
"""The 16-bit softmax gives every class at least 1/32768, and with more classes that adds up."""


def quantise_annotated(graph: Graph) -> Graph:
    """The integer graph. If the model leaves open a range that is needed, the graph stays float."""
    graph = prune(graph)
    values = dict.fromkeys(graph.inputs, UNBOUNDED)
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
    return to_integers(planned, ranges, 8)[0]


def _bound(operator: Operator, values: Ranges) -> Range:
    """A range that the result cannot leave. It is wide unless it is as tight as the stated ranges."""
    kind, sources = operator.kind, [values[tensor] for tensor in variables(operator)]
    if kind == "QUANTIZE" and operator.output.quantisation:
        return Range.stated(operator.output.quantisation)
    if operator.output.dtype.kind != "f":
        return Range()
    is_loose = any(source.wide for source in sources)
    loosens = kind == "SUM" or (kind == "MUL" and all(each and each.data is None for each in operator.inputs))
    # Even 16 bits would not make up for that.
    if not all(math.isfinite(each.span) for each in sources) or (
        is_loose and (loosens or not has_int16(operator))
    ):
        return UNBOUNDED
    if kind == "SOFTMAX":
        return Range(0, 1, wide=operator.output.shape[-1] <= _MOST_WIDE_CLASSES)
    if kind == "LOG_SOFTMAX":
        return Range(-sources[0].span - math.log(operator.output.shape[-1]), 0, wide=True)
    if kind not in (*KEEPING, *JOINING, *CLAMPS, *_ARITHMETIC, *_CURVES, *_SUMS):
        return UNBOUNDED
    bound = _extremes(operator, values)
    maps = [tensor for tensor in operator.inputs if tensor and tensor.dtype.kind == "f"]
    mixes = loosens or kind in _SUMS or sum(tensor.data is None or tensor.size > 1 for tensor in maps) > 1
    shifts = kind in ("ADD", "SUB") and bound.span > 2 * sources[0].span
    return replace(bound, wide=is_loose or mixes or shifts)


def _widen_tails(graph: Graph, values: dict[Tensor, Range]) -> None:
    """The model does not round what follows its last QUANTIZE, so that gets 16 bits unless it only moves."""
    tail, reached = [], set(graph.outputs)
    for operator in reversed(graph.operators):
        if operator.output in reached and operator.kind != "QUANTIZE" and has_int16(operator):
            tail.append(operator)
            reached.update(variables(operator))
    for operator in reversed(tail):
        moves = operator.kind in KEEPING and not any(values[tensor].wide for tensor in variables(operator))
        if not moves and operator.kind not in ("SOFTMAX", "ARG_MAX") and variables(operator):
            values[operator.output] = replace(values[operator.output], wide=True)


def _extremes(operator: Operator, values: Ranges) -> Range:
    """For an operator that is monotonic in each operand on both sides of 0, but for hard-swish's dip."""

    def turns(tensor: Tensor) -> list[float]:
        if tensor.data is not None:
            return [0]
        low, high = values[tensor].low, values[tensor].high
        return [low, high, max(low, _HARD_SWISH_DIP) if operator.kind == "HARD_SWISH" else 0]

    tensors = [tensor for tensor in operator.inputs if tensor]
    choices = [turns(tensor) for tensor in tensors]
    if operator.kind in JOINING:
        corners = [tuple(each[end % len(each)] for each in choices) for end in (0, 1)]
    else:
        corners = list(itertools.product(*choices))
    bound = Range()
    for corner in corners:
        operands = [
            np.full(tensor.shape, fill, np.float32) if tensor.data is None else tensor.data
            for tensor, fill in zip(tensors, corner, strict=True)
        ]
        for result in compute(operator, operands):
            bound |= Range.of(result)
    return bound
