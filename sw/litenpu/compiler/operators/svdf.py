"""SVDF: each filter keeps its last few responses to the input, and weighs them over time."""

from dataclasses import replace
from typing import Any

import numpy as np

from litenpu.compiler.building import arrays, scales
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.diagonal import weigh_rows
from litenpu.compiler.building.overflow import SUMS_FIT
from litenpu.compiler.layers import Layer, Window
from litenpu.compiler.operators import form
from litenpu.compiler.operators.form import Operand, Shape
from litenpu.compiler.operators.lstm import has_one_scale
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import INT8, Record
from litenpu.compiler.rules import Rule, expect
from litenpu.formats.commands import Rounding
from litenpu.formats.fixed_point import integers
from litenpu.graph import Operator, Tensor

FEATURES, TIME, BIAS, STATE = range(1, 5)
_LIFT = 4
"""The lanes wrap at 34 bits, so sums that are so many times larger wrap where TFLite Micro's do."""


def _is_quantised(operator: Operator) -> bool:
    state, bias = operator.input(STATE), operator.optional(BIAS)
    return (
        has_one_scale(operator.input(FEATURES), "int8")
        and has_one_scale(operator.input(TIME), "int8", "int16")
        and state.dtype == operator.input(TIME).dtype
        and all(map(scales.is_quantised, (state, operator.output)))
        and (bias is None or bias.dtype == np.int32)
    )


QUANTISED = Rule(
    "its weights must have one scale each, and be int8 for the features and of its state's type, "
    "int8 or int16, over time; its bias must be int32",
    "convert the model with the converter's default quantisation",
    _is_quantised,
)


def _shape(operator: Operator) -> list[Shape]:
    source, state, bias = operator.input(0), operator.input(STATE), operator.optional(BIAS)
    (batch, depth), (filters, memory) = source.shape, operator.input(TIME).shape
    units, rest = divmod(filters, operator.options["rank"])
    expect(not rest, f"its rank does not divide its {filters} filters")
    expect(operator.input(FEATURES).shape == (filters, depth), f"its weights do not fit shape {source.shape}")
    expect(bias is None or bias.size == units, f"its bias is not one for each of {units} units")
    expect(state.size == batch * filters * memory, f"its state is not {memory} values for each filter")
    types = [tensor.dtype for tensor in operator.outputs]
    expect(types == [source.dtype, state.dtype], "its results differ in type from its input and its state")
    return [(batch, units), state.shape]


def _compute(
    operator: Operator, x: Array, features: Array, time: Array, bias: Array | None, old: Array
) -> Any:
    new = np.dstack([old.reshape(-1, *time.shape)[..., 1:], x @ features.T])
    sums = (new * time).reshape(*operator.output.shape, -1).sum(axis=2) + (
        0 if bias is None else bias.ravel()
    )
    return [np.clip(sums, *scales.ACTIVATIONS[scales.activation_of(operator)]), new]


def _gain(source: Tensor, weights: Tensor, result: Tensor) -> float:
    """In single precision, as TFLite Micro has it."""
    with np.errstate(over="ignore"):
        return float(np.float32(source.scale) * np.float32(weights.scale) / np.float32(result.scale))


def svdf(operator: Operator, builder: Builder) -> None:
    state, time, bias = operator.input(STATE), operator.input(TIME), operator.optional(BIAS)
    output, (batch, units) = operator.output, operator.output.shape
    window = _remember(operator, builder)
    weights = integers(time.values).reshape(units, -1)
    offsets = np.zeros(units, np.int64) if bias is None else integers(bias.values).ravel()
    offsets = offsets - state.zero_point * weights.sum(axis=1)
    gain = _gain(state, time, output)
    largest = int((np.abs(weights).sum(axis=1) * 256**state.dtype.itemsize // 2 + np.abs(offsets)).max())
    SUMS_FIT.require(gain < 1 or 2 * gain * largest < 2**31)

    values = arrays.Array.dense(window.buffer, window.itemsize, (batch, units, weights.shape[1]))
    scale = scales.output_scale(output, gain, offsets)
    if largest >= 2**31:  # A multiplier of single precision divides exactly.
        scale = replace(scale, bias=scale.bias * _LIFT, multiplier=scale.multiplier // _LIFT)
        weights = weights * _LIFT
    others = (each.optional(TIME) for each in builder.graph.operators if each.kind == operator.kind)
    every = sum(each.size for each in others if each)
    share = builder.config.weight_bytes // 2 * time.size // every
    weigh_rows(builder, values, weights, scale, builder.array(output), share)
    builder.copy(window, builder.array(operator.outputs[1], window.shape))


def _remember(operator: Operator, builder: Builder) -> arrays.Array:
    """The new state, as (batch * filter, time)."""
    source, features, state = (operator.input(position) for position in (0, FEATURES, STATE))
    (filters, memory), batch, itemsize = operator.input(TIME).shape, source.shape[0], state.dtype.itemsize
    window = builder.temporary(itemsize, (batch * filters, memory))
    if memory > 1:
        old = builder.array(state, window.shape).take(1, range(1, memory))
        builder.copy(old, window.take(1, range(memory - 1)))

    # TFLite Micro clamps before it adds the zero point, and the result then wraps.
    (low, high), zero = scales.limits(itemsize), state.zero_point
    offsets = -source.zero_point * features.values.sum(axis=1, dtype=np.int64)
    gain = scales.fixed_gain(_gain(source, features, state))
    scale = scales.make_scale(offsets, *gain, Rounding.TWICE, (low + zero, high + zero), zero)
    latest, kernels = (
        builder.temporary(itemsize, (batch, filters)),
        features.values[:, np.newaxis, np.newaxis],
    )
    builder.emit(
        Layer.convolution(builder.name, builder.view(source), latest.view(), scale, Window(), kernels)
    )
    column = arrays.Array.dense(latest.buffer, itemsize, (batch * filters, 1))
    builder.copy(column, window.take(1, range(memory - 1, memory)))
    return window


_MATRIX = Operand("value", [2])
RECORDS = {
    "SVDF": Record(
        operands=(Operand("map", [2]), _MATRIX, _MATRIX, Operand("value", optional=True), form.STATE),
        options={"rank": form.POSITIVE, **form.FUSED, "asymmetric_quantize_inputs": form.FLAG},
        results=2,
        shape=_shape,
        converts=True,
        compute=_compute,
        types=INT8,
        rules=(QUANTISED, scales.FUSED_ACTIVATION),
        lower=svdf,
        note="Its state is int8 or int16. As in TFLite Micro, sums wrap, and only the output's range clamps.",
        departure="TFLite Micro crashes without a bias.",
    )
}
