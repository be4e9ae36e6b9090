"""Checks the outline of a graph, and gives the other passes their means to walk and rewrite it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from litenpu.errors import InputError
from litenpu.graph import Graph, Operator, Tensor, check_operator_count, check_tensor_size


def validate(graph: Graph) -> None:
    """Refuse a graph that is past a limit, or in which a tensor has two sources."""
    check_operator_count(len(graph.operators))
    sources = [*graph.inputs, *(tensor for operator in graph.operators for tensor in operator.outputs)]
    for tensor in (*sources, *readers(graph)):
        check_tensor_size(tensor)
    computed = {tensor for tensor in sources if tensor.data is None or not tensor.size}
    if len(computed) < len(sources) or any(t.data is None and t not in computed for t in graph.outputs):
        raise InputError("The model is damaged, as a tensor has two sources or none; convert it again.")
    if not graph.inputs or not graph.outputs or min(t.size for t in (*graph.inputs, *graph.outputs)) < 1:
        raise InputError("The model's inputs or outputs are empty; convert it with a fixed input shape.")


def readers(graph: Graph) -> Counter[Tensor]:
    """How often each tensor is an operand or an output of the graph."""
    operands = (tensor for operator in graph.operators for tensor in operator.inputs if tensor)
    return Counter((*operands, *graph.outputs))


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
    """The operator behind each tensor."""

    def behind(self, operator: Operator, *kinds: str) -> Operator | None:
        """The producer of the first operand, if it is of one of these kinds."""
        producer = self.get(operator.input(0))
        return producer if producer and producer.kind in kinds else None


def rewrite(graph: Graph, rule: Callable[[Operator, Producers], Sequence[Operator] | None]) -> Graph:
    """Replace each operator by what `rule` gives for it, if anything."""
    producers, operators = Producers(), []
    for original in graph.operators:
        for operator in rule(original, producers) or [original]:
            operators.append(operator)
            producers.update(dict.fromkeys(operator.outputs, operator))
    return replace(graph, operators=tuple(operators))


def keeps_numbers(operator: Operator) -> bool:
    """Whether a value means the same in the operator's first operand and in its output."""
    source, result = operator.input(0), operator.output
    return (source.dtype, source.scale, source.zero_point) == (result.dtype, result.scale, result.zero_point)
