"""The passes' means to walk and rewrite a graph."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from litenpu.compiler.operators.validation import sound_record
from litenpu.graph import Graph, Operator, Tensor


def prune(graph: Graph) -> Graph:
    """Drop the operators whose results nothing needs. One with no result acts on state, and stays."""
    needed: set[Tensor | None] = set(graph.outputs)
    kept = []
    for operator in reversed(graph.operators):
        if not operator.outputs or needed.intersection(operator.outputs):
            kept.append(operator)
            needed.update(operator.inputs)
    return replace(graph, operators=tuple(reversed(kept)))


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
