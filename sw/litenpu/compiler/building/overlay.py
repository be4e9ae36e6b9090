"""A matrix times one int8 vector in fewer bytes, for a model that waits for DRAM and not for the array.

Several outputs share a column of the array. Their weights lie end to end as one wide kernel, which slides
over the lone input pixel, so that all but one output's meet padding. That takes several times the steps. But
only the kernel is filled up to whole words, and the outputs share their constants.
"""

import math
from dataclasses import replace

import numpy as np

from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.scales import limits, make_scale, unit_scale
from litenpu.compiler.layers import Layer, Scale, View, Window
from litenpu.formats.config import Config
from litenpu.formats.fixed_point import Integers

MOST_SHARING = 4
_COARSE = 128
"""A bias becomes weights, of one more input that is 1 and some that are this."""


def bias_inputs(bias: Integers) -> int:
    return int(1 + -(-(np.abs(bias).max() + _COARSE // 2) // (127 * _COARSE))) if bias.any() else 0


def best_sharing(outputs: int, depth: int, extra: int, config: Config) -> int:
    """How many outputs share a column, for the fewest words. If several do, they take `extra` inputs."""

    def words(sharing: int) -> int:
        inputs = sharing * (depth + extra) if sharing > 1 else depth
        return math.ceil(outputs // sharing / config.cols) * math.ceil(inputs / config.rows)

    return min((sharing for sharing in range(MOST_SHARING, 0, -1) if outputs % sharing == 0), key=words)


def with_bias_inputs(builder: Builder, source: View, zero_point: int, count: int) -> View:
    """The vector, and then those inputs."""
    if not count:
        return source
    longer, depth = builder.temporary(1, (source.channels + count,)).view(), source.channels
    values = zero_point + _direction(zero_point) * np.array([1] + [_COARSE] * (count - 1))
    extra, same = builder.constant(values.astype(np.int8)), unit_scale(limits(1))
    builder.combine([(source, 1)], same, longer.slice_channels(0, depth))
    builder.combine([(extra.view(), 1)], same, longer.slice_channels(depth, depth + count))
    return longer


def _direction(zero_point: int) -> int:
    return 1 if zero_point < 0 else -1


def overlay(
    builder: Builder,
    source: View,
    zero_point: int,
    weights: Integers,
    bias: Integers,
    scale: Scale,
    output: View,
) -> None:
    """`output` has a pixel for each output of a column. `scale` is the same for all, but for its bias."""
    sharing, count = output.width, source.channels - weights.shape[1]
    if count:
        coarse, fine = np.divmod(_direction(zero_point) * bias + _COARSE // 2, _COARSE)
        shares = ((coarse + part) // (count - 1) for part in range(count - 1))
        weights = np.column_stack([weights, fine - _COARSE // 2, *shares])
    kernels = weights.reshape(sharing, output.channels, 1, -1)[::-1].transpose(1, 2, 0, 3)
    offsets = -zero_point * kernels.sum(axis=(1, 2, 3), dtype=np.int64)
    scale = make_scale(offsets, scale.multiplier, scale.shift, scale.rounding, (scale.low, scale.high))
    window = Window((1, sharing), padding=(0, sharing - 1), pad_value=zero_point)
    layer = Layer.convolution(builder.name, source, output, scale, window, kernels)
    builder.emit(replace(layer, macs=layer.macs // sharing))
