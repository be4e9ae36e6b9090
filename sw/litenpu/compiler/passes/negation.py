"""The windowed minimum that users write as -max_pool(-x)."""

from dataclasses import replace

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.record import keeps_numbers
from litenpu.compiler.passes.structure import Producers, rewrite
from litenpu.graph import Graph, Operator, Tensor


def find_min_pools(graph: Graph) -> Graph:
    """The maximum of a falling function is that function of the minimum, so the two swap places."""
    uses = graph.readers()

    def swap(pool: Operator, producers: Producers) -> list[Operator] | None:
        if pool.kind != "MAX_POOL_2D" or pool.options["fused_activation_function"] != "NONE":
            return None
        negation = producers.get(pool.input(0))
        source = _negated(negation) if negation else None
        if negation is None or source is None or uses[negation.output] > 1 or not keeps_numbers(pool):
            return None
        minimum = replace(source, name=f"{pool.output.name}/minimum", shape=pool.output.shape)
        operands = tuple(minimum if tensor is source else tensor for tensor in negation.inputs)
        return [
            replace(pool, kind="MIN_POOL_2D", inputs=(source,), outputs=(minimum,)),
            replace(negation, inputs=operands, outputs=pool.outputs),
        ]

    return rewrite(graph, swap)


def _negated(operator: Operator) -> Tensor | None:
    """x, if the operator is -x, a falling table, or c - x or x times a negative c for one constant c."""
    if operator.kind == "NEG":
        return operator.input(0)
    if operator.kind == "TABLE":
        table = operator.input(1).values
        return operator.input(0) if (table[1:] <= table[:-1]).all() else None
    affine = OPERATORS[operator.kind].affine(operator)
    is_falling = affine and affine[0].shape == operator.output.shape and affine[1].size == 1 and affine[1] < 0
    return affine[0] if affine and is_falling else None
