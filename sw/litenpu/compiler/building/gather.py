"""Picks, repeats and reorders the indices of axes, by copies between strided views."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from litenpu.compiler.building.arrays import FEW_PIECES, MAX_PIECES, Array
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.scales import limits, unit_scale
from litenpu.compiler.layers import Layer, View, Window
from litenpu.compiler.rules import Rule
from litenpu.formats.fixed_point import Integers, integers

MAX_AXIS = 1 << 16
SHORT_AXES = Rule(
    f"an axis that it repeats or reorders must be at most {MAX_AXIS:,} long",
    "reshape the tensor so that it has more axes",
)
MAX_SELECTION = 1 << 16
"""Most weights worth spending to pick channels in one layer."""

MAX_PHASES = 16
"""Most copies that take all axes at once. Beyond that, each axis is a pass of its own."""


MAX_TURNED = 64
"""Most copies that turn axes round, which take one for each index."""


def move(builder: Builder, source: Array, result: Array) -> None:
    """A copy of elements of any size. A long axis that runs backwards is turned in blocks, and within."""
    source, result = source.narrowed(), result.narrowed()
    backwards = {
        axis: size for axis, size in enumerate(source.shape) if source.strides[axis] < 0 and size > 1
    }
    if math.prod(backwards.values()) <= MAX_TURNED:
        builder.copy(source, result)
        return
    axis = max(backwards, key=backwards.__getitem__)
    size = backwards[axis]
    block = size if len(backwards) > 1 else math.isqrt(size)
    whole = range(size - size % block)
    if rest := range(whole.stop, size):
        move(builder, source.take(axis, rest), result.take(axis, rest))
    source, result = (each.take(axis, whole).blocks(block, axis) for each in (source, result))
    between = turned = builder.temporary(source.itemsize, source.shape)
    for other in (each + (each > axis) for each in backwards):  # These wait for the second pass.
        indices = range(source.shape[other])[::-1]
        source, turned = source.take(other, indices), turned.take(other, indices)
    move(builder, source, between)
    move(builder, turned, result)


def fill(builder: Builder, result: Array, value: int) -> None:
    """With elements of any size, signed or not."""
    narrow = result.narrowed()
    parts = np.array([value]).astype(f"<i{result.itemsize}").view(f"<i{narrow.itemsize}").tolist()
    if len(set(parts)) == 1:
        builder.fill(narrow, parts[0])
        return
    for at, part in enumerate(parts):
        builder.fill(narrow.take(len(result.shape), range(at, at + 1)), part)


def gather(
    builder: Builder, source: Array, result: Array, axes: Iterable[int], pick: Callable[[int], ArrayLike]
) -> None:
    """Along each of `axes`, result[i] = source[pick(axis)[i]]. Both arrays are dense."""
    indices, source, result = {}, source.narrowed(), result.narrowed()
    for axis in axes:
        SHORT_AXES.require(max(source.shape[axis], result.shape[axis]) <= MAX_AXIS)
        indices[axis] = integers(pick(axis))
    axes = [n for n in sorted(indices) if not np.array_equal(indices[n], np.arange(source.shape[n]))][::-1]
    if not axes or (len(axes) > 1 and axes[0] < len(source.shape) - 1):
        runs = [fewest_runs(indices[axis], source.shape[axis]) for axis in axes]
        if math.prod(map(len, runs)) <= MAX_PHASES:
            for phase in itertools.product(*runs):
                part, place = source, result
                for axis, (taken, placed) in zip(axes, phase, strict=True):
                    part, place = part.take(axis, taken), place.take(axis, placed)
                move(builder, part, place)
            return
    for axis in axes:
        grown = (*source.shape[:axis], result.shape[axis], *source.shape[axis + 1 :])
        target = result if axis == axes[-1] else builder.temporary(source.itemsize, grown)
        _gather_axis(builder, source, axis, indices[axis], target)
        source = target


def grown_axes(source: Array, result: Array) -> list[int]:
    return [
        axis
        for axis, sizes in enumerate(zip(source.shape, result.shape, strict=True))
        if sizes[0] != sizes[1]
    ]


def tile(builder: Builder, source: Array, result: Array) -> None:
    """Repeat the source along each axis in which the result is longer."""
    gather(
        builder,
        source,
        result,
        grown_axes(source, result),
        lambda n: np.arange(result.shape[n]) % source.shape[n],
    )


def select(builder: Builder, source: View, weights: NDArray[np.int8], window: Window, result: View) -> None:
    """A convolution in which each output has one weight of 1."""
    builder.emit(
        Layer.convolution(builder.name, source, result, unit_scale(limits(source.itemsize)), window, weights)
    )


def _gather_axis(builder: Builder, source: Array, axis: int, indices: Integers, result: Array) -> None:
    size = source.shape[axis]
    if axis == len(source.shape) - 1 and size * len(indices) <= MAX_SELECTION:
        weights = (indices[:, None] == np.arange(size)).astype(np.int8)
        select(builder, source.view(), weights[:, None, None], Window(), result.view())
        return
    runs = fewest_runs(indices, size)
    FEW_PIECES.require(len(runs) <= MAX_PIECES)
    for taken, placed in runs:
        move(builder, source.take(axis, taken), result.take(axis, placed))


def fewest_runs(indices: Integers, size: int) -> list[tuple[range, range]]:
    period = len(indices) // math.gcd(len(indices), size)
    return min((_runs(indices.tolist(), step) for step in {1, period}), key=len)


def _runs(indices: Sequence[int], step: int) -> list[tuple[range, range]]:
    """Progressions of indices, each with its positions, which are `step` apart. Only long ones fall."""
    runs = []
    for phase in range(step):
        start, picked = 0, indices[phase::step]
        while start < len(picked):
            stop, ahead = start + 1, np.diff(picked[start : start + MAX_TURNED + 1]).tolist()
            falls = len(ahead) == MAX_TURNED and min(ahead) == max(ahead) < 0
            rise = ahead[0] if falls else max([1, *ahead[:1]])
            while stop < len(picked) and picked[stop] - picked[stop - 1] == rise:
                stop += 1
            positions = range(phase + start * step, phase + stop * step, step)
            runs.append((range(picked[start], picked[stop - 1] + rise, rise), positions))
            start = stop
    return runs
