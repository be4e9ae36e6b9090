"""Functions of one input. With int8 they are tables, which the producer's output stage can apply."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from litenpu.compiler.building import scales, tables
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.scales import INT8_VALUES
from litenpu.compiler.operators import curves, sampling, sigmoids
from litenpu.compiler.operators.form import Option
from litenpu.compiler.operators.ranges import UNBOUNDED, Array, Range, monotonic
from litenpu.compiler.operators.record import Record, Values, plain
from litenpu.compiler.rules import Rule, expect
from litenpu.formats.commands import Rounding
from litenpu.formats.fixed_point import Integers
from litenpu.graph import Operator, Quantisation

ROUNDED = "TFLite has no integer form; the real result is rounded."
_GATE = 1 << 14
"""What stands for 1 in the factor of an int16 hard swish."""

_FLAT = 1 / 1024
"""A curve that has come within this share of its range of a limit has reached it."""


def curve(function: Callable[[Array], Any], **fields: Any) -> Record:
    """The record of an operator that rounds `function` of each real value. `fields` override its own."""

    def look_up(operator: Operator, builder: Builder) -> None:
        source, output = operator.input(0), operator.output
        tables.look_up(builder, sampling.approximate(function, source, output), source, output)

    return replace(Record(compute=plain(function), elementwise=True, lower=look_up), **fields)


def saturates(before: Callable[[Operator, Range], Range]) -> Callable[[Operator, Range, Range], Range]:
    """A `needs`. Without a bound on the values, a flat curve would leave a range that is far too wide."""
    return lambda op, result, values: values & before(op, result) if math.isfinite(values.span) else values


def relu(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    gain = source.scale / output.scale
    scales.MODERATE_GAIN.require(gain < 2**31)
    if operator.kind != "RELU":
        gain = float(np.float32(gain))  # LiteRT's precision
    if source.dtype == np.int16:
        builder.apply(scales.output_scale(output, gain, 0, operator.kind), source, output)
        return
    levels = scales.amplify(INT8_VALUES - source.zero_point, gain) + output.zero_point
    builder.look_up(levels.clip(*scales.activation_range(operator.kind, output)), source, output)


def _clamp(kind: str, departure: str = "") -> Record:
    return Record(
        compute=lambda _, x: np.clip(x, *scales.ACTIVATIONS[kind]),
        elementwise=True,
        values=Values.CLAMPED,
        bound=monotonic,
        lower=relu,
        departure=departure,
    )


def absolute(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    if source.dtype == np.int16:
        values = builder.view(source)
        falling = builder.combine([(values, 1)], scales.unit_scale((scales.limits(2)[0], 0)))
        scale = scales.output_scale(output, source.scale / output.scale, 0)
        builder.combine([(values, 1), (falling, -2)], scale, builder.view(output))
        return
    levels = scales.amplify(abs(INT8_VALUES - source.zero_point), source.scale / output.scale)
    builder.look_up(scales.saturate(levels + output.zero_point, output), source, output)


def negate(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    if source.dtype == np.int8:
        builder.look_up(sampling.rounded(np.negative, source, output), source, output)
        return
    gain = scales.fixed_gain(source.scale / output.scale)
    scale = scales.make_scale(0, *gain, Rounding.ONCE, scales.limits(2))
    builder.combine([(builder.view(source), -1)], scale, builder.view(output))


def _before_leak(operator: Operator, result: Range) -> Range:
    slope = operator.options["alpha"]
    return Range(min(result.low / slope, result.high / slope) if slope else 0, result.high)


def leaky_relu(operator: Operator, builder: Builder) -> None:
    """TFLite Micro scales by the size of alpha and applies its sign afterwards, which decides the ties."""
    source, output, alpha = operator.input(0), operator.output, operator.options["alpha"]
    above, below = source.scale / output.scale, source.scale * abs(alpha) / output.scale
    sign = -1 if alpha < 0 else 1
    if source.dtype == np.int8:
        values = INT8_VALUES - source.zero_point
        levels = np.where(values >= 0, scales.amplify(values, above), sign * scales.amplify(values, below))
        builder.look_up(scales.saturate(levels + output.zero_point, output), source, output)
        return
    # The clamp keeps each slope to the inputs of its own sign, and leaves 0 for the others.
    low, high = scales.limits(2)
    rising, falling = (
        builder.combine(
            [(builder.view(source), 1)],
            scales.make_scale(0, *scales.fixed_gain(gain), Rounding.TWICE, bounds),
        )
        for gain, bounds in ((above, (0, high)), (below, (low, 0)))
    )
    builder.combine([(rising, 1), (falling, sign)], scales.unit_scale((low, high)), builder.view(output))


def _before_tanh(_: Operator, result: Range) -> Range:
    return Range.of(np.arctanh(np.clip([result.low, result.high], _FLAT - 1, 1 - _FLAT)))


def _before_logistic(_: Operator, result: Range) -> Range:
    shares = np.minimum([result.high * _FLAT, result.high], 1 - _FLAT)
    return Range.of(np.log(shares / (1 - shares))) if result.high > 0 else UNBOUNDED


def _sigmoid(
    function: Callable[[Array], Any],
    exact: Callable[[Integers, float], Integers],
    fixed: Quantisation,
    before: Callable[[Operator, Range], Range],
) -> Record:
    """TFLite's `exact` form gives the `fixed` quantisation alone."""

    def lower(operator: Operator, builder: Builder) -> None:
        source, output = operator.input(0), operator.output
        if sigmoids.has_own_scale(operator):
            sigmoids.lower(operator, builder)
            return
        if source.dtype == np.int16:
            tables.look_up(builder, sampling.table(function, source, output), source, output)
            return
        values = INT8_VALUES - source.zero_point
        if (output.scale, output.zero_point) == (fixed.scale, fixed.zero_point):
            levels = scales.saturate(exact(values, source.scale), output)
        else:
            levels = scales.quantise(function(values * source.scale), output)
        builder.look_up(levels, source, output)

    departure = "TFLite Micro heeds only the converter's output scale; others follow the real function."
    return curve(
        function,
        bound=monotonic,
        needs=saturates(before),
        fixed={8: fixed, 16: Quantisation((sigmoids.OUTPUT_SCALE,), (0,))},
        rules=(sigmoids.FINE_INPUT,),
        lower=lower,
        departure=departure,
    )


COARSE_OUTPUT = Rule(
    "its output's scale must be more than 1/128 of its input's",
    "calibrate with samples that make this layer respond",
    lambda operator: operator.output.scale > operator.input(0).scale / 128,
)


def hard_swish(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    if source.dtype == np.int16:
        values, slope = builder.view(source), scales.fixed_gain(source.scale * _GATE / 6)
        gate = builder.combine(
            [(values, 1)], scales.make_scale(0, *slope, Rounding.ONCE, (0, _GATE), _GATE // 2)
        )
        scale = scales.output_scale(output, source.scale / _GATE / output.scale, 0)
        builder.combine([(values, 0), (gate, 0)], scale, builder.view(output), product=True)
        return
    expect(source.scale < 2**100, "its input's scale overflows single precision")
    levels = curves.hard_swish(INT8_VALUES - source.zero_point, source.scale, output.scale)
    builder.look_up(scales.saturate(levels + output.zero_point, output), source, output)


RECORDS = {
    "RELU": _clamp("RELU"),
    "RELU6": _clamp(
        "RELU6", "TFLite Micro ignores an output scale unlike the input's; the result is LiteRT's."
    ),
    "RELU_N1_TO_1": _clamp("RELU_N1_TO_1", "TFLite Micro lacks it; the result is LiteRT's."),
    "RELU_0_TO_1": _clamp("RELU_0_TO_1", "TFLite Micro lacks it; the result is LiteRT's."),
    "LEAKY_RELU": Record(
        options={"alpha": Option(float, 0.0)},
        compute=lambda op, x: np.where(x < 0, x * op.options["alpha"], x),
        elementwise=True,
        bound=monotonic,
        needs=saturates(_before_leak),
        lower=leaky_relu,
        note="int16 takes three passes.",
    ),
    "TANH": _sigmoid(np.tanh, curves.tanh, Quantisation((1 / 128,), (0,)), _before_tanh),
    "LOGISTIC": _sigmoid(
        lambda x: (1 + np.tanh(x / 2)) / 2,
        curves.logistic,
        Quantisation((1 / 256,), (-128,)),
        _before_logistic,
    ),
    "HARD_SWISH": curve(
        lambda x: x * np.clip(x + 3, 0, 6) / 6,
        bound=partial(monotonic, turns=[-1.5]),
        needs=saturates(lambda _, result: Range(-3, max(3, result.high))),
        finest=lambda operator, _: operator.input(0).scale / 100,
        rules=(COARSE_OUTPUT,),
        lower=hard_swish,
        note="int16 takes two passes.",
        departure="TFLite has no int16 form; the input is multiplied by a factor of 14 bits.",
    ),
    "ABS": curve(np.abs, bound=monotonic, lower=absolute, note="int16 takes two passes."),
    "NEG": curve(
        np.negative,
        bound=monotonic,
        needs=saturates(lambda _, result: Range(-result.high, -result.low)),
        lower=negate,
        note="Also between DEQUANTIZE and QUANTIZE, as the converter writes it.",
        departure="TFLite Micro has it in float alone; the real result is rounded.",
    ),
}
