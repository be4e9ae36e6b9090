"""Bounds the sums of a layer over every input, so that none can wrap here or in TFLite Micro."""

import math

import numpy as np
from numpy.typing import ArrayLike

from litenpu.compiler.building.scales import limits
from litenpu.compiler.layers import Layer
from litenpu.compiler.layers.product import Product
from litenpu.compiler.rules import Rule
from litenpu.formats.commands import ACCUMULATOR_BITS, Rounding

SUMS_FIT = Rule(
    f"its sums must fit 32 bits for every input, or {ACCUMULATOR_BITS} bits with int16 and 64-bit biases",
    "split the layer, or look for an oversized bias or a vanishing output scale",
)


def check_sums(layer: Layer) -> None:
    scale = layer.scale
    low, high = (np.asarray(bound, float) + scale.bias for bound in _sum_range(layer))
    if scale.rounding is Rounding.WIDE:
        largest = np.maximum(-low, high)
        SUMS_FIT.require(largest.max() < 2 ** (ACCUMULATOR_BITS - 1))
        SUMS_FIT.require((largest * scale.multiplier / 2.0**scale.shift).max() < 2**31 - 1)
    else:
        # TFLite shifts left first where the gain is above 1.
        gain = 2.0 ** np.maximum(31 - scale.shift, 0) if scale.rounding is Rounding.TWICE else 1
        SUMS_FIT.require((low * gain).min() >= -(2**31) and (high * gain).max() < 2**31)


def _sum_range(layer: Layer) -> tuple[ArrayLike, ArrayLike]:
    low, high = limits(layer.itemsize) if layer.inputs else (0, 0)
    if isinstance(layer, Product):
        pairs = zip(layer.inputs, layer.zero_points, strict=True)
        corners = np.outer(*(np.array(limits(view.itemsize)) - zero for view, zero in pairs))
        return corners.min() * layer.inputs[0].channels, corners.max() * layer.inputs[0].channels
    if layer.kind == "elementwise":
        bound = sum(map(abs, layer.coefficients)) * -low + layer.product * low * low
        return -bound, bound
    if layer.weights is None:
        count = 1 if layer.pick else math.prod(layer.window.kernel)
        return low * count, high * count
    rising = np.maximum(layer.weights, 0).sum(axis=(1, 2, 3), dtype=np.int64)
    falling = np.minimum(layer.weights, 0).sum(axis=(1, 2, 3), dtype=np.int64)
    return rising * low + falling * high, rising * high + falling * low
