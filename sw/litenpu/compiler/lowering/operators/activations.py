"""Functions of one input. With int8 they are tables, which the producer's output stage can apply."""

import numpy as np

from litenpu.compiler.lowering import curves
from litenpu.compiler.lowering.builder import Builder
from litenpu.compiler.lowering.registry import INT8, lowers
from litenpu.compiler.lowering.scales import (
    INT8_VALUES,
    activation_range,
    amplify,
    fixed_gain,
    limits,
    make_scale,
    output_scale,
    quantise,
    saturate,
    unit_scale,
)
from litenpu.compiler.rules import WELL_FORMED, Rule
from litenpu.formats.commands import Rounding
from litenpu.graph import Operator


@lowers("RELU")
@lowers("RELU6", departure="TFLite Micro ignores an output scale unlike the input's; the result is LiteRT's.")
@lowers("RELU_N1_TO_1", departure="TFLite Micro lacks it; the result is LiteRT's.")
def relu(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    gain = source.scale / output.scale
    if operator.kind != "RELU":
        gain = float(np.float32(gain))  # LiteRT's precision
    if source.dtype == np.int16:
        builder.apply(output_scale(output, gain, 0, operator.kind), source, output)
        return
    levels = amplify(INT8_VALUES - source.zero_point, gain) + output.zero_point
    builder.look_up(levels.clip(*activation_range(operator.kind, output)), source, output)


@lowers("LEAKY_RELU", note="int16 takes three passes.")
def leaky_relu(operator: Operator, builder: Builder) -> None:
    """TFLite Micro scales by the size of alpha and applies its sign afterwards, which decides the ties."""
    source, output, alpha = operator.input(0), operator.output, operator.options.get("alpha", 0.0)
    above, below = source.scale / output.scale, source.scale * abs(alpha) / output.scale
    sign = -1 if alpha < 0 else 1
    if source.dtype == np.int8:
        values = INT8_VALUES - source.zero_point
        levels = np.where(values >= 0, amplify(values, above), sign * amplify(values, below))
        builder.look_up(saturate(levels + output.zero_point, output), source, output)
        return
    # The clamp keeps each slope to the inputs of its own sign, and leaves 0 for the others.
    WELL_FORMED.require(source.shape == output.shape)
    low, high = limits(2)
    rising, falling = (
        builder.combine([(builder.view(source), 1)], make_scale(0, *fixed_gain(gain), Rounding.TWICE, bounds))
        for gain, bounds in ((above, (0, high)), (below, (low, 0)))
    )
    builder.combine([(rising, 1), (falling, sign)], unit_scale((low, high)), builder.view(output))


@lowers(
    "TANH",
    "LOGISTIC",
    types=INT8,
    departure="TFLite Micro heeds only the converter's output scale; others round the real result.",
)
def sigmoid(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    values = INT8_VALUES - source.zero_point
    is_tanh = operator.kind == "TANH"
    if (output.scale, output.zero_point) == ((1 / 128, 0) if is_tanh else (1 / 256, -128)):
        levels = (curves.tanh if is_tanh else curves.logistic)(values, source.scale)
    else:
        reals = values * source.scale
        levels = quantise(np.tanh(reals) if is_tanh else (1 + np.tanh(reals / 2)) / 2, output)
    builder.look_up(saturate(levels, output), source, output)


COARSE_OUTPUT = Rule(
    "its output's scale must be more than 1/128 of its input's",
    "calibrate with samples that make this layer respond",
    lambda operator: operator.output.scale > operator.input(0).scale / 128,
)


@lowers("HARD_SWISH", types=INT8, rules=(COARSE_OUTPUT,))
def hard_swish(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    levels = curves.hard_swish(INT8_VALUES - source.zero_point, source.scale, output.scale)
    builder.look_up(saturate(levels + output.zero_point, output), source, output)


@lowers(
    "NEG",
    types=INT8,
    note="Also between DEQUANTIZE and QUANTIZE, as the converter writes it.",
    departure="TFLite Micro has it in float alone; the real result is rounded.",
)
def negate(operator: Operator, builder: Builder) -> None:
    source = operator.input(0)
    builder.look_up(
        quantise((source.zero_point - INT8_VALUES) * source.scale, operator.output), source, operator.output
    )


def _has_one_bound(operator: Operator) -> bool:
    operands = operator.input(0), operator.input(1)
    alike = {(tensor.scale, tensor.zero_point) for tensor in (*operands, operator.output)}
    return len(alike) == 1 and any(tensor.data is not None and tensor.size == 1 for tensor in operands)


ONE_BOUND = Rule(
    "one operand must be a single constant, and both must be quantised like the output",
    "write max(a, b) as a + relu(b - a)",
    _has_one_bound,
)


@lowers("MINIMUM", "MAXIMUM", rules=(ONE_BOUND,), maps=slice(2))
def clip(operator: Operator, builder: Builder) -> None:
    bound, source = sorted(
        (operator.input(0), operator.input(1)), key=lambda tensor: (tensor.size, tensor.data is None)
    )
    low, high = limits(source.dtype.itemsize)
    bounds = (bound.values.item(), high) if operator.kind == "MAXIMUM" else (low, bound.values.item())
    if source.dtype == np.int8:
        builder.look_up(INT8_VALUES.clip(*bounds), source, operator.output)
    else:
        builder.apply(unit_scale(bounds), source, operator.output)
