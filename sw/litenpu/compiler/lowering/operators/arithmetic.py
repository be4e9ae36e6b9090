"""ADD, SUB and MUL, with any broadcasting."""

from dataclasses import dataclass, replace

import numpy as np

from litenpu.compiler.layers import Scale, View
from litenpu.compiler.lowering.broadcast import BROADCASTS, operand_views
from litenpu.compiler.lowering.builder import Builder
from litenpu.compiler.lowering.linear_fit import fit_sum
from litenpu.compiler.lowering.registry import lowers
from litenpu.compiler.lowering.scales import (
    FUSED_ACTIVATION,
    INT8_VALUES,
    MODERATE_GAIN,
    activation_of,
    limits,
    make_scale,
    output_scale,
    table_scale,
)
from litenpu.formats.commands import Rounding
from litenpu.formats.fixed_point import Integers, scale_twice, split_multiplier
from litenpu.graph import Operator, Tensor

_NOTE = "Either operand may be a constant, and is broadcast as needed."
_HEADROOM = {1: 20, 2: 15}
"""Bits that TFLite shifts the operands of a sum left by, for each element size."""


@dataclass(frozen=True)
class _Term:
    """An operand of a sum. TFLite shifts it left by `headroom`, and scales it by `gain`, at most a half."""

    tensor: Tensor
    sign: int
    gain: float
    headroom: int

    def scaled(self, values: Integers) -> Integers:
        return scale_twice(values - self.tensor.zero_point << self.headroom, *split_multiplier(self.gain))


@lowers("ADD", "SUB", rules=(FUSED_ACTIVATION, BROADCASTS), maps=slice(2), note=_NOTE)
def add(operator: Operator, builder: Builder) -> None:
    left, right, output = operator.input(0), operator.input(1), operator.output
    headroom, unit = _HEADROOM[output.dtype.itemsize], 2 * max(left.scale, right.scale)
    terms = (
        _Term(left, 1, left.scale / unit, headroom),
        _Term(right, -1 if operator.kind == "SUB" else 1, right.scale / unit, headroom),
    )
    gain = unit / ((1 << headroom) * output.scale)
    MODERATE_GAIN.require(gain < 1)
    scale = output_scale(output, gain, 0, activation_of(operator))

    levels = None
    if output.dtype == np.int8:
        first, second = (term.sign * term.scaled(INT8_VALUES) for term in terms)
        levels = _levels(first[:, None] + second, scale)
        if _look_up(operator, builder, levels):
            return

    views = operand_views(operator, builder)
    if right.scale > left.scale:
        terms, views, levels = terms[::-1], views[::-1], None if levels is None else levels.T
    if levels is None or not _add_in_one_pass(builder, terms, views, levels, scale, output):
        _add_with_residue(builder, terms, views, scale, output)


def _levels(sums: Integers, scale: Scale) -> Integers:
    return (scale_twice(sums, scale.multiplier, scale.shift) + scale.zero_point).clip(scale.low, scale.high)


def _look_up(operator: Operator, builder: Builder, levels: Integers) -> bool:
    """Use a table if only one value varies: beside a constant, or in two functions of it, as in swish."""
    origins: set[Tensor] = set()
    indices = []
    for operand in (operator.input(0), operator.input(1)):
        if operand.data is not None and operand.size == 1:
            indices.append(np.full(256, operand.data.item()))
        else:
            origin, table = builder.as_function(operand)
            origins.add(origin)
            indices.append(table)
    if len(origins) == 1:
        builder.look_up(levels[indices[0], indices[1]], origins.pop(), operator.output)
        return True
    return False


def _add_in_one_pass(
    builder: Builder,
    terms: tuple[_Term, _Term],
    views: tuple[View, View],
    levels: Integers,
    scale: Scale,
    output: Tensor,
) -> bool:
    major, minor = terms
    xs, ys = (term.sign * (INT8_VALUES - term.tensor.zero_point) for term in terms)
    fit = fit_sum(
        xs, ys, levels - scale.zero_point, minor.gain / major.gain, major.tensor.scale / output.scale
    )
    if fit is None:
        return False
    factors = major.sign * fit.major, minor.sign * fit.minor
    bias = fit.bias - factors[0] * major.tensor.zero_point - factors[1] * minor.tensor.zero_point
    bounds = int(levels.min()), int(levels.max())
    fitted = make_scale(bias, fit.multiplier, fit.shift, Rounding.ONCE, bounds, scale.zero_point)
    builder.combine(list(zip(views, factors, strict=True)), fitted, builder.view(output))
    return True


def _add_with_residue(
    builder: Builder, terms: tuple[_Term, _Term], views: tuple[View, View], scale: Scale, output: Tensor
) -> None:
    """The major term's gain is exactly a half. The minor one is a whole multiple and a rounded residue."""
    major, minor = terms
    multiplier, shift = map(int, split_multiplier(minor.gain))
    whole, fraction = divmod(multiplier, 1 << shift - minor.headroom)
    factors = major.sign << major.headroom - 1, minor.sign * whole
    parts = list(zip(views, factors, strict=True))
    bias = -factors[0] * major.tensor.zero_point - factors[1] * minor.tensor.zero_point
    if fraction and output.dtype == np.int8:
        residues = minor.scaled(INT8_VALUES) - whole * (INT8_VALUES - minor.tensor.zero_point)
        centre = int(residues.min()) + 128
        parts.append((builder.combine([(views[1], 1)], table_scale(residues - centre)), minor.sign))
        bias += minor.sign * centre
    elif fraction:
        rounded = make_scale(0, fraction, shift, Rounding.TWICE, limits(2))
        parts.append((builder.combine([(views[1], 1 << minor.headroom)], rounded), minor.sign))
    builder.combine(parts, replace(scale, bias=scale.bias + bias), builder.view(output))


@lowers("MUL", rules=(FUSED_ACTIVATION, BROADCASTS), maps=slice(2), note=_NOTE)
def multiply(operator: Operator, builder: Builder) -> None:
    left, right, output = operator.input(0), operator.input(1), operator.output
    gain = left.scale * right.scale / output.scale
    scale = output_scale(output, gain, left.zero_point * right.zero_point, activation_of(operator))
    if output.dtype == np.int8:
        products = np.outer(INT8_VALUES - left.zero_point, INT8_VALUES - right.zero_point)
        MODERATE_GAIN.require(gain < 1 << 14)
        if _look_up(operator, builder, _levels(products, scale)):
            return
    first, second = operand_views(operator, builder)
    terms = [(first, -right.zero_point), (second, -left.zero_point)]
    builder.combine(terms, scale, builder.view(output), product=True)
