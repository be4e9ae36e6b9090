"""The table of operators. A module adds to it with `@lowers`; `check` and the docs read it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from litenpu.compiler.lowering.builder import Builder
from litenpu.compiler.rules import Rule
from litenpu.graph import Operator, Tensor

Place = Literal["core", "cpu", "host", "folded"]
Lowering = Callable[[Operator, Builder], None]
INT8 = ("int8",)
INT8_INT16 = ("int8", "int16")


@dataclass(frozen=True)
class Support:
    """How one kind of operator runs.

    `maps` picks the operands that may depend on the input; the others must be constants. Maps have one of
    `types`, and so have the outputs unless the operator `converts`. `note` and `departure` are for the docs:
    the second says where the result is not TFLite Micro's.
    """

    lower: Lowering
    rules: tuple[Rule, ...]
    types: tuple[str, ...]
    maps: slice
    converts: bool
    place: Place
    note: str
    departure: str

    def map_operands(self, operator: Operator) -> list[Tensor]:
        return [operator.input(position) for position in range(len(operator.inputs))[self.maps]]


OPERATORS: dict[str, Support] = {}


def lowers(
    *kinds: str,
    rules: tuple[Rule, ...] = (),
    types: tuple[str, ...] = INT8_INT16,
    maps: slice | None = None,
    converts: bool = False,
    place: Place = "core",
    note: str = "",
    departure: str = "",
) -> Callable[[Lowering], Lowering]:
    """Register a lowering for these kinds. By default the first operand alone is a map."""

    def register(lower: Lowering) -> Lowering:
        support = Support(lower, rules, types, maps or slice(1), converts, place, note, departure)
        OPERATORS.update(dict.fromkeys(kinds, support))
        return lower

    return register
