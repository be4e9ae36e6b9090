"""TFLite's fixed-point forms of smooth functions, which differ from the rounded real ones now and then.

Each takes int8 values less their zero point, and gives results that are not yet clamped.
"""

import numpy as np

from litenpu.formats.fixed_point import (
    Integers,
    exponential,
    high_multiply,
    integers,
    reciprocal,
    rounding_shift,
    saturating_shift,
    scale_twice,
    split_multiplier,
    twice_reciprocal,
)

_SATURATED = 256


def _to_q4(values: Integers, scale: float) -> tuple[Integers, Integers]:
    """The inputs in Q4.27, and -1 or 1 for those outside that range."""
    multiplier, shift = split_multiplier(scale * (1 << 27))
    radius = int(15 * 2.0 ** (int(shift) - 4))
    outside = np.where(values <= -radius, -1, values >= radius)
    return scale_twice(np.where(outside, 0, values), multiplier, shift), outside


def tanh(values: Integers, scale: float) -> Integers:
    """In steps of 1/128."""
    x, outside = _to_q4(values, scale)
    magnitude = saturating_shift(twice_reciprocal(exponential(-np.abs(x), 5)) - (1 << 29), 2)
    return np.where(outside, outside * _SATURATED, rounding_shift(np.sign(x) * magnitude, 24))


def logistic(values: Integers, scale: float) -> Integers:
    """In steps of 1/256, from -128."""
    x, outside = _to_q4(values, scale)
    upper = reciprocal(exponential(-np.abs(x), 4))
    result = np.select([x > 0, x < 0], [upper, (1 << 31) - 1 - upper], 1 << 30)
    return np.where(outside, outside * _SATURATED, rounding_shift(result, 23) - 128)


def _short_gain(gain: np.float32) -> tuple[int, int]:
    """A multiplier of 15 bits, and the left shift that goes with it."""
    multiplier, shift = map(int, split_multiplier(gain))
    return min(multiplier + (1 << 15) >> 16, 0x7FFF), 31 - shift


def _short_shift(values: Integers, shift: int) -> Integers:
    """`rounding_shift` in 16 bits, where a mask of all 16 wraps around and rounds everything outwards."""
    return rounding_shift(values, shift) if shift < 16 else np.where(values < 0, -1, 1)


def hard_swish(values: Integers, input_scale: float, output_scale: float) -> Integers:
    """x * relu6(x + 3) / 6 in steps of `output_scale`, all in 16 bits."""
    fine, fine_scale = values << 7, np.float32(input_scale / 128)
    multiplier, exponent = _short_gain(fine_scale / np.float32(3 / 32768))
    gate = high_multiply(saturating_shift(fine, min(max(exponent - 1, 0), 16), 15), multiplier, 15)
    gate = saturating_shift(gate, 1, 15) if exponent > 0 else _short_shift(gate, -exponent)
    gate = gate + (1 << 15) >> 1

    multiplier, exponent = _short_gain(fine_scale / np.float32(output_scale))
    product = integers(np.trunc(gate * high_multiply(fine, multiplier, 15) / (1 << 15)))
    return _short_shift(product, -exponent)
