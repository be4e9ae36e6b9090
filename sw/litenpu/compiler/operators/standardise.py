"""NORMALISE: the core of layer, group, instance, RMS and L2 normalisation, with 16 bits inside.

Its map is (outer, across, groups, within), and the values along `across` and `within` are one population.
They are divided by the root of their mean square plus `epsilon`, if `centred` after their mean is taken off.
Populations may differ a thousandfold in spread, so no step holds a variance in a fixed scale alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from litenpu.compiler.building import scales
from litenpu.compiler.building.broadcast import operand_views
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.gather import tile
from litenpu.compiler.building.interpolation import on_lanes
from litenpu.compiler.building.scales import INT8_VALUES, limits, make_scale, unit_scale
from litenpu.compiler.layers import Scale
from litenpu.compiler.operators import pooling
from litenpu.compiler.operators.form import FLAG, IMAGE, Option, Shape
from litenpu.compiler.operators.ranges import Array, Range
from litenpu.compiler.operators.record import Record
from litenpu.formats.commands import Rounding
from litenpu.formats.fixed_point import integers
from litenpu.graph import Operator, Quantisation, Tensor

_FULL = 1 << 15
_FOOT = 1024
"""The curve of the inverse root has the largest int16 here, and serves variances from a little above it."""
_RISE, _LEVELS = 5, 3
"""Smaller variances meet the curve at `_RISE**2` times their size, or at that again."""
_SPACING = 8
"""Bits of the curve's input between two of its points."""


def _normalise(operator: Operator, x: Array) -> Any:
    x = x.astype(np.float64)
    x = x - x.mean((1, 3), keepdims=True) if operator.options["centred"] else x
    return np.nan_to_num(x / np.sqrt(np.mean(x * x, (1, 3), keepdims=True) + operator.options["epsilon"]))


def _bound(operator: Operator, *_: Any) -> Range:
    reach = math.sqrt(math.prod(operator.output.shape[1::2]))
    return Range(-reach, reach, wide=True)


def _scaled(gain: float, bias: int = 0) -> Scale:
    """Rounded once, since TFLite's way has no room for a product of two int16 with a gain above 1."""
    return make_scale(bias, *scales.fixed_gain(gain), Rounding.ONCE, limits(2))


@dataclass(frozen=True)
class _Passes:
    """Arithmetic on plain int16 numbers: on whole maps, and on statistics, one for each population."""

    builder: Builder

    def new(self, shape: Shape, unit: float = 1.0, dtype: str = "int16") -> Tensor:
        name = f"{self.builder.name} (temporary)"
        return Tensor(name, shape, np.dtype(dtype), Quantisation((unit,), (0,)))

    def seen_as(self, tensor: Tensor, *shape: int) -> Tensor:
        view = self.new(shape, dtype=tensor.dtype.name)
        self.builder.alias(tensor, view)
        return view

    def combine(
        self,
        terms: Sequence[tuple[Tensor, int]],
        scale: Scale,
        dtype: str = "int16",
        *,
        product: bool = False,
    ) -> Tensor:
        result, view = self.new(terms[0][0].shape, dtype=dtype), self.builder.view
        self.builder.combine(
            [(view(each), factor) for each, factor in terms], scale, view(result), product=product
        )
        return result

    def reduce(self, kind: str, source: Tensor, gain: float = 1.0) -> Tensor:
        """A statistic times `gain`, in steps that are short enough for a sum of 32 bits."""
        outer, across, groups, within = source.shape
        axis, lower = self.new((1,), dtype="int32"), pooling.RECORDS[kind].lower
        assert lower is not None
        steps = [(part, groups * within) for part in _factors(across)] + [
            (part, 1) for part in _factors(within)
        ]
        for number, (part, inner) in enumerate(steps or [(1, 1)], 1):
            source = self.seen_as(source, source.size // part // inner, part, inner)
            result = self.new((source.shape[0], 1, inner), 1 / gain if number >= len(steps) else 1.0)
            operands = source, replace(axis, data=np.ones(1, np.int32))
            lower(Operator(kind, operands, (result,), {"keep_dims": True}), self.builder)
            source = result
        return self.seen_as(source, outer, 1, groups, 1)

    def meet(
        self, source: Tensor, statistic: Tensor, scale: Scale, result: Tensor, *, product: bool
    ) -> Tensor:
        """The product or the difference of each value and its population's statistic."""
        outer, across, groups, within = source.shape
        shape: Shape = (outer * groups, within)
        own: Shape = (outer * groups, 1)
        if across > 1:
            shape, own = (outer, across, groups * within), (outer, 1, groups * within)
            if within > 1:
                narrow, statistic = statistic, self.new((outer, 1, groups, within))
                tile(self.builder, self.builder.array(narrow), self.builder.array(statistic))
        operands = self.seen_as(source, *shape), self.seen_as(statistic, *own)
        output = self.seen_as(result, *shape)
        first, second = operand_views(Operator("MUL", operands, (output,)), self.builder)
        terms = [(first, 0), (second, 0)] if product else [(first, 1), (second, -1)]
        self.builder.combine(terms, scale, self.builder.view(output), product=product)
        return result

    def amplification(self, source: Tensor, most: int) -> Tensor:
        """A whole number for each population that brings its extent near to the full range."""
        high = self.combine([(self.reduce("REDUCE_MAX", source), 1)], unit_scale((0, _FULL - 1)))
        low = self.combine([(self.reduce("REDUCE_MIN", source), 1)], unit_scale((-_FULL, 0)))
        factors = np.clip(127 // (INT8_VALUES.clip(0) + 1), 1, most).astype(np.int8)
        scale = replace(make_scale(-128, 1, 8, Rounding.ONCE, (0, 127)), table=factors)
        return self.combine([(self.combine([(high, 1), (low, -1)], scale, "int8"), 1)], unit_scale(limits(2)))

    def inverse_root(self, variance: Tensor) -> tuple[Tensor, float]:
        """The result, and the real size of its step.

        One level has each variance within its bounds. The levels before it then give what it would at its
        top, and those after it are at theirs, so the sum needs only that taken off.
        """
        builder, count, last = self.builder, variance.size, _RISE ** (_LEVELS - 1)
        sizes, roots = (builder.temporary(2, (1, _LEVELS, 1, count)) for _ in range(2))
        source = builder.array(variance, (1, 1, 1, count)).view()
        bounds = round(2 * _FULL / _RISE**2) - _FULL, _FULL - 1
        for level in range(_LEVELS):
            place = sizes.take(1, range(level, level + 1)).view()
            builder.combine([(source, 2 * _RISE ** (2 * level))], unit_scale(bounds, -_FULL), place)
        knots = np.arange(0, 2 * _FULL + 1, 1 << _SPACING) / 2
        points = integers(np.rint((_FULL - 1) * np.sqrt(_FOOT / knots.clip(_FOOT))))
        on_lanes(builder, [(sizes.view(), 1)], points, _SPACING, _scaled(2**-_SPACING), roots.view())
        terms = [(roots.take(1, range(level, level + 1)).view(), _RISE**level) for level in range(_LEVELS)]
        excess = int(points[-1]) * sum(factor for _, factor in terms[1:])
        result = self.new(variance.shape)
        builder.combine(terms, _scaled(1 / last, -excess), builder.array(result, (1, 1, 1, count)).view())
        return result, last / math.sqrt(_FOOT) / (_FULL - 1)


def _factors(count: int) -> list[int]:
    part = next(part for part in range(min(count, _FULL), 0, -1) if count % part == 0)
    return [part, *_factors(count // part)] if part > 1 else [count] * (count > 1)


def normalise(operator: Operator, builder: Builder) -> None:
    """`step` is the real size of one step of `values`, before any amplification."""
    source, output, passes = operator.input(0), operator.output, _Passes(builder)
    is_centred, is_wide = operator.options["centred"], source.dtype == np.int16
    values, step = source, source.scale
    if not is_wide:
        values, step = (
            passes.combine([(source, 128)], unit_scale(limits(2), -128 * source.zero_point)),
            step / 128,
        )
    if is_centred:
        shrink, mean = 2 if is_wide else 1, passes.reduce("MEAN", values)
        values = passes.meet(values, mean, _scaled(1 / shrink), passes.new(source.shape), product=False)
        step *= shrink

    # Squares are in steps of 2**15, and so are `epsilon` and `largest`, which no mean square exceeds.
    epsilon, largest = operator.options["epsilon"] / step**2 / _FULL, _FULL / (4 if is_centred else 1)
    most = int(np.clip(math.sqrt(largest / (4 * epsilon + 1e-9)), 1, 127)) if is_wide else 1
    gain = (_FULL - 1) / (largest + epsilon * most**2)
    if most > 1:
        factors = passes.amplification(values, most)
        values = passes.meet(values, factors, unit_scale(limits(2)), passes.new(source.shape), product=True)
    squares = passes.combine([(values, 0), (values, 0)], _scaled(1 / _FULL), product=True)
    variance = passes.reduce("MEAN", squares, gain)
    if most > 1:
        floor = passes.combine([(factors, 0), (factors, 0)], _scaled(epsilon * gain), product=True)
        variance = passes.combine([(variance, 1), (floor, 1)], unit_scale(limits(2)))
    elif round(epsilon * gain):
        variance = passes.combine([(variance, 1)], unit_scale(limits(2), round(epsilon * gain)))
    inverse, unit = passes.inverse_root(variance)
    scale = scales.output_scale(output, unit * math.sqrt(gain / _FULL) / output.scale, 0)
    passes.meet(values, inverse, replace(scale, rounding=Rounding.ONCE), output, product=True)


RECORDS = {
    "NORMALISE": Record(
        operands=(IMAGE,),
        options={"centred": FLAG, "epsilon": Option(float, 0.0, lambda epsilon: epsilon >= 0)},
        compute=_normalise,
        bound=_bound,
        finest=lambda *_: 2**-24,
        lower=normalise,
        note="Not a TFLite operator: an ONNX model's layer, group, instance, RMS or L2 normalisation.",
    ),
}
