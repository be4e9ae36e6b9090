"""An ONNX value as a view of one of the graph's tensors, so that transposing it costs nothing until needed.

ONNX is channels-first and the core is channels-last. Each Transpose and Reshape only changes a view. Data
moves when an operator needs an order that the tensor does not have, which is at most at a model's edges.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.rules import Malformed
from litenpu.graph import Tensor

Run = tuple[int, int]
"""A count of elements, and the stride between them in the tensor."""


@dataclass(frozen=True)
class Value:
    """Stepping through `runs`, the last one fastest, visits the value's elements in row-major order."""

    tensor: Tensor
    shape: tuple[int, ...]
    runs: tuple[Run, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "Value":
        return cls(tensor, tensor.shape, _merged([(tensor.size, 1)]))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.tensor.size

    @property
    def is_in_order(self) -> bool:
        """Whether the tensor's elements already lie in the value's order."""
        return len(self.runs) <= 1

    def reshape(self, shape: tuple[int, ...]) -> "Value":
        if math.prod(shape) != self.size or min(shape, default=1) < 1:
            raise Malformed(f"{self.shape} cannot be reshaped to {shape}")
        return replace(self, shape=shape)

    def try_transpose(self, order: tuple[int, ...]) -> "Value | None":
        """None if no view can do it, because an axis cuts across the runs."""
        if order == tuple(range(self.ndim)):
            return self
        axes = self.runs_of_axes()
        if axes is None:
            return None
        runs = [run for axis in order for run in axes[axis]]
        return Value(self.tensor, tuple(self.shape[axis] for axis in order), _merged(runs))

    def stored_order(self) -> tuple[int, ...]:
        """An order of the axes in which the data need not move, or else the value's own order."""
        own = tuple(range(self.ndim))
        falling = tuple(sorted(own, key=lambda axis: -(self.stride(axis) or self.size)))
        views = [(order, self.try_transpose(order)) for order in (own, channels_last(self.ndim), falling)]
        free = [(order, view) for order, view in views if view and view.is_in_order]
        exact = [order for order, view in free if view.shape == self.tensor.shape]
        usual = [order for order, _ in free if order in (own, channels_last(self.ndim))]
        return exact[0] if exact else usual[-1] if usual else falling if free else own

    def stride(self, axis: int) -> int | None:
        """The distance between the axis's first two elements, if it has two and a view can tell."""
        axes = self.runs_of_axes()
        return axes[axis][-1][1] if axes and axes[axis] else None

    def places(self) -> NDArray[np.int64]:
        """Where each element lies in the flattened tensor."""
        steps = np.ix_(*(np.arange(count) * stride for count, stride in self.runs))
        return np.reshape(sum(steps, np.zeros((), np.int64)), self.shape)

    def runs_of_axes(self) -> list[list[Run]] | None:
        pending, axes = list(reversed(self.runs)), []
        for length in self.shape:
            runs = []
            while length > 1:
                count, stride = pending.pop()
                if count > length and count % length == 0:
                    pending.append((count // length, stride))
                    count, stride = length, stride * count // length
                elif length % count:
                    return None
                runs.append((count, stride))
                length //= count
            axes.append(runs)
        return axes


def channels_last(rank: int) -> tuple[int, ...]:
    """The order that turns NCHW into NHWC, or its like for another rank."""
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


def inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


def _merged(runs: list[Run]) -> tuple[Run, ...]:
    merged: list[Run] = []
    for count, stride in runs:
        if merged and merged[-1][1] == count * stride:
            merged[-1] = (merged[-1][0] * count, stride)
        elif count > 1:
            merged.append((count, stride))
    return tuple(merged)
