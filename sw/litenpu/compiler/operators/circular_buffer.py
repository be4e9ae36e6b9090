"""TFLite Micro's custom CIRCULAR_BUFFER, whose output is a variable: the importer makes that an operand."""

import numpy as np

from litenpu.compiler.building.builder import Builder
from litenpu.compiler.operators.form import IMAGE, Option, Shape, with_axis
from litenpu.compiler.operators.record import Record, Values
from litenpu.compiler.rules import Rule, expect
from litenpu.graph import Operator

CIRCULAR_BUFFER = "CUSTOM 'CIRCULAR_BUFFER'"

EVERY_STEP = Rule(
    "its cycles_max must be 1, since with any other TFLite Micro ends some steps early and gives no output",
    "convert the streaming model with resource variables, and several frames a step in place of a stride",
    lambda operator: operator.options["cycles_max"] == 1,
)


def _shape(operator: Operator) -> Shape:
    newest, window = operator.input(0).shape, operator.input(1).shape
    expect(newest[0] == 1 and newest == with_axis(window, 1, 1), f"{newest} is no row of {window}")
    return window


def _lower(operator: Operator, builder: Builder) -> None:
    newest, old, new = map(builder.array, (operator.input(0), operator.input(1), operator.output))
    last = operator.output.shape[1] - 1
    if last:
        builder.copy(old.take(1, range(1, last + 1)), new.take(1, range(last)))
    builder.copy(newest, new.take(1, range(last, last + 1)))


RECORDS = {
    CIRCULAR_BUFFER: Record(
        operands=(IMAGE, IMAGE),
        options={"cycles_max": Option(int, 0)},
        shape=_shape,
        compute=lambda _, newest, old: np.concatenate([old[:, 1:], newest], axis=1),
        values=Values.JOINED,
        types=("int8",),
        rules=(EVERY_STEP,),
        lower=_lower,
        note="Its output must be a variable, which is its [state](state.md).",
    )
}
