"""QUANTIZE and DEQUANTIZE: between integer types in the core, and to and from floats on the host."""

from itertools import product
from typing import Any

import numpy as np

from litenpu.compiler.building import scales, tables
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.numbers import Numbers, type_bounds
from litenpu.compiler.operators.form import Shape
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import Record
from litenpu.compiler.rules import Rule, expect
from litenpu.graph import Operator

AT_THE_EDGE = Rule(
    "the floats beside it must be the model's inputs or outputs, or a float part that LiteNPU can take",
    "pass --calibrate with sample inputs, so that the float operators can be quantised",
)
_PAIRS = {
    *product(["float32"], ("int8", "uint8", "int16")),
    *product(("int8", "uint8", "int16", "int32"), repeat=2),
}
KNOWN_TYPES = Rule(
    "it must give int8, uint8 or int16, or int32 from integers",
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
    elif source.dtype == np.uint8 or (source.dtype == np.int8 and output.dtype != np.int16):
        levels = scales.amplify(tables.every_value(source) - source.zero_point, gain) + output.zero_point
        tables.look_up(builder, scales.saturate(levels, output), source, output)
    elif source.dtype == np.int32 or output.dtype in (np.int32, np.uint8):
        steps = Numbers(builder, output.shape).read(source) - source.zero_point
        exact = steps.scaled(*map(int, scales.fixed_gain(gain))) + output.zero_point
        exact.clip(*type_bounds(output.dtype)).write(output)
    else:
        builder.apply(scales.output_scale(output, gain, -source.zero_point), source, output)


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
        types=("int8", "int16", "uint8", "int32", "float32"),
        takes=scales.has_one_scale,
        rules=(KNOWN_TYPES, AT_THE_EDGE),
        lower=quantize,
        note="From a float input, it runs on the host. See also [float parts](float-parts.md).",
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
