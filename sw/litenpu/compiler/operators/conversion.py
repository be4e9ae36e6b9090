"""QUANTIZE and DEQUANTIZE: between integer types in the core, and to and from floats on the host."""

from typing import Any

import numpy as np

from litenpu.compiler.building import scales, tables
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.operators.form import Shape
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import Record
from litenpu.compiler.rules import Rule, expect
from litenpu.formats.commands import Rounding
from litenpu.formats.fixed_point import scale_twice
from litenpu.graph import Operator, Tensor

AT_THE_EDGE = Rule(
    "a float tensor must be an input that only this operator reads, or an output that nothing reads",
    "replace the float operators beside it with int8 ones, or cut the model before them",
)
_PAIRS = {
    *(("float32", result) for result in ("int8", "uint8", "int16")),
    *((source, result) for source in ("int8", "uint8") for result in ("int8", "uint8")),
    *((source, result) for source in ("int8", "int16") for result in ("int8", "int16", "int32")),
}
KNOWN_TYPES = Rule(
    "it must give int8, uint8 or int16, or int32 from int8 or int16, and not go between uint8 and int16",
    "convert the model with int8, int16 or float inputs and outputs",
    lambda operator: (operator.input(0).dtype.name, operator.output.dtype.name) in _PAIRS,
)


def _round(operator: Operator, values: Array) -> Any:
    """A QUANTIZE to floats is a QDQ model's. The rounding of one to integers is left to the caller."""
    output = operator.output
    if output.dtype.kind != "f" or output.quantisation is None:
        return values
    scale, zero_point = np.float32(output.scale), output.zero_point
    return np.rint(values / scale).clip(-128 - zero_point, 127 - zero_point) * scale


def _quantised_shape(operator: Operator) -> Shape:
    scales.QUANTISED.require(operator.output.quantisation is None or scales.has_one_scale(operator.output))
    return operator.input(0).shape


def quantize(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    scales.QUANTISED.require(scales.has_one_scale(output))
    gain = source.scale / output.scale
    if source.dtype == np.float32:
        AT_THE_EDGE.require(source in builder.graph.inputs and builder.readers[source] == 1)
        builder.inner[source] = output
    elif source.dtype.itemsize == 1 and output.dtype != np.int16:
        levels = scales.amplify(tables.every_value(source) - source.zero_point, gain) + output.zero_point
        tables.look_up(builder, scales.saturate(levels, output), source, output)
    elif output.dtype == np.int32:
        _to_int32(builder, source, output)
    else:
        builder.apply(scales.output_scale(output, gain, -source.zero_point), source, output)


def _to_int32(builder: Builder, source: Tensor, output: Tensor) -> None:
    """The lanes give 16 bits. So the gain's fraction is applied first, and then each half is worked out."""
    multiplier, shift = map(int, scales.fixed_gain(source.scale / output.scale))
    whole, fraction = divmod(multiplier, 1 << shift)
    bounds, zero = scales.limits(2), source.zero_point
    scales.MODERATE_GAIN.require(whole < 1 << 14 and abs(output.zero_point) < 1 << 30)
    centre = int(scale_twice(bounds[0] - zero, fraction, shift)) - bounds[0]
    values, results = tables.column(builder, source), tables.column(builder, output)
    scale = scales.make_scale(-zero, fraction, shift, Rounding.TWICE, bounds, -centre)
    terms = [(builder.combine([(values, 1)], scale), 1), (values, whole)]
    bias = centre + output.zero_point - whole * zero
    carry = builder.combine(terms, scales.make_scale(bias, 1, 16, Rounding.ONCE, bounds))
    high = scales.make_scale(bias - (1 << 15), 1, 16, Rounding.ONCE, bounds)
    builder.combine(terms, high, tables.digit(results, 1, 2))
    low = scales.unit_scale(bounds, bias)
    builder.combine([*terms, (carry, -1 << 16)], low, tables.digit(results, 0, 2), cancels=True)


def dequantize(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    expect(output.dtype == np.float32, f"its output is {output.dtype}")
    AT_THE_EDGE.require(builder.readers[output] == builder.graph.outputs.count(output))
    builder.inner[output] = source


RECORDS = {
    "QUANTIZE": Record(
        shape=_quantised_shape,
        converts=True,
        compute=_round,
        needs=lambda _, result, values: result,
        types=("int8", "int16", "uint8", "float32"),
        takes=scales.has_one_scale,
        rules=(KNOWN_TYPES, AT_THE_EDGE),
        lower=quantize,
        note="From float32, it runs on the host.",
    ),
    "DEQUANTIZE": Record(
        converts=True,
        compute=lambda _, values: values,
        types=("int8", "int16", "uint8"),
        takes=scales.has_one_scale,
        rules=(AT_THE_EDGE,),
        lower=dequantize,
        place="host",
    ),
}
