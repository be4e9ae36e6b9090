"""Quantises a float graph whose model gave the quantisation of its tensors, as QDQ models do."""

import functools
import itertools
from collections.abc import Mapping

import numpy as np

from litenpu.compiler.passes.structure import prune, readers
from litenpu.graph import Graph, Operator, Quantisation, Tensor
from litenpu.quantiser.floats import Array, compute
from litenpu.quantiser.folding import as_affine, fold
from litenpu.quantiser.integers import Range, to_integers
from litenpu.quantiser.kinds import JOINING, KEEPING, WEIGHTED

_TRANSPARENT = ("RESHAPE", "TRANSPOSE", "PAD", "MAX_POOL_2D", "RELU", "RELU6")
"""Rounding and clamping before these operators is the same as after them."""


def quantise_annotated(graph: Graph, given: Mapping[Tensor, Quantisation]) -> Graph:
    """The integer graph. If an input or a weighted sum has no given range, the graph stays float."""
    ranges = {tensor: _span(quantisation) for tensor, quantisation in given.items()}
    graph = prune(graph)
    _carry_back(graph, ranges)
    needed = [*graph.inputs, *(operator.output for operator in graph.operators if operator.kind in WEIGHTED)]
    if not all(tensor in ranges for tensor in needed):
        return graph
    for operator in graph.operators:
        if operator.output not in ranges:
            ranges[operator.output] = _implied(operator, ranges)
    return to_integers(fold(graph, given), ranges, 8)[0]


def _carry_back(graph: Graph, ranges: dict[Tensor, Range]) -> None:
    """Give a tensor the range that matters to its only reader, such as an input that is first normalised."""
    uses = readers(graph)
    for operator in reversed(graph.operators):
        known, affine = ranges.get(operator.output), as_affine(operator)
        if known and operator.kind in _TRANSPARENT and uses[operator.input(0)] == 1:
            ranges.setdefault(operator.input(0), known)
        elif known and affine and uses[affine[0]] == 1 and affine[1].all():
            source, factors, offsets = affine
            ranges.setdefault(source, Range.of((np.array([[known.low], [known.high]]) - offsets) / factors))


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
