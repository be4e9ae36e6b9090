"""Computes a graph's operators in floating point, with numpy."""

from collections.abc import Sequence

import numpy as np

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.ranges import Array
from litenpu.graph import Graph, Operator, Tensor


def evaluate(graph: Graph, inputs: Sequence[Array]) -> dict[Tensor, Array]:
    """The value of every tensor that is not a constant."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    for operator in graph.operators:
        operands = [values.get(tensor, tensor.data) if tensor else None for tensor in operator.inputs]
        values.update(zip(operator.outputs, compute(operator, operands), strict=True))
    return values


def compute(operator: Operator, operands: Sequence[Array | None]) -> list[Array]:
    """The operator's outputs."""
    record = OPERATORS[operator.kind]
    return [np.asarray(array, np.float32) for array in record.apply(record.complete(operator), operands)]
