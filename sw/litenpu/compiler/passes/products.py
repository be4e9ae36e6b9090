"""Converters unfold a product of two activations into FULLY_CONNECTED layers, whose weights are a map."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from litenpu.compiler.building.scales import activation_of
from litenpu.compiler.operators.validation import sound_record
from litenpu.graph import Graph, Operator


def restore_products(graph: Graph) -> Graph:
    return replace(graph, operators=tuple(new for old in graph.operators for new in _restore(old)))


def _restore(operator: Operator) -> Iterator[Operator]:
    if not _is_product(operator):
        yield operator
        return
    source, weights, output = operator.input(0), operator.input(1), operator.output
    depth, activation = weights.shape[1], activation_of(operator)
    rows = replace(source, name=f"{output.name}/rows", shape=(source.size // depth, depth), data=None)
    product = output if activation in ("NONE", "TANH") else replace(output, name=f"{output.name}/product")
    yield Operator("RESHAPE", (source,), (rows,), {}, operator.index)
    yield Operator("BATCH_MATMUL", (rows, weights), (product,), {"adj_y": True}, operator.index)
    if product is not output:
        yield Operator(activation, (product,), (output,), {}, operator.index)


def _is_product(operator: Operator) -> bool:
    """Whether it would be valid with constant weights, and has no bias to speak of."""
    weights, bias = operator.optional(1), operator.optional(2)
    if operator.kind != "FULLY_CONNECTED" or not weights or weights.data is not None:
        return False
    frozen = replace(weights, data=np.broadcast_to(np.zeros((), weights.dtype), weights.shape))
    return bool(
        sound_record(operator.with_tensors({weights: frozen}))
        and not (bias and bias.values.any())
        and operator.options.get("weights_format", "DEFAULT") == "DEFAULT"
    )
