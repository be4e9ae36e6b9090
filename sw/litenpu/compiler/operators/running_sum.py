"""CUMSUM: a window of ones that reaches back to the start of an axis."""

import math
from typing import Any

import numpy as np

from litenpu.compiler.building import scales
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.numbers import Numbers
from litenpu.compiler.layers import Layer, Window
from litenpu.compiler.operators import form, ranges
from litenpu.compiler.operators.form import Shape
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import Record
from litenpu.compiler.operators.windows import MAX_TAPS
from litenpu.compiler.rules import Rule
from litenpu.graph import Operator

_HEADROOM = 19
"""Bits that TFLite Micro's int8 sums are shifted left by."""


def _axis(operator: Operator) -> int:
    return form.one_axis(operator, 1, operator.input(0))


def _shape(operator: Operator) -> Shape:
    _axis(operator)
    return operator.input(0).shape


def _compute(operator: Operator, values: Array, _: Array) -> Any:
    axis, turned = _axis(operator), (_axis(operator),) * operator.options["reverse"]
    return np.flip(np.cumsum(np.flip(values, turned), axis), turned) - values * operator.options["exclusive"]


def _lower(operator: Operator, builder: Builder) -> None:
    source, output, axis = operator.input(0), operator.output, _axis(operator)
    length, inner = source.shape[axis], math.prod(source.shape[axis + 1 :])
    shape, is_reversed = (1, source.size // length // inner, length, inner), operator.options["reverse"]
    weights = np.ones((inner, 1, length, 1), np.int8)
    weights[:, :, 0 if is_reversed else -1] = not operator.options["exclusive"]
    window = Window((1, length), padding=(0, 0 if is_reversed else length - 1), pad_value=source.zero_point)
    is_narrow, gain, bounds = source.dtype == np.int8, source.scale / output.scale, scales.limits(2)
    if is_narrow:
        sums = builder.temporary(2, shape)
        scale = scales.unit_scale(bounds, -source.zero_point * (int(weights[0].sum()) + 1))
    else:
        sums, scale = builder.array(output, shape), scales.output_scale(output, gain, 0)
    (image,), (result,) = builder.array(source, shape).maps(), sums.maps()
    builder.emit(Layer.convolution(builder.name, image, result, scale, window, weights, inner))
    if is_narrow:
        total = Numbers(builder, shape).digit(sums, *bounds) << _HEADROOM
        levels = total.scaled(*map(int, scales.fixed_gain(gain / (1 << _HEADROOM)))) + output.zero_point
        levels.clip(*scales.limits(1)).write(output)


SHORT_SUMS = Rule(
    f"the axis that it sums along must be at most {MAX_TAPS:,} long",
    "sum it in parts",
    lambda operator: operator.input(0).shape[_axis(operator)] <= MAX_TAPS,
)
RECORDS = {
    "CUMSUM": Record(
        operands=(form.ROWS, form.INDICES),
        options={"exclusive": form.FLAG, "reverse": form.FLAG},
        shape=_shape,
        compute=_compute,
        bound=ranges.compounding,
        finest=lambda op, steps: op.input(0).scale * op.input(0).shape[_axis(op)] * steps / 2**26,
        needs_int16=True,
        rules=(SHORT_SUMS,),
        lower=_lower,
        note="As in TFLite Micro, the zero point is taken off once too often.",
        departure="TFLite Micro lacks int16, and its int8 sums wrap around at 4,096 steps; "
        "here they saturate at 32,767.",
    )
}
