"""Strided arrays of any rank in a buffer, and their division into the three-axis views of the layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from litenpu.compiler.layers import Buffer, View
from litenpu.compiler.rules import Rule

MAX_PIECES = 4096
FEW_PIECES = Rule(
    f"it must come apart into at most {MAX_PIECES:,} regular pieces",
    "use a batch of 1, and rearrange large tensors outside the model",
)


@dataclass(frozen=True)
class Array:
    """Strides and the offset are in bytes."""

    buffer: Buffer
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(cls, buffer: Buffer, itemsize: int, shape: Sequence[int]) -> "Array":
        if math.prod(shape) * itemsize != buffer.size or min(shape, default=1) < 1:
            raise ValueError(f"{buffer.size} bytes do not have the shape {shape}")
        strides = tuple(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))
        return cls(buffer, itemsize, tuple(shape), strides)

    def take(self, axis: int, indices: range) -> "Array":
        if not indices or not all(0 <= index < self.shape[axis] for index in (indices[0], indices[-1])):
            raise IndexError(f"{indices} is not within {self.shape[axis]}")
        shape, strides = list(self.shape), list(self.strides)
        shape[axis] = len(indices)
        strides[axis] *= indices.step if len(indices) > 1 else 1
        offset = self.offset + indices.start * self.strides[axis]
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def blocks(self, size: int, axis: int = -1) -> "Array":
        """One axis as two: blocks, and the `size` elements of each."""
        axis, shape, strides = axis % len(self.shape), list(self.shape), list(self.strides)
        shape[axis : axis + 1] = shape[axis] // size, size
        strides.insert(axis, strides[axis] * size)
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def narrowed(self) -> "Array":
        """Elements that are too wide for the core as one more axis, of 16-bit parts."""
        if self.itemsize <= 2:
            return self
        return replace(self, itemsize=2, shape=(*self.shape, self.itemsize // 2), strides=(*self.strides, 2))

    def as_bytes(self) -> "Array":
        """The last axis, whose elements must touch, counted in bytes."""
        shape = (*self.shape[:-1], self.shape[-1] * self.itemsize)
        return replace(self, itemsize=1, shape=shape, strides=(*self.strides[:-1], 1))

    def transpose(self, order: Sequence[int]) -> "Array":
        if sorted(order) != list(range(len(self.shape))):
            raise ValueError(f"{order} is no order of {len(self.shape)} axes")
        return replace(
            self, shape=tuple(self.shape[n] for n in order), strides=tuple(self.strides[n] for n in order)
        )

    def view(self) -> View:
        """The whole array, which must fit one view."""
        ((view,),) = paired_views(self)
        return view

    def maps(self) -> list[View]:
        """One view for each index of the first of four axes."""
        batch, height, width, channels = self.shape
        FEW_PIECES.require(batch <= MAX_PIECES)
        first = View(self.buffer, height, width, channels, self.itemsize, *self.strides[1:3])
        return [replace(first, offset=self.offset + index * self.strides[0]) for index in range(batch)]


def crop(view: View, rows: range, columns: range) -> View:
    """Some rows and columns of a view."""
    return replace(
        view,
        height=len(rows),
        width=len(columns),
        row_pitch=view.row_pitch * rows.step,
        pixel_pitch=view.pixel_pitch * columns.step,
        offset=view.offset + rows.start * view.row_pitch + columns.start * view.pixel_pitch,
    )


@dataclass(frozen=True)
class _Axis:
    """One axis of several arrays."""

    size: int
    strides: tuple[int, ...]

    def around(self) -> "_Axis":
        """An axis of length 1 just outside this one."""
        return _Axis(1, tuple(stride * self.size for stride in self.strides))


def paired_views(*arrays: Array) -> list[tuple[View, ...]]:
    """Views that cover arrays of one shape, element against element. The first is walked in memory order."""
    if any(array.shape != arrays[0].shape for array in arrays):
        raise ValueError("the shapes differ")
    axes = [_Axis(size, tuple(a.strides[n] for a in arrays)) for n, size in enumerate(arrays[0].shape)]
    element = _Axis(1, tuple(array.itemsize for array in arrays))
    channels = axes.pop() if axes and axes[-1].strides == element.strides else element
    axes = sorted((axis for axis in axes if axis.size > 1), key=lambda axis: -axis.strides[0])
    *axes, channels = _merge([*axes, channels])

    # A view has two more axes, with positive pitches. The longest such go there, and the rest are unrolled.
    inner = sorted((axis for axis in axes if min(axis.strides) > 0), key=lambda axis: axis.size)[-2:]
    outer = [axis for axis in axes if not any(axis is other for other in inner)]
    inner.sort(key=lambda axis: -axis.strides[0])
    while len(inner) < 2:
        inner.insert(0, (inner[0] if inner else channels).around())
    rows, pixels = inner
    FEW_PIECES.require(math.prod(axis.size for axis in outer) <= MAX_PIECES)

    def view(number: int, position: tuple[int, ...]) -> View:
        array = arrays[number]
        offset = array.offset + sum(n * axis.strides[number] for n, axis in zip(position, outer, strict=True))
        pitches = rows.strides[number], pixels.strides[number]
        return View(array.buffer, rows.size, pixels.size, channels.size, array.itemsize, *pitches, offset)

    positions = product(*(range(axis.size) for axis in outer))
    return [tuple(view(number, position) for number in range(len(arrays))) for position in positions]


def _merge(axes: list[_Axis]) -> list[_Axis]:
    """Join neighbours that continue each other, outermost first, until three are left."""
    position = 0
    while len(axes) > 3 and position + 1 < len(axes):
        outer, inner = axes[position : position + 2]
        if outer.strides == inner.around().strides:
            axes[position : position + 2] = [_Axis(outer.size * inner.size, inner.strides)]
        else:
            position += 1
    return axes
