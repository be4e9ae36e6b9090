"""Operators that cut tensors apart, join them and pad them. Values pass as they are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from operator import le
from typing import Any

import numpy as np

from litenpu.compiler.building import arrays
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.gather import SHORT_AXES, fill, gather, move
from litenpu.compiler.building.scales import (
    MODERATE_GAIN,
    activation_of,
    saturate,
    table_scale,
)
from litenpu.compiler.building.tables import every_value
from litenpu.compiler.operators import form
from litenpu.compiler.operators.form import Operand, Option, Shape
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import CUTS, JOINS, MOVES, Values, of_constants, of_shapes
from litenpu.compiler.rules import Rule, axis_of, expect
from litenpu.formats.fixed_point import round_away
from litenpu.graph import Operator, Tensor

NO_ACTIVATION = Rule(
    "it must have no fused activation",
    "make the activation an operator of its own",
    lambda operator: activation_of(operator) == "NONE",
)
ONE_SCALE = Rule(
    "unless they have 8 bits, its inputs must be quantised like its output", "put a QUANTIZE before it"
)
FILLER_SCALE = Rule(
    "the value that it pads with must be quantised like its output",
    "convert the model again, which makes it so",
)

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def _extents(sizes: Sequence[int]) -> list[range]:
    return [range(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def _part_shapes(parts: Sequence[Tensor], whole: Tensor, axis: int) -> list[Shape]:
    """The shapes of the parts within the whole. PACK and UNPACK leave out their axis."""
    return [
        t.shape if len(t.shape) == len(whole.shape) else form.with_axis(whole.shape, axis, 1) for t in parts
    ]


def _parts(operator: Operator) -> list[Tensor]:
    return [operator.input(position) for position in range(len(operator.inputs))]


def _joined_shape(operator: Operator) -> Shape:
    first, *_ = shapes = [part.shape for part in _parts(operator)]
    axis = axis_of(operator.options["axis"], len(first))
    alike = all(
        len(shape) == len(first) and form.with_axis(shape, axis) == form.with_axis(first, axis)
        for shape in shapes
    )
    expect(alike, "its operands' shapes do not fit together")
    return form.with_axis(first, axis, sum(shape[axis] for shape in shapes))


def _packed_shape(operator: Operator) -> Shape:
    shape, *others = {part.shape for part in _parts(operator)}
    expect(not others, "its operands' shapes differ")
    axis = axis_of(operator.options["axis"], len(shape) + 1)
    return (*shape[:axis], len(operator.inputs), *shape[axis:])


def concatenate(operator: Operator, builder: Builder) -> None:
    output, sources = operator.output, _parts(operator)
    axis = axis_of(operator.options["axis"], len(output.shape))
    shapes = _part_shapes(sources, output, axis)
    extents = _extents([shape[axis] for shape in shapes])
    for source, shape, extent in zip(sources, shapes, extents, strict=True):
        part, place = builder.array(source, shape), builder.array(output).take(axis, extent)
        if (source.scale, source.zero_point) != (output.scale, output.zero_point) and operator.kind != "PACK":
            ONE_SCALE.require(output.dtype.itemsize == 1)
            MODERATE_GAIN.require(max(source.scale, 2**-96) < output.scale * 2**30)
            gain = np.float32(source.scale) * (np.float32(1) / np.float32(output.scale))
            steps = every_value(source).astype(np.float32) * gain - np.float32(source.zero_point) * gain
            builder.copy(part, place, table_scale(saturate(round_away(steps) + output.zero_point, output)))
        else:
            move(builder, part, place)


def _split_axis(operator: Operator) -> tuple[Tensor, int]:
    """What is split, and along which axis."""
    source = operator.input(int(operator.kind == "SPLIT"))
    if operator.kind == "UNPACK":
        return source, axis_of(operator.options["axis"], len(source.shape))
    return source, form.one_axis(operator, 0 if operator.kind == "SPLIT" else 2, source)


def _split_sizes(operator: Operator) -> list[int]:
    (source, axis), count = _split_axis(operator), len(operator.outputs)
    length = source.shape[axis]
    sizes = [1 if operator.kind == "UNPACK" else length // count] * count
    if operator.kind == "SPLIT_V":
        given = form.numbers(operator, 1)
        sizes = [length - sum(given) - 1 if size == -1 else size for size in given]
    expect(sum(sizes) == length, f"parts of {sizes} do not make up {length}")
    return sizes


def _split_shapes(operator: Operator) -> list[Shape]:
    source, axis = _split_axis(operator)
    keeps_axis = operator.kind != "UNPACK"
    return [form.with_axis(source.shape, axis, *[size] * keeps_axis) for size in _split_sizes(operator)]


def _split_values(operator: Operator, *operands: Array) -> list[Array]:
    source, axis = _split_axis(operator)
    return np.split(operands[operator.inputs.index(source)], np.cumsum(_split_sizes(operator))[:-1], axis)


def split(operator: Operator, builder: Builder) -> None:
    source, axis = _split_axis(operator)
    shapes, extents = _part_shapes(operator.outputs, source, axis), _extents(_split_sizes(operator))
    for output, shape, extent in zip(operator.outputs, shapes, extents, strict=True):
        if builder.readers[output]:
            move(builder, builder.array(source).take(axis, extent), builder.array(output, shape))


def _slice_index(operator: Operator) -> list[Any]:
    """The numpy index that does what a SLICE or STRIDED_SLICE does, with no ellipsis."""
    columns = [form.numbers(operator, position) for position in range(1, len(operator.inputs))]
    expect(len(set(map(len, columns))) == 1, "its bounds differ in length")

    def item(position: int, begin: int, end: int, step: int = 1) -> Any:
        if operator.kind == "SLICE":
            return slice(begin, None if end < 0 else begin + end)
        is_open, is_endless, is_ellipsis, is_new, shrinks = (
            operator.options[m] >> position & 1 for m in _MASKS
        )
        if is_ellipsis or is_new:
            return ... if is_ellipsis else None
        if shrinks:
            return 0 if is_open else begin
        expect(step, "it has a stride of 0")
        return slice(None if is_open else begin, None if is_endless else end, step)

    items = [item(position, *bounds) for position, bounds in enumerate(zip(*columns, strict=True))]
    items += [] if ... in items else [...]
    rest, spare = items.index(...), len(operator.input(0).shape) - (len(items) - items.count(None) - 1)
    expect(items.count(...) == 1 and spare >= 0, "it slices more axes than there are")
    items[rest : rest + 1] = [slice(None)] * spare
    if not operator.options.get("offset"):
        return items
    sizes = iter(operator.input(0).shape)
    return [item if item is None else _from_start(item, next(sizes)) for item in items]


def _from_start(item: Any, size: int) -> Any:
    """With the option `offset`, the end counts from the first index that is taken."""
    if isinstance(item, int) or item.stop is None:
        return item
    return slice(item.start, item.indices(size)[0] + item.stop, item.step)


def _slice_ranges(operator: Operator) -> list[range]:
    """The indices that such an operator takes from each axis."""
    items = [item for item in _slice_index(operator) if item is not None]
    parts = (item if isinstance(item, slice) else slice(item, item + 1 or None) for item in items)
    return [range(size)[part] for size, part in zip(operator.input(0).shape, parts, strict=True)]


def _slice_shape(operator: Operator) -> Shape:
    ranges, shape = iter(_slice_ranges(operator)), []
    for item in _slice_index(operator):
        size = 1 if item is None else len(next(ranges))
        expect(size or isinstance(item, slice), f"it has no index {item}")
        shape += [] if isinstance(item, int) else [size]
    return form.or_stored(operator, shape)


def take_slice(operator: Operator, builder: Builder) -> None:
    ranges = _slice_ranges(operator)
    source = builder.array(operator.input(0))
    result = builder.array(operator.output, [len(indices) for indices in ranges])
    if ranges[-1].step != 1:
        cut = [axis for axis, size in enumerate(source.shape) if ranges[axis] != range(size)]
        gather(builder, source, result, cut, ranges.__getitem__)
        return
    for axis, indices in enumerate(ranges):
        source = source.take(axis, indices)
    move(builder, source, result)


def padded_shape(operator: Operator) -> Shape:
    shape, amounts = operator.input(0).shape, operator.input(1).values
    fits = amounts.shape == (len(shape), 2) and (amounts >= 0).all()
    expect(fits, f"its paddings are not two sizes for each of {len(shape)} axes")
    if filler := operator.optional(2):
        expect(filler.size == 1 and filler.dtype == operator.output.dtype, "it does not pad with one value")
    return tuple(size + sum(sides) for size, sides in zip(shape, amounts.tolist(), strict=True))


def _pad_values(_: Operator, values: Array, sides: Array, fill: Array | None = None) -> Any:
    """Converters pad a max pool with minus infinity, which is no overflow."""
    return np.pad(
        values, sides, constant_values=0 if fill is None else np.nan_to_num(fill, nan=np.nan).item()
    )


def pad(operator: Operator, builder: Builder) -> None:
    source, filler = operator.input(0), operator.optional(2)
    FILLER_SCALE.require(filler is None or filler.quantisation in (None, operator.output.quantisation))
    value = filler.values.item() if filler else operator.output.zero_point
    starts = operator.input(1).values[:, 0].tolist()
    pad_array(builder, builder.array(source), starts, builder.array(operator.output), value)


def pad_array(
    builder: Builder, source: arrays.Array, starts: Sequence[int], result: arrays.Array, value: int
) -> None:
    *borders, inside = _around(result, starts, source.shape)
    for border in borders:
        fill(builder, border, value)
    move(builder, source, inside)


def _around(whole: arrays.Array, starts: Sequence[int], shape: Shape) -> Iterator[arrays.Array]:
    """The parts that surround a box, and then the box."""
    for axis, (start, size) in enumerate(zip(starts, shape, strict=True)):
        front, middle, back = _extents([start, size, whole.shape[axis] - start - size])
        yield from (whole.take(axis, border) for border in (front, back) if border)
        whole = whole.take(axis, middle)
    yield whole


def _update_starts(operator: Operator) -> list[int]:
    """The update is moved to where all of it fits."""
    whole, part, starts = operator.input(0).shape, operator.input(1).shape, form.numbers(operator, 2)
    fits = len(whole) == len(part) == len(starts) and all(map(le, part, whole))
    expect(fits, f"an update of shape {part} at {starts} does not fit {whole}")
    return [min(max(start, 0), size - own) for start, size, own in zip(starts, whole, part, strict=True)]


def _updated_shape(operator: Operator) -> Shape:
    _update_starts(operator)
    return operator.input(0).shape


def _updated(operator: Operator, values: Array, update: Array, _: Array) -> Array:
    result, sides = values.copy(), zip(_update_starts(operator), update.shape, strict=True)
    result[tuple(slice(start, start + size) for start, size in sides)] = update
    return result


def update_slice(operator: Operator, builder: Builder) -> None:
    starts, update = _update_starts(operator), builder.array(operator.input(1))
    *kept, _ = _around(builder.array(operator.input(0)), starts, update.shape)
    places = _around(builder.array(operator.output), starts, update.shape)
    for part, place in zip((*kept, update), places, strict=True):
        move(builder, part, place)


_COUNT = Option(int | None)
"""It repeats what the operands say."""
_SPLIT = replace(
    CUTS,
    options={"num_splits": _COUNT},
    results=None,
    shape=_split_shapes,
    compute=_split_values,
    lower=split,
)
_SLICE = replace(
    CUTS,
    shape=_slice_shape,
    compute=lambda op, values, *_: values[np.ix_(*_slice_ranges(op))],
    folds=of_constants,
    lower=take_slice,
)
_PAD = replace(
    MOVES,
    operands=(form.ROWS, form.PAIRS, Operand("value", optional=True)),
    shape=padded_shape,
    compute=_pad_values,
    lower=pad,
)
RECORDS = {
    "CONCATENATION": replace(
        JOINS,
        repeats=True,
        options={"axis": form.AXIS, **form.FUSED},
        shape=_joined_shape,
        compute=lambda op, *parts: np.concatenate(parts, op.options["axis"]),
        folds=of_shapes,
        rules=(NO_ACTIVATION, ONE_SCALE),
        lower=concatenate,
        note="Producers [write straight into the result](compiler.md#views) where they can.",
        departure="TFLite Micro refuses inputs with unequal scales; they are rescaled in single precision.",
    ),
    "PACK": replace(
        JOINS,
        repeats=True,
        options={"axis": form.AXIS, "values_count": _COUNT},
        shape=_packed_shape,
        compute=lambda op, *parts: np.stack(parts, op.options["axis"]),
        folds=of_shapes,
        lower=concatenate,
    ),
    "SPLIT": replace(_SPLIT, operands=(form.INDICES, form.MAP)),
    "SPLIT_V": replace(_SPLIT, operands=(form.MAP, form.LIST, form.INDICES)),
    "UNPACK": replace(_SPLIT, options={"axis": form.AXIS, "num": _COUNT}),
    "SLICE": replace(_SLICE, operands=(form.ROWS, form.LIST, form.LIST), rules=(SHORT_AXES,)),
    "STRIDED_SLICE": replace(
        _SLICE,
        operands=(form.ROWS, form.LIST, form.LIST, form.LIST),
        options={**dict.fromkeys(_MASKS, Option(int, 0)), "offset": form.FLAG},
        rules=(SHORT_AXES,),
        departure="TFLite Micro refuses an ellipsis or a new axis; they mean what they do in NumPy. "
        "It ignores `offset`, which means what it does in LiteRT.",
    ),
    "PAD": replace(_PAD, note="A PAD of height and width is folded into the window that reads it."),
    "PADV2": replace(_PAD, values=Values.JOINED, rules=(FILLER_SCALE,)),
    "DYNAMIC_UPDATE_SLICE": replace(
        JOINS,
        operands=(form.ROWS, form.ROWS, form.LIST),
        shape=_updated_shape,
        compute=_updated,
        lower=update_slice,
        note="At a constant place.",
    ),
}
