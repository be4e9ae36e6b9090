"""Normalisations, and the operators that converters write them with."""

from dataclasses import replace
from typing import Any

import numpy as np

from litenpu.compiler.building import scales
from litenpu.compiler.building.broadcast import look_up_pairs, operand_views, outcomes
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.scales import INT8_VALUES, limits, make_scale
from litenpu.compiler.layers import Scale, View
from litenpu.compiler.operators import functions, ranges
from litenpu.compiler.operators.arithmetic import BINARY, Term, terms_of
from litenpu.compiler.operators.classifiers import emit_lines, lines_of
from litenpu.compiler.operators.form import FUSED, ROWS
from litenpu.compiler.operators.ranges import Array, Range
from litenpu.compiler.operators.record import INT8, Record, Values, plain
from litenpu.compiler.rules import Rule
from litenpu.formats.commands import Rounding
from litenpu.formats.image import StepKind
from litenpu.graph import Operator, Quantisation

_HEADROOM = {1: 7, 2: 0}
"""Bits that TFLite shifts the operands of a squared difference left by, for each element size."""

_LEAST_NORM = 1e-6
_LONGEST_VECTOR = 2**31 // 255**2

NO_ACTIVATION = Rule(
    "it must have no fused activation",
    "make that an operator of its own",
    lambda operator: scales.activation_of(operator) == "NONE",
)
SHORT_VECTORS = Rule(
    f"a vector must have at most {_LONGEST_VECTOR:,} elements",
    "normalise it outside the model",
    lambda operator: operator.input(0).shape[-1] <= _LONGEST_VECTOR,
)


def squared_difference(operator: Operator, builder: Builder) -> None:
    """One pass or more make the difference in 16 bits, and another squares it."""
    output = operator.output
    headroom = _HEADROOM[output.dtype.itemsize]
    terms, unit = terms_of(operator, headroom, -1)
    scale = scales.output_scale(output, unit * unit / (4**headroom * output.scale), 0)
    if output.dtype == np.int8:
        first, second = (term.scaled(INT8_VALUES) for term in terms)
        if look_up_pairs(operator, builder, outcomes((first[:, None] - second) ** 2, scale)):
            return
    pairs = sorted(zip(terms, operand_views(operator, builder), strict=True), key=lambda pair: -pair[0].gain)
    (major, minor), views = zip(*pairs, strict=True)
    difference, excess = builder.temporary(2, output.shape).view(), []
    if output.dtype == np.int8:
        _subtract_int8(builder, major, minor, views, difference)
    else:
        excess = _subtract_int16(builder, minor, views, difference, scale)
    builder.combine([(difference, 0), (difference, 0), *excess], scale, builder.view(output), product=True)


def _subtract_int8(builder: Builder, major: Term, minor: Term, views: tuple[View, ...], result: View) -> None:
    """The minor operand, once scaled, is a whole multiple of itself and a residue from a table."""
    factor, whole = 1 << major.headroom - 1, round(minor.gain * (1 << minor.headroom))
    residues = minor.scaled(INT8_VALUES) - whole * INT8_VALUES
    parts, centre = [(views[0], factor), (views[1], -whole)], int(residues.min()) + 128
    if np.ptp(residues):
        parts.append((builder.combine([(views[1], 1)], scales.table_scale(residues - centre)), -1))
    bias = -factor * major.tensor.zero_point - (centre if np.ptp(residues) else int(residues[0]))
    builder.combine(parts, scales.unit_scale(limits(2), bias), result)


def _subtract_int16(
    builder: Builder, minor: Term, views: tuple[View, ...], result: View, scale: Scale
) -> list[tuple[View, int]]:
    """Opposite extremes may differ by 2**15, which is clamped. Gives what then makes up the square."""
    halved = make_scale(0, *scales.fixed_gain(minor.gain), Rounding.TWICE, limits(2))
    parts = [(views[0], 1), (builder.combine([(views[1], 1)], halved), -2)]
    builder.combine(parts, make_scale(0, 1, 1, Rounding.ONCE, limits(2)), result)
    low, high = limits(2)
    if minor.scaled(np.array(low)) > low // 2 or not np.ptp(outcomes(np.array([low, high]) ** 2, scale)):
        return []
    third = (low**2 - high**2) // 3
    return [(builder.combine(parts, make_scale(-2 * high, 2 * third, 1, Rounding.ONCE, (0, third))), 3)]


def l2_normalisation(operator: Operator, builder: Builder) -> None:
    source = operator.input(0)
    lines = lines_of(builder, StepKind.L2_NORMALIZATION, source, operator.output)
    functions.l2_normalisation(lines, source.zero_point)
    emit_lines(builder, lines, source.zero_point.to_bytes(4, "little", signed=True), entries=1)


def _unit_lines(_: Operator, values: Array) -> Any:
    return values / np.maximum(np.linalg.norm(values, axis=-1, keepdims=True), _LEAST_NORM)


RECORDS = {
    "SQUARED_DIFFERENCE": replace(
        BINARY,
        compute=plain(lambda left, right: np.square(left - right)),
        bound=ranges.compounding,
        finest=lambda op, steps: (max(op.input(0).scale, op.input(1).scale) * steps) ** 2 / 2**29,
        lower=squared_difference,
    ),
    "L2_NORMALIZATION": Record(
        operands=(ROWS,),
        options=FUSED,
        compute=_unit_lines,
        values=Values.PRESCRIBED,
        fixed={8: Quantisation((1 / 128,), (0,))},
        bound=lambda *_: Range(-1, 1),
        types=INT8,
        rules=(NO_ACTIVATION, SHORT_VECTORS),
        lower=l2_normalisation,
        note="In some cases [on the CPU](#the-function-unit).",
    ),
}
