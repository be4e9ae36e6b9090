"""Operators that pick by a tensor of indices, which is a constant or is known only as the model runs."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.gather import SHORT_AXES, gather
from litenpu.compiler.building.numbers import Number, Numbers, bounds_of
from litenpu.compiler.building.one_hot import pick_rows
from litenpu.compiler.operators import form
from litenpu.compiler.operators.form import Shape
from litenpu.compiler.operators.ranges import Array, of_operands
from litenpu.compiler.operators.record import CUTS, of_constants
from litenpu.compiler.rules import axis_of, expect
from litenpu.errors import InputError
from litenpu.formats.fixed_point import Integers, integers
from litenpu.graph import Operator, Tensor


class _Picking(NamedTuple):
    """The table's axes in four runs. Each of the `batch` has indices of its own into `choices`."""

    table: Tensor
    indices: Tensor
    batch: Shape
    outer: Shape
    choices: Shape
    inner: Shape
    picks: Shape
    """The axes that take the place of `choices`."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(math.prod, (self.batch, self.outer, self.choices, self.inner)))

    def rows(self, indices: Array) -> Integers:
        """For each of the batch, the picks among all `choices`."""
        each = integers(indices).reshape(math.prod(self.batch), math.prod(self.picks), len(self.choices))
        expect(((each >= 0) & (each < self.choices)).all(), f"an index is not within {self.choices}")
        return integers(np.ravel_multi_index(tuple(np.moveaxis(each, -1, 0)), self.choices))


def _picking(operator: Operator) -> _Picking:
    table, indices = operator.input(0), operator.input(1)
    if operator.kind == "EMBEDDING_LOOKUP":
        return _Picking(indices, table, (), (), indices.shape[:1], indices.shape[1:], table.shape)
    shape = table.shape
    if operator.kind == "GATHER_ND":
        *picks, depth = indices.shape
        expect(0 < depth <= len(shape), f"its indices name {depth} of {len(shape)} axes")
        return _Picking(table, indices, (), (), shape[:depth], shape[depth:], tuple(picks))
    axis, shared = axis_of(operator.options["axis"], len(shape)), operator.options["batch_dims"]
    shared += len(indices.shape) * (shared < 0)
    expect(0 <= shared <= axis and shape[:shared] == indices.shape[:shared], "its batch_dims do not fit")
    runs = shape[:shared], shape[shared:axis], shape[axis : axis + 1], shape[axis + 1 :]
    return _Picking(table, indices, *runs, indices.shape[shared:])


def _picked_shape(operator: Operator) -> Shape:
    picking = _picking(operator)
    if picking.indices.data is not None:
        picking.rows(picking.indices.data)
    return form.or_stored(operator, (*picking.batch, *picking.outer, *picking.picks, *picking.inner))


def _picked(operator: Operator, *operands: Array) -> Any:
    picking = _picking(operator)
    table, indices = (operands[operator.inputs.index(each)] for each in (picking.table, picking.indices))
    points = indices.reshape(-1, len(picking.choices))
    if np.any((points < 0) | (points >= picking.choices)):
        sizes = "x".join(map(str, picking.choices))
        raise InputError(
            f"{operator.output.name!r} gets an index outside its table of {sizes}; check the inputs."
        )
    return np.take_along_axis(table.reshape(picking.sizes), picking.rows(indices)[:, None, :, None], 2)


def _row(builder: Builder, picking: _Picking) -> Number:
    """Each pick among all `choices`, or -1 if one of its indices is out of range."""
    depth, bounds = len(picking.choices), bounds_of(builder, picking.indices)
    numbers = Numbers(builder, (picking.indices.size // depth, 1))
    indices = builder.array(picking.indices, (numbers.shape[0], depth))
    row = faults = numbers.constant(0)
    for axis, size in enumerate(picking.choices):
        index = numbers.of_array(indices.take(1, range(axis, axis + 1)), *bounds)
        faults += index.is_negative + (-index + size - 1).is_negative
        row = row * size + index.wrapped(16 if size <= 1 << 15 else 32)
    return ((row + 1) * faults.is_zero - 1).within(-1, math.prod(picking.choices) - 1)


def pick(operator: Operator, builder: Builder) -> None:
    picking = _picking(operator)
    shape = form.with_axis(picking.sizes, 2, math.prod(picking.picks))
    source, result = builder.array(picking.table, picking.sizes), builder.array(operator.output, shape)
    if picking.indices.data is None:
        pick_rows(builder, source, _row(builder, picking), result)
        return
    if shape[3] == 1:  # They are channels, which the array can pick.
        source, result = (replace(a, shape=a.shape[:3], strides=a.strides[:3]) for a in (source, result))
    for image, rows in enumerate(picking.rows(picking.indices.data)):
        part, place = (array.take(0, range(image, image + 1)) for array in (source, result))
        gather(builder, part, place, [2], {2: rows}.__getitem__)


_VARYING = replace(form.INDICES, varies=True)
_PICK = replace(
    CUTS,
    shape=_picked_shape,
    compute=_picked,
    bound=of_operands,
    folds=of_constants,
    rules=(SHORT_AXES,),
    lower=pick,
    note="Indices that are not constant pick by [a product with the whole table](compiler.md#indices).",
    departure="An index that is out of range as the model runs gives bytes of 0.",
)
RECORDS = {
    "GATHER": replace(
        _PICK, operands=(form.MAP, _VARYING), options={"axis": form.AXIS, "batch_dims": form.AXIS}
    ),
    "GATHER_ND": replace(_PICK, operands=(form.ROWS, replace(_VARYING, ranks=form.ROWS.ranks))),
    "EMBEDDING_LOOKUP": replace(_PICK, operands=(replace(_VARYING, ranks=[1]), form.ROWS)),
}
