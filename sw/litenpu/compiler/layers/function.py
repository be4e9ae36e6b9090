"""A program for the function unit, which `formats.functions` describes."""

from dataclasses import dataclass
from typing import NamedTuple

from litenpu.formats.fixed_point import Integers
from litenpu.formats.functions import Instruction


class Operation(NamedTuple):
    """An instruction with its two numbers."""

    instruction: Instruction
    first: int
    second: int
    source: int | None
    """The input on each of whose elements it runs. With None it runs once a line, on a VALUE of 0."""


@dataclass(frozen=True, eq=False)
class Function:
    operations: tuple[Operation, ...]
    table: Integers | None = None
    """Words of 32 bits."""
