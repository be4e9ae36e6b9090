"""Products of matrices."""

from typing import Any

import numpy as np

from litenpu.compiler.building.arrays import Array as Matrices
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.matrices import is_in_rows, multiply_matrices, turned
from litenpu.compiler.building.scales import output_scale
from litenpu.compiler.operators import ranges
from litenpu.compiler.operators.arithmetic import broadcast_shape
from litenpu.compiler.operators.form import FLAG, Operand, Shape, numbers, or_stored
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import Record
from litenpu.compiler.rules import expect
from litenpu.formats.commands import ACCUMULATOR_BITS
from litenpu.graph import MAX_RANK, Operator

_MATRICES = Operand("map", range(2, MAX_RANK + 1))
_LONGEST_WIDE_SUM = 1 << ACCUMULATOR_BITS - 31


def _depth(operator: Operator) -> int:
    return operator.input(0).shape[-2 if operator.options.get("adj_x") else -1]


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


def _operand(operator: Operator, builder: Builder, position: int) -> Matrices:
    """The matrices as they are multiplied. Those that a TRANSPOSE made are read where it reads them."""
    tensor = operator.input(position)
    choices = [builder.array(tensor)]
    if (other := builder.producers.get(tensor)) and other.kind == "TRANSPOSE":
        order = [axis % len(tensor.shape) for axis in numbers(other, 1)]
        choices.insert(0, builder.array(other.input(0)).transpose(order))
    array = next(each for each in choices if is_in_rows(each) or is_in_rows(turned(each)))
    return turned(array) if operator.options[("adj_x", "adj_y")[position]] else array


def _in_rows(builder: Builder, matrices: Matrices) -> Matrices:
    if is_in_rows(matrices):
        return matrices
    copied = builder.temporary(matrices.itemsize, matrices.shape)
    builder.copy(matrices, copied)
    return copied


def batch_matmul(operator: Operator, builder: Builder) -> None:
    first, second, output = operator.input(0), operator.input(1), operator.output
    left, right = (_operand(operator, builder, position) for position in (0, 1))
    rows, _, columns = _sizes(operator)
    result, zero_points = (
        builder.array(output, (*_batches(operator), rows, columns)),
        (first.zero_point, second.zero_point),
    )
    if rows == 1 < columns and second.data is None:  # The smaller operand should be the weights.
        left, right, result, zero_points = turned(right), turned(left), turned(result), zero_points[::-1]
    scale = output_scale(output, first.scale * second.scale / output.scale, 0, wide=output.dtype == np.int16)
    multiply_matrices(builder, _in_rows(builder, left), right, result, scale, zero_points)


def _finest(operator: Operator, steps: int) -> float:
    return operator.input(0).scale * operator.input(1).scale * _depth(operator) * steps**2 / 2**29


RECORDS = {
    "BATCH_MATMUL": Record(
        operands=(_MATRICES, _MATRICES),
        options={"adj_x": FLAG, "adj_y": FLAG, "asymmetric_quantize_inputs": FLAG},
        shape=lambda operator: or_stored(operator, (*_batches(operator), *_sizes(operator)[::2])),
        compute=_multiply,
        bound=ranges.compounding,
        finest=_finest,
        fits_int16=lambda operator: _depth(operator) < _LONGEST_WIDE_SUM,
        lower=batch_matmul,
        note="Either operand may be a constant, and batches are broadcast. "
        f"An int16 sum of two maps must have fewer than {_LONGEST_WIDE_SUM} products.",
    )
}
