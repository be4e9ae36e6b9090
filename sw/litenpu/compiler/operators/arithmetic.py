"""Operators of two maps, with any broadcasting: sums, products, limits and PRELU."""

from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from litenpu.compiler.building import scales
from litenpu.compiler.building.broadcast import look_up_pairs, operand_views, outcomes, spread
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.scales import INT8_VALUES
from litenpu.compiler.layers import Layer, Scale, View, Window
from litenpu.compiler.operators import ranges
from litenpu.compiler.operators.division import divide
from litenpu.compiler.operators.form import FUSED, MAP, OTHER_WIDTH, Operand, Option, Shape
from litenpu.compiler.operators.linear_fit import fit_sum
from litenpu.compiler.operators.ranges import Array, Compute, Range, Ranges
from litenpu.compiler.operators.record import INT8, Record, Values, of_shapes, plain
from litenpu.compiler.rules import Rule, expect
from litenpu.formats.commands import Rounding
from litenpu.formats.fixed_point import Integers, integers, scale_twice, split_multiplier
from litenpu.graph import Operator, Tensor

_HEADROOM = {1: 20, 2: 15}
"""Bits that TFLite shifts the operands of a sum left by, for each element size."""

MAX_OUTER = 512
"""Most factors that become weights, which pays if there are more results than that."""


def broadcast_shape(*shapes: Shape) -> Shape:
    axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    expect(all(len(sizes) <= 1 for sizes in axes), f"{' and '.join(map(str, shapes))} do not broadcast")
    return tuple(min(sizes, default=1) for sizes in reversed(axes))


BINARY = Record(
    operands=(MAP, MAP),
    shape=lambda operator: broadcast_shape(operator.input(0).shape, operator.input(1).shape),
    compute=None,
    elementwise=True,
    bound=ranges.monotonic,
)


def _affine(operator: Operator) -> tuple[Tensor, Array, Array] | None:
    """An integer constant counts in steps of its own scale."""
    is_first = operator.input(0).data is not None
    source, constant = operator.input(int(is_first)), operator.input(int(not is_first))
    if constant.data is None or source.data is not None:
        return None
    values = constant.data if constant.dtype.kind == "f" else constant.data - float(constant.zero_point)
    one = np.ones_like(values)
    if operator.kind == "MUL":
        return source, values, np.zeros_like(values)
    if operator.kind == "ADD":
        return source, one, values
    return (source, -one, values) if is_first else (source, one, -values)


def _needs(operator: Operator, result: Range, values: Range) -> Range:
    affine = _affine(operator)
    return values & (ranges.before_affine(result, *affine[1:]) if affine else ranges.UNBOUNDED)


def _sum_bound(operator: Operator, values: Ranges, compute: Compute) -> Range:
    """A large offset leaves the values a small part of a range that has to include 0."""
    bound = ranges.monotonic(operator, values, compute)
    shifts = any(bound.span > 2 * values[tensor].span for tensor in ranges.variables(operator))
    return replace(bound, wide=bound.wide or shifts)


@dataclass(frozen=True)
class Term:
    """An operand of a sum. TFLite shifts it left by `headroom`, and scales it by `gain`, at most a half."""

    tensor: Tensor
    sign: int
    gain: float
    headroom: int

    def scaled(self, values: Integers) -> Integers:
        return scale_twice(values - self.tensor.zero_point << self.headroom, *split_multiplier(self.gain))


def terms_of(operator: Operator, headroom: int, sign: int) -> tuple[tuple[Term, Term], float]:
    """The two operands, the second with `sign`, and the scale that they are brought to."""
    left, right = operator.input(0), operator.input(1)
    unit = 2 * max(left.scale, right.scale)
    return (Term(left, 1, left.scale / unit, headroom), Term(right, sign, right.scale / unit, headroom)), unit


def add(operator: Operator, builder: Builder) -> None:
    left, right, output = operator.input(0), operator.input(1), operator.output
    headroom = _HEADROOM[output.dtype.itemsize]
    terms, unit = terms_of(operator, headroom, -1 if operator.kind == "SUB" else 1)
    gain = unit / ((1 << headroom) * output.scale)
    scales.MODERATE_GAIN.require(gain < 1)
    scale = scales.output_scale(output, gain, 0, scales.activation_of(operator))

    levels = None
    if output.dtype == np.int8:
        first, second = (term.sign * term.scaled(INT8_VALUES) for term in terms)
        levels = outcomes(first[:, None] + second, scale)
        if look_up_pairs(operator, builder, levels):
            return

    views = operand_views(operator, builder)
    if right.scale > left.scale:
        terms, views, levels = terms[::-1], views[::-1], None if levels is None else levels.T
    if levels is None or not _add_in_one_pass(builder, terms, views, levels, scale, output):
        _add_with_residue(builder, terms, views, scale, output)


def _add_in_one_pass(
    builder: Builder,
    terms: tuple[Term, Term],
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
    fitted = scales.make_scale(bias, fit.multiplier, fit.shift, Rounding.ONCE, bounds, scale.zero_point)
    builder.combine(list(zip(views, factors, strict=True)), fitted, builder.view(output))
    return True


def _add_with_residue(
    builder: Builder, terms: tuple[Term, Term], views: tuple[View, View], scale: Scale, output: Tensor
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
        parts.append((builder.combine([(views[1], 1)], scales.table_scale(residues - centre)), minor.sign))
        bias += minor.sign * centre
    elif fraction:
        rounded = scales.make_scale(0, fraction, shift, Rounding.TWICE, scales.limits(2))
        parts.append((builder.combine([(views[1], 1 << minor.headroom)], rounded), minor.sign))
    builder.combine(parts, replace(scale, bias=scale.bias + bias), builder.view(output))


def multiply(operator: Operator, builder: Builder) -> None:
    left, right, output = operator.input(0), operator.input(1), operator.output
    gain = left.scale * right.scale / output.scale
    scale = scales.output_scale(
        output, gain, left.zero_point * right.zero_point, scales.activation_of(operator)
    )
    if output.dtype == left.dtype == np.int8:
        products = np.outer(INT8_VALUES - left.zero_point, INT8_VALUES - right.zero_point)
        scales.MODERATE_GAIN.require(gain < 1 << 14)
        if look_up_pairs(operator, builder, outcomes(products, scale)):
            return
    for source, factors in (left, right), (right, left):
        is_outer = source.size * factors.size == output.size and factors.shape[-1:] == (factors.size,)
        if (
            is_outer
            and factors.data is not None
            and 1 < factors.size <= MAX_OUTER < source.size * factors.size
        ):
            _multiply_out(builder, source, factors, scale, output)
            return
    first, second = operand_views(operator, builder)
    terms = [(first, -right.zero_point), (second, -left.zero_point)]
    builder.combine(terms, scale, builder.view(output), product=True)


def _multiply_out(builder: Builder, source: Tensor, factors: Tensor, scale: Scale, output: Tensor) -> None:
    """A value for each pixel times a constant for each channel is a convolution of one channel."""
    weights = integers(factors.values).reshape(-1, 1, 1, 1) - factors.zero_point
    bounds, bias = (scale.low, scale.high), -source.zero_point * weights
    scale = scales.make_scale(bias, scale.multiplier, scale.shift, scale.rounding, bounds, scale.zero_point)
    pixels = builder.array(source, (*output.shape[:-1], 1)).view()
    builder.emit(Layer.convolution(builder.name, pixels, builder.view(output), scale, Window(), weights))


def add_many(operator: Operator, builder: Builder) -> None:
    """TFLite Micro starts from an operand that is 0, and takes the zero point off that too."""
    sources, output = [tensor for tensor in operator.inputs if tensor], operator.output
    unit = 1 << _HEADROOM[1] - 1
    gain = sources[0].scale / (unit * output.scale)
    scales.MODERATE_GAIN.require(gain < 1)
    scale = scales.output_scale(output, gain, -(len(sources) + 1) * unit * sources[0].zero_point)
    builder.combine([(builder.view(source), unit) for source in sources], scale, builder.view(output))


def _common_shape(operator: Operator) -> Shape:
    expect(len({tensor and tensor.shape for tensor in operator.inputs}) == 1, "its operands' shapes differ")
    return operator.input(0).shape


ALIKE = Rule(
    "its operands must all be quantised alike",
    "add them two at a time",
    lambda operator: len({(tensor.scale, tensor.zero_point) for tensor in operator.inputs if tensor}) == 1,
)


def limit(operator: Operator, builder: Builder) -> None:
    """The excess of the second operand over the first fits the type, if it counts from the lowest value."""
    output, is_maximum = operator.output, operator.kind == "MAXIMUM"
    low, high = bounds = scales.limits(output.dtype.itemsize)
    if output.dtype == np.int8:
        pick = np.maximum if is_maximum else np.minimum
        if look_up_pairs(operator, builder, pick.outer(INT8_VALUES, INT8_VALUES)):
            return
    bound, source = sorted((operator.input(0), operator.input(1)), key=lambda t: (t.size, t.data is None))
    if bound.data is not None and bound.size == 1:
        bounds = (bound.data.item(), high) if is_maximum else (low, bound.data.item())
        builder.apply(scales.unit_scale(bounds), source, output)
        return
    first, second = operand_views(operator, builder)
    excess = builder.combine([(second, 1), (first, -1)], scales.unit_scale(bounds, low))
    base, sign = (first, 1) if is_maximum else (second, -1)
    builder.combine([(base, 1), (excess, sign)], scales.unit_scale(bounds, -sign * low), builder.view(output))


SMALL_SLOPES = Rule(
    "its slopes must not outnumber its inputs",
    "give it one slope for each channel",
    lambda operator: operator.input(0).shape == operator.output.shape,
)


SLOPE_TYPE = Rule(
    "its slopes must be quantised, in int8 or like its input in int16",
    "convert the model with the converter's default quantisation",
    lambda op: op.input(1).dtype in (np.int8, op.output.dtype) and scales.is_quantised(op.input(1)),
)


def _wide_prelu(operator: Operator, builder: Builder) -> None:
    """Each sign is scaled by itself, and leaves 0 where the input has the other."""
    source, slopes, output = operator.input(0), operator.input(1), operator.output
    (low, high), values = scales.limits(2), builder.view(source)
    if slopes.data is None:
        factors = builder.temporary(2, slopes.shape)
        builder.copy(builder.array(slopes), factors, scales.unit_scale((low, high), -slopes.zero_point))
    else:
        factors = builder.constant((integers(slopes.data) - slopes.zero_point).astype(np.int16))
    rising = builder.combine(
        [(values, 1)], scales.output_scale(output, source.scale / output.scale, 0, "RELU")
    )
    negative = builder.combine([(values, 1)], scales.unit_scale((low, 0)))
    scale = scales.output_scale(output, source.scale * slopes.scale / output.scale, 0)
    terms = [(negative, 0), (spread(builder, factors, output), 0)]
    fits = slopes.dtype == np.int8 and scale.shift.min() >= 24
    falling = builder.combine(terms, scale, product=True, cancels=fits)
    builder.combine([(rising, 1), (falling, 1)], scales.unit_scale((low, high)), builder.view(output))


def prelu(operator: Operator, builder: Builder) -> None:
    """The lanes scale the product with the slope, and a table serves from the zero point up."""
    source, slopes, output = operator.input(0), operator.input(1), operator.output
    if source.dtype == np.int16:
        _wide_prelu(operator, builder)
        return
    zero, gain = source.zero_point, source.scale * slopes.scale / output.scale
    scales.MODERATE_GAIN.require(gain < 1 << 14)
    falling = scales.output_scale(output, gain, zero * slopes.zero_point)
    values = INT8_VALUES - zero
    above = outcomes(values, scales.output_scale(output, source.scale / output.scale, 0))
    below = outcomes(np.outer(values, INT8_VALUES - slopes.zero_point), falling)
    if look_up_pairs(operator, builder, np.where(values[:, None] < 0, below, above[:, None])):
        return
    first, second = operand_views(operator, builder)
    scale = replace(falling, table=above.astype(np.int8), threshold=zero)
    builder.combine([(first, -slopes.zero_point), (second, -zero)], scale, builder.view(output), product=True)


_ARITHMETIC = replace(
    BINARY,
    options=FUSED,
    folds=of_shapes,
    affine=_affine,
    needs=_needs,
    rules=(scales.FUSED_ACTIVATION,),
    note="Either operand may be a constant, and is broadcast as needed.",
)
_SUM = replace(
    _ARITHMETIC, options={**FUSED, "pot_scale_int16": Option(bool, True)}, bound=_sum_bound, lower=add
)
_LIMIT = replace(BINARY, values=Values.JOINED, lower=limit, note="Of the stored numbers, as in TFLite Micro.")
RECORDS = {
    "ADD": replace(_SUM, compute=plain(np.add)),
    "SUB": replace(_SUM, compute=plain(np.subtract)),
    "MUL": replace(
        _ARITHMETIC,
        options={**FUSED, **OTHER_WIDTH},
        compute=plain(np.multiply),
        bound=lambda op, *rest: (ranges.monotonic if _affine(op) else ranges.compounding)(op, *rest),
        finest=lambda op, steps: op.input(0).scale * op.input(1).scale * steps**2 / 2**29,
        lower=multiply,
    ),
    "DIV": replace(
        BINARY,
        options=FUSED,
        compute=plain(np.divide),
        bound=lambda op, *rest: ranges.UNBOUNDED if op.input(1).data is None else ranges.monotonic(op, *rest),
        finest=lambda op, _: op.input(0).scale / op.input(1).scale / 2**20,
        types=INT8,
        rules=(scales.FUSED_ACTIVATION,),
        lower=divide,
        departure="Where TFLite Micro stops at a divisor of 0, the result saturates, and 0 / 0 is 0. "
        "A quotient far below a step is 0, where its shift overflows.",
    ),
    "ADD_N": Record(
        operands=(MAP, MAP),
        repeats=True,
        shape=_common_shape,
        compute=lambda _, *operands: sum(operands),
        elementwise=True,
        types=INT8,
        rules=(ALIKE,),
        lower=add_many,
        note="As in TFLite Micro, the zero point is taken off once too often.",
    ),
    "MAXIMUM": replace(_LIMIT, compute=plain(np.maximum)),
    "MINIMUM": replace(_LIMIT, compute=plain(np.minimum)),
    "PRELU": replace(
        BINARY,
        compute=lambda _, x, slopes: np.where(x < 0, x * slopes, x),
        operands=(MAP, Operand("value", varies=True)),
        finest=lambda op, steps: op.input(0).scale * op.input(1).scale * steps**2 / 2**31,
        rules=(SMALL_SLOPES, SLOPE_TYPE),
        lower=prelu,
        note="int16 takes four passes.",
    ),
}
