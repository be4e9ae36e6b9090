"""Negation as converters write it, and the windowed minimum that users write as -max_pool(-x)."""

from dataclasses import replace

from litenpu.compiler.passes.structure import Producers, keeps_numbers, readers, rewrite
from litenpu.graph import Graph, Operator, Tensor


def quantise_negations(graph: Graph) -> Graph:
    """Make one integer NEG of DEQUANTIZE, a float NEG and QUANTIZE."""

    def merge(operator: Operator, producers: Producers) -> list[Operator] | None:
        negation = producers.behind(operator, "NEG") if operator.kind == "QUANTIZE" else None
        source = negation and producers.behind(negation, "DEQUANTIZE")
        if negation is None or source is None:
            return None
        return [replace(negation, inputs=source.inputs, outputs=operator.outputs)]

    return rewrite(graph, merge)


def find_min_pools(graph: Graph) -> Graph:
    """The maximum of a falling function is that function of the minimum, so the two swap places."""
    uses = readers(graph)

    def swap(pool: Operator, producers: Producers) -> list[Operator] | None:
        if pool.kind != "MAX_POOL_2D" or pool.options.get("fused_activation_function", "NONE") != "NONE":
            return None
        negation = producers.behind(pool, "NEG", "MUL", "SUB")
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
    """x, if the operator is -x, c - x, or x times a negative c, for one constant c."""
    if operator.kind == "NEG":
        return operator.input(0)
    constant, source = operator.input(0), operator.input(1)
    if operator.kind == "MUL" and constant.data is None:
        constant, source = source, constant
    if constant.data is None or constant.size != 1 or source.data is not None:
        return None
    return source if operator.kind == "SUB" or constant.data.item() < constant.zero_point else None
