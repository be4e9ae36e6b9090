"""TFLite's int16 LOGISTIC and TANH, which share one table of the logistic function.

The input is scaled to a position, the table is interpolated there, and ties round away from the middle.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.interpolation import on_lanes, on_the_unit
from litenpu.compiler.building.programs import Program
from litenpu.compiler.building.scales import limits, make_scale
from litenpu.compiler.layers import Function, View
from litenpu.compiler.rules import Rule
from litenpu.formats.commands import RESULT_BITS, Rounding
from litenpu.formats.fixed_point import Integers, integers
from litenpu.formats.functions import VALUE_BITS, Source
from litenpu.graph import Operator

OUTPUT_SCALE = 2.0**-15
_POSITIONS = 3 << 12
"""Positions in an input of 1."""
_MOST = limits(2)[1]

FINE_INPUT = Rule(
    f"with int16 its input's scale must be below {(_MOST + 1) / _POSITIONS:.2f}",
    "calibrate with real samples",
)


class Sigmoid(NamedTuple):
    piece_bits: int
    """The table's points are 2**piece_bits positions apart."""
    pieces: int
    """On either side, up to one that is flat."""
    shift: int
    """From the table's unit to the result's."""
    middle: int
    exact_powers: tuple[int, ...]
    """Input scales near these powers of 2 are taken to be them."""


SIGMOIDS = {"LOGISTIC": Sigmoid(9, 254, 1, 1 << 14, (-12,)), "TANH": Sigmoid(8, 256, 0, 0, (-12, -11))}


class Gain(NamedTuple):
    """From an input to a position, with ties upwards."""

    multiplier: int
    shift: int

    @classmethod
    def of_power(cls, power: int) -> "Gain":
        """For an input scale of 2**power."""
        return cls(3 << max(power + 12, 0), max(-power - 12, 0))


def logarithm(scale: float) -> float:
    """To base 2, in TFLite's single precision."""
    return float(np.float32(math.log(scale)) * (1 / np.float32(math.log(2))))


def power_of_two(scale: float) -> int | None:
    """The exponent, if TFLite takes `scale` for a power of 2."""
    power = logarithm(scale)
    return round(power) if abs(power - round(power)) < 1e-3 else None


def has_own_scale(operator: Operator) -> bool:
    """Whether the output is quantised in the one way that TFLite's kernel takes."""
    return operator.output.dtype == np.int16 and power_of_two(operator.output.scale) == -15


def lower(operator: Operator, builder: Builder) -> None:
    source, sigmoid = operator.input(0), SIGMOIDS[operator.kind]
    if (power := power_of_two(source.scale)) in sigmoid.exact_powers:
        gain = Gain.of_power(power)
    else:
        real = source.scale * _POSITIONS
        shift = next((shift for shift in range(31) if real * 2**shift > _MOST / 2), 31)
        gain = Gain(int(real * 2**shift), shift)
    apply(builder, sigmoid, gain, builder.view(source), builder.view(operator.output))


def apply(builder: Builder, sigmoid: Sigmoid, gain: Gain, source: View, output: View) -> None:
    multiplier, shift = gain
    FINE_INPUT.require(multiplier <= _MOST)
    while shift and multiplier % 2 == 0:
        multiplier, shift = multiplier // 2, shift - 1
    bits, pieces = sigmoid.piece_bits, sigmoid.pieces
    if builder.config.has_functions:
        on_the_unit(builder, _program(sigmoid, multiplier, shift), source, output, (-pieces, pieces - 1))
        return
    whole, fraction = divmod(multiplier, 1 << shift)
    terms = [(source, whole)] * bool(whole or not fraction)
    if fraction:
        rest = make_scale(0, fraction, shift, Rounding.ONCE, limits(2))
        terms.append((builder.combine([(source, 1)], rest), 1))
    # A gain a little too large breaks the ties.
    scale = make_scale(0, (1 << 30) + 1, 30 + bits + sigmoid.shift, Rounding.ONCE, limits(2), sigmoid.middle)
    on_lanes(builder, terms, _points(pieces), bits, scale, output)


@functools.cache
def _points(pieces: int) -> Integers:
    """65536 * (logistic(n / 24) - 1 / 2) from -pieces on, each moved to halve the error up to the next."""
    exact = 65536 / (1 + np.exp(-np.arange(511) / 48))
    points = np.rint(exact[:-1:2] + (exact[1::2] - (exact[:-1:2] + exact[2::2]) / 2) / 2) - 32768
    rising = integers([*points, _MOST, _MOST])[: pieces + 1]
    return np.concatenate([-rising[:0:-1], rising])


@functools.cache
def _program(sigmoid: Sigmoid, multiplier: int, shift: int) -> Function:
    """A word has its piece's line: the value at position 0 in the upper half, and the rise in the lower.

    So the curve is word + rise * (position - 1), where a piece has 2**16 positions.
    """
    points, finer = _points(256), RESULT_BITS - sigmoid.piece_bits
    rises = np.diff(points)
    words = (points[:-1] - np.arange(-256, 256) * rises << RESULT_BITS) + rises

    f = Program()
    if shift or multiplier << finer > _MOST:
        coarse = f.each(Source.VALUE, factor=2 * multiplier, shift=shift + 1)
        half = 1 << sigmoid.piece_bits - 1
        piece = f.once(coarse, right=half, factor=1, shift=sigmoid.piece_bits, narrow=True)
        position = f.once(coarse, factor=2 << finer)
    else:
        position = f.each(Source.VALUE, factor=2 * multiplier << finer)
        piece = f.once(position, right=1 << RESULT_BITS - 1, factor=1, shift=RESULT_BITS, narrow=True)
    spare = VALUE_BITS - RESULT_BITS
    rise = f.once(Source.ENTRY, key=piece, origin=256, factor=2 << spare)  # The upper half wraps away.
    less = f.once(1, right=position, factor=rise, shift=spare)
    last = {"factor": 1 << 30, "shift": 30 + RESULT_BITS + sigmoid.shift, "twice": True}
    f.once(Source.ENTRY, key=piece, origin=256, right=less, **last, addend=sigmoid.middle)
    return f.finish(2, words)
