"""TFLite's fixed-point arithmetic on arrays. Qm.n is a 32-bit value with n bits after the point."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Integers = NDArray[np.int64]
ONE = (1 << 31) - 1
"""The nearest that Q0.31 comes to 1."""


def integers(values: ArrayLike) -> Integers:
    return np.asarray(values, np.int64)


def round_away(values: ArrayLike) -> NDArray[Any]:
    """C's `round`: halves go away from zero."""
    whole = np.trunc(values)
    return np.asarray(whole + np.trunc(2 * (np.asarray(values) - whole)))


def split_multiplier(real: ArrayLike) -> tuple[Integers, Integers]:
    """`real` as multiplier / 2**shift, with a multiplier of 31 bits. What is below 2**-32 becomes zero."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    multiplier = integers(round_away(fraction * (1 << 31)))
    carry = multiplier == 1 << 31
    multiplier, shift = multiplier >> carry, 31 - integers(exponent) - carry
    return np.where(shift > 62, 0, multiplier), np.where(shift > 62, 31, shift)


def rounding_shift(values: ArrayLike, shift: ArrayLike) -> Integers:
    """values / 2**shift, with halves away from zero."""
    magnitude = (np.abs(integers(values)) << 1 >> integers(shift)) + 1 >> 1
    return integers(np.sign(values) * magnitude)


def high_multiply(left: ArrayLike, right: ArrayLike, bits: int = 31) -> Integers:
    """left * right / 2**bits, with halves upwards."""
    return integers(integers(left) * integers(right) + (1 << bits - 1) >> bits)


def saturating_shift(values: ArrayLike, shift: int, bits: int = 31) -> Integers:
    """values * 2**shift, held within `bits` bits and a sign."""
    return integers(np.clip(integers(values) << shift, -(1 << bits), (1 << bits) - 1))


def scale_twice(values: ArrayLike, multiplier: ArrayLike, shift: ArrayLike) -> Integers:
    """values * multiplier / 2**shift, rounded twice as TFLite does."""
    excess = integers(shift) - 31
    high = high_multiply(integers(values) << np.maximum(-excess, 0), multiplier)
    return rounding_shift(high, np.maximum(excess, 0))


def _q31(real: float) -> int:
    return round(real * (1 << 31))


def exponential(values: Integers, whole_bits: int) -> Integers:
    """exp(x) in Q0.31, for x <= 0 with `whole_bits` bits before the point.

    A series around -1/8 covers the last quarter, and each higher bit of -x multiplies by a constant.
    """
    quarter = 1 << 29 - whole_bits
    rest = (values & quarter - 1) - quarter
    x = (rest << whole_bits) + (1 << 28)
    square = high_multiply(x, x)
    higher = rounding_shift(high_multiply(square, square), 2) + high_multiply(square, x)
    series = x + rounding_shift(high_multiply(higher, _q31(1 / 3)) + square, 1)
    centre = _q31(math.exp(-1 / 8))
    result = centre + high_multiply(centre, series)
    for bit in range(whole_bits + 2):
        factor = _q31(math.exp(-(2.0**bit) / 4))
        result = np.where(rest - values & quarter << bit, high_multiply(result, factor), result)
    return np.where(values == 0, ONE, result)


def twice_reciprocal(values: Integers) -> Integers:
    """2 / (1 + x) in Q2.29, for x from 0 to 1 in Q0.31, by three steps of Newton's method."""
    half = values + (1 << 31) >> 1
    estimate = _q31(12 / 17) + high_multiply(half, _q31(-8 / 17))
    for _ in range(3):
        error = (1 << 29) - high_multiply(half, estimate)
        estimate = estimate + saturating_shift(high_multiply(estimate, error), 2)
    return estimate


def reciprocal(values: Integers) -> Integers:
    """1 / (1 + x), for x from 0 to 1, both in Q0.31."""
    return saturating_shift(twice_reciprocal(values), 1)


def bit_length(values: Integers) -> Integers:
    return integers(np.frexp(values)[1])


def logarithm(values: Integers) -> Integers:
    """ln(x) in Q5.26, for x of at least 1 in Q12.19.

    Powers of the square root of 2 bring x near the fourth root of 1/2, where a ratio of polynomials fits.
    """
    root, centre, length = _q31(0.5**0.5), _q31(0.5**0.25), bit_length(values)
    is_low, mantissa = bit_length(high_multiply(values, root)) < length, values << 31 - length
    rest = np.where(is_low, 2 * high_multiply(mantissa, root), mantissa)
    octaves = 4 * (length - 19) - 1 - 2 * is_low << 23
    mean, gap = rest + centre + 1 >> 1, 2 * (rest - centre)
    square = high_multiply(gap, gap)
    numerator = high_multiply(gap, rest) + high_multiply(high_multiply(gap, square), _q31(11 / 240 * 2**0.25))
    series = _q31(2**0.75 - 2**0.25) + gap + high_multiply(square, _q31(2**0.25 / 20))
    excess = high_multiply(mean, series) + high_multiply(gap, _q31(2**0.25 / 4))
    fraction = high_multiply(rounding_shift(numerator, 6), reciprocal(excess))
    return 2 * (high_multiply(octaves, _q31(math.log(2))) + fraction)


def inverse_root(values: Integers) -> tuple[Integers, Integers]:
    """TFLite's multiplier and right shift for 1 / sqrt(value), by five of Newton's steps in Q3.28."""
    pairs = (31 - bit_length(np.maximum(values, 2))) // 2 - 1
    half, root = rounding_shift(values << 2 * pairs + 2 >> 3, 1), np.full_like(values, 1 << 28)
    for _ in range(5):
        cube = saturating_shift(high_multiply(high_multiply(root, root), root), 6)
        root = saturating_shift(high_multiply(3 << 27, root) - high_multiply(half, cube), 3)
    multiplier = high_multiply(root, round(2**30.5)) << np.maximum(pairs - 11, 0)
    return np.where(values > 1, multiplier, ONE), 31 + np.maximum(11 - pairs, 0)
