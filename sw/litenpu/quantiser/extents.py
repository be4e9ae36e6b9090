"""From what the samples showed to the values that each tensor is to hold."""

from collections.abc import Mapping, Set
from dataclasses import replace

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.ranges import Range, variables
from litenpu.graph import Graph, Tensor
from litenpu.quantiser.observation import Observed
from litenpu.quantiser.sensitivity import Losses
from litenpu.quantiser.structure import families, floats_of, is_function

FEW_VALUES = 4096
"""Other inputs soon take a tensor this small beyond the samples' range, and each of its values counts."""


def narrowed(graph: Graph, losses: Mapping[Tensor, Losses]) -> dict[Tensor, Range]:
    """The tensors that serve the outputs better in int8 if their rare large values saturate.

    A function's operand follows its result, a softmax's has its floor, and a state must come round unchanged.
    """
    left = {tensor for operator in filter(is_function, graph.operators) for tensor in variables(operator)}
    left.update(operator.input(0) for operator in graph.operators if operator.kind == "SOFTMAX")
    kept = {state.before for state in graph.states}
    for family in families(graph, lambda operator: OPERATORS[operator.kind].keeps_scale):
        left.update(() if kept.isdisjoint(family) else family)
    best = {tensor: own.best() for tensor, own in losses.items() if tensor not in left}
    return {tensor: own for tensor, own in best.items() if own != losses[tensor].whole}


def extents(
    graph: Graph, seen: Observed, narrow: Mapping[Tensor, Range], wide: Set[Tensor], bits: int
) -> dict[Tensor, Range]:
    values = dict(seen.ranges)
    for state in graph.states:
        whole = values[state.before] | values.get(state.after, Range())
        values[state.before] = values[state.after] = whole

    int8 = (operator for operator in graph.operators if not OPERATORS[operator.kind].has_int16(operator))
    tight = {tensor for operator in int8 for tensor in floats_of(operator)}
    for tensor, own in values.items():
        if (bits == 16 or tensor in wide) and tensor not in tight:
            headroom = 1 + min(1, FEW_VALUES / tensor.size)
            own = Range(own.low * headroom, own.high * headroom)
        values[tensor] = replace(own, wide=True) if tensor in wide else narrow.get(tensor, own)
    for operator in graph.operators:  # A float part of a 16-bit model keeps its precision.
        if operator.kind in ("QUANTIZE", "DEQUANTIZE"):
            ends = operator.input(0), operator.output
            if {tensor.dtype.name for tensor in ends} == {"float32", "int16"}:
                values |= {t: replace(values[t], wide=True) for t in floats_of(operator)}
    return values
