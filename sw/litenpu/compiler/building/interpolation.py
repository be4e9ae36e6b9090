"""Functions of an int16 map that are straight between the points of a table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.programs import CURVE, Program, curve_words
from litenpu.compiler.building.scales import INT8_VALUES, limits, make_scale, unit_scale
from litenpu.compiler.layers import Function, Layer, Scale, View
from litenpu.formats.commands import TABLE_ENTRIES, Rounding
from litenpu.formats.fixed_point import Integers, integers
from litenpu.formats.functions import FRACTION_BITS, Source

Terms = Sequence[tuple[View, int]]


def interpolate(builder: Builder, points: Integers, source: View, output: View) -> None:
    """TFLite's curve of 513 points, 128 input values apart."""
    if not builder.config.has_functions:
        scale = make_scale(0, 1, FRACTION_BITS, Rounding.ONCE, limits(2))
        on_lanes(builder, [(source, 1)], points, FRACTION_BITS, scale, output)
        return
    f = Program()
    f.each(Source.ENTRY, **CURVE)
    on_the_unit(builder, f.finish(2, curve_words(points)), source, output)


def on_the_unit(
    builder: Builder, function: Function, source: View, output: View, narrow: tuple[int, int] = limits(2)
) -> None:
    """Run a program on each element. One that has to keep registers gets each element as a line."""
    if len(function.operations) > 1 or source.channels > builder.config.pool_slots:
        source, output = _as_lines(source, output)
    builder.emit(Layer(builder.name, "curve", (source,), output, unit_scale(narrow), function=function))


def _as_lines(*views: View) -> list[View]:
    if views[0].height == 1:
        views = tuple(view.transposed() for view in views)
    assert all(view.tidy().pixel_pitch == view.pixel_bytes for view in views), "a row has gaps"
    return [replace(v, width=v.width * v.channels, channels=1, pixel_pitch=v.itemsize) for v in views]


def on_lanes(builder: Builder, terms: Terms, points: Integers, bits: int, scale: Scale, output: View) -> None:
    """The curve at the sum of `terms`, times 2**bits and then through `scale`.

    The points are 2**bits apart, with the middle one at 0. The piece at either end goes on outwards.
    """
    half = len(points) // 2
    piece = builder.combine(terms, make_scale(-(1 << bits - 1), 1, bits, Rounding.ONCE, (-half, half - 1)))
    along = builder.combine([*terms, (piece, -(1 << bits))], unit_scale(limits(2)))
    start, rise = (_look_up(builder, table, piece, -half) for table in (points[:-1], np.diff(points)))
    builder.combine([(rise, 0), (along, 0), (start, 1 << bits)], scale, output, product=True)


def _look_up(builder: Builder, table: Integers, keys: View, first: int) -> View:
    """An int16 table for the keys from `first` on, from a table of bytes for each half of each stretch.

    A stretch gives its nearest end for the keys outside it. Neighbours share one, which the bias takes off.
    """
    table, reach = integers(table.astype(np.int16)), TABLE_ENTRIES - 1
    terms, bias = [], 128
    for start in range(0, len(table) - 1, reach):
        own = table[np.minimum(start + 128 + INT8_VALUES, len(table) - 1)]
        bias -= int(table[start]) - 128 if start else 0
        for digits, weight in (own >> 8, 256), (own % 256 - 128, 1):
            scale = replace(unit_scale(limits(1), -first - start - 128), table=digits.astype(np.int8))
            (place,) = builder.temporary(1, (1, *keys.size, keys.channels)).maps()
            terms.append((builder.combine([(keys, 1)], scale, place), weight))
    (result,) = builder.temporary(2, (1, *keys.size, keys.channels)).maps()
    return builder.combine(terms, unit_scale(limits(2), bias), result)
