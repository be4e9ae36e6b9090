"""Softmax, log softmax, arg max and inverse roots as programs of the function unit.

They follow `emulator.kernels` and `formats.fixed_point` step by step, which say the same more plainly.
"""

import math
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from litenpu.compiler.building.programs import CURVE, Program, Result, curve_words
from litenpu.compiler.building.scales import limits, unit_scale
from litenpu.compiler.layers import Function, Layer, View
from litenpu.formats.commands import TABLE_ENTRIES
from litenpu.formats.fixed_point import Integers, scale_twice
from litenpu.formats.functions import Reduce, Source
from litenpu.formats.image import StepKind
from litenpu.formats.kernels import LEVEL_BITS

VALUE, ENTRY = Source.VALUE, Source.ENTRY
_BOTTOM, _TOP = limits(2)
_ROOT_SHIFT = 28


class Curves(NamedTuple):
    """How the 16-bit kernels find exp(-distance) and 1 / (1 + x), as in `KERNEL`."""

    multiplier: int
    shift: int
    exponential: Integers
    reciprocal: Integers


@dataclass(frozen=True)
class Lines:
    """Collects the layers of one operator. Each pixel of `source` is a line."""

    name: str
    kind: StepKind
    source: View
    output: View
    layers: list[Layer] = field(default_factory=list)

    def finish(self, program: Program, *inputs: View, table: Integers | None = None) -> None:
        """`program` makes the operator's output."""
        self._add(program.finish(self.output.itemsize, table), inputs, self.output)

    def stage(
        self,
        program: Program,
        *inputs: View,
        table: Integers | None = None,
        itemsize: int = 2,
        low: int = _BOTTOM,
    ) -> View:
        """`program` makes a temporary map. Its narrow clamp begins at `low`."""
        view = View.temporary(f"{self.name} (temporary)", *self.source.size, self.source.channels, itemsize)
        self._add(program.finish(itemsize, table), inputs, view, low)
        return view

    def _add(self, function: Function, inputs: tuple[View, ...], output: View, low: int = _BOTTOM) -> None:
        scale = unit_scale(limits(1) if output.itemsize == 1 else (low, _TOP))
        kind = self.kind.name.lower().replace("_", " ")
        self.layers.append(Layer(self.name, kind, inputs, output, scale, function=function))


def arg_max(lines: Lines) -> None:
    f = Program()
    f.each(0, right=VALUE, reduce=Reduce.ARG_MIN)
    lines.finish(f, lines.source)


def softmax_int8(lines: Lines, powers: Integers) -> None:
    f, bits = Program(), 8 * lines.output.itemsize
    key = _minus_top(f)
    total = _total_int8(f, key)
    length = f.once(total, measure=True)
    factor = _reciprocal(f, _mantissa(f, total, length))
    shift: dict[str, Any] = {"shift": 31 + 11 - bits, "shift_by": length, "twice": True}
    f.each(ENTRY, **_by_distance(key), factor=factor, **shift, addend=-(1 << bits - 1), narrow=True)
    lines.finish(f, lines.source, table=_falling(powers))


def softmax_int16(lines: Lines, curves: Curves) -> None:
    f, powers = Program(), _powers_int16(lines, curves)
    total = f.each(VALUE, reduce=Reduce.SUM)
    length = f.once(total, measure=True)
    position = f.once(total, factor=1 << 17, shift=0, shift_by=length, addend=-(3 << 15), narrow=True)
    factor = f.once(ENTRY, key=position, **CURVE)
    f.each(VALUE, factor=factor, shift=-1, shift_by=length, narrow=True)
    lines.finish(f, powers, table=curve_words(curves.reciprocal))


def log_softmax_int8(lines: Lines, powers: Integers, terms: SimpleNamespace) -> None:
    """Both terms are held above -2**30, which gives the lowest output, so that their sum cannot wrap."""
    f, bound = Program(), (1 << LEVEL_BITS) - 1
    common = _common_term(f, _total_int8(f, _minus_top(f)), terms)
    raised = f.once(0, right=common, addend=bound)
    key = _by_distance(_minus_top(f), table=1)  # The logarithm needed every register.
    f.each(ENTRY, **key, right=raised, shift=LEVEL_BITS - 8 + 1, addend=terms.zero_point, narrow=True)
    own = scale_twice(-np.arange(terms.radius + 1), terms.distance_multiplier, terms.distance_shift)
    table = np.concatenate([_falling(powers), _falling(np.maximum(own - 1 + bound, 0))])
    lines.finish(f, lines.source, table=table)


def log_softmax_int16(lines: Lines, curves: Curves, terms: SimpleNamespace) -> None:
    """Distances are cut off just past the radius, so that their term cannot wrap."""
    powers, f = _powers_int16(lines, curves), Program()
    f.each(VALUE, right=_top(f), addend=_TOP, narrow=True)
    distances = lines.stage(f, lines.source, low=max(_BOTTOM, _TOP - terms.radius - 1))

    f = Program()
    total = f.once(f.at_least(f.each(VALUE, reduce=Reduce.SUM), 1 << 15), factor=2 << 4)
    common = f.once(_common_term(f, total, terms), addend=-1)
    own = {"factor": terms.distance_multiplier, "shift": terms.distance_shift, "twice": True}
    f.each(VALUE, source=1, right=_TOP, **own, addend=common)
    sums = lines.stage(f, powers, distances, itemsize=4)

    f = Program()
    f.each(VALUE, shift=LEVEL_BITS - 16 + 1, narrow=True)
    lines.finish(f, sums)


def l2_normalisation(lines: Lines, zero_point: int) -> None:
    f = Program()
    factor, pairs = _inverse_root(f, f.each(ENTRY, key=-127, origin=TABLE_ENTRIES - 1, reduce=Reduce.SUM))
    f.each(
        VALUE, right=zero_point, factor=factor, shift=_ROOT_SHIFT - 7, shift_by=pairs, twice=True, narrow=True
    )
    lines.finish(f, lines.source, table=(np.arange(-128, 128) - zero_point) ** 2)


def inverse_root_int16(bits: int, multiplier: int, shift: int) -> Function:
    """Each line's 1 / sqrt(x) with so many bits after the point, then scaled. The clamp must begin at 0."""
    f = Program()
    factor, pairs = _inverse_root(f, f.each(VALUE, narrow=True))
    root = f.once(factor, factor=1, shift=_ROOT_SHIFT - bits, shift_by=pairs)
    beyond = f.each(1, right=VALUE, factor=2 << 15, narrow=True)
    f.each(root, factor=multiplier, shift=shift, twice=True, addend=beyond, narrow=True)
    return f.finish(2)


def _q31(real: float) -> int:
    return round(real * (1 << 31))


def _falling(values: Integers) -> Integers:
    """A table's words for `_by_distance`, with zeros for the distances beyond `values`."""
    return np.pad(values, (0, TABLE_ENTRIES - len(values)))[::-1]


def _by_distance(minus_top: Result, table: int = 0) -> dict[str, Any]:
    return {"key": minus_top, "origin": (table + 1) * TABLE_ENTRIES - 1}


def _minus_top(f: Program) -> Result:
    return f.each(0, right=VALUE, reduce=Reduce.MIN)


def _top(f: Program) -> Result:
    return f.once(0, right=_minus_top(f))


def _total_int8(f: Program, minus_top: Result) -> Result:
    return f.each(ENTRY, **_by_distance(minus_top), shift=12 + 1, reduce=Reduce.SUM)


def _powers_int16(lines: Lines, curves: Curves) -> View:
    f, scaling = Program(), {"factor": curves.multiplier, "shift": curves.shift, "twice": True}
    f.each(VALUE, right=_top(f), **scaling, addend=_TOP, narrow=True)
    positions, f = lines.stage(f, lines.source), Program()
    f.each(ENTRY, **CURVE)
    return lines.stage(f, positions, table=curve_words(curves.exponential))


def _mantissa(f: Program, value: Result, length: Result) -> Result:
    """`value` shifted left to 31 bits."""
    return f.once(value, factor=1 << 30, shift=-1, shift_by=length)


def _reciprocal(f: Program, half: Result) -> Result:
    """As `reciprocal`, from (1 + x) / 2."""
    estimate = f.high(half, _q31(-8 / 17), addend=_q31(12 / 17))
    for _ in range(3):
        estimate = f.high(1 << 29, estimate, right=f.high(half, estimate), lift=2, addend=estimate)
    return f.once(estimate, lift=1)


def _inverse_root(f: Program, value: Result) -> tuple[Result, Result]:
    """As `inverse_root`: the multiplier, and what its shift has beyond `_ROOT_SHIFT`."""
    pairs = f.once(f.once(value, measure=True), right=1, factor=1)
    half = f.once(value, factor=1 << 27, shift_by=f.once(pairs, lift=1))
    root = f.once(1 << 28)
    for _ in range(5):
        cube = f.once(f.high(f.high(root, root), root), factor=2 << 6)
        root = f.once(f.high(root, 3 << 27), right=f.high(half, cube), factor=2 << 3)
    return f.high(root, round(2**30.5)), pairs


def _common_term(f: Program, total: Result, terms: SimpleNamespace) -> Result:
    """Its sum with the other is never positive. So with 1 taken off, ties that go up go away from zero."""
    logarithm = f.at_least(_logarithm(f, total), 0)
    return f.once(0, right=logarithm, factor=terms.sum_multiplier, shift=terms.sum_shift, twice=True)


def _logarithm(f: Program, value: Result) -> Result:
    """As `logarithm`."""
    root, centre = _q31(0.5**0.5), _q31(0.5**0.25)
    length, shorter = f.once(value, measure=True), f.high(value, root, measure=True)
    mantissa, is_low = _mantissa(f, value, length), f.once(length, right=shorter)
    octaves = f.once(f.once(length, addend=shorter), factor=2 << 24, addend=-(4 * 19 + 1) << 23)
    whole = f.high(octaves, _q31(math.log(2)), lift=1)
    rest = f.once(
        f.high(mantissa, root, lift=1), right=mantissa, factor=f.once(is_low, lift=1), addend=mantissa
    )

    gap = f.once(rest, right=centre, lift=1)
    square = f.high(gap, gap)
    numerator = f.high(gap, rest, addend=f.high(f.high(gap, square), _q31(11 / 240 * 2**0.25)))
    series = f.high(square, _q31(2**0.25 / 20), addend=gap)
    mean = f.once(rest, right=centre, factor=1, addend=centre)
    product = f.high(series, mean, right=-_q31(2**0.75 - 2**0.25))
    excess = f.high(gap, _q31(2**0.25 / 4), addend=product)
    factor = _reciprocal(f, f.once(excess, right=1, factor=1, addend=1 << 30))
    return f.high(f.round_away(numerator, 6), factor, lift=1, addend=whole)
