"""A layer whose weights change from one position to the next: linear interpolation along both axes."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from litenpu.compiler.layers.layer import Layer, Scale, Window
from litenpu.compiler.layers.views import View
from litenpu.formats.fixed_point import Integers


class Phase(NamedTuple):
    """Results that have the same weights, and whose first taps are `step` apart from `first` on."""

    results: range
    first: int
    step: int
    weights: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Taps:
    """Along one axis, result i lies `share[i]` parts in 2**bits of the way from `first[i]` to the next."""

    first: Integers
    share: Integers
    bits: int
    periods: tuple[int, ...]
    """Distances at which the weights may repeat."""

    @classmethod
    def at(cls, places: Integers, bits: int, periods: tuple[int, ...]) -> "Taps":
        """`places` have so many bits after the point, of which it keeps those that are ever set."""
        unit = math.gcd(int(np.gcd.reduce(places)), 1 << bits)
        return cls(places >> bits, places % (1 << bits) // unit, bits + 1 - unit.bit_length(), periods)

    @functools.cached_property
    def last(self) -> Integers:
        return self.first + (self.share > 0)

    @functools.cached_property
    def phase_count(self) -> int:
        return len(self.phases(range(len(self.first))))

    def sources(self, results: range) -> range:
        return range(self.first[results[0]], self.last[results[-1]] + 1)

    def phases(self, results: range, alone: bool = False) -> list[Phase]:
        """Few phases that make up `results`, or `alone` one for each. Both count from their start."""
        part = slice(results.start, results.stop)
        firsts, shares = (self.first[part] - self.sources(results).start).tolist(), self.share[part].tolist()
        left, phases = set(range(len(results))), []

        def longest(start: int, period: int) -> Phase:
            stop, share = start + period, shares[start]
            step = firsts[stop] - firsts[start] if stop in left and not alone else -1
            while (
                step >= 0
                and stop in left
                and (shares[stop], firsts[stop] - step)
                == (
                    share,
                    firsts[stop - period],
                )
            ):
                stop += period
            weights = ((1 << self.bits) - share, share)[: 1 + bool(share)]
            return Phase(range(start, stop, period), firsts[start], step * (stop > start + period), weights)

        for start in range(len(results)):
            if start in left:
                phases.append(max((longest(start, p) for p in self.periods), key=lambda p: len(p.results)))
                left.difference_update(phases[-1].results)
        return phases


@dataclass(frozen=True, eq=False, kw_only=True)
class Resize(Layer):
    """Each result is the weighted mean of up to 2x2 elements, with halves rounded away from zero.

    `scale` adds only its table. The core has no such loop, so planning takes it apart into plain layers.
    """

    axes: tuple[Taps, Taps]

    @classmethod
    def between(cls, name: str, source: View, output: View, rows: Taps, columns: Taps) -> "Resize":
        scale = Scale.identity(source.itemsize)
        return cls(name, "resize", (source,), output, scale, Window((2, 2)), axes=(rows, columns))

    @property
    def phase_counts(self) -> tuple[int, int]:
        return self.axes[0].phase_count, self.axes[1].phase_count

    def lines_up_with(self, pool: Layer) -> bool:
        return False

    def cropped(self) -> Layer:
        return self
