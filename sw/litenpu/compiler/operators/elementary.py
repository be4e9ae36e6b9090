"""Roots, powers, exponentials, waves and roundings: functions of one input, with TFLite's own tables."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from litenpu.compiler.building import scales, tables
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.interpolation import on_the_unit
from litenpu.compiler.operators import functions, sampling
from litenpu.compiler.operators.activations import ROUNDED, curve, saturates
from litenpu.compiler.operators.form import FLAG, MAP, Shape, or_stored
from litenpu.compiler.operators.ranges import Array, Compute, Range, Ranges, monotonic
from litenpu.compiler.operators.record import Record
from litenpu.compiler.operators.sampling import precisely
from litenpu.compiler.rules import Rule
from litenpu.formats.fixed_point import (
    ONE,
    Integers,
    integers,
    inverse_root,
    scale_twice,
    split_multiplier,
)
from litenpu.graph import Operator

_ROOT_BITS = 20
_LITERT = "TFLite Micro has no integer form; the result is LiteRT's."
_STEEP = "With int16, a rise of over half the range within 128 inputs does not wrap around, as it does there."
_SLOW = "With int16 it is [slow](#functions-of-one-int16-tensor)."
_exp, _log, _tanh = precisely(np.exp), precisely(np.log), precisely(np.tanh)
_erfc = precisely(np.vectorize(math.erfc, [float]))


def _by_table(table: Callable[[Operator], Integers]) -> Callable[[Operator, Builder], None]:
    return lambda op, builder: tables.look_up(builder, table(op), op.input(0), op.output)


def _sampled(function: Callable[[Operator, Array], Any]) -> Callable[[Operator, Builder], None]:
    return _by_table(lambda op: sampling.table(partial(function, op), op.input(0), op.output))


def _inverse_roots(operator: Operator, builder: Builder) -> None:
    source, output, config = operator.input(0), operator.output, builder.config
    unit = math.sqrt(source.scale) * output.scale
    scales.MODERATE_GAIN.require(2**-30 < unit < 2**100)
    multiplier, shift = map(int, split_multiplier(1 / unit))
    gain = multiplier, min(shift + _ROOT_BITS, 62)
    function = functions.inverse_root_int16(_ROOT_BITS, *gain)
    if (
        source.dtype == np.int16
        and config.has_functions
        and len(function.operations) <= config.constant_entries
    ):
        on_the_unit(builder, function, builder.view(source), builder.view(output), (0, scales.limits(2)[1]))
        return
    values = np.maximum(tables.every_value(source) - source.zero_point, 0)
    factors, shifts = inverse_root(values)
    levels = scale_twice(scale_twice(1, factors, shifts - _ROOT_BITS), *gain) + output.zero_point
    tables.look_up(builder, scales.saturate(np.where(values, levels, ONE), output), source, output)


def _roots(operator: Operator) -> Integers:
    """LiteRT rounds these down."""
    output = operator.output
    with np.errstate(over="ignore"):
        steps = np.sqrt(np.maximum(sampling.reals(operator.input(0)), 0)) / np.float32(output.scale)
    return scales.saturate(integers(np.minimum(steps, 1 << 20)) + output.zero_point, output)


def _root_bound(operator: Operator, values: Ranges, _: Compute) -> Range:
    source = values[operator.input(0)]
    return Range(0, math.sqrt(source.high), wide=source.wide)


def _logarithm(operator: Operator, x: Array) -> Any:
    return np.where(x > 0, _log(x), sampling.ends(operator.output)[0])


def _gelu(operator: Operator, x: Array) -> Any:
    if operator.options.get("approximate"):
        return 0.5 * x * (1 + _tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * _erfc(x * -math.sqrt(0.5))


ONE_EXPONENT = Rule(
    "its exponent must be a single constant",
    "write it as exp(exponent * log(x))",
    lambda operator: operator.input(1).data is not None and operator.input(1).size == 1,
)


def _power_shape(operator: Operator) -> Shape:
    return or_stored(operator, operator.input(0).shape)


def _powers(operator: Operator) -> Integers:
    """Quantisation leaves a whole exponent a little off, and a negative base would then have no power."""
    given = operator.input(1)
    exponent = (given.values.item() - given.zero_point) * given.scale
    exponent = round(exponent) if math.isclose(exponent, round(exponent), rel_tol=1e-6) else exponent
    return sampling.approximate(precisely(lambda x: x ** float(exponent)), operator.input(0), operator.output)


def _rounded(function: Callable[[Array], Any], **fields: Any) -> Record:
    return curve(function, **{"bound": monotonic, "departure": ROUNDED, **fields})


RECORDS = {
    "RSQRT": curve(
        lambda x: 1 / np.sqrt(x),
        lower=_inverse_roots,
        note="With int16 it takes the function unit about 40 cycles an element, and without one it is "
        "[slow](#functions-of-one-int16-tensor).",
        departure="TFLite Micro stops at a negative input; it gives the highest output, as 0 does.",
    ),
    "SQRT": curve(
        np.sqrt,
        bound=_root_bound,
        lower=_by_table(_roots),
        note=_SLOW,
        departure=f"{_LITERT} That stops at a negative input, which gives 0 here.",
    ),
    "SQUARE": _rounded(np.square),
    "POW": Record(
        operands=(MAP, MAP),
        shape=_power_shape,
        compute=lambda _, x, exponent: precisely(np.power)(x, exponent),
        elementwise=True,
        departure=ROUNDED,
        rules=(ONE_EXPONENT,),
        lower=_by_table(_powers),
    ),
    "EXP": curve(
        _exp, bound=monotonic, lower=_sampled(lambda _, x: _exp(x)), departure=f"{_LITERT} {_STEEP}"
    ),
    "LOG": curve(_log, lower=_sampled(_logarithm), departure=f"{_LITERT} {_STEEP}"),
    "ELU": curve(
        lambda x: np.where(x < 0, precisely(np.expm1)(x), x),
        bound=monotonic,
        needs=saturates(lambda _, result: Range(-7, result.high)),
        lower=_sampled(lambda _, x: np.where(x < 0, _exp(x) - 1, x)),
        departure="TFLite has no int16 form; it is a curve like LiteRT's for `EXP`.",
    ),
    "GELU": Record(
        options={"approximate": FLAG},
        compute=_gelu,
        elementwise=True,
        bound=partial(monotonic, turns=[-0.752]),
        needs=saturates(lambda _, result: Range(-4, max(4, result.high))),
        lower=_sampled(_gelu),
        departure=_LITERT,
    ),
    "SIN": _rounded(precisely(np.sin), bound=lambda *_: Range(-1, 1)),
    "COS": _rounded(precisely(np.cos), bound=lambda *_: Range(-1, 1)),
    "FLOOR": _rounded(np.floor, note=_SLOW),
    "CEIL": _rounded(np.ceil, note=_SLOW),
    "ROUND": _rounded(np.rint, note=_SLOW),
    "SIGN": _rounded(np.sign, note=_SLOW),
}
