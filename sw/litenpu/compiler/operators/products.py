"""Products of matrices."""

from typing import Any

import numpy as np

from litenpu.compiler.operators import ranges
from litenpu.compiler.operators.arithmetic import broadcast_shape
from litenpu.compiler.operators.form import FLAG, Operand, Shape, or_stored
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import Record
from litenpu.compiler.rules import expect
from litenpu.graph import MAX_RANK, Operator

_MATRICES = Operand("map", range(2, MAX_RANK + 1))


def _sizes(operator: Operator) -> tuple[int, int, int]:
    """The rows of the result, the length of a sum, and the columns of the result."""
    left, right = operator.input(0).shape, operator.input(1).shape
    rows, depth = left[-2:][:: -1 if operator.options["adj_x"] else 1]
    other, columns = right[-2:][:: -1 if operator.options["adj_y"] else 1]
    expect(depth == other, f"matrices of shapes {left} and {right} do not fit")
    return rows, depth, columns


def _batches(operator: Operator) -> Shape:
    return broadcast_shape(operator.input(0).shape[:-2], operator.input(1).shape[:-2])


def _multiply(operator: Operator, left: Array, right: Array) -> Any:
    left = left.swapaxes(-1, -2) if operator.options.get("adj_x") else left
    return np.matmul(left, right.swapaxes(-1, -2) if operator.options.get("adj_y") else right)


def _finest(operator: Operator, steps: int) -> float:
    depth = operator.input(0).shape[-2 if operator.options.get("adj_x") else -1]
    return operator.input(0).scale * operator.input(1).scale * depth * steps**2 / 2**29


RECORDS = {
    "BATCH_MATMUL": Record(
        operands=(_MATRICES, _MATRICES),
        options={"adj_x": FLAG, "adj_y": FLAG, "asymmetric_quantize_inputs": FLAG},
        shape=lambda operator: or_stored(operator, (*_batches(operator), *_sizes(operator)[::2])),
        compute=_multiply,
        bound=ranges.compounding,
        finest=_finest,
    )
}
