"""The passes' means to walk and rewrite a graph."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from litenpu.compiler.operators.validation import sound_record
from litenpu.graph import BOOKKEEPING, Graph, Operator, Tensor


def prune(graph: Graph) -> Graph:
    """Drop the operators and states that no output needs, at this step or a later one.

    An operator with no result stays, to be refused, unless it is only bookkeeping.
    """
    acting = {each for each in graph.operators if not each.outputs and each.kind not in BOOKKEEPING}
    behind: dict[Tensor | None, list[Tensor | None]] = defaultdict(list)
    for operator in graph.operators:
        for tensor in operator.outputs:
            behind[tensor] += operator.inputs
    for state in graph.states:
        behind[state.before].append(state.after)
    needed = set[Tensor | None]()
    waiting = [*graph.outputs, *(tensor for operator in acting for tensor in operator.inputs)]
    while waiting:
        needed.add(wanted := waiting.pop())
        waiting += behind.pop(wanted, ())
    operators = tuple(each for each in graph.operators if each in acting or needed.intersection(each.outputs))
    return replace(graph, operators=operators, states=tuple(s for s in graph.states if s.before in needed))


class Producers(dict[Tensor, Operator]):
    """The valid operator behind each tensor."""

    def behind(self, operator: Operator, *kinds: str) -> Operator | None:
        """The producer of the first operand, if it is of one of these kinds."""
        producer = self.get(operator.input(0))
        return producer if producer and producer.kind in kinds else None


def rewrite(graph: Graph, rule: Callable[[Operator, Producers], Sequence[Operator] | None]) -> Graph:
    """Replace each valid operator by what `rule` gives for it, if anything. `rule` sees no other."""
    producers, operators = Producers(), []
    for original in graph.operators:
        for operator in (sound_record(original) and rule(original, producers)) or [original]:
            operators.append(operator)
            if sound_record(operator):
                producers.update(dict.fromkeys(operator.outputs, operator))
    return replace(graph, operators=tuple(operators))
