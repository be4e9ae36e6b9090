"""Chooses the tensors that get 16 bits: those that cost the outputs most for the fewest cycles."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass

from litenpu.compiler import timing
from litenpu.compiler.operators import OPERATORS
from litenpu.formats.boards import Board
from litenpu.graph import Graph, Operator, Tensor
from litenpu.quantiser.structure import families, floats_of, is_function

MOST_CYCLES = 2
"""A widened model may take so many times the cycles of the int8 one."""

_TRIALS = 3
_MOST_TRIALS = 6


@dataclass(frozen=True)
class _Choice:
    """Tensors that are widened together, the operators that then run in 16 bits, and the loss that goes."""

    tensors: frozenset[Tensor]
    operators: frozenset[Operator]
    loss: float


def widen(
    graph: Graph,
    losses: Mapping[Tensor, float],
    enough: float,
    board: Board,
    cycles: Callable[[Set[Tensor]], float],
) -> frozenset[Tensor]:
    """The tensors to widen, so that the loss of the others is down to `enough`, if the cycles allow it.

    `cycles` compiles the model, so it is asked only a few times, and corrects a rough price of each operator.
    """
    prices = {operator: _price(operator, board) for operator in graph.operators}
    choices = sorted(
        _choices(graph, losses), key=lambda each: -each.loss / sum(map(prices.__getitem__, each.operators))
    )

    def within(budget: float) -> tuple[frozenset[Tensor], float, float]:
        tensors, operators, spent = set[Tensor](), set[Operator](), 0.0
        left = sum(choice.loss for choice in choices)
        for choice in choices:
            price = sum(prices[operator] for operator in choice.operators - operators)
            if left > enough and spent + price <= budget:
                tensors |= choice.tensors
                operators |= choice.operators
                spent, left = spent + price, left - choice.loss
        return frozenset(tensors), spent, left

    narrow = cycles(frozenset())
    budget = room = 0.95 * (MOST_CYCLES - 1) * narrow
    fitting: dict[frozenset[Tensor], float] = {}
    for trial in range(1, _MOST_TRIALS + 1):
        tensors, spent, left = within(budget)
        if not tensors or tensors in fitting:
            break
        extra = cycles(tensors) - narrow
        if extra <= (MOST_CYCLES - 1) * narrow:
            fitting[tensors] = left
            if left <= enough or extra > 0.85 * room:
                break
        if fitting and trial >= _TRIALS:
            break
        budget = spent * room / min(max(extra, room / 4), 4 * room) * (0.97 if trial < _TRIALS else 0.8)
    return min(fitting, key=fitting.__getitem__, default=frozenset())


def _choices(graph: Graph, losses: Mapping[Tensor, float]) -> list[_Choice]:
    """A function's result is as coarse as its operand, so they go together, as do values that only move."""
    users = defaultdict(set)
    for operator in graph.operators:
        for tensor in floats_of(operator):
            users[tensor].add(operator)
    moved = {t for each in graph.operators if OPERATORS[each.kind].keeps_scale for t in each.outputs}
    choices = []
    for family in families(graph, lambda each: OPERATORS[each.kind].keeps_scale or is_function(each)):
        operators = frozenset(operator for tensor in family for operator in users[tensor])
        able = (t for t in family if all(OPERATORS[each.kind].has_int16(each) for each in users[t]))
        if operators and (loss := sum(losses.get(tensor, 0) for tensor in able if tensor not in moved)):
            choices.append(_Choice(frozenset(family), operators, loss))
    return choices


def _price(operator: Operator, board: Board) -> float:
    """Roughly the cycles that 16 bits add: the steps and the weights again, and more bytes through DRAM."""
    record, config, size = OPERATORS[operator.kind], board.config, operator.output.size
    if operator.kind == "RESHAPE":
        return 1
    cycles = sum(t.size for t in floats_of(operator)) / timing.bandwidth(board)
    if record.is_weighted:
        weights = operator.input(1)
        products = size * weights.size / weights.shape[record.channel_axis]
        width = config.cols / 2 if operator.kind == "DEPTHWISE_CONV_2D" else config.macs
        return cycles + products / width + weights.size / timing.bandwidth(board)
    return cycles + size * (1 if is_function(operator) else 1 / config.lanes)
