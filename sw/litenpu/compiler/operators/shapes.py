"""Operators that only rename the axes of a tensor, and the arithmetic that converters do on shapes."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral

import numpy as np

from litenpu.compiler.operators.arithmetic import BINARY
from litenpu.compiler.operators.form import INDICES, MAP, Operand, Option, Shape, numbers
from litenpu.compiler.operators.record import REARRANGES, Record, of_constants, of_shapes, plain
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
        REARRANGES,
        operands=(MAP, *operands),
        options=dict.fromkeys(lists, integers),
        shape=shape,
        folds=of_constants,
        types=("int8", "int16", "uint8", "int32", "int64"),
        lower=lambda operator, builder: builder.alias(operator.input(0), operator.output),
        place="folded",
    )


def _divides_shapes(operator: Operator) -> bool:
    return of_shapes(operator) and bool(operator.input(1).values.all())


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
    "CAST": Record(
        options=dict.fromkeys(("in_data_type", "out_data_type"), Option(int | None)),
        converts=True,
        compute=lambda _, values: values,
        folds=of_shapes,
    ),
    "FLOOR_DIV": replace(BINARY, compute=plain(np.floor_divide), folds=_divides_shapes),
    "FLOOR_MOD": replace(BINARY, compute=plain(np.mod), folds=_divides_shapes),
}
