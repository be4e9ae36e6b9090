"""Finds one weighted sum and one scale that give an int8 ADD's exact result for every pair of inputs.

TFLite rounds one operand before it adds, which the core needs a second pass for. But the result has only
256 levels, so a close enough ratio of small integers nearly always sorts all pairs into the same levels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from litenpu.formats.fixed_point import Integers

_COEFFICIENT_LIMIT = 1 << 15
"""Two bytes a coefficient make four steps a sum, which the lanes hide."""
_RATIOS = 32
_BIASES = (0, 1, -1, 2, -2, 3, -3, 4, -4)


@dataclass(frozen=True)
class Fit:
    """level = (major * x + minor * y + bias) * multiplier / 2**shift, rounded half up and clamped."""

    major: int
    minor: int
    bias: int
    multiplier: int
    shift: int


def fit_sum(xs: Integers, ys: Integers, levels: Integers, ratio: float, gain: float) -> Fit | None:
    """Reproduce levels[i, j], which is about gain * (xs[i] + ratio * ys[j]), clamped to its own range."""
    order = np.argsort(levels, axis=None, kind="stable")
    present, starts = np.unique(levels.ravel()[order], return_index=True)
    x, y = xs[order // len(ys)], ys[order % len(ys)]
    for major, minor in _ratios(ratio):
        sums = major * x + minor * y
        # Every sum of a level has to lie between that level's two thresholds, but for the outermost two.
        lowest, highest = np.minimum.reduceat(sums, starts)[1:], np.maximum.reduceat(sums, starts)[:-1]
        for bias in _BIASES:
            factor = _factor(
                np.concatenate([lowest + bias, -highest - bias]),
                np.concatenate([present[1:] - 0.5, -present[:-1] - 0.5]),
                gain / major,
            )
            shift = 30 - int(np.frexp(factor)[1])
            if factor <= 0 or not 1 <= shift <= 62:
                continue
            multiplier = int(Fraction(factor) * (1 << shift))
            result = ((sums + bias) * multiplier + (1 << shift - 1) >> shift).clip(present[0], present[-1])
            if np.array_equal(result, levels.ravel()[order]):
                return Fit(major, minor, bias, multiplier, shift)
    return None


def _ratios(ratio: float) -> Iterator[tuple[int, int]]:
    """Denominators and numerators, the closest to `ratio` first."""
    majors = np.arange(1, _COEFFICIENT_LIMIT)
    minors = np.rint(majors * ratio)
    for best in np.argsort(np.abs(minors / majors - ratio), kind="stable")[:_RATIOS]:
        yield int(majors[best]), int(minors[best])


def _factor(sums: Integers, bounds: Integers, ideal: float) -> float:
    """A factor near `ideal` for which every sum * factor reaches its bound, or 0 if there is none."""
    if (bounds[sums == 0] > 0).any():
        return 0
    low = (bounds[sums > 0] / sums[sums > 0]).max(initial=ideal / 2)
    high = (bounds[sums < 0] / sums[sums < 0]).min(initial=ideal * 2)
    return float(low + high) / 2 if low < high else 0
