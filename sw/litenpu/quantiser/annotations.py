"""Quantises a float graph whose model gave the quantisation of its tensors, as QDQ models do."""

import functools
import itertools
from collections.abc import Mapping

import numpy as np

from litenpu.compiler.passes.structure import readers
from litenpu.graph import Graph, Operator, Quantisation, Tensor
from litenpu.quantiser.floats import Array, compute
from litenpu.quantiser.folding import fold
from litenpu.quantiser.integers import Range, to_integers
from litenpu.quantiser.kinds import JOINING, KEEPING, WEIGHTED

_TRANSPARENT = ("RESHAPE", "TRANSPOSE", "PAD", "MAX_POOL_2D")
"""Rounding and clamping before these operators is the same as after them."""


def quantise_annotated(graph: Graph, given: Mapping[Tensor, Quantisation]) -> Graph:
    """The integer graph. If an input or a weighted sum has no given range, the graph stays float."""
    folded = fold(graph, given)
    ranges = {tensor: _span(quantisation) for tensor, quantisation in given.items()}
    uses = readers(folded)
    for operator in reversed(folded.operators):
        source = operator.input(0)
        if operator.kind in _TRANSPARENT and operator.output in ranges and uses[source] == 1:
            ranges.setdefault(source, ranges[operator.output])
    needed = [
        *folded.inputs,
        *(operator.output for operator in folded.operators if operator.kind in WEIGHTED),
    ]
    if not all(tensor in ranges for tensor in needed):
        return graph
    for operator in folded.operators:
        if operator.output not in ranges:
            ranges[operator.output] = _implied(operator, ranges)
    return to_integers(folded, ranges, 8)[0]


def _span(quantisation: Quantisation) -> Range:
    low, high = ((end - quantisation.zero_point) * quantisation.scale for end in (-128, 127))
    return Range(low, high, quantisation)


def _implied(operator: Operator, ranges: Mapping[Tensor, Range]) -> Range:
    """The range that an operator without weights can give, from its inputs' ends and a sweep between them."""

    def trials(tensor: Tensor) -> list[Array]:
        if tensor.data is not None:
            return [tensor.data]
        low, high = ranges[tensor].low, ranges[tensor].high
        fills = (np.full(tensor.size, low), np.full(tensor.size, high), np.linspace(low, high, tensor.size))
        return [fill.reshape(tensor.shape) for fill in fills]

    choices = [trials(tensor) for tensor in operator.inputs if tensor]
    if operator.kind in JOINING | KEEPING:
        arrays = itertools.chain.from_iterable(choices if operator.kind in JOINING else choices[:1])
    else:
        arrays = itertools.chain.from_iterable(
            compute(operator, each) for each in itertools.product(*choices)
        )
    return functools.reduce(Range.__or__, map(Range.of, arrays))
