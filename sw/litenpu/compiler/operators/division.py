"""An int8 DIV as a product with a reciprocal from tables, which is checked against every pair of operands."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.building import scales
from litenpu.compiler.building.arrays import Array
from litenpu.compiler.building.broadcast import look_up_pairs, operand_views, spread
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.scales import INT8_VALUES, limits, table_scale, unit_scale
from litenpu.compiler.layers import View
from litenpu.compiler.reals import to_reals, to_stored
from litenpu.formats.commands import Rounding
from litenpu.formats.fixed_point import Integers, bit_length, high_multiply, integers, reciprocal, scale_twice
from litenpu.graph import Operator, Tensor

_FRACTION_BITS, _DIGIT_BITS = 20, 14
"""A reciprocal is finer than the gap between any two ratios of 9-bit numbers, and has two such digits."""

_STEEPEST = 256
"""With a factor this large, any dividend but 0 saturates."""


def divide(operator: Operator, builder: Builder) -> None:
    left, right, output = operator.input(0), operator.input(1), operator.output
    gain = left.scale / (right.scale * output.scale)
    bounds = scales.activation_range(scales.activation_of(operator), output)
    xs, ys = INT8_VALUES[:, None] - left.zero_point, INT8_VALUES - right.zero_point
    levels = (_quotients(xs, ys, gain) + output.zero_point).clip(*bounds)
    _multiply(operator, builder, levels, np.where(ys, gain / np.where(ys, ys, 1), _STEEPEST), bounds)


def divide_by_table(operator: Operator, builder: Builder) -> None:
    """In single precision. The table has the divisor for each level of operand 1, from the lowest up."""
    left, output, divisors = operator.input(0), operator.output, operator.input(2).values[INT8_VALUES + 128]
    with np.errstate(all="ignore"):
        levels = to_stored(output, to_reals(left, INT8_VALUES)[:, None] / divisors)
        slopes = left.scale / output.scale / divisors.astype(float)
    _multiply(operator, builder, integers(levels), slopes, limits(1))


def _multiply(
    operator: Operator, builder: Builder, levels: Integers, slopes: NDArray[Any], bounds: tuple[int, int]
) -> None:
    """`levels` has the result for each pair of operands, and `slopes` about their rise for each divisor."""
    left, right, output = operator.input(0), operator.input(1), operator.output
    if look_up_pairs(operator, builder, levels):
        return

    xs, steps = INT8_VALUES[:, None] - left.zero_point, slopes.clip(-_STEEPEST, _STEEPEST) * 2**_FRACTION_BITS
    trials = integers(np.rint(steps)) + np.array([[0], [1], [-1]])
    fitted = high_multiply(xs, trials[:, None], _FRACTION_BITS) + output.zero_point
    errors = levels - fitted.clip(*bounds)
    best, divisors = np.count_nonzero(errors, axis=1).argmin(axis=0), np.arange(len(slopes))
    factors, errors = trials[best, divisors], errors[best, :, divisors].T

    widened = builder.temporary(2, left.shape)
    builder.copy(builder.array(left), widened, unit_scale(limits(2), -left.zero_point))
    dividends = spread(builder, widened, output)
    high, low = (spread(builder, _wide(builder, t, right), output) for t in divmod(factors, 1 << _DIGIT_BITS))
    floor = scales.make_scale(-(1 << _DIGIT_BITS - 1), 1, _DIGIT_BITS, Rounding.ONCE, limits(2))
    carry = builder.combine([(dividends, 0), (low, 0)], floor, product=True)
    scale = scales.make_scale(0, 1, _FRACTION_BITS - _DIGIT_BITS, Rounding.ONCE, bounds, output.zero_point)
    result = builder.temporary(1, output.shape).view() if errors.any() else builder.view(output)
    builder.combine([(dividends, 0), (high, 0), (carry, 1)], scale, result, product=True)
    if errors.any():
        _mend(operator, builder, result, errors)


def _quotients(xs: Integers, ys: Integers, gain: float) -> Integers:
    """TFLite scales both operands up to 31 bits, and multiplies by a reciprocal from Newton's method."""
    multiplier, shift = scales.fixed_gain(gain)
    dividends, divisors = np.where(ys < 0, -xs, xs), np.maximum(np.abs(ys), 1)
    length, headroom = bit_length(divisors), 31 - bit_length(np.where(dividends < 0, ~dividends, dividends))
    quotients = high_multiply(dividends << headroom, reciprocal((divisors << 32 - length) - (1 << 31)))
    scaled = scale_twice(quotients, multiplier, np.minimum(shift + length - 1 + headroom, 80))
    return np.where(ys, scaled, _STEEPEST * xs)


def _wide(builder: Builder, table: Integers, source: Tensor) -> Array:
    """16-bit results of a table, by way of their two bytes."""
    result, keys = builder.temporary(2, source.shape), [(builder.view(source), 1)]
    high, low = (builder.combine(keys, table_scale(part)) for part in (table >> 8, table % 256 - 128))
    builder.combine([(high, 256), (low, 1)], unit_scale(limits(2), 128), result.view())
    return result


def _mend(operator: Operator, builder: Builder, result: View, errors: Integers) -> None:
    """TFLite rounds quotients on a tie either way. Each pattern of errors is added for its divisors."""
    dividends, divisors = operand_views(operator, builder)
    patterns = [pattern for pattern in np.unique(errors.T, axis=0) if pattern.any()]
    for pattern in patterns:
        amounts = builder.combine([(dividends, 1)], table_scale(pattern))
        applies = builder.combine([(divisors, 1)], table_scale((pattern == errors.T).all(axis=1)))
        place = builder.view(operator.output) if pattern is patterns[-1] else None
        terms = [(amounts, 0), (applies, 0), (result, 1)]
        result = builder.combine(terms, unit_scale(limits(1)), place, product=True)
