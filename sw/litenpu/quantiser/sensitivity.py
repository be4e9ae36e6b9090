"""Predicts what holding each tensor in int8 would cost the outputs, and narrows ranges where that pays.

A *loss* is the power of the outputs' error as a share of their own, to first order. Losses add up.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from litenpu.compiler.operators.ranges import Array, Range, Ranges
from litenpu.graph import Graph, Tensor
from litenpu.quantiser.floats import steps
from litenpu.quantiser.gradients import gradients
from litenpu.quantiser.report import judged
from litenpu.quantiser.samples import Samples, spread

PROBES = 16
NEGLIGIBLE = 1e-3
"""A tensor whose loss is below this is never narrowed, since a few probes understate saturation."""

_SHARES = 2 ** (-np.arange(15) / 3)
"""The candidates: each keeps the values up to this share of the largest in size."""
_BINS = 4096


@dataclass(frozen=True)
class Losses:
    """Those of one tensor that spans `whole`, for each candidate range."""

    whole: Range
    channels: Array
    """What noise of power 1 would cost in each channel."""
    rounding: Array = field(default_factory=lambda: np.zeros(len(_SHARES)))
    saturation: Array = field(default_factory=lambda: np.zeros(len(_SHARES)))

    def candidates(self) -> list[Range]:
        largest = max(-self.whole.low, self.whole.high)
        return [self.whole & Range(-limit, limit) for limit in (largest * _SHARES).tolist()]

    def best(self) -> Range:
        totals = self.rounding + self.saturation
        pays = totals[0] > max(NEGLIGIBLE, 1.5 * totals.min())
        return self.candidates()[int(totals.argmin())] if pays else self.whole

    def of(self, narrow: Range | None, stored: Range) -> float:
        """The loss in the range `stored`. Only what lies outside `narrow` is missed by its readers."""
        nearest = np.argmin([abs(each.span - stored.span) for each in self.candidates()])
        return float(self.rounding[nearest] + self.saturation[self.candidates().index(narrow or self.whole)])

    def add(self, values: Array, slopes: Array, weight: float) -> None:
        """One sample's. Rounding counts as noise, and also as it falls, since a flat map's errors add up."""
        values, slopes = values.ravel().clip(self.whole.low), slopes.ravel() * (values.ravel() != 0)
        pixels = slopes.reshape(-1, len(self.channels))
        powers = np.einsum("pc,pc->c", pixels, pixels)
        noise = float(powers.sum()) / 12
        self.channels[:] += weight * powers
        if values.size > _BINS:
            width = self.whole.span / (_BINS - 1)
            slopes = np.bincount(((values - self.whole.low) / width).astype(np.intp), slopes, _BINS)
            values = self.whole.low + (np.arange(len(slopes)) + 0.5) * width
        lows, highs = np.array([(each.low, each.high) for each in self.candidates()]).T[:, :, np.newaxis]
        step, held = (highs - lows) / 255, values.clip(lows, highs)
        fallen = (np.rint(held / step) * step - held) @ slopes
        self.rounding[:] += weight * (noise * step.ravel() ** 2 + fallen**2) / 2
        self.saturation[:] += weight * ((held - values) @ slopes) ** 2 / 2


def sense(graph: Graph, ranges: Ranges, samples: Samples) -> dict[Tensor, Losses]:
    """The losses of the float tensors."""
    losses = {
        t: Losses(own, np.zeros(t.shape[-1:] or 1))
        for t, own in ranges.items()
        if t.dtype.kind == "f" and own.span > 0
    }
    for tensor, values, slopes in _probe(graph, samples):
        if tensor in losses:
            losses[tensor].add(values, slopes, 1 / min(PROBES, len(samples)))
    return losses


def _probe(graph: Graph, samples: Samples) -> Iterator[tuple[Tensor, Array, Array]]:
    """Each tensor's values on a few samples, and its gradient, by which an error's square is a loss.

    An error in the next state counts like one in an output.
    """
    samples = samples if samples.consecutive else samples.at_most(PROBES)
    probes, random = set(spread(len(samples), PROBES)), np.random.default_rng(0)
    results = (*judged(graph), *(state.after for state in graph.states))
    powers = {tensor: 0.0 for tensor in results if tensor.data is None}
    for index, values in enumerate(steps(graph, samples.read("Weighing the tensors"))):
        for tensor in powers:
            powers[tensor] += float(np.square(values[tensor], dtype=float).sum())
        if index in probes:
            sizes = {tensor: (power / (index + 1)) ** 0.5 or np.inf for tensor, power in powers.items()}
            weights = {t: random.standard_normal(t.shape, np.float32) / size for t, size in sizes.items()}
            for tensor, slopes in gradients(graph, values, weights, random):
                if np.isfinite(slopes.sum()):
                    yield tensor, values[tensor], slopes
