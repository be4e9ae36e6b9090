"""Operators in which each index of an axis takes its values from some other index."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.gather import MAX_AXIS, SHORT_AXES, gather, grown_axes, tile
from litenpu.compiler.layers.resize import Resize, Taps
from litenpu.compiler.operators import form
from litenpu.compiler.operators.arithmetic import broadcast_shape
from litenpu.compiler.operators.form import Option, Shape
from litenpu.compiler.operators.movement import padded_shape
from litenpu.compiler.operators.ranges import Array, monotonic
from litenpu.compiler.operators.record import MOVES, PICKS, Record, Values, of_constants, plain
from litenpu.compiler.rules import axis_of, expect
from litenpu.formats.fixed_point import Integers, integers, round_away
from litenpu.graph import Operator

_POSITION_BITS = 10


def _resized_shape(operator: Operator) -> Shape:
    (batch, _, _, channels), size = operator.input(0).shape, form.numbers(operator, 1)
    expect(len(size) == 2, f"its new size is {size}")
    return batch, *size, channels


def _nearest(operator: Operator, axis: int) -> Integers:
    """The source of each index of a resized axis. Single precision decides which way some of them fall."""
    before, after = operator.input(0).shape[axis], operator.output.shape[axis]
    corners, centres = operator.options["align_corners"], operator.options["half_pixel_centers"]
    ends = 1 if corners and after > 1 else 0
    positions = np.arange(after, dtype=np.float32) + np.float32(0.5 if centres else 0)
    positions *= np.float32(before - ends) / np.float32(after - ends)
    return integers(round_away(positions) if corners else positions).clip(0, before - 1)


def resize(operator: Operator, builder: Builder) -> None:
    source, output = builder.array(operator.input(0)), builder.array(operator.output)
    gather(builder, source, output, (1, 2), partial(_nearest, operator))


def _bilinear_shape(operator: Operator) -> Shape:
    both = operator.options["align_corners"] and operator.options["half_pixel_centers"]
    expect(not both, "it has both align_corners and half_pixel_centers")
    return _resized_shape(operator)


def _bilinear(operator: Operator, maps: Array, _: Array) -> Any:
    for axis in (1, 2):
        before, after = maps.shape[axis], operator.output.shape[axis]
        ends = 1 if operator.options["align_corners"] and after > 1 else 0
        centre = 0.5 * operator.options["half_pixel_centers"]
        places = ((np.arange(after) + centre) * (before - ends) / (after - ends) - centre).clip(0, before - 1)
        low, high = (maps.take(integers(way(places)), axis) for way in (np.floor, np.ceil))
        maps = low + (high - low) * (places % 1).astype(maps.dtype).reshape(-1, *[1] * (3 - axis))
    return maps


def _taps(operator: Operator, axis: int, images: int = 1) -> Taps:
    """TFLite's positions, which have a rounded step. The rows of a batch lie one below the other."""
    before, after, one = operator.input(0).shape[axis], operator.output.shape[axis], 1 << _POSITION_BITS
    SHORT_AXES.require(images * max(before, after) <= MAX_AXIS)
    ends = 1 if operator.options["align_corners"] and after > 1 else 0
    step = (one * (before - ends) + (after - ends) // 2) // (after - ends)
    start = step // 2 - one // 2 if operator.options["half_pixel_centers"] else 0
    places = (start + step * np.arange(after)).clip(0, one * (before - 1))
    places = places + one * before * np.arange(images)[:, None]
    return Taps.at(places.ravel(), _POSITION_BITS, (1, one // math.gcd(step, one), after))


def interpolate(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    if source.shape == output.shape:
        builder.alias(source, output)
        return
    rows, columns = _taps(operator, 1, source.shape[0]), _taps(operator, 2)
    (before,), (after,) = (
        builder.array(t, (1, t.shape[0] * t.shape[1], *t.shape[2:])).maps() for t in (source, output)
    )
    builder.emit(Resize.between(builder.name, before, after, rows, columns))


def _tiled_shape(operator: Operator) -> Shape:
    shape, repeats = operator.input(0).shape, form.numbers(operator, 1)
    expect(len(repeats) == len(shape), f"it has {len(repeats)} repeats for {len(shape)} axes")
    return tuple(size * count for size, count in zip(shape, repeats, strict=True))


def repeat(operator: Operator, builder: Builder) -> None:
    source, shape = operator.input(int(operator.kind == "FILL")), operator.output.shape
    own = ((1,) * len(shape) + source.shape)[len(source.shape) :]
    tile(builder, builder.array(source, own), builder.array(operator.output))


def _mirrored_shape(operator: Operator) -> Shape:
    shape, repeats_edge = padded_shape(operator), operator.options["mode"] == "SYMMETRIC"
    reach = operator.input(1).values.max(axis=1) - repeats_edge
    expect((reach < operator.input(0).shape).all(), "it pads by more than there is to mirror")
    return shape


def _mirror(operator: Operator, values: Array, amounts: Array) -> Any:
    return np.pad(values, amounts, "symmetric" if operator.options["mode"] == "SYMMETRIC" else "reflect")


def mirror_pad(operator: Operator, builder: Builder) -> None:
    source, output = builder.array(operator.input(0)), builder.array(operator.output)
    amounts, axes = operator.input(1).values, grown_axes(source, output)
    gather(builder, source, output, axes, lambda n: _mirror(operator, np.arange(source.shape[n]), amounts[n]))


def _reversed_axes(operator: Operator) -> list[int]:
    axes = [axis_of(axis, len(operator.input(0).shape)) for axis in form.numbers(operator, 1)]
    expect(len(set(axes)) == len(axes), "it names an axis twice")
    return axes


def _reversed_shape(operator: Operator) -> Shape:
    _reversed_axes(operator)
    return operator.input(0).shape


def reverse(operator: Operator, builder: Builder) -> None:
    source, output = builder.array(operator.input(0)), builder.array(operator.output)
    gather(builder, source, output, _reversed_axes(operator), lambda n: np.arange(source.shape[n])[::-1])


def _filled_shape(operator: Operator) -> Shape:
    expect(operator.input(1).size == 1, "it does not fill with one value")
    return tuple(form.numbers(operator, 0))


_REPEAT = replace(MOVES, operands=(form.MAP, form.LIST), rules=(SHORT_AXES,), lower=repeat)
RECORDS = {
    "RESIZE_NEAREST_NEIGHBOR": replace(
        PICKS,
        operands=(form.IMAGE, form.LIST),
        options={"align_corners": form.FLAG, "half_pixel_centers": form.FLAG},
        shape=_resized_shape,
        compute=lambda op, maps, _: maps[:, _nearest(op, 1)][:, :, _nearest(op, 2)],
        rules=(SHORT_AXES,),
        lower=resize,
    ),
    "RESIZE_BILINEAR": Record(
        operands=(form.IMAGE, form.LIST),
        options={"align_corners": form.FLAG, "half_pixel_centers": form.FLAG},
        shape=_bilinear_shape,
        compute=_bilinear,
        values=Values.AVERAGED,
        bound=monotonic,
        rules=(SHORT_AXES,),
        lower=interpolate,
        note="[Any size](compiler.md#resizes); fastest by a power of two.",
        departure="Where TFLite's rounded step carries it past the input's edge, the edge is repeated. "
        "For int16 the result is LiteRT's.",
    ),
    "TILE": replace(
        _REPEAT,
        shape=_tiled_shape,
        compute=plain(np.tile),
        note="Keras writes `UpSampling2D` so.",
        departure="TFLite Micro lacks it; the result is LiteRT's.",
    ),
    "BROADCAST_TO": replace(
        _REPEAT,
        shape=lambda op: broadcast_shape(op.input(0).shape, tuple(form.numbers(op, 1))),
        compute=lambda op, values, _: np.broadcast_to(values, op.output.shape),
    ),
    "MIRROR_PAD": replace(
        MOVES,
        operands=(form.ROWS, form.PAIRS),
        options={"mode": Option(str, "REFLECT", lambda mode: mode in ("REFLECT", "SYMMETRIC"))},
        shape=_mirrored_shape,
        compute=_mirror,
        rules=(SHORT_AXES,),
        lower=mirror_pad,
    ),
    "REVERSE_V2": replace(
        MOVES,
        operands=(form.ROWS, form.LIST),
        shape=_reversed_shape,
        compute=lambda op, values, _: np.flip(values, tuple(_reversed_axes(op))),
        folds=of_constants,
        rules=(SHORT_AXES,),
        lower=reverse,
        departure="TFLite Micro refuses axes that are not neighbours.",
    ),
    "FILL": replace(
        _REPEAT,
        operands=(form.LIST, form.MAP),
        shape=_filled_shape,
        compute=lambda op, _, value: np.full(op.output.shape, value.ravel()[0]),
        folds=of_constants,
    ),
    "ZEROS_LIKE": Record(compute=lambda op, _: np.zeros(op.output.shape), folds=lambda _: True),
}
