"""CAMERA makes a model's input from a frame: it picks pixels, makes them 8-bit colours, and looks those up.

On the way a colour p stands as the int8 p - 128.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from litenpu.compiler.building.arrays import crop
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.gather import fewest_runs
from litenpu.compiler.building.levels import apply_levels
from litenpu.compiler.building.scales import INT8_VALUES, limits, make_scale, table_scale
from litenpu.compiler.layers import Layer, Scale, View, Window
from litenpu.compiler.operators.form import LIST, POSITIVE, Operand, Option, Shape, numbers
from litenpu.compiler.operators.record import Record
from litenpu.compiler.rules import expect
from litenpu.formats.commands import Rounding
from litenpu.formats.fixed_point import Integers, integers
from litenpu.formats.frames import PIXEL_FORMATS, PixelFormat
from litenpu.graph import Operator

_CENTRED = table_scale(INT8_VALUES ^ 128)
"""From a byte that is read as signed to its unsigned value less 128."""

_FULL = ((256, 0, 359), (256, -88, -183), (256, 454, 0))
_LIMITED = ((298, 0, 409), (298, -100, -208), (298, 516, 0))
"""BT.601, in 256ths."""

_SHIFTS = (0, 3, 0, 5)
_FIELDS = ((0, 1, 0, 0), (8, -64, 0, 1), (0, 0, 1, -32))
"""Of 565's high byte and low byte, each as it is and shifted right, these sums tell each field's value.

The bytes are read as signed, so the sums are in another order than the values.
"""


class _Mix(NamedTuple):
    """A convolution of one pixel."""

    weights: ArrayLike
    scale: Scale


_LUMA = _Mix(((38, 75, 15),), make_scale(0, 1, 7, Rounding.ONCE, limits(1)))


class _Recipe(NamedTuple):
    """Some bytes for each pixel go through `scale`, through `mixes`, and through `levels`."""

    places: Integers
    """By pixel and by channel, a byte of the frame's row."""
    scale: Scale
    mixes: list[_Mix]
    levels: Integers


def _shape(operator: Operator) -> Shape:
    frame, levels, layout = operator.input(0), operator.input(4), PIXEL_FORMATS[operator.options["format"]]
    size, source, target = (numbers(operator, position) for position in (1, 2, 3))
    expect(levels.shape in ((1, 256), (3, 256)), f"its levels have shape {levels.shape}")
    is_narrow = levels.dtype.name in ("int8", "int16")
    expect(is_narrow and levels.dtype == operator.output.dtype, f"its levels are {levels.dtype}")
    height, width = frame.shape[0], operator.options["width"]
    is_whole = layout.kind != "422" or width % 2 == 0
    expect(is_whole and 0 < height * width * layout.pixel_bytes <= frame.size, f"its width is {width}")
    for box, sides in (source, [width, height]), (target, size[::-1]):
        is_box = (len(box), len(sides)) == (4, 2)
        expect(
            is_box and all(0 <= box[n] < box[n + 2] <= sides[n] for n in (0, 1)), f"{box} is no part of it"
        )
    return 1, *size, levels.shape[0]


def _nearest(source: range, count: int) -> Integers:
    return source.start + (2 * np.arange(count) + 1) * len(source) // (2 * count)


def _places(layout: PixelFormat, parts: str) -> Integers:
    return integers([layout.order.index(part) for part in parts])


def _from_bytes(layout: PixelFormat, columns: Integers, levels: Integers) -> _Recipe:
    starts = columns[:, None] * layout.pixel_bytes
    if layout.order == "y":
        return _Recipe(starts.repeat(len(levels), axis=1), _CENTRED, [], levels)
    places = starts + _places(layout, "rgb")
    return _Recipe(places, _CENTRED, [_LUMA] * (len(levels) == 1), levels)


def _from_422(layout: PixelFormat, columns: Integers, levels: Integers) -> _Recipe:
    starts = 2 * columns, columns // 2 * 4, columns // 2 * 4
    places = np.stack(starts, axis=1) + _places(layout, "yuv")
    matrix, black = (_LIMITED, 16) if layout.limited else (_FULL, 0)
    if len(levels) == 1:
        luma = (matrix[0][0] * (np.arange(256) - black) + 128 >> 8).clip(0, 255)
        return _Recipe(places[:, :1], _CENTRED, [], levels[:, luma])
    scale = make_scale(matrix[0][0] * (128 - black), 1, 8, Rounding.ONCE, limits(1), -128)
    return _Recipe(places, _CENTRED, [_Mix(matrix, scale)], levels)


def _from_565(layout: PixelFormat, columns: Integers, levels: Integers) -> _Recipe:
    """The three fields have so few values that one table can take them all."""
    high, shifts = int(not layout.big_endian), integers(_SHIFTS)
    places = 2 * columns[:, None] + np.repeat([high, 1 - high], 2)
    rounding_down = make_scale(-(1 << shifts >> 1), 2, shifts + 1, Rounding.ONCE, limits(1))
    words, order = np.arange(1 << 16), _places(layout, "rgb")
    signed = INT8_VALUES[np.stack([words >> 8, words & 255], axis=1)]
    fields, offsets = integers(_FIELDS)[order], integers([-80, 0, 80])
    keys = (signed.repeat(2, axis=1) >> shifts) @ fields.T + offsets
    shares = np.stack([(words >> 11) / 31, (words >> 5 & 63) / 63, (words & 31) / 31], axis=1)
    colours = integers(np.rint(255 * shares))[:, order]

    def looking_up(results: Integers) -> _Mix:
        table = np.zeros(256, np.int8)
        table[keys] = results
        return _Mix(fields, replace(make_scale(offsets, 2, 1, Rounding.ONCE, limits(1)), table=table))

    if len(levels) == 3 and np.array_equal(levels, levels.astype(np.int8)):
        unchanged = np.tile(np.arange(-128, 128), (3, 1))
        return _Recipe(places, rounding_down, [looking_up(levels[range(3), colours])], unchanged)
    return _Recipe(places, rounding_down, [looking_up(colours - 128)] + [_LUMA] * (len(levels) == 1), levels)


_RECIPES = {"bytes": _from_bytes, "422": _from_422, "565": _from_565}


def _period(places: Integers) -> tuple[int, int]:
    """The fewest pixels whose bytes lie together and repeat along the row, and the distance of that."""
    for count in (count for count in range(1, len(places)) if len(places) % count == 0):
        steps = places[count:] - places[:-count]
        if steps.min() == steps.max() > np.ptp(places[:count]):
            return count, int(steps.max())
    return len(places), int(np.ptp(places)) + 1


def _pick(builder: Builder, recipe: _Recipe, frame: View) -> View:
    """One layer takes the pixels of a period as its channels."""
    (width, depth), (count, distance) = recipe.places.shape, _period(recipe.places)
    places = recipe.places[:count].ravel()
    first, blocks = int(places.min()), width // count
    source = View(
        frame.buffer,
        frame.height,
        blocks,
        int(np.ptp(places)) + 1,
        1,
        frame.row_pitch,
        distance,
        frame.offset + first,
    )
    picked = builder.temporary(1, (1, frame.height, width, depth)).maps()[0]
    output = replace(picked, width=blocks, channels=len(places), pixel_pitch=len(places))
    scale, ones = recipe.scale.pick(np.arange(len(places)) % depth), np.ones((len(places), 1, 1, 1), np.int8)
    builder.emit(Layer(builder.name, "convolution", (source,), output, scale, Window(), ones, places - first))
    return picked


def _mix(builder: Builder, mix: _Mix, source: View) -> View:
    weights = integers(mix.weights)[:, None, None]
    output = builder.temporary(1, (1, *source.size, len(weights))).maps()[0]
    layer = Layer.convolution(builder.name, source, output, mix.scale, Window(), weights)
    builder.emit(replace(layer, macs=0))
    return output


def _borders(view: View, rows: range, columns: range) -> Iterator[View]:
    across = range(view.width)
    above, below = range(rows.start), range(rows.stop, view.height)
    parts = itertools.chain(
        ((own, across) for own in (above, below)),
        ((rows, own) for own in (range(columns.start), range(columns.stop, view.width))),
    )
    return (crop(view, *part) for part in parts if all(part))


def _lower(operator: Operator, builder: Builder) -> None:
    source, levels = operator.input(0), integers(operator.input(4).values)
    (rows, columns), (down, across) = (
        (range(top, bottom), range(left, right))
        for left, top, right, bottom in (numbers(operator, n) for n in (2, 3))
    )
    height = source.shape[0]
    frame = builder.array(source, (1, height, 1, source.size // height)).maps()[0]
    output = builder.array(operator.output).maps()[0]
    for border in _borders(output, down, across):
        builder.combine([], make_scale(levels[:, 0], 2, 1, Rounding.ONCE, limits(output.itemsize)), border)
    layout = PIXEL_FORMATS[operator.options["format"]]
    recipe = _RECIPES[layout.kind](layout, _nearest(columns, len(across)), levels)
    shown = crop(output, down, across)
    for taken, placed in fewest_runs(_nearest(rows, len(down)), len(rows)):
        colours = _pick(builder, recipe, crop(frame, taken, range(1)))
        for mix in recipe.mixes:
            colours = _mix(builder, mix, colours)
        apply_levels(builder, recipe.levels, colours, crop(shown, placed, range(shown.width)))


RECORDS = {
    "CAMERA": Record(
        operands=(Operand("map", [2, 3]), LIST, LIST, LIST, Operand("value", [2])),
        options={"format": Option(str, is_valid=PIXEL_FORMATS.__contains__), "width": POSITIVE},
        shape=_shape,
        converts=True,
        compute=None,
        types=("uint8",),
        takes=lambda _: True,
        lower=_lower,
        note="Not a TFLite operator: [`compile --camera`](camera.md) puts it before a model. Its operands "
        "are the frame, the result's height and width, the frame's part and the result's that it fills "
        "(left, top, right, bottom), and each channel's 256 values.",
    )
}
