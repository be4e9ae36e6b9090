"""Operators that only rename the axes of a tensor, and the arithmetic that converters do on shapes."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral

from litenpu.compiler.operators.arithmetic import broadcast_shape
from litenpu.compiler.operators.form import INDICES, MAP, ROWS, Operand, Option, Shape, numbers
from litenpu.compiler.operators.record import MOVES, Record, of_constants, of_shapes
from litenpu.compiler.rules import axis_of, expect
from litenpu.graph import Operator


def _reshaped(operator: Operator) -> Shape:
    source = operator.input(0)
    wanted = numbers(operator, 1) if operator.optional(1) else operator.options["new_shape"]
    known = math.prod(size for size in wanted if size != -1)
    return tuple(source.size // known if size == -1 and known else size for size in wanted)


def _squeezed(operator: Operator) -> Shape:
    shape = operator.input(0).shape
    axes = [axis_of(axis, len(shape)) for axis in operator.options["squeeze_dims"]] or range(len(shape))
    return tuple(size for axis, size in enumerate(shape) if size != 1 or axis not in axes)


def _expanded(operator: Operator) -> Shape:
    shape, axes = operator.input(0).shape, numbers(operator, 1)
    expect(len(axes) == 1, f"it names {len(axes)} axes")
    axis = axis_of(axes[0], len(shape) + 1)
    return (*shape[:axis], 1, *shape[axis:])


def _renames(rule: Callable[[Operator], Shape], operands: tuple[Operand, ...], *lists: str) -> Record:
    """TFLite Micro goes by the file's shape for the output, so `rule` is asked only if that cannot be."""

    def shape(operator: Operator) -> Shape:
        source, output = operator.input(0), operator.output
        result = output.shape if output.size == source.size else rule(operator)
        expect(math.prod(result) == source.size, f"shape {source.shape} cannot become {result}")
        return result

    integers = Option(tuple | list, (), lambda values: all(isinstance(value, Integral) for value in values))
    return replace(
        MOVES,
        operands=(MAP, *operands),
        options=dict.fromkeys(lists, integers),
        shape=shape,
        folds=of_constants,
        lower=lambda operator, builder: builder.alias(operator.input(0), operator.output),
        place="folded",
    )


def _broadcasts(operator: Operator) -> bool:
    if not of_shapes(operator):
        return False
    pairs = zip(*(numbers(operator, position)[::-1] for position in (0, 1)), strict=False)
    return all(len(set(sizes) - {1}) <= 1 for sizes in pairs)


RECORDS = {
    "RESHAPE": _renames(_reshaped, (replace(INDICES, optional=True),), "new_shape"),
    "SQUEEZE": _renames(_squeezed, (), "squeeze_dims"),
    "EXPAND_DIMS": _renames(_expanded, (INDICES,)),
    "SHAPE": Record(
        options={"out_type": Option(str | None)},
        shape=lambda operator: (len(operator.input(0).shape),),
        converts=True,
        compute=lambda operator, _: operator.input(0).shape,
        folds=lambda _: True,
    ),
    "BROADCAST_ARGS": Record(
        operands=(ROWS, ROWS),
        shape=lambda operator: (max(operator.input(0).size, operator.input(1).size),),
        compute=lambda _, *shapes: broadcast_shape(*(tuple(shape.ravel().tolist()) for shape in shapes)),
        folds=_broadcasts,
    ),
}
