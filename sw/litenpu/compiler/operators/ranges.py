"""The real values that a tensor takes, and how an operator's follow from its operands'."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from litenpu.graph import Operator, Quantisation, Tensor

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
Array = NDArray[Any]
Compute = Callable[[Operator, Sequence[Array | None]], list[Array]]


def variables(operator: Operator) -> list[Tensor]:
    """The float operands that are not constants, each once."""
    operands = dict.fromkeys(operator.inputs)
    return [tensor for tensor in operands if tensor and tensor.data is None and tensor.dtype.kind == "f"]


def monotonic(operator: Operator, values: Ranges, compute: Compute, turns: Sequence[float] = ()) -> Range:
    """The `bound` of an operator that changes direction only where an operand is 0 or one of `turns`."""

    def trials(tensor: Tensor) -> Array:
        return np.clip([-np.inf, np.inf, 0, *turns], values[tensor].low, values[tensor].high)

    sources = variables(operator)
    # More than two operands are those of a join, whose extremes lie where all are low or all high.
    corners = (itertools.product if len(sources) <= 2 else zip)(*map(trials, sources))
    bound = Range()
    for corner in corners:
        fills = {t: np.full(t.shape, fill, np.float32) for t, fill in zip(sources, corner, strict=True)}
        for result in compute(operator, [fills.get(t, t.data) if t else None for t in operator.inputs]):
            bound |= Range.of(result)
    maps = [tensor for tensor in operator.inputs if tensor and tensor.dtype.kind == "f"]
    mixes = sum(tensor.data is None or tensor.size > 1 for tensor in maps) > 1
    return replace(bound, wide=mixes or any(values[tensor].wide for tensor in sources))


def of_operands(operator: Operator, values: Ranges, _: Compute) -> Range:
    """The `bound` of an operator that picks among its float operands, by others that are not known."""
    floats = [tensor for tensor in operator.inputs if tensor and tensor.dtype.kind == "f"]
    parts = [values[tensor] if tensor.data is None else Range.of(tensor.data) for tensor in floats]
    return replace(functools.reduce(Range.__or__, parts, Range()), wide=any(part.wide for part in parts))


def mixing(operator: Operator, values: Ranges, compute: Compute) -> Range:
    """The `bound` of a monotonic operator whose results seldom come near it, such as a mean."""
    return replace(monotonic(operator, values, compute), wide=True)


def compounding(operator: Operator, values: Ranges, compute: Compute) -> Range:
    """The `bound` of a long sum or a product. Behind a loose one, even 16 bits would not make up for it."""
    is_loose = any(values[tensor].wide for tensor in variables(operator))
    return UNBOUNDED if is_loose else mixing(operator, values, compute)


def before_affine(result: Range, factors: Array, offsets: Array) -> Range:
    """The values of x that can bring `factors * x + offsets` to the ends of `result`."""
    factors, offsets = (each.ravel() for each in np.broadcast_arrays(factors, offsets))
    ends = np.array([[result.low], [result.high]])
    return Range.of((ends - offsets[factors != 0]) / factors[factors != 0])
