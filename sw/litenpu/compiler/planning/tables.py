"""Lets the lanes compute a table that is a straight line, in a model whose tables cannot all stay on chip."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from litenpu.compiler.layers import CpuKernel, Layer, Scale
from litenpu.compiler.lowering.copies import as_copy
from litenpu.formats.commands import Rounding
from litenpu.formats.config import Config

_INPUTS = np.arange(-128, 128)
_FINE, _SHIFT = 1 << 16, 40
"""What an input is multiplied by, so that the bias can be a fraction of it, and the lanes' shift."""


def without_straight_tables(layers: Sequence[Layer | CpuKernel], config: Config) -> list[Layer | CpuKernel]:
    tables = (layer.scale.table for layer in layers if isinstance(layer, Layer))
    if len({table.tobytes() for table in tables if table is not None}) <= config.tables:
        return list(layers)
    return [_straightened(layer) if isinstance(layer, Layer) else layer for layer in layers]


def _straightened(layer: Layer) -> Layer:
    if layer.scale.table is None or not as_copy(layer) or layer.itemsize != 1:
        return layer
    levels = layer.scale.table[_INPUTS].astype(np.int64)
    sign, low, high = 1 if levels[-1] >= levels[0] else -1, int(levels.min()), int(levels.max())
    levels, inputs = levels[::sign], sign * _INPUTS[::sign]

    # The line has to pass between these. Beyond the clamp it may go anywhere.
    floor = np.where(levels > low, levels - 0.5, -np.inf)
    ceiling = np.where(levels < high, levels + 0.5, np.inf)
    left, right = np.triu_indices(len(inputs), 1)
    least = ((floor[right] - ceiling[left]) / (right - left)).max()
    most = ((ceiling[right] - floor[left]) / (right - left)).min()
    if not 0 < least < most < 100:
        return layer
    slope = (least + most) / 2
    offset = ((floor - slope * inputs).max() + (ceiling - slope * inputs).min()) / 2
    bias, multiplier = round(offset / slope * _FINE), round(slope / _FINE * 2**_SHIFT)
    results = (inputs * _FINE + bias) * multiplier + (1 << _SHIFT - 1) >> _SHIFT
    if abs(bias) >= 1 << 30 or not np.array_equal(results.clip(low, high), levels):
        return layer
    scale = Scale(np.array([bias]), np.array([multiplier]), np.array([_SHIFT]), Rounding.ONCE, 0, low, high)
    return replace(layer, scale=scale, coefficients=(sign * _FINE,))
