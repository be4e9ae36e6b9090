"""A table for each channel of an int8 map. The core has one table a layer, but a scale for each channel."""

from dataclasses import replace

import numpy as np

from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.scales import limits, make_scale, table_scale
from litenpu.compiler.layers import View
from litenpu.formats.commands import Rounding
from litenpu.formats.fixed_point import Integers

_VALUES = np.arange(-128, 128)
_FACTOR = 1 << 16
"""Each value is multiplied by it, so that a bias can be a fraction of one."""
_SHIFT = 37
_SEARCHES = 60


def apply_levels(builder: Builder, levels: Integers, source: View, output: View) -> None:
    """Channel c of `output` is levels[c, source + 128]. In both, the pixels of a row touch."""
    if output.itemsize == 1 and (levels == levels[0]).all():
        # With each row as one pixel, any writer of the source can take the table and write the output itself.
        keys, results = (replace(view, width=1, channels=view.row_bytes).tidy() for view in (source, output))
        builder.combine([(keys, 1)], table_scale(np.roll(levels[0], 128)), results)
        return
    bounds = limits(output.itemsize)
    lines = [line for each in levels if (line := _line(each, bounds))]
    if len(lines) == len(levels):
        biases, multipliers = zip(*lines, strict=True)
        scale = make_scale(biases, multipliers, _SHIFT, Rounding.ONCE, bounds)
        builder.combine([(source, _FACTOR)], scale, output)
        return
    for channel, own in enumerate(levels):
        keys, results = (view.slice_channels(channel, channel + 1) for view in (source, output))
        for byte in range(output.itemsize):
            place = replace(results, itemsize=1, offset=results.offset + byte)
            builder.combine([(keys, 1)], table_scale(np.roll(own >> 8 * byte, 128)), place)


def _line(levels: Integers, bounds: tuple[int, int]) -> tuple[int, int] | None:
    """A bias and a multiplier that give exactly these levels, if they lie on a rounded and clamped line."""
    above, below = levels > bounds[0], levels < bounds[1]
    if not above.any() or not below.any():
        return None

    def offsets(slope: float) -> tuple[float, float]:
        rests = levels - slope * _VALUES
        return rests[above].max() - 0.5, rests[below].min() + 0.5

    slopes = np.array([2.0**-10, 2.0**10 - 1])
    for _ in range(_SEARCHES):  # The room between the two offsets is concave in the slope.
        first, second = slopes[0] + np.ptp(slopes) * np.array([0.49, 0.51])
        is_rising = np.subtract(*offsets(first)) > np.subtract(*offsets(second))
        slopes = np.array([first, slopes[1]] if is_rising else [slopes[0], second])
    multiplier = round(slopes.mean() * 2**_SHIFT / _FACTOR)
    slope = multiplier * _FACTOR / 2**_SHIFT
    bias = round(sum(offsets(slope)) / 2 / slope * _FACTOR)
    results = ((_VALUES * _FACTOR + bias) * multiplier + (1 << _SHIFT - 1) >> _SHIFT).clip(*bounds)
    return (bias, multiplier) if abs(bias) < 1 << 30 and np.array_equal(results, levels) else None
