"""Operators on indices, counts and truths, as at the end of detectors and pose models. None has a scale."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from litenpu.compiler.building import scales, tables
from litenpu.compiler.building.broadcast import look_up_pairs
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.gather import move
from litenpu.compiler.building.numbers import Number, Numbers, bounds_of, type_bounds
from litenpu.compiler.operators import pooling
from litenpu.compiler.operators.arithmetic import BINARY, broadcast_shape
from litenpu.compiler.operators.form import MAP, Operand, Option, Shape
from litenpu.compiler.operators.ranges import UNBOUNDED, Array, of_operands
from litenpu.compiler.operators.record import JOINS, MOVES, Record, of_constants, of_shapes, plain
from litenpu.compiler.rules import Rule, expect
from litenpu.formats.fixed_point import integers, scale_twice
from litenpu.graph import Operator, Tensor

Formula = Callable[..., Number]
_WIDE = ("int32", "int64")
_FROM_LITERT = "TFLite Micro lacks it; the result is LiteRT's."
_BY_ZERO = "Where TFLite stops at an integer divisor of 0, the result is unspecified."


def _compute(formula: Formula, operator: Operator, builder: Builder) -> None:
    """Results wrap around, as C's do."""
    numbers = Numbers(builder, operator.output.shape)
    operands = {tensor: numbers.read(tensor) for tensor in operator.inputs if tensor}
    result = formula(*(operands[tensor] for tensor in operator.inputs if tensor))
    if (activation := scales.activation_of(operator)) != "NONE":
        least, most = type_bounds(operator.output.dtype)
        low, high = scales.ACTIVATIONS[activation]
        result = result.wrapped(8 * operator.output.dtype.itemsize)
        result = result.clip(int(max(low, least)), int(min(high, most)))
    result.write(operator.output)


def _lowering(formula: Formula) -> Callable[[Operator, Builder], None]:
    return lambda operator, builder: _compute(formula, operator, builder)


def _truncated(dividend: Number, divisor: Number) -> Number:
    return (abs(dividend) // abs(divisor)).negated_where(abs(dividend.is_negative - divisor.is_negative))


_FORMULAS: dict[str, Formula] = {
    "ABS": abs,
    "ADD": lambda a, b: a + b,
    "ADD_N": lambda first, *others: sum(others, first),
    "DIV": _truncated,
    "MAXIMUM": Number.maximum,
    "MINIMUM": lambda a, b: -(-a).maximum(-b),
    "MUL": lambda a, b: a * b,
    "NEG": lambda a: -a,
    "SQUARED_DIFFERENCE": lambda a, b: (difference := a - b) * difference,
    "SUB": lambda a, b: a - b,
}


def with_integers(records: Mapping[str, Record]) -> dict[str, Record]:
    """Those of the other families' records that also take plain integers."""

    def extended(record: Record, formula: Formula) -> Record:
        def lower(operator: Operator, builder: Builder) -> None:
            own = _lowering(formula) if operator.output.dtype.name in _WIDE else record.lower
            assert own is not None
            own(operator, builder)

        return replace(record, types=(*record.types, *_WIDE), lower=lower)

    return {kind: extended(records[kind], formula) for kind, formula in _FORMULAS.items()}


def _cast_values(operator: Operator, values: Array) -> Any:
    """It converts the stored numbers, whatever they mean."""
    source, output = operator.input(0), operator.output
    if source.dtype.kind != "f" and source.quantisation:
        values = np.rint(values / source.scale) + source.zero_point
    if output.dtype.kind == "f":
        return values
    stored = values != 0 if output.dtype == np.bool_ else integers(values).astype(output.dtype)
    return (stored - float(output.zero_point)) * output.scale if output.quantisation else stored


def _is_plain_constant(operator: Operator) -> bool:
    return of_constants(operator) and not (operator.input(0).quantisation or operator.output.quantisation)


BETWEEN_INTEGERS = Rule(
    "a cast to float must end the model or lead to a QUANTIZE, and one from float belong to its head or tail",
    "keep the values in integers, or cut the model before it",
    lambda operator: operator.output.dtype.kind in "iub",
)


def cast(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    if output.dtype == np.bool_:
        _compute(lambda a: -a.is_zero + 1, operator, builder)
    elif source.dtype == output.dtype:
        builder.alias(source, output)
    elif source.dtype.itemsize < output.dtype.itemsize:
        _compute(lambda a: a, operator, builder)
    else:
        move(builder, replace(builder.array(source), itemsize=output.dtype.itemsize), builder.array(output))
        (low, high), bounds = type_bounds(output.dtype), bounds_of(builder, source)
        if low <= bounds[0] and bounds[1] <= high:
            builder.bounds[builder.buffer(output)] = bounds


def _comparison(function: Callable[..., Any], truth: Formula) -> Record:
    """`truth` takes the difference of the operands."""

    def lower(operator: Operator, builder: Builder) -> None:
        left, right = operator.input(0), operator.input(1)
        if left.dtype != np.int8:
            _compute(lambda a, b: truth(a - b), operator, builder)
            return
        levels = [
            scale_twice(scales.INT8_VALUES - each.zero_point << 8, *scales.fixed_gain(each.scale))
            for each in (left, right)
        ]
        if not look_up_pairs(operator, builder, function(levels[0][:, None], levels[1]).astype(int)):
            numbers, order = Numbers(builder, operator.output.shape), np.unique(levels)
            first, second = (
                _looked_up(numbers, np.searchsorted(order, own), each)
                for own, each in zip(levels, (left, right), strict=True)
            )
            truth(first - second).write(operator.output)

    return replace(
        BINARY,
        shape=_compared_shape,
        converts=True,
        compute=plain(function),
        bound=lambda *_: UNBOUNDED,
        folds=of_shapes,
        types=("int8", "int16", *_WIDE, "bool"),
        takes=MOVES.takes,
        lower=lower,
        note="As in TFLite, int8 is scaled to steps of 1/256, and other types compare as stored.",
    )


def _compared_shape(operator: Operator) -> Shape:
    expect(operator.output.dtype == np.bool_, f"its output is {operator.output.dtype}")
    return broadcast_shape(operator.input(0).shape, operator.input(1).shape)


def _looked_up(numbers: Numbers, table: Array, source: Tensor) -> Number:
    builder, result = numbers.builder, Tensor(f"{source.name} (rank)", source.shape, np.dtype(np.int16))
    tables.look_up(builder, table, source, result)
    builder.bounds[builder.buffer(result)] = int(table.min()), int(table.max())
    number = numbers.read(result)
    del builder.buffers[result]  # It is no tensor of the model.
    return number


def _selected_shape(operator: Operator) -> Shape:
    return broadcast_shape(_condition(operator), operator.input(1).shape, operator.input(2).shape)


def _condition(operator: Operator) -> Shape:
    """SELECT takes a list as one truth for each index of the first axis."""
    shape, spare = operator.input(0).shape, len(operator.input(1).shape) - 1
    return shape + (1,) * spare if operator.kind == "SELECT" and len(shape) == 1 else shape


def _selected(operator: Operator, truth: Array, first: Array, second: Array) -> Any:
    added = len(_condition(operator)) - len(operator.input(0).shape)
    return np.where(np.reshape(truth, np.shape(truth) + (1,) * added), first, second)


def select(operator: Operator, builder: Builder) -> None:
    numbers, stored = Numbers(builder, operator.output.shape), operator.input(0)
    truth = numbers.read(stored, _condition(operator))
    first, second = numbers.read(operator.input(1)), numbers.read(operator.input(2))
    result = second + (first - second) * truth
    result.within(min(first.low, second.low), max(first.high, second.high)).write(operator.output)


def _of_truths(function: Callable[..., Any], extreme: str) -> Record:
    """All is the least of the truths, and any the greatest."""
    like = pooling.RECORDS[extreme]
    return Record(
        operands=like.operands,
        options=like.options,
        shape=like.shape,
        compute=lambda op, truths, axes: function(truths, tuple(set((axes.ravel() % truths.ndim).tolist()))),
        folds=of_constants,
        types=("bool",),
        takes=MOVES.takes,
        lower=lambda operator, builder: pooling.extreme(replace(operator, kind=extreme), builder),
    )


def _divides_shapes(operator: Operator) -> bool:
    return of_shapes(operator) and bool(operator.input(1).values.all())


_LOGICAL = replace(BINARY, folds=of_constants, types=("bool",), takes=MOVES.takes)
_FLOORED = replace(
    BINARY,
    folds=_divides_shapes,
    types=_WIDE,
    departure=f"TFLite Micro has it in float alone; the result is LiteRT's. {_BY_ZERO}",
)
_SELECT = replace(
    JOINS,
    operands=(Operand("indices", varies=True, kinds="b"), MAP, MAP),
    shape=_selected_shape,
    compute=_selected,
    bound=of_operands,
    elementwise=True,
    folds=of_constants,
    lower=select,
)
RECORDS = {
    "CAST": Record(
        options=dict.fromkeys(("in_data_type", "out_data_type"), Option(int | None)),
        converts=True,
        compute=_cast_values,
        folds=_is_plain_constant,
        types=MOVES.types,
        takes=lambda _: True,
        rules=(BETWEEN_INTEGERS,),
        lower=cast,
        note="Of the stored numbers. By way of float into a QUANTIZE, it becomes a table.",
    ),
    "FLOOR_DIV": replace(_FLOORED, compute=plain(np.floor_divide), lower=_lowering(lambda a, b: a // b)),
    "FLOOR_MOD": replace(_FLOORED, compute=plain(np.mod), lower=_lowering(lambda a, b: a % b)),
    "EQUAL": _comparison(np.equal, lambda gap: gap.is_zero),
    "NOT_EQUAL": _comparison(np.not_equal, lambda gap: -gap.is_zero + 1),
    "LESS": _comparison(np.less, lambda gap: gap.is_negative),
    "LESS_EQUAL": _comparison(np.less_equal, lambda gap: (gap - 1).is_negative),
    "GREATER": _comparison(np.greater, lambda gap: (-gap).is_negative),
    "GREATER_EQUAL": _comparison(np.greater_equal, lambda gap: (-gap - 1).is_negative),
    "LOGICAL_AND": replace(_LOGICAL, compute=plain(np.logical_and), lower=_lowering(lambda a, b: a * b)),
    "LOGICAL_OR": replace(
        _LOGICAL, compute=plain(np.logical_or), lower=_lowering(lambda a, b: a + b + 1 >> 1)
    ),
    "LOGICAL_NOT": Record(
        compute=plain(np.logical_not),
        folds=of_constants,
        types=("bool",),
        takes=MOVES.takes,
        lower=_lowering(lambda a: -a + 1),
    ),
    "REDUCE_ALL": _of_truths(np.all, "REDUCE_MIN"),
    "REDUCE_ANY": replace(_of_truths(np.any, "REDUCE_MAX"), departure=_FROM_LITERT),
    "SELECT": replace(_SELECT, departure=_FROM_LITERT),
    "SELECT_V2": _SELECT,
}
