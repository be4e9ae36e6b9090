"""The words in which a record states its operands, its options and its shape rule."""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Any, Literal

from litenpu.compiler.rules import axis_of, expect
from litenpu.graph import MAX_RANK, Operator, Tensor

Shape = tuple[int, ...]
Role = Literal["map", "state", "indices", "weights", "bias", "value"]


@dataclass(frozen=True)
class Operand:
    """A "map" may depend on the model's input, and so may a "state", which has a type of its own.

    The others are constants, and "indices" are integers.
    """

    role: Role
    ranks: Container[int] = range(MAX_RANK + 1)
    optional: bool = False
    varies: bool = False
    """Whether it may depend on the input all the same."""
    kinds: str = ""
    """numpy's letters for the types that it may have, if they are not those of its role."""


MAP, IMAGE, ROWS = Operand("map"), Operand("map", [4]), Operand("map", range(1, MAX_RANK + 1))
INDICES, LIST, PAIRS = Operand("indices"), Operand("indices", [1]), Operand("indices", [2])
BIAS, STATE = Operand("bias", optional=True), Operand("state")


@dataclass(frozen=True)
class Option:
    """One that is left out has its `default`. If that is None, it must be given unless `type` allows None."""

    type: type | UnionType
    default: Any = None
    is_valid: Callable[[Any], bool] = lambda _: True


FLAG, AXIS, POSITIVE = Option(bool, False), Option(int, 0), Option(int, is_valid=lambda value: value > 0)
FUSED = {"fused_activation_function": Option(str, "NONE")}
OTHER_WIDTH = {"other_width": Option(bool | None)}
"""The quantiser's own: the result is int16 from int8 maps, or the other way round."""


def numbers(operator: Operator, position: int) -> list[int]:
    """An operand of indices, as one list."""
    return list(operator.input(position).values.ravel().tolist())


def one_axis(operator: Operator, position: int, source: Tensor) -> int:
    """The axis of `source` that an operand names."""
    axes = numbers(operator, position)
    expect(len(axes) == 1, f"it names {len(axes)} axes")
    return axis_of(axes[0], len(source.shape))


def with_axis(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with these sizes in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def or_stored(operator: Operator, shape: Sequence[int]) -> Shape:
    """`shape`, or the file's own if that has as many elements. TFLite Micro goes by the file's."""
    return operator.output.shape if operator.output.size == math.prod(shape) else tuple(shape)
