"""Any function of one integer tensor, given by its results."""

import numpy as np

from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.tables import look_up
from litenpu.compiler.operators.form import MAP, Operand, Shape
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import Record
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


def _compute(operator: Operator, reals: Array, _: Array) -> Array:
    source, table, output = operator.input(0), operator.input(1), operator.output
    places = np.rint(reals / source.scale).astype(int) + source.zero_point + table.size // 2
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
    )
}
