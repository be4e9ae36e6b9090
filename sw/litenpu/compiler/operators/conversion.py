"""QUANTIZE and DEQUANTIZE: between integer types in the core, and to and from floats on the host."""

from typing import Any

import numpy as np

from litenpu.compiler.building import scales
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.scales import INT8_VALUES
from litenpu.compiler.operators.form import Shape
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import Record
from litenpu.compiler.rules import Rule, expect
from litenpu.graph import Operator

AT_THE_EDGE = Rule(
    "a float tensor must be an input that only this operator reads, or an output that nothing reads",
    "replace the float operators beside it with int8 ones, or cut the model before them",
)
_PAIRS = {
    *(("float32", result) for result in ("int8", "uint8", "int16")),
    *((source, result) for source in ("int8", "uint8") for result in ("int8", "uint8")),
    *(("int8", "int16"), ("int16", "int8"), ("int16", "int16")),
}
KNOWN_TYPES = Rule(
    "it must give int8, uint8 or int16, and not go between uint8 and int16",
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
    scales.QUANTISED.require(operator.output.quantisation is None or scales.is_quantised(operator.output))
    return operator.input(0).shape


def quantize(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    scales.QUANTISED.require(scales.is_quantised(output))
    gain = source.scale / output.scale
    if source.dtype == np.float32:
        AT_THE_EDGE.require(source in builder.graph.inputs and builder.readers[source] == 1)
        builder.inner[source] = output
    elif source.dtype.itemsize == output.dtype.itemsize == 1:
        values = INT8_VALUES % 256 if source.dtype == np.uint8 else INT8_VALUES
        levels = scales.amplify(values - source.zero_point, gain) + output.zero_point
        builder.look_up(scales.saturate(levels, output), source, output)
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
        types=("int8", "int16", "uint8", "float32"),
        rules=(KNOWN_TYPES, AT_THE_EDGE),
        lower=quantize,
        note="From float32, it runs on the host.",
    ),
    "DEQUANTIZE": Record(
        converts=True,
        compute=lambda _, values: values,
        types=("int8", "int16", "uint8"),
        rules=(AT_THE_EDGE,),
        lower=dequantize,
        place="host",
    ),
}
