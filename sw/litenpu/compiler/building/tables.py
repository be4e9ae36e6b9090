"""Any function of one tensor, exactly, from its result for every value."""

from dataclasses import replace

import numpy as np

from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.scales import table_scale
from litenpu.compiler.layers import View
from litenpu.formats.fixed_point import Integers
from litenpu.graph import Tensor


def column(builder: Builder, tensor: Tensor) -> View:
    """A tensor with each element as a pixel."""
    return builder.array(tensor, (1, 1, tensor.size, 1)).maps()[0]


def digit(view: View, number: int, itemsize: int) -> View:
    """One part of each element of a `column`, counted from the lowest."""
    return replace(view, itemsize=itemsize, offset=view.offset + number * itemsize)


def look_up(builder: Builder, table: Integers, source: Tensor, result: Tensor) -> None:
    """`table` has the result for each of `every_value(source)`."""
    if result.dtype.itemsize == 1:
        builder.look_up(table, source, result)
        return
    keys, results = column(builder, source), column(builder, result)
    for byte in range(results.itemsize):
        builder.combine([(keys, 1)], table_scale(table >> 8 * byte), digit(results, byte, 1))


def every_value(tensor: Tensor) -> Integers:
    """The values of its type, in the order of a table's entries."""
    return np.arange(256**tensor.dtype.itemsize).astype(tensor.dtype).astype(np.int64)
