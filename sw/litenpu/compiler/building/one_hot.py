"""Picks by indices that are known only as the model runs. No command takes an address from data."""

import math
from dataclasses import replace

import numpy as np

from litenpu.compiler.building.arrays import Array
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.matrices import multiply_matrices
from litenpu.compiler.building.numbers import Number
from litenpu.compiler.building.scales import INT8_VALUES, limits, make_scale, unit_scale
from litenpu.compiler.layers import Layer, Window
from litenpu.formats.commands import Rounding

_MOST_MARKS = 1 << 14
"""Choices that one int16 key tells apart."""

_FEW_CHOICES, _WIDE_ROW = 1024, 128
"""Among more choices than this, a first pick takes a group of neighbours, of up to so many bytes."""


def pick_rows(builder: Builder, table: Array, index: Number, result: Array) -> None:
    """result[b, o, m] = table[b, o, index[b, m]], as a product with rows that are 0 but for one 1.

    The arrays are dense. An index of -1 picks bytes of 0.
    """
    table, result = table.as_bytes(), result.as_bytes()
    (batch, outer, choices, width), picks = table.shape, result.shape[2]
    group = max((size for size in range(1, _WIDE_ROW // width + 1) if choices % size == 0), default=1)
    if outer == 1 and group > 1 and choices > _FEW_CHOICES:
        groups = builder.temporary(1, (batch, 1, picks, group * width))
        pick_rows(builder, _as(table, batch, 1, choices // group, group * width), index // group, groups)
        table, result = _as(groups, batch * picks, 1, group, width), _as(result, batch * picks, 1, 1, width)
        index, choices = index % group, group
    marks = builder.temporary(1, (table.shape[0], 1, result.shape[2], choices))
    for start in range(0, choices, _MOST_MARKS):
        part = range(start, min(start + _MOST_MARKS, choices))
        keys = (index - start).clip(-_MOST_MARKS, _MOST_MARKS).lowest_digit()
        _mark(builder, keys, _as(marks, 1, 1, batch * picks, choices).take(3, part))
    multiply_matrices(builder, marks, table, result, unit_scale(limits(1)), (0, 0))


def _as(array: Array, *shape: int) -> Array:
    return Array.dense(array.buffer, array.itemsize, shape)


def _mark(builder: Builder, keys: Array, marks: Array) -> None:
    """Channel c is 1 where the key is c, and else 0."""
    (source,), (result,) = _as(keys, 1, 1, math.prod(keys.shape), 1).maps(), marks.maps()
    scale = make_scale(-np.arange(result.channels), 2, 1, Rounding.ONCE, (-1, 1))
    scale = replace(scale, table=(INT8_VALUES == 0).astype(np.int8))
    weights = np.ones((result.channels, 1, 1, 1), np.int8)
    builder.emit(replace(Layer.convolution(builder.name, source, result, scale, Window(), weights), macs=0))
