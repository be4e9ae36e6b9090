"""Any function of one integer tensor, given by its results, and the division by such a function."""

from dataclasses import replace

import numpy as np

from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.tables import look_up
from litenpu.compiler.operators.arithmetic import BINARY, broadcast_shape
from litenpu.compiler.operators.division import divide_by_table
from litenpu.compiler.operators.form import MAP, Operand, Shape
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import INT8, Record
from litenpu.compiler.rules import expect
from litenpu.formats.fixed_point import Integers, integers
from litenpu.graph import Operator, Tensor


def levels(tensor: Tensor) -> Integers:
    """Every value of an 8- or 16-bit tensor, from the lowest up."""
    limits = np.iinfo(tensor.dtype)
    return np.arange(limits.min, limits.max + 1)


def _shape(operator: Operator) -> Shape:
    source, table = operator.input(0), operator.input(1)
    is_whole = source.dtype.kind == "i" and table.size == 256**source.dtype.itemsize
    expect(is_whole and table.dtype == operator.output.dtype, "its table does not suit its tensors")
    return source.shape


def _quotient_shape(operator: Operator) -> Shape:
    table = operator.input(2).values
    expect(table.size == 256 and not np.isnan(table).any(), "its table does not suit its tensors")
    return broadcast_shape(operator.input(0).shape, operator.input(1).shape)


def _places(source: Tensor, reals: Array) -> Integers:
    """In a table for the source's `levels`."""
    return integers(np.rint(reals / source.scale)) + source.zero_point - np.iinfo(source.dtype).min


def _compute(operator: Operator, reals: Array, _: Array) -> Array:
    table, output, places = operator.input(1), operator.output, _places(operator.input(0), reals)
    return np.asarray((table.values.take(places, mode="clip") - float(output.zero_point)) * output.scale)


def _lower(operator: Operator, builder: Builder) -> None:
    table = operator.input(1).values
    look_up(builder, integers(np.roll(table, len(table) // 2)), operator.input(0), operator.output)


RECORDS = {
    "TABLE": Record(
        operands=(MAP, Operand("value", [1])),
        shape=_shape,
        converts=True,
        compute=_compute,
        types=("int8", "int16"),
        lower=_lower,
        note="Not a TFLite operator: a [float function of one tensor](float-parts.md) becomes this.",
    ),
    "DIV_BY_TABLE": replace(
        BINARY,
        operands=(MAP, MAP, Operand("value", [1], kinds="f")),
        shape=_quotient_shape,
        compute=lambda op, top, bottom, table: top / table.take(_places(op.input(1), bottom), mode="clip"),
        elementwise=False,
        types=INT8,
        lower=divide_by_table,
        note="Not a TFLite operator: a [float DIV](float-parts.md) of two int8 tensors becomes this.",
    ),
}
