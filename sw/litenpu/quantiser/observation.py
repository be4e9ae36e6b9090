"""Runs a graph on samples, and notes what its float tensors hold."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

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
    floors: dict[Tensor, float] = field(default_factory=dict)
    """For a tensor that only a softmax reads: the value below which an element's share is nothing."""

    def including(self, other: "Observed") -> "Observed":
        ranges = {tensor: own | other.ranges[tensor] for tensor, own in self.ranges.items()}
        floors = {tensor: min(own, other.floors[tensor]) for tensor, own in self.floors.items()}
        return Observed(ranges, self.means, floors)


def observe(graph: Graph, samples: Samples, purpose: str) -> Observed:
    seen, counts, uses = Observed(), Counter[tuple[Tensor, Shape]](), graph.readers()
    floats = [operator for operator in graph.operators if variables(operator)]
    for values, index in zip(steps(graph, samples.read(purpose)), samples.indices, strict=True):
        for tensor, array in values.items():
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
                seen.floors[source] = min(seen.floors.get(source, 0), _floor(operator, values))
    seen.means.update({key: seen.means[key] / count for key, count in counts.items()})
    return seen


def _floor(softmax: Operator, values: Reals) -> float:
    """So far below each row's largest value, all of the row together would get a thousandth."""
    rows, beta = values[softmax.input(0)], softmax.options.get("beta", 1)
    return float(np.min(rows.max(axis=-1)) - np.log(1000 * rows.shape[-1]) / np.float32(beta))
