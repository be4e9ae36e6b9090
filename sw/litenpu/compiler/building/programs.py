"""Writes a `Function` as arithmetic on named results, and finds registers and numbers for them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from litenpu.compiler.layers import Function, Operation
from litenpu.formats.commands import RESULT_BITS
from litenpu.formats.fixed_point import Integers, integers
from litenpu.formats.functions import FRACTION_BITS, REGISTER_BITS, REGISTERS, SHIFT_BITS, Instruction, Source

LOWEST = -(1 << REGISTER_BITS - 1)
CURVE: dict[str, Any] = {"curve": True, "origin": 1 << 15 - FRACTION_BITS, "shift": FRACTION_BITS}
"""The fields with which an ENTRY is interpolated in a table of `curve_words`."""


@dataclass(frozen=True, eq=False)
class Result:
    """What an instruction leaves for each line."""

    instruction: Instruction
    operands: dict[str, "Value"]
    source: int | None


Value = Result | Source | int
_OPERANDS = ("key", "left", "right", "factor", "shift_by", "addend")


class Program:
    """Instructions run in the order of the calls that make them. Keywords are the fields of `Instruction`."""

    def __init__(self) -> None:
        self._results: list[Result] = []

    def each(self, left: Value, source: int | None = 0, shift: int = 1, **fields: Any) -> Result:
        """An instruction for every element of an input. By default it gives `left`."""
        operands = {name: fields.pop(name) for name in _OPERANDS if name in fields}
        instruction = Instruction(shift=shift % (1 << SHIFT_BITS), **fields)
        self._results.append(Result(instruction, {"left": left, **operands}, source))
        return self._results[-1]

    def once(self, left: Value, **fields: Any) -> Result:
        """An instruction for each line."""
        return self.each(left, None, **fields)

    def high(self, left: Value, factor: Value, **fields: Any) -> Result:
        """As `high_multiply`."""
        return self.once(left, factor=factor, shift=REGISTER_BITS - 1, **fields)

    def round_away(self, value: Result, shift: int) -> Result:
        """As `rounding_shift`. The nudge breaks ties alone if the product is the value times 2**31."""
        return self.once(0, right=value, factor=LOWEST, shift=REGISTER_BITS - 1 + shift, twice=True)

    def at_least(self, value: Result, bound: int) -> Result:
        """The larger of the two, by way of the clamp at the lowest value of a register."""
        return self.once(self.once(value, right=bound, addend=LOWEST), right=LOWEST, addend=bound)

    def finish(self, itemsize: int, table: Integers | None = None) -> Function:
        """The last instruction writes results of so many bytes."""
        last_reader = {v: result for result in self._results for v in result.operands.values()}
        registers: dict[Result, Source] = {}
        operations = []
        for result in self._results:
            numbers: dict[int, Source] = {}
            fields: dict[str, Any] = {n: _source(v, registers, numbers) for n, v in result.operands.items()}
            registers = {held: own for held, own in registers.items() if last_reader[held] is not result}
            if result is self._results[-1]:
                fields["digits"] = max(1, itemsize // 2)
            else:
                free = (register for register in REGISTERS if register not in registers.values())
                fields["into"] = registers[result] = next(free)
            first, second, *_ = *numbers, 0, 0
            operations.append(Operation(replace(result.instruction, **fields), first, second, result.source))
        return Function(tuple(operations), table)


def curve_words(points: Integers) -> Integers:
    """Each point, and above it the rise to the next."""
    return integers(np.diff(points) << RESULT_BITS | points[:-1] % (1 << RESULT_BITS))


def _source(value: Value, registers: dict[Result, Source], numbers: dict[int, Source]) -> Source:
    if isinstance(value, Result):
        return registers[value]
    if isinstance(value, Source):
        return value
    if value in (0, 2):
        return Source.TWO if value else Source.ZERO
    if value not in numbers:
        numbers[value] = (Source.FIRST, Source.SECOND)[len(numbers)]
    return numbers[value]
