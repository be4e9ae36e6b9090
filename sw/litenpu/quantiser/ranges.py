"""The real values that a tensor takes, and the integers that stand for them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from litenpu.graph import Quantisation, Tensor

COARSEST = {8: 8, 16: 64}
"""A tensor of this many bits may span so many times the values that matter. That leaves 32 or 1,024 steps."""

_SMALLEST_SPAN = 1e-20


@dataclass(frozen=True)
class Range:
    """Real values, which include 0.

    `given` is the int8 quantisation that the model prescribes for them. `wide` says that they need 16 bits,
    as those that occur may be a small part of the range.
    """

    low: float = 0.0
    high: float = 0.0
    given: Quantisation | None = None
    wide: bool = False

    @classmethod
    def of(cls, values: ArrayLike) -> "Range":
        return cls(float(np.min(values, initial=0)), float(np.max(values, initial=0)))

    @classmethod
    def stated(cls, given: Quantisation) -> "Range":
        low, high = ((end - given.zero_point) * given.scale for end in (-128, 127))
        return cls(low, high, given)

    @property
    def span(self) -> float:
        return self.high - self.low

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))

    def __and__(self, other: "Range") -> "Range":
        return Range(max(self.low, other.low), min(self.high, other.high))

    def fits(self, tensor: Tensor) -> bool:
        """Whether the integer tensor holds these values, to within a step."""
        limits = np.iinfo(tensor.dtype)
        low, high = ((end - tensor.zero_point) * tensor.scale for end in (limits.min - 1, limits.max + 1))
        return low <= self.low and self.high <= high

    def quantisation(self, bits: int) -> Quantisation:
        if self.given:
            return self.given if bits == 8 else Quantisation((self.given.scale / 128,), (0,))
        low, high = (self.low, self.high) if self.span > _SMALLEST_SPAN else (-1.0, 1.0)
        if bits == 16:
            return Quantisation((float(np.float32(max(-low, high) / 32767)),), (0,))
        scale = float(np.float32((high - low) / 255))
        return Quantisation((scale,), (round(-low / scale) - 128,))


UNBOUNDED = Range(-math.inf, math.inf, wide=True)

Ranges = Mapping[Tensor, Range]
