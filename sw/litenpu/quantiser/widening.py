"""Chooses the tensors that get 16 bits: those that cost the outputs most for the fewest cycles."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from litenpu.compiler import timing
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.ranges import variables
from litenpu.compiler.planning.steps import step_elements
from litenpu.formats.boards import Board
from litenpu.graph import Graph, Operator, Tensor
from litenpu.quantiser.structure import changes_width, families, floats_of, is_function

MOST_CYCLES = 2
"""A widened model may take so many times the cycles of the int8 one."""

_TRIALS = 4
_FEW_VALUES = 2500
"""In a tensor this small, the inputs that go beyond its range cost about as much as rounding does."""


@dataclass(frozen=True)
class _Choice:
    """Tensors that are widened together, the loss that goes, and the cycles of each thing that this slows."""

    tensors: frozenset[Tensor]
    loss: float
    prices: Mapping[Operator | Tensor, float]


def widen(
    graph: Graph,
    losses: Mapping[Tensor, float],
    enough: float,
    board: Board,
    narrow: int,
    cycles: Callable[[Set[Tensor]], float],
) -> frozenset[Tensor] | None:
    """The tensors to widen, until the others' loss is down to `enough`, or None if no choice is fast enough.

    `narrow` are the cycles of int8. `cycles` compiles the model, so rough prices choose and it only confirms.
    """
    choices = sorted(_choices(graph, losses, board), key=lambda each: -each.loss / sum(each.prices.values()))
    extra = (MOST_CYCLES - 1) * narrow
    budget = room = 0.75 * extra
    for _ in range(_TRIALS):
        tensors, spent = _within(choices, budget, enough)
        if (taken := cycles(tensors)) <= narrow + 0.92 * extra:  # The estimate may be 4% low.
            return tensors
        budget = spent * max(room / (taken - narrow), 1 / 4)
    return None


def _within(choices: Sequence[_Choice], budget: float, enough: float) -> tuple[frozenset[Tensor], float]:
    tensors, paid = frozenset[Tensor](), set[Operator | Tensor]()
    spent, left = 0.0, sum(choice.loss for choice in choices)
    for choice in choices:
        price = sum(own for each, own in choice.prices.items() if each not in paid)
        if left > enough and spent + price <= budget:
            paid.update(choice.prices)
            tensors, spent, left = tensors | choice.tensors, spent + price, left - choice.loss
    return tensors, spent


def _choices(graph: Graph, losses: Mapping[Tensor, float], board: Board) -> Iterator[_Choice]:
    """A function's result is as coarse as its operand, so they go together, as do values that only move."""
    slowed = defaultdict(set)
    for operator in graph.operators:
        for tensor in variables(operator) if changes_width(OPERATORS[operator.kind]) else floats_of(operator):
            slowed[tensor].add(operator)
    moved = {t for each in graph.operators if OPERATORS[each.kind].keeps_scale for t in each.outputs}
    for family in families(graph, lambda each: OPERATORS[each.kind].keeps_scale or is_function(each)):
        able = (t for t in family if all(OPERATORS[each.kind].has_int16(each) for each in slowed[t]))
        if loss := sum(losses.get(t, 0) * (1 + _FEW_VALUES / t.size) for t in able if t not in moved):
            prices: dict[Operator | Tensor, float] = {o: _price(o, board) for t in family for o in slowed[t]}
            prices |= {tensor: _traffic(tensor, board) for tensor in family if tensor not in moved}
            yield _Choice(frozenset(family), loss, prices)


def _traffic(tensor: Tensor, board: Board) -> float:
    """Roughly the cycles that its further bytes cost. A large map is likely to go through DRAM."""
    return (1.5 if 2 * tensor.size > board.config.map_bytes else 0.5) * tensor.size / timing.bandwidth(board)


def _price(operator: Operator, board: Board) -> float:
    """Roughly the cycles that operands of 16 bits add."""
    record, size = OPERATORS[operator.kind], max(tensor.size for tensor in floats_of(operator))
    if record.is_weighted:
        return _weighted_cycles(operator, board, 2) - _weighted_cycles(operator, board, 1)
    if operator.kind in ("RESHAPE", "CONCATENATION"):
        return 0
    if operator.kind == "BATCH_MATMUL":
        return 3 * operator.output.size * operator.input(0).shape[-1] / board.config.macs + size
    return size * (1 if is_function(operator) or operator.kind == "MUL" else 1 / board.config.lanes)


def _weighted_cycles(operator: Operator, board: Board, itemsize: int) -> float:
    """The array, the lanes or the loading of weights sets the pace. A step takes one byte of each value."""
    config, weights, channels = board.config, operator.input(1), operator.output.shape[-1]
    is_depthwise = operator.kind == "DEPTHWISE_CONV_2D"
    taken = step_elements(config, itemsize, is_depthwise)
    if is_depthwise:
        words = math.ceil(channels / taken) * weights.shape[1] * math.ceil(weights.shape[2] / 3)
        words *= operator.options["stride_w"]
    else:
        words = math.ceil(channels / config.cols) * math.ceil(weights.size / channels / taken)
    loading = 0 if is_depthwise else words * config.macs / timing.bandwidth(board)
    pixels = operator.output.size / channels
    return max(pixels * words * itemsize, operator.output.size / config.lanes, loading)
