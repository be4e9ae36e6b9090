"""Pools over a sliding window, and reductions over whole axes."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import groupby, product
from typing import Any

import numpy as np

from litenpu.compiler.building import scales
from litenpu.compiler.building.arrays import crop
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.layers import Layer, Scale, View, Window
from litenpu.compiler.operators import ranges, windows
from litenpu.compiler.operators.form import FLAG, IMAGE, INDICES, MAP, POSITIVE, Shape, numbers, or_stored
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import PICKS, Record, Values, keeps_numbers, of_shapes
from litenpu.compiler.operators.windows import WINDOW_RULES, taps, window_of, window_shape
from litenpu.compiler.rules import Rule, axis_of, expect
from litenpu.formats.commands import Pool, Rounding
from litenpu.graph import Operator

MAX_DIVISOR = {1: (1 << 22, 1 << 22), 2: (65_534, 46_339)}
"""For each element size, the largest even and the largest odd count that `division_scale` is exact for."""
EXACT_DIVISION = Rule(
    f"an average must be of at most {MAX_DIVISOR[1][0]:,} int8 values, "
    f"or {MAX_DIVISOR[2][0]:,} int16 values and {MAX_DIVISOR[2][1]:,} if their count is odd",
    "average in two steps",
)
ADJACENT_AXES = Rule("the axes that it reduces must be neighbours", "reduce them in two steps")
SAME_SCALE = Rule(
    "its output must be quantised like its input", "convert the model again, which makes it so", keeps_numbers
)
POOL_SCALE = Rule(
    "its output must have its input's zero point, and its scale to within a millionth",
    "convert the model again, which makes it so",
    lambda op: (
        op.input(0).zero_point == op.output.zero_point and abs(op.input(0).scale - op.output.scale) <= 1e-6
    ),
)
_POOL_RULES = (*WINDOW_RULES, scales.FUSED_ACTIVATION, POOL_SCALE)


def division_scale(divisor: int, itemsize: int, bounds: tuple[int, int]) -> Scale:
    """Equals TFLite's division, which rounds halves away from zero.

    An odd divisor has no ties, and takes the nearest reciprocal. An even one takes the next higher, which
    tips its ties outwards. Where that would reach the next sum too, TWICE's nudge tips the lower one instead.
    """
    EXACT_DIVISION.require(divisor <= MAX_DIVISOR[itemsize][divisor % 2])
    shift = 30 + (divisor - 1).bit_length()
    multiplier = ((1 << shift) + (divisor // 2 if divisor % 2 else divisor)) // divisor
    largest_sum = -scales.limits(itemsize)[0] * divisor
    if divisor % 2 == 0 and largest_sum * (multiplier * divisor - (1 << shift)) > 1 << shift:
        return scales.make_scale(0, multiplier - 1, shift, Rounding.TWICE, bounds)
    return scales.make_scale(0, multiplier, shift, Rounding.ONCE, bounds)


def _maps(operator: Operator, builder: Builder) -> list[tuple[View, View]]:
    return list(
        zip(builder.array(operator.input(0)).maps(), builder.array(operator.output).maps(), strict=True)
    )


def _extreme_of(pick: Callable[..., Any], neutral: float, operator: Operator, maps: Array) -> Any:
    return functools.reduce(pick, (tap for _, _, tap in taps(operator, maps, neutral)))


def extreme_pool(operator: Operator, builder: Builder) -> None:
    lowest, highest = scales.limits(operator.output.dtype.itemsize)
    mode, neutral = (Pool.MAX, lowest) if operator.kind == "MAX_POOL_2D" else (Pool.MIN, highest)
    window = window_of(operator, neutral)
    scale = scales.unit_scale(scales.activation_range(scales.activation_of(operator), operator.output))
    for image, result in _maps(operator, builder):
        builder.emit(Layer.pooling(builder.name, image, result, scale, window, mode))


def _average(operator: Operator, maps: Array) -> Any:
    sums, counts = (sum(tap for _, _, tap in taps(operator, each, 0)) for each in (maps, np.ones_like(maps)))
    return sums / counts


def average_pool(operator: Operator, builder: Builder) -> None:
    whole = window_of(operator, 0)
    bounds = scales.activation_range(scales.activation_of(operator), operator.output)
    for maps in _maps(operator, builder):
        for image, result, window in (
            [(*maps, whole)] if "pad_value" in operator.options else _regions(*maps, whole)
        ):
            count = math.prod(window.kernel)
            scale = division_scale(count, image.itemsize, bounds)
            builder.emit(Layer.pooling(builder.name, image, result, scale, window, Pool.AVERAGE, count))


def _regions(image: View, result: View, window: Window) -> list[tuple[View, View, Window]]:
    """Padding is left out of an average, so the output falls into parts that each need none."""

    def runs(axis: int, size: int, count: int) -> list[tuple[range, range, int]]:
        """The inputs, the outputs and the kernel of each part of one axis."""
        kernel, stride, before = window.kernel[axis], window.stride[axis], window.padding[axis]

        def reach(output: int) -> range:
            return range(max(0, output * stride - before), min(size, output * stride - before + kernel))

        parts = []
        for _, run in groupby(range(count), lambda output: -1 if len(reach(output)) == kernel else output):
            outputs = list(run)
            first, last = reach(outputs[0]), reach(outputs[-1])
            expect(first, "a window lies wholly in the padding")
            stop = size if len(outputs) == count and len(first) == kernel else last.stop
            parts.append((range(first.start, stop), range(outputs[0], outputs[-1] + 1), len(first)))
        return parts

    return [
        (
            crop(image, y[0], x[0]),
            crop(result, y[1], x[1]),
            replace(window, kernel=(y[2], x[2]), padding=(0, 0)),
        )
        for y, x in product(runs(0, image.height, result.height), runs(1, image.width, result.width))
    ]


def _axes(operator: Operator) -> set[int]:
    return {axis_of(axis, len(operator.input(0).shape)) for axis in numbers(operator, 1)}


def _reduced_shape(operator: Operator) -> Shape:
    axes, sizes = _axes(operator), enumerate(operator.input(0).shape)
    keeps = operator.options["keep_dims"]
    return or_stored(
        operator, [1 if axis in axes else size for axis, size in sizes if keeps or axis not in axes]
    )


def _reduces(function: Callable[..., Any], **fields: Any) -> Record:
    return Record(
        operands=(MAP, INDICES),
        options={"keep_dims": FLAG},
        shape=_reduced_shape,
        compute=lambda op, values, _: function(values, tuple(_axes(op))),
        **fields,
    )


def _reduction(operator: Operator, builder: Builder) -> tuple[View, View, Window]:
    """The input as a map whose window covers the reduced axes."""
    source, named = operator.input(0), _axes(operator)
    axes = sorted(axis for axis in named if source.shape[axis] > 1)
    start, stop = (axes[0], axes[-1] + 1) if axes else (0, 0)
    ADJACENT_AXES.require(all(axis in named or source.shape[axis] == 1 for axis in range(start, stop)))
    outer, inner = math.prod(source.shape[:start]), math.prod(source.shape[stop:])
    count = source.size // outer // inner
    if outer == 1:
        height = source.shape[start] if axes else 1
        kernel = shape = (height, count // height)
    else:
        kernel, shape = (1, count), (outer, count)
    (image,) = builder.array(source, (1, *shape, inner)).maps()
    (result,) = builder.array(operator.output, (1, outer, 1, inner)).maps()
    return image, result, Window(kernel)


def mean_or_sum(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    image, result, window = _reduction(operator, builder)
    count = math.prod(window.kernel)
    multiplier, shift = map(int, scales.fixed_gain(source.scale / output.scale))
    if operator.kind == "MEAN":
        extra = min(count.bit_length() - 1, 62 - shift)
        multiplier, shift = (multiplier << extra) // count, shift + extra
    bias, bounds = -source.zero_point * count, scales.limits(image.itemsize)
    scale = scales.make_scale(bias, multiplier, shift, Rounding.TWICE, bounds, output.zero_point)
    builder.emit(Layer.pooling(builder.name, image, result, scale, window, Pool.AVERAGE))


def extreme(operator: Operator, builder: Builder) -> None:
    image, result, window = _reduction(operator, builder)
    mode = Pool.MAX if operator.kind == "REDUCE_MAX" else Pool.MIN
    scale = scales.unit_scale(scales.limits(image.itemsize))
    builder.emit(Layer.pooling(builder.name, image, result, scale, window, mode))


_POOL = replace(
    PICKS,
    operands=(IMAGE,),
    options={**windows.SLIDING, "filter_height": POSITIVE, "filter_width": POSITIVE},
    shape=lambda operator: window_shape(operator, operator.input(0).shape[3]),
    rules=_POOL_RULES,
    lower=extreme_pool,
)
_EXTREME = {
    "values": Values.SOME,
    "bound": ranges.monotonic,
    "rules": (ADJACENT_AXES, SAME_SCALE),
    "lower": extreme,
    "departure": "TFLite Micro refuses int16; the result is LiteRT's.",
}
RECORDS = {
    "MAX_POOL_2D": replace(_POOL, compute=partial(_extreme_of, np.maximum, -np.inf)),
    "MIN_POOL_2D": replace(
        _POOL,
        compute=partial(_extreme_of, np.minimum, np.inf),
        note="Not a TFLite operator: a max pool behind a negation (NEG, `x * -c` or `c - x`) becomes this.",
    ),
    "AVERAGE_POOL_2D": replace(
        _POOL,
        compute=_average,
        values=Values.AVERAGED,
        bound=ranges.mixing,
        fits_int16=lambda operator: (
            (count := math.prod(windows.kernel(operator))) <= MAX_DIVISOR[2][count % 2]
        ),
        rules=(*_POOL_RULES, EXACT_DIVISION),
        lower=average_pool,
    ),
    "MEAN": _reduces(np.mean, bound=ranges.mixing, rules=(ADJACENT_AXES,), lower=mean_or_sum),
    "SUM": _reduces(
        np.sum,
        bound=ranges.compounding,
        finest=lambda op, steps: op.input(0).scale * (op.input(0).size / op.output.size) * steps / 2**26,
        rules=(ADJACENT_AXES,),
        lower=mean_or_sum,
    ),
    "REDUCE_MAX": _reduces(np.max, **_EXTREME),
    "REDUCE_MIN": _reduces(np.min, **_EXTREME),
    "REDUCE_PROD": _reduces(np.prod, folds=of_shapes),
}
