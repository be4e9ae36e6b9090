"""FORMULA: several elementwise steps on one tensor as one table, so that only the last result is rounded.

A step is a kind, its operands, and its record's options in their order. An integer operand counts the values
so far, of which 0 is the input, and a float is itself.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from litenpu.compiler.building import tables
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.operators import activations, arithmetic, elementary, sampling
from litenpu.compiler.operators.form import MAP, Option
from litenpu.compiler.operators.ranges import UNBOUNDED, Array, Compute, Range, Ranges
from litenpu.compiler.operators.record import Record, plain
from litenpu.graph import Operator

Step = tuple[Any, ...]

MOST_STEPS = 64
_POINTS = 4097


def _own(function: Callable[..., Any], operands: int = 1) -> Record:
    return Record(operands=(MAP,) * operands, compute=plain(function), elementwise=True)


_RECORDS = {**activations.RECORDS, **arithmetic.RECORDS, **elementary.RECORDS}
STEPS = {
    **{kind: record for kind, record in _RECORDS.items() if record.elementwise},
    "ERF": _own(np.vectorize(math.erf, [float])),
    "SOFTPLUS": _own(partial(np.logaddexp, 0)),
    "GREATER": _own(lambda left, right: 1.0 * (left > right), 2),
    "ADD": _own(np.add, 2),
    "SUB": _own(np.subtract, 2),
    "DIV": _own(np.divide, 2),
    "MUL": _own(lambda left, right: np.where((left == 0) | (right == 0), 0, left * right), 2),
}
"""A product with 0 is 0 even if the other factor is not finite, so that it can switch a branch off."""


def _is_step(step: Any, count: int) -> bool:
    """Whether it is one that can follow `count` values."""
    record = STEPS.get(step[0]) if isinstance(step, tuple) and step else None
    if record is None or len(step) != 1 + len(record.operands) + len(record.options):
        return False
    operands, options = step[1 : 1 + len(record.operands)], step[1 + len(record.operands) :]
    return all(type(each) is float or (type(each) is int and 0 <= each < count) for each in operands) and all(
        isinstance(value, option.type) for value, option in zip(options, record.options.values(), strict=True)
    )


def _are_steps(steps: tuple[Any, ...]) -> bool:
    return 0 < len(steps) <= MOST_STEPS and all(_is_step(step, count) for count, step in enumerate(steps, 1))


@np.errstate(all="ignore")
def _evaluate(operator: Operator, x: Array) -> Array:
    values = [x]
    for kind, *rest in operator.options["steps"]:
        record, count = STEPS[kind], len(STEPS[kind].operands)
        operands = [values[each] if isinstance(each, int) else x.dtype.type(each) for each in rest[:count]]
        assert record.compute is not None
        options = dict(zip(record.options, rest[count:], strict=True))
        values.append(record.compute(Operator(kind, (), (), options), *operands))
    return np.broadcast_to(values[-1], x.shape)


def _bound(operator: Operator, values: Ranges, _: Compute) -> Range:
    source = values[operator.input(0)]
    results = _evaluate(operator, np.append(np.linspace(source.low, source.high, _POINTS), 0))
    return replace(Range.of(results), wide=source.wide) if np.isfinite(results).all() else UNBOUNDED


def _needs(operator: Operator, result: Range, values: Range) -> Range:
    """Ends that are flat to a quarter of an int8 step saturate, or further out, if that costs little."""
    if not math.isfinite(values.span + result.span):
        return values
    points = np.linspace(values.low, values.high, _POINTS)
    results = np.nan_to_num(_evaluate(operator, points)).clip(result.low, result.high)

    def moving(share: float) -> Range:
        low, high = (np.flatnonzero(abs(results - end) > share * result.span) for end in results[[0, -1]])
        return Range.of(points[[low[0] - 1, high[-1] + 1]]) if low.size and high.size else values

    coarse = moving(2**-10)
    return moving(2**-17) & Range(coarse.low - coarse.span / 16, coarse.high + coarse.span / 16)


def _look_up(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    table = sampling.approximate(partial(_evaluate, operator), source, output)
    tables.look_up(builder, table, source, output)


RECORDS = {
    "FORMULA": Record(
        options={"steps": Option(tuple, is_valid=_are_steps)},
        compute=_evaluate,
        elementwise=True,
        bound=_bound,
        needs=_needs,
        lower=_look_up,
        note="Not a TFLite operator: a float model's function of one tensor, such as Mish, as one table.",
    ),
}
