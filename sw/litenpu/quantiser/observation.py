"""Runs a graph on samples, and notes what its float tensors hold."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.form import Shape
from litenpu.compiler.operators.ranges import Array, Range, variables
from litenpu.errors import InputError
from litenpu.graph import Graph, Operator, Tensor
from litenpu.quantiser.floats import Reals, steps
from litenpu.quantiser.samples import Samples

Means = dict[tuple[Tensor, Shape], Array]
"""The mean of the maps that each tensor of weights is applied to, for each shape of theirs."""


@dataclass(frozen=True)
class Observed:
    ranges: dict[Tensor, Range] = field(default_factory=lambda: defaultdict(Range))
    means: Means = field(default_factory=dict)
    channels: dict[Tensor, Array] = field(default_factory=dict)
    """The lowest and the highest value in each channel of an image."""

    def including(self, other: "Observed") -> "Observed":
        return replace(
            self, ranges={tensor: own | other.ranges[tensor] for tensor, own in self.ranges.items()}
        )


def observe(graph: Graph, samples: Samples, purpose: str) -> Observed:
    seen, counts, uses = Observed(), Counter[tuple[Tensor, Shape]](), graph.readers()
    floats, floors = [operator for operator in graph.operators if variables(operator)], dict[Tensor, float]()
    for values, index in zip(steps(graph, samples.read(purpose)), samples.indices, strict=True):
        for tensor, array in values.items():
            if array.ndim == 4:
                array = seen.channels[tensor] = _extremes(array, seen.channels.get(tensor, 0))
            own = Range.of(array)
            if not math.isfinite(own.span):
                name = samples.dataset.name(index)
                raise InputError(f"{tensor.name!r} overflows on {name}; check the samples and the weights.")
            seen.ranges[tensor] |= own
        for operator in floats:
            source = variables(operator)[0]
            if OPERATORS[operator.kind].is_weighted:
                key = operator.input(1), source.shape
                counts[key] += 1
                seen.means[key] = seen.means.get(key, 0) + values[source]
            elif operator.kind == "SOFTMAX" and uses[source] == 1:
                floors[source] = min(floors.get(source, 0), _floor(operator, values))
    seen.means.update({key: seen.means[key] / count for key, count in counts.items()})
    for tensor, floor in floors.items():
        if seen.ranges[tensor].span > 2 * (seen.ranges[tensor].high - floor):
            seen.ranges[tensor] = Range(floor, seen.ranges[tensor].high)
    return seen


def _extremes(image: Array, so_far: Array | int) -> Array:
    """Over the rows first, since numpy is slow along a short last axis."""
    low, high = image.min(axis=1).min(axis=(0, 1)), image.max(axis=1).max(axis=(0, 1))
    before = np.broadcast_to(so_far, (2, len(low)))
    return np.array([np.minimum(low, before[0]), np.maximum(high, before[1])])


def _floor(softmax: Operator, values: Reals) -> float:
    """So far below each row's largest value, all of the row together would get a thousandth."""
    rows, beta = values[softmax.input(0)], softmax.options.get("beta", 1)
    return float(np.min(rows.max(axis=-1)) - np.log(1000 * rows.shape[-1]) / np.float32(beta))
