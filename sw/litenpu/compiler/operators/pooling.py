"""Pools over a sliding window, and reductions over whole axes."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from litenpu.compiler.building import scales
from litenpu.compiler.building.averages import EXACT_DIVISION, MAX_DIVISOR, average
from litenpu.compiler.building.batches import emit_batch, first_image
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.layers import Layer, View, Window
from litenpu.compiler.operators import ranges, windows
from litenpu.compiler.operators.form import FLAG, IMAGE, INDICES, MAP, POSITIVE, Shape, numbers, or_stored
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import PICKS, Record, Values, keeps_numbers, of_shapes
from litenpu.compiler.operators.windows import WINDOW_RULES, taps, window_of, window_shape
from litenpu.compiler.rules import Rule, axis_of
from litenpu.formats.commands import Pool, Rounding
from litenpu.formats.fixed_point import split_multiplier
from litenpu.graph import Operator

FEW_CHANNELS, LONGEST_LINE = 4, 4096
"""Sums of so few channels are worth weights of 1, unless there would be more than so many for each."""

_SATURATING_SHIFT = 12
"""With it any sum but 0 saturates. Keras takes the mean of centred values, whose scale is next to nothing."""
_WRAPS = "Where one step of the sum is over 2**19 steps of the output, it saturates and does not wrap."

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


def _extreme_of(pick: Callable[..., Any], neutral: float, operator: Operator, maps: Array) -> Any:
    return functools.reduce(pick, (tap for _, _, tap in taps(operator, maps, neutral)))


def extreme_pool(operator: Operator, builder: Builder) -> None:
    lowest, highest = scales.limits(operator.output.dtype.itemsize)
    mode, neutral = (Pool.MAX, lowest) if operator.kind == "MAX_POOL_2D" else (Pool.MIN, highest)
    window = window_of(operator, neutral)
    scale = scales.unit_scale(scales.activation_range(scales.activation_of(operator), operator.output))
    source, result = builder.array(operator.input(0)), builder.array(operator.output)
    layer = Layer.pooling(builder.name, first_image(source), first_image(result), scale, window, mode)
    emit_batch(builder, layer, source, result)


def _average(operator: Operator, maps: Array) -> Any:
    sums, counts = (sum(tap for _, _, tap in taps(operator, each, 0)) for each in (maps, np.ones_like(maps)))
    return sums / counts


def average_pool(operator: Operator, builder: Builder) -> None:
    bounds = scales.activation_range(scales.activation_of(operator), operator.output)
    source, result = builder.array(operator.input(0)), builder.array(operator.output)
    average(builder, source, result, window_of(operator, 0), bounds, "pad_value" in operator.options)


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
    """The input as a map whose window covers the reduced axes. A copy brings those together, if need be."""
    source, named = operator.input(0), _axes(operator)
    array, every = builder.array(source), range(len(source.shape))
    axes = sorted(axis for axis in named if source.shape[axis] > 1)
    start, stop = (axes[0], axes[-1] + 1) if axes else (0, 0)
    if between := [axis for axis in every[start:stop] if axis not in named and source.shape[axis] > 1]:
        order = [*every[:start], *between, *(axis for axis in every[start:] if axis not in between)]
        array, start = (
            builder.temporary(array.itemsize, [source.shape[n] for n in order]),
            start + len(between),
        )
        builder.copy(builder.array(source).transpose(order), array)
    outer, inner = math.prod(array.shape[:start]), math.prod(array.shape[stop:])
    count = source.size // outer // inner
    if outer == 1:
        height = array.shape[start] if axes else 1
        kernel = shape = (height, count // height)
    else:
        kernel, shape = (1, count), (outer, count)
    (image,) = array.dense(array.buffer, array.itemsize, (1, *shape, inner)).maps()
    (result,) = builder.array(operator.output, (1, outer, 1, inner)).maps()
    return image, result, Window(kernel)


def mean_or_sum(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    image, result, window = _reduction(operator, builder)
    count = math.prod(window.kernel)
    multiplier, shift = map(int, split_multiplier(source.scale / output.scale))
    if operator.kind == "MEAN":
        extra = min(count.bit_length() - 1, 62 - shift)
        multiplier, shift = (multiplier << extra) // count, shift + extra
    rounding = Rounding.TWICE
    if shift <= _SATURATING_SHIFT:
        shift, rounding = _SATURATING_SHIFT, Rounding.ONCE
    bias, bounds = -source.zero_point * count, scales.limits(image.itemsize)
    scale = scales.make_scale(bias, multiplier, shift, rounding, bounds, output.zero_point)
    inner, lines = image.channels, result.height
    if inner <= FEW_CHANNELS and lines >= FEW_CHANNELS * inner and count * inner <= LONGEST_LINE:
        # A pool takes a step for each pixel, and a fully connected layer one for many.
        weights = np.tile(np.eye(inner, dtype=np.int8), count)[:, None, None]
        whole = replace(image, width=1, channels=count * inner).transposed().tidy()
        builder.emit(
            Layer.convolution(builder.name, whole, result.transposed().tidy(), scale, Window(), weights)
        )
    else:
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
    "rules": (SAME_SCALE,),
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
    "MEAN": _reduces(np.mean, bound=ranges.mixing, lower=mean_or_sum, departure=_WRAPS),
    "SUM": _reduces(
        np.sum,
        bound=ranges.compounding,
        finest=lambda op, steps: op.input(0).scale * (op.input(0).size / op.output.size) * steps / 2**26,
        lower=mean_or_sum,
        departure=_WRAPS,
    ),
    "REDUCE_MAX": _reduces(np.max, **_EXTREME),
    "REDUCE_MIN": _reduces(np.min, **_EXTREME),
    "REDUCE_PROD": _reduces(np.prod, folds=of_shapes),
}
