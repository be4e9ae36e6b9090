"""Exact arithmetic on integers of any size, from lanes whose results have 16 bits.

A `Number` is a constant plus multiples of maps of int16 digits. Sums and constant factors only change those
multiples. Layers are added when digits are wanted, and the number's bounds say how many it can have.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.building.arrays import Array
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.gather import fill, tile
from litenpu.compiler.building.scales import INT8_VALUES, limits, make_scale, table_scale, unit_scale
from litenpu.formats.commands import Rounding
from litenpu.graph import Tensor

_BITS = 16
_HALF = 1 << _BITS - 1
_LARGEST_SUM, _MOST_TERMS = 2**31 - 2 * _HALF, 4
"""What one layer takes. Such a sum has two digits."""


@dataclass(frozen=True, eq=False)
class _Digit:
    array: Array
    low: int
    high: int


@dataclass(frozen=True)
class Numbers:
    """Makes numbers that have an element for each of `shape`."""

    builder: Builder
    shape: tuple[int, ...]

    def constant(self, value: int) -> "Number":
        return Number(self, value, value, value)

    def digit(self, array: Array, low: int, high: int) -> "Number":
        return Number(self, low, high, 0, {_Digit(array, low, high): 1})

    def read(self, tensor: Tensor, shape: tuple[int, ...] | None = None) -> "Number":
        """The numbers that a tensor stores, in its own shape or another, and broadcast."""
        shape = tensor.shape if shape is None else shape
        if tensor.data is not None:
            return self.of_values(tensor.data.reshape(shape))
        source = self.builder.array(tensor, (1,) * (len(self.shape) - len(shape)) + shape)
        if source.shape != self.shape:
            tile(self.builder, source, source := self.builder.temporary(source.itemsize, self.shape))
        return self.of_array(source, *bounds_of(self.builder, tensor))

    def of_values(self, values: NDArray[Any]) -> "Number":
        low, high = int(values.min()), int(values.max())
        total, rest, factor = self.constant(low), np.asarray(values.astype(object) - low, object).ravel(), 1
        while rest.any():
            digits = (rest + _HALF) % (2 * _HALF) - _HALF
            stored = np.broadcast_to(digits.astype(np.int16).reshape(values.shape), self.shape)
            total += self.digit(self.builder.constant(stored), digits.min(), digits.max()) * factor
            rest, factor = (rest - digits) >> _BITS, factor << _BITS
        return total.within(low, high)

    def of_array(self, source: Array, low: int, high: int) -> "Number":
        """Elements within these bounds, which are unsigned if the bounds need that."""
        builder = self.builder
        if source.itemsize == 1 and high > limits(1)[1]:
            centred = builder.temporary(1, self.shape)
            builder.copy(source, centred, table_scale(INT8_VALUES ^ -128))
            return self.of_array(centred, low - 128, high - 128) + 128
        parts = list(_parts(source))[: _bits(low, high) // _BITS + 1]
        if len(parts) == 1 and high < _HALF:
            return self._copied(parts[0], low, high)
        total = self.constant(0)
        for place, part in enumerate(parts):
            digit = self._copied(part, *limits(2))
            if place < len(parts) - 1 or high >> _BITS * len(parts) - 1 > 0:
                digit += digit.is_negative << _BITS
            total += digit << _BITS * place
        return total.within(low, high)

    def _copied(self, source: Array, low: int, high: int) -> "Number":
        self.builder.copy(source, result := self.builder.temporary(2, self.shape), unit_scale(limits(2)))
        return self.digit(result, low, high)


@dataclass(frozen=True, eq=False)
class Number:
    """`offset` plus multiples of digits, known to lie from `low` to `high`. A truth is 0 or 1."""

    space: Numbers
    low: int
    high: int
    offset: int
    terms: Mapping[_Digit, int] = field(default_factory=dict)

    def within(self, low: int, high: int) -> "Number":
        """The same number, of which the caller knows more."""
        low, high = max(low, self.low), min(high, self.high)
        return self.space.constant(low) if low == high else replace(self, low=low, high=high)

    def __add__(self, other: "Number | int") -> "Number":
        other, terms = self._number(other), Counter(self.terms)
        terms.update(other.terms)
        kept = {digit: factor for digit, factor in terms.items() if factor}
        total = _sum(self.space, self.offset + other.offset, kept)
        return total.within(self.low + other.low, self.high + other.high)

    def __neg__(self) -> "Number":
        return self * -1

    def __sub__(self, other: "Number | int") -> "Number":
        return self + -other

    def __mul__(self, other: "Number | int") -> "Number":
        other = self._number(other)
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        if not self.terms or not other.terms:
            varying, factor = (self, other.offset) if self.terms else (other, self.offset)
            terms = {digit: own * factor for digit, own in varying.terms.items() if factor}
            return Number(self.space, min(corners), max(corners), varying.offset * factor, terms)
        total = self.space.constant(0)
        for i, left in enumerate(self._digits):
            for j, right in enumerate(other._digits):
                total += _product(left, right) << _BITS * (i + j)
        return total.within(min(corners), max(corners))

    def __lshift__(self, bits: int) -> "Number":
        return self * (1 << bits)

    def __rshift__(self, bits: int) -> "Number":
        """Rounded down. The digits that are dropped are first made to count from their lowest value."""
        low, high, dropped = self.low >> bits, self.high >> bits, -(-bits // _BITS)
        if low == high:
            return self.space.constant(low)
        aligned = (self << _BITS * dropped - bits) - sum(_HALF << _BITS * n for n in range(dropped))
        return _joined(self.space, aligned._digits[dropped:]).within(low, high)

    def __abs__(self) -> "Number":
        return self.negated_where(self.is_negative).within(0, max(-self.low, self.high))

    def __floordiv__(self, other: "Number | int") -> "Number":
        """Division by 0 gives some number, and no fault."""
        other = self._number(other)
        if other.terms or not other.offset:
            quotient, rest = _long_division(abs(self), abs(other))
            differ = abs(self.is_negative - other.is_negative)
            return quotient.negated_where(differ) - differ * (-rest).is_negative
        if other.offset < 0:
            return -self // -other
        divisor = other.offset
        least = self.low // divisor
        rest = self - least * divisor
        bits = rest.high.bit_length() + divisor.bit_length()
        return (rest * -(-(1 << bits) // divisor) >> bits) + least

    def __mod__(self, other: "Number | int") -> "Number":
        other = self._number(other)
        rest = self - self // other * other
        return rest.within(0, other.high - 1) if other.low > 0 else rest

    @cached_property
    def is_negative(self) -> "Number":
        return -(self >> -(-_bits(self.low, self.high) // _BITS) * _BITS)

    @property
    def is_zero(self) -> "Number":
        return ((self - 1).is_negative - self.is_negative).within(0, 1)

    def negated_where(self, truth: "Number") -> "Number":
        return self * (truth * -2 + 1)

    def maximum(self, other: "Number | int") -> "Number":
        other = self._number(other)
        excess = self - other
        return (self - excess * excess.is_negative).within(
            max(self.low, other.low), max(self.high, other.high)
        )

    def clip(self, low: int, high: int) -> "Number":
        return -(-self.maximum(low)).maximum(-high)

    def wrapped(self, bits: int) -> "Number":
        """What a signed integer of so many bits makes of it."""
        half = 1 << bits - 1
        return (self - (self + half >> bits << bits)).within(-half, half - 1)

    def scaled(self, multiplier: int, shift: int) -> "Number":
        """As `scale_twice`."""
        result = (self * multiplier << max(31 - shift, 0)) + (1 << 30) >> 31
        return result + (1 << shift - 32) - result.is_negative >> shift - 31 if shift > 31 else result

    def lowest_digit(self) -> Array:
        """A map of its low 16 bits."""
        digit = self._digits[0]
        return next(iter(digit.terms)).array if digit.terms else _lane(digit, 0, digit.low, digit.high).array

    def write(self, tensor: Tensor) -> None:
        """As many of its low bits as the tensor's type has."""
        builder, (low, high) = self.space.builder, type_bounds(tensor.dtype)
        if low <= self.low and self.high <= high:
            builder.bounds[builder.buffer(tensor)] = self.low, self.high
        result = builder.array(tensor, self.space.shape)
        rest = self.wrapped(8) if result.itemsize == 1 else self
        for part in _parts(result):
            rest = _joined(self.space, rest._digits).within(rest.low, rest.high)
            if rest.terms:
                builder.copy(rest.lowest_digit(), part, unit_scale(limits(part.itemsize)))
            else:
                fill(builder, part, rest._digits[0].offset)
            rest >>= _BITS

    def _number(self, other: "Number | int") -> "Number":
        return other if isinstance(other, Number) else self.space.constant(other)

    @cached_property
    def _digits(self) -> list["Number"]:
        """From the lowest up. Each is a constant or a lone `_Digit`."""
        digits, rest = [], self
        for _ in range(_digit_count(self.low, self.high)):
            low, high = (bound + _HALF >> _BITS for bound in (rest.low, rest.high))
            terms = {digit: _signed(factor) for digit, factor in rest.terms.items() if _signed(factor)}
            above = {digit: factor + _HALF >> _BITS for digit, factor in rest.terms.items()}
            digit, carry = _carried(_sum(self.space, _signed(rest.offset), terms))
            digits.append(digit.within(rest.low, rest.high) if low == high == 0 else digit)
            rest = (_sum(self.space, rest.offset + _HALF >> _BITS, above) + carry).within(low, high)
        return digits


def type_bounds(dtype: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if dtype == np.bool_ else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def bounds_of(builder: Builder, tensor: Tensor) -> tuple[int, int]:
    return builder.bounds.get(builder.buffer(tensor), type_bounds(tensor.dtype))


def _bits(low: int, high: int) -> int:
    """What such numbers take, apart from a sign."""
    return max(high, ~low).bit_length()


def _parts(array: Array) -> Iterator[Array]:
    """The elements' parts of up to 16 bits, from the lowest."""
    for offset in range(0, array.itemsize, 2):
        yield replace(array, itemsize=min(array.itemsize, 2), offset=array.offset + offset)


def _signed(value: int) -> int:
    return (value + _HALF) % (2 * _HALF) - _HALF


def _digit_count(low: int, high: int) -> int:
    low, high = low + _HALF >> _BITS, high + _HALF >> _BITS
    return 1 + _digit_count(low, high) if low or high else 1


def _sum(space: Numbers, offset: int, terms: Mapping[_Digit, int]) -> Number:
    ends = [sorted((digit.low * factor, digit.high * factor)) for digit, factor in terms.items()]
    low, high = (offset + sum(end[side] for end in ends) for side in (0, 1))
    return Number(space, low, high, offset, terms)


def _joined(space: Numbers, digits: list[Number]) -> Number:
    return sum((digit << _BITS * place for place, digit in enumerate(digits)), space.constant(0))


def _lane(total: Number, shift: int, low: int, high: int, factors: tuple[_Digit, ...] = ()) -> _Digit:
    """One layer: `total` plus the product of `factors`, over 2**shift and rounded."""
    builder = total.space.builder
    terms = [(digit.array.view(), n) for digit, n in (*((each, 0) for each in factors), *total.terms.items())]
    scale = make_scale(total.offset, 2, shift + 1, Rounding.ONCE, limits(2))
    result = builder.temporary(2, total.space.shape)
    builder.combine(terms, scale, result.view(), product=bool(factors), cancels=True)
    return _Digit(result, low, high)


def _two_digits(
    total: Number, low: int, high: int, factors: tuple[_Digit, ...] = ()
) -> tuple[Number, Number]:
    """Of what `_lane` sums, which lies within these bounds."""
    space, (least, most) = total.space, (bound + _HALF >> _BITS for bound in (low, high))
    if least < most:
        carry, bounds = _sum(space, 0, {_lane(total, _BITS, least, most, factors): 1}), limits(2)
    else:
        carry, bounds = space.constant(least), (_signed(low), _signed(high))
    rest = total - (carry << _BITS)
    if not factors and (not rest.terms or (rest.offset, *rest.terms.values()) == (0, 1)):
        return rest, carry
    return _sum(space, 0, {_lane(rest, 0, *bounds, factors): 1}), carry


def _carried(column: Number) -> tuple[Number, Number]:
    """A sum with factors of 16 bits as its lowest digit and the rest. The largest terms go first."""
    space, carry = column.space, column.space.constant(0)
    while len(column.terms) > _MOST_TERMS or max(-column.low, column.high) > _LARGEST_SUM:
        sizes = {digit: abs(factor) * max(-digit.low, digit.high) for digit, factor in column.terms.items()}
        taken = sorted(sizes, key=lambda digit: -sizes[digit])[:_MOST_TERMS]
        while sum(map(sizes.__getitem__, taken)) > _LARGEST_SUM:
            taken.pop()
        part = _sum(space, 0, {digit: column.terms[digit] for digit in taken})
        digit, more = _two_digits(part, part.low, part.high)
        column, carry = column - part + digit, carry + more
    digit, more = _two_digits(column, column.low, column.high)
    return digit, carry + more


def _product(left: Number, right: Number) -> Number:
    """Of two digits."""
    if not left.terms or not right.terms:
        return left * right
    corners = [a * b for a in (left.low, left.high) for b in (right.low, right.high)]
    factors = (*left.terms, *right.terms)
    digit, carry = _two_digits(left.space.constant(0), min(corners), max(corners), factors)
    return digit + (carry << _BITS)


def _long_division(dividend: Number, divisor: Number) -> tuple[Number, Number]:
    """The quotient and the remainder of two numbers that are not negative, a bit at a time."""
    space = dividend.space
    quotient, rest, divisor = space.constant(0), dividend, _joined(space, divisor._digits)
    for bit in reversed(range((dividend.high // max(divisor.low, 1)).bit_length())):
        fits = -(rest - (divisor << bit)).is_negative + 1
        quotient += fits << bit
        rest = (rest - (divisor * fits << bit)).within(0, dividend.high)
        rest = _joined(space, rest._digits).within(0, dividend.high)
    return quotient, rest
