"""Operators that cut tensors apart, join them and pad them. Values pass as they are."""

from itertools import accumulate, pairwise

import numpy as np

from litenpu.compiler.geometry import axis_of, slice_ranges
from litenpu.compiler.lowering.builder import Builder
from litenpu.compiler.lowering.gather import SHORT_AXES, gather
from litenpu.compiler.lowering.registry import lowers
from litenpu.compiler.lowering.scales import INT8_VALUES, activation_of, saturate, table_scale
from litenpu.compiler.rules import WELL_FORMED, Rule
from litenpu.formats.fixed_point import round_away
from litenpu.graph import Operator, Tensor

NO_ACTIVATION = Rule(
    "it must have no fused activation",
    "make the activation an operator of its own",
    lambda operator: activation_of(operator) == "NONE",
)
ONE_SCALE = Rule("with int16, its inputs must be quantised like its output", "put a QUANTIZE before it")
ABSOLUTE_ENDS = Rule(
    "it must not have the option `offset`",
    "convert the model with a fixed input shape",
    lambda operator: not operator.options.get("offset"),
)
FILLER_SCALE = Rule(
    "the value that it pads with must be quantised like its output",
    "convert the model again, which makes it so",
)


def _extents(sizes: list[int], total: int) -> list[range]:
    WELL_FORMED.require(sum(sizes) == total)
    return [range(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def _with_axis(part: Tensor, whole: Tensor, axis: int) -> tuple[int, ...]:
    """The shape of a part within the whole. PACK and UNPACK leave out its axis."""
    return part.shape if len(part.shape) == len(whole.shape) else (*part.shape[:axis], 1, *part.shape[axis:])


@lowers(
    "CONCATENATION",
    rules=(NO_ACTIVATION, ONE_SCALE),
    maps=slice(None),
    note="A producer with no other reader writes straight into the result.",
    departure="TFLite Micro refuses inputs with unequal scales; they are rescaled in single precision.",
)
@lowers("PACK", maps=slice(None))
def concatenate(operator: Operator, builder: Builder) -> None:
    output, sources = operator.output, [operator.input(n) for n in range(len(operator.inputs))]
    axis = axis_of(operator.options.get("axis", 0), len(output.shape))
    shapes = [_with_axis(source, output, axis) for source in sources]
    extents = _extents([shape[axis] for shape in shapes], output.shape[axis])
    for source, shape, extent in zip(sources, shapes, extents, strict=True):
        scale = None
        if (source.scale, source.zero_point) != (output.scale, output.zero_point) and operator.kind != "PACK":
            ONE_SCALE.require(output.dtype == np.int8)
            gain = np.float32(source.scale) * (np.float32(1) / np.float32(output.scale))
            steps = INT8_VALUES.astype(np.float32) * gain - np.float32(source.zero_point) * gain
            scale = table_scale(saturate(round_away(steps) + output.zero_point, output))
        builder.copy(builder.array(source, shape), builder.array(output).take(axis, extent), scale)


def _split(source: Tensor, axis: int, outputs: tuple[Tensor, ...], builder: Builder) -> None:
    axis = axis_of(axis, len(source.shape))
    shapes = [_with_axis(output, source, axis) for output in outputs]
    extents = _extents([shape[axis] for shape in shapes], source.shape[axis])
    for output, shape, extent in zip(outputs, shapes, extents, strict=True):
        if builder.readers[output]:
            builder.copy(builder.array(source).take(axis, extent), builder.array(output, shape))


@lowers("SPLIT", maps=slice(1, 2))
def split(operator: Operator, builder: Builder) -> None:
    _split(operator.input(1), operator.input(0).values.item(), operator.outputs, builder)


@lowers("SPLIT_V", "UNPACK")
def split_by_shapes(operator: Operator, builder: Builder) -> None:
    axis = operator.input(2).values.item() if operator.kind == "SPLIT_V" else operator.options.get("axis", 0)
    _split(operator.input(0), axis, operator.outputs, builder)


@lowers("SLICE", rules=(SHORT_AXES,))
@lowers(
    "STRIDED_SLICE",
    rules=(SHORT_AXES, ABSOLUTE_ENDS),
    departure="TFLite Micro refuses an ellipsis or a new axis; they mean what they do in NumPy.",
)
def take_slice(operator: Operator, builder: Builder) -> None:
    ranges = slice_ranges(operator)
    source = builder.array(operator.input(0))
    result = builder.array(operator.output, [len(indices) for indices in ranges])
    if ranges[-1].step != 1:
        cut = [axis for axis, size in enumerate(source.shape) if ranges[axis] != range(size)]
        gather(builder, source, result, cut, ranges.__getitem__)
        return
    for axis, indices in enumerate(ranges):
        source = source.take(axis, indices)
    builder.copy(source, result)


@lowers("PADV2", rules=(FILLER_SCALE,))
@lowers("PAD", note="A PAD of height and width is folded into the window that reads it.")
def pad(operator: Operator, builder: Builder) -> None:
    source, filler = operator.input(0), operator.optional(2)
    WELL_FORMED.require(filler is None or filler.dtype == source.dtype)
    FILLER_SCALE.require(filler is None or filler.quantisation in (None, operator.output.quantisation))
    value = filler.values.item() if filler else operator.output.zero_point
    inside = builder.array(operator.output)
    for axis, (before, after) in enumerate(operator.input(1).values.tolist()):
        front, middle, back = _extents([before, source.shape[axis], after], inside.shape[axis])
        WELL_FORMED.require(min(before, after) >= 0)
        for border in filter(None, (front, back)):
            builder.fill(inside.take(axis, border), value)
        inside = inside.take(axis, middle)
    builder.copy(builder.array(source), inside)
