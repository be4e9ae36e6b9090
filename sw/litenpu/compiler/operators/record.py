"""All that LiteNPU knows of one kind of operator. `check`, the passes, the quantiser and the docs read it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Literal

import numpy as np

from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.scales import ACTIVATIONS, activation_of, has_one_scale, is_quantised
from litenpu.compiler.operators.form import MAP, Operand, Option, Role, Shape
from litenpu.compiler.operators.ranges import UNBOUNDED, Array, Compute, Range, Ranges, monotonic
from litenpu.compiler.rules import Rule
from litenpu.graph import Operator, Quantisation, Tensor

Place = Literal["core", "cpu", "host", "folded"]
INT8 = ("int8",)
_MAX_SHAPE_VALUES = 256


class Values(Enum):
    """How the result's values, and so its quantisation, relate to the operands'."""

    NEW = "It computes new ones, with a scale of their own."
    PRESCRIBED = "It computes new ones, which must have the quantisation that `fixed` gives."
    AVERAGED = "It computes new ones in its operand's quantisation."
    CLAMPED = "It has the operand's, held between two limits."
    ALL = "It has all of the operand's and no others but 0, in the same quantisation."
    SOME = "It has some of the operand's, in the same quantisation."
    JOINED = "It has those of several operands, which all take its quantisation."


def _finest(operator: Operator, steps: int) -> float:
    return max((t.scale for t in operator.inputs if t and t.quantisation), default=0) * steps / 2**26


@dataclass(frozen=True, kw_only=True)
class Record:
    """Every field but `compute` has a default. Together they describe one map in, one out, and no options."""

    # Its form, which `validation` checks before anything else is asked.
    operands: tuple[Operand, ...] = (MAP,)
    repeats: bool = False
    """Whether there may be any number of the last operand."""
    options: Mapping[str, Option] = field(default_factory=dict)
    results: int | None = 1
    """How many outputs it has, or None for any number above 0."""
    shape: Callable[[Operator], Shape | list[Shape]] = lambda operator: operator.input(0).shape
    """The output's shape, or a list of the outputs'. It checks with `expect` whatever else must agree."""
    converts: bool = False
    """Whether the output's type may differ from the maps'."""

    # Its meaning.
    compute: Callable[..., Any] | None
    """The real result, or a list of them, from the operator and an array or None for each operand."""
    folds: Callable[[Operator], bool] | None = None
    """Whether the compiler may `compute` it on the stored numbers, and make the result a constant."""
    elementwise: bool = False
    """Whether each element of the result depends only on those in the same place."""
    affine: Callable[[Operator], tuple[Tensor, Array, Array] | None] = lambda _: None
    """x, a and b, if it is a * x + b for constants a and b."""
    channel_axis: int = 0
    """The axis of its weights that is the output channel."""

    # Its ranges, for the quantiser.
    values: Values = Values.NEW
    bound: Callable[[Operator, Ranges, Compute], Range] = lambda *_: UNBOUNDED
    """A range that the result cannot leave, given its operands'. Only models without samples need it."""
    needs: Callable[[Operator, Range, Range], Range] = lambda _, result, values: values
    """For new values: the part of an operand's `values` that matters to a result that is held to `result`."""
    fixed: Mapping[int, Quantisation] = field(default_factory=dict)
    """The output's quantisation that TFLite prescribes, for this many bits."""
    finest: Callable[[Operator, int], float] = _finest
    """The smallest output scale that `lower` can reach from these integer operands, of so many steps."""
    resolves: Callable[[Operator], bool] = lambda _: True
    """Whether its integer operands' steps are fine enough for the result to mean something."""

    # How it runs.
    types: tuple[str, ...] = ("int8", "int16")
    takes: Callable[[Tensor], bool] = is_quantised
    """Whether a map of 8 or 16 bits is quantised as it has to be."""
    fits_int16: Callable[[Operator], bool] = lambda _: True
    needs_int16: bool = False
    """Whether the quantiser must avoid its int8 form, which repeats a fault of TFLite Micro's."""
    rules: tuple[Rule, ...] = ()
    lower: Callable[[Operator, Builder], None] | None = None
    """Adds its layers. With None it cannot run, and has to be folded away."""
    place: Place = "core"
    note: str = ""
    departure: str = ""
    """For the docs, like `note`: where the result is not TFLite Micro's."""

    def operands_of(self, operator: Operator) -> tuple[Operand, ...]:
        """`operands`, with the last repeated as often as this operator has it."""
        extra = len(operator.inputs) - len(self.operands) if self.repeats else 0
        return self.operands + self.operands[-1:] * extra

    def maps(self, operator: Operator) -> list[Tensor]:
        pairs = zip(operator.inputs, self.operands_of(operator), strict=False)
        return [tensor for tensor, operand in pairs if tensor and operand.role == "map"]

    def position(self, role: Role) -> int:
        return [operand.role for operand in self.operands].index(role)

    @property
    def is_weighted(self) -> bool:
        """Whether operand 1 is weights. Such an operator also takes a bias."""
        return any(operand.role == "weights" for operand in self.operands)

    @property
    def keeps_scale(self) -> bool:
        return self.values in (Values.ALL, Values.SOME, Values.JOINED)

    def has_int16(self, operator: Operator) -> bool:
        return "int16" in self.types and self.fits_int16(operator)

    def complete(self, operator: Operator) -> Operator:
        """The operator with the default of each option that it leaves out."""
        defaults = {name: each.default for name, each in self.options.items() if each.default is not None}
        return replace(operator, options={**defaults, **operator.options})

    def apply(self, operator: Operator, operands: Sequence[Array | None]) -> list[Array]:
        """`compute`, and any fused activation of a lone result, with each result in its output's shape."""
        assert self.compute is not None, "only an operator that never runs may lack it"
        with np.errstate(all="ignore"):
            result = self.compute(operator, *operands)
        if activation_of(operator) != "NONE" and not isinstance(result, list):
            result = np.clip(result, *ACTIVATIONS[activation_of(operator)])
        pairs = zip(result if isinstance(result, list) else [result], operator.outputs, strict=True)
        return [np.reshape(array, tensor.shape) for array, tensor in pairs]


def plain(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `compute` that needs only the operands."""
    return lambda _, *operands: function(*operands)


def of_constants(operator: Operator) -> bool:
    """A `folds` for an operator that only moves its operand's values."""
    return all(tensor is None or tensor.data is not None for tensor in operator.inputs)


def of_shapes(operator: Operator) -> bool:
    """A `folds` for arithmetic on the few integers of a shape."""
    operands = [tensor for tensor in operator.inputs if tensor]
    are_shapes = all(t.dtype in (np.int32, np.int64) and t.size <= _MAX_SHAPE_VALUES for t in operands)
    return are_shapes and of_constants(operator) and activation_of(operator) == "NONE"


def keeps_numbers(operator: Operator) -> bool:
    """Whether a value means the same in the operator's first operand and in its output."""
    source, result = operator.input(0), operator.output
    return (source.dtype, source.scale, source.zero_point) == (result.dtype, result.scale, result.zero_point)


REARRANGES = Record(compute=lambda _, values, *__: values, values=Values.ALL, bound=monotonic)
PICKS = replace(REARRANGES, values=Values.SOME)
"""What operators that only move values start from, with `replace`."""
MOVES = replace(
    REARRANGES,
    types=("int8", "int16", "uint8", "int32", "uint32", "int64", "bool"),
    takes=lambda tensor: tensor.quantisation is None or has_one_scale(tensor),
)
CUTS, JOINS = replace(MOVES, values=Values.SOME), replace(MOVES, values=Values.JOINED)
"""The same, for those that move elements of any type as bytes."""
