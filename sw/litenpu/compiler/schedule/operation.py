"""The one form in which the scheduler sees every layer, and the ways to cut it into smaller ones."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.layers import Buffer, Scale, View, Window
from litenpu.formats.commands import Pool, Rounding
from litenpu.formats.config import Config

Y, X = 0, 1
T = TypeVar("T")


@dataclass(frozen=True)
class Reduction:
    """The pooling unit behind the lanes. Each result takes `size` sums, and no sum serves two results."""

    mode: Pool = Pool.NONE
    size: tuple[int, int] = (1, 1)
    reciprocal: int = 0
    shift: int = 0


@dataclass(frozen=True, eq=False)
class Operation:
    """Sums over a window, then `scale`, then `pool`.

    With `weights`, output channel c reads the input channels from `origins[c]` on. Without, it reads its own
    channel of each input, times that input's coefficient. With `each`, the pool reduces the window instead.
    """

    name: str
    inputs: tuple[View, ...]
    output: View
    scale: Scale
    window: Window
    weights: NDArray[np.int8] | None = None
    origins: NDArray[np.int64] | None = None
    coefficients: tuple[int, ...] = (1,)
    product: bool = False
    broadcast: frozenset[int] = frozenset()
    pool: Reduction = Reduction()
    each: bool = False
    dense: bool = False
    """Use the array's dense mode although the weights are depthwise."""
    sparse: bool = False
    """Skip the steps whose weights are all zero."""

    @property
    def itemsize(self) -> int:
        return self.inputs[0].itemsize if self.inputs else 1

    @property
    def depthwise(self) -> bool:
        """Whether output channel c reads input channel c alone."""
        if self.weights is None or self.origins is None:
            return True
        own = self.weights.shape[3] == 1 and np.array_equal(self.origins, np.arange(len(self.origins)))
        return own and not self.dense

    @property
    def streams(self) -> list[View]:
        """The inputs that the window moves over. They all have one shape and one layout."""
        return [view for index, view in enumerate(self.inputs) if index not in self.broadcast]

    def sums(self, axis: int) -> int:
        return length(self.output, axis) * self.pool.size[axis]

    def span(self, axis: int) -> int:
        """Input positions from the window's first tap to its last."""
        return (self.window.kernel[axis] - 1) * self.window.dilation[axis] + 1

    def reach(self, axis: int, results: int) -> int:
        """Input positions that so many neighbouring results cover."""
        return (results * self.pool.size[axis] - 1) * self.window.stride[axis] + self.span(axis)


def step_elements(config: Config, itemsize: int, depthwise: bool = False) -> int:
    """Input elements that the array takes in one step."""
    return min(config.cols if depthwise else config.rows, config.fetch_bytes // itemsize)


def identity(itemsize: int) -> Scale:
    """The scale that changes nothing."""
    limit = 1 << 8 * itemsize - 1
    bias, multiplier, shift = np.array([[0], [2], [1]])
    return Scale(bias, multiplier, shift, Rounding.ONCE, 0, -limit, limit - 1)


def temporary(name: str, height: int, width: int, channels: int, itemsize: int) -> View:
    """A dense view of a new buffer."""
    pixel = channels * itemsize
    return View(Buffer(name, height * width * pixel), height, width, channels, itemsize, width * pixel, pixel)


def length(view: View, axis: int) -> int:
    return view.width if axis == X else view.height


def pixel_bytes(view: View) -> int:
    return view.channels * view.itemsize


def row_bytes(view: View) -> int:
    """Bytes from the first of a row to its last."""
    return (view.width - 1) * view.pixel_pitch + pixel_bytes(view) if view.width else 0


def extent(view: View) -> int:
    """Bytes from the first of a view to its last."""
    return (view.height - 1) * view.row_pitch + row_bytes(view) if view.height and view.width else 0


def is_dense(view: View) -> bool:
    rows_touch = view.height == 1 or view.row_pitch == view.width * pixel_bytes(view)
    return rows_touch and (view.width == 1 or view.pixel_pitch == pixel_bytes(view))


def tidy(view: View) -> View:
    """The same view, with the dense pitch on each axis that has only one position."""
    if view.width <= 1:
        view = replace(view, pixel_pitch=pixel_bytes(view))
    return replace(view, row_pitch=row_bytes(view)) if view.height <= 1 else view


def slice_view(view: View, axis: int, start: int, count: int, step: int = 1) -> View:
    if axis == X:
        offset = view.offset + start * view.pixel_pitch
        return replace(view, width=count, pixel_pitch=view.pixel_pitch * step, offset=offset)
    offset = view.offset + start * view.row_pitch
    return replace(view, height=count, row_pitch=view.row_pitch * step, offset=offset)


def slice_channels(view: View, start: int, stop: int) -> View:
    return replace(view, channels=stop - start, offset=view.offset + start * view.itemsize)


def on_axis(pair: tuple[T, T], axis: int, value: T) -> tuple[T, T]:
    """`pair` with `value` on one axis."""
    return (pair[Y], value) if axis == X else (value, pair[X])


def positions(operation: Operation, axis: int, start: int, stop: int) -> Operation:
    """The results from `start` to `stop` along one axis, with only the input that they read."""
    window = operation.window
    first = start * operation.pool.size[axis] * window.stride[axis] - window.padding[axis]
    last = first + operation.reach(axis, stop - start)

    def crop(view: View) -> View:
        low, high = max(first, 0), min(last, length(view, axis))
        return slice_view(view, axis, low, high - low) if low < high else slice_view(view, axis, 0, 0)

    inputs = tuple(
        view if i in operation.broadcast else crop(view) for i, view in enumerate(operation.inputs)
    )
    padding = on_axis(window.padding, axis, max(-first, 0) if last > 0 else 0)
    output = slice_view(operation.output, axis, start, stop - start)
    return replace(operation, inputs=inputs, output=output, window=replace(window, padding=padding))


def cropped(operation: Operation) -> Operation:
    """The operation with only the input that it reads, and so with no negative padding."""
    operation = positions(operation, Y, 0, operation.output.height)
    return positions(operation, X, 0, operation.output.width)


def channels(operation: Operation, start: int, stop: int) -> Operation:
    """The output channels from `start` to `stop`, with only the input channels that they read."""
    low, high, weights, origins = start, stop, operation.weights, operation.origins
    if weights is not None and origins is not None:
        weights, origins = weights[start:stop], origins[start:stop]
        low, high = int(origins.min()), int(origins.max()) + weights.shape[3]
        origins = origins - low
    return replace(
        operation,
        inputs=tuple(slice_channels(view, low, high) for view in operation.inputs),
        output=slice_channels(operation.output, start, stop),
        scale=pick_scale(operation.scale, np.arange(start, stop)),
        weights=weights,
        origins=origins,
    )


def pick_scale(scale: Scale, order: NDArray[np.int64]) -> Scale:
    """The scale of the channels in `order`."""
    if len(scale.bias) == 1:
        return scale
    return replace(
        scale, bias=scale.bias[order], multiplier=scale.multiplier[order], shift=scale.shift[order]
    )


def taps(operation: Operation, axis: int, start: int, stop: int) -> Operation:
    """The part of each sum that the kernel's taps from `start` to `stop` along one axis give."""
    window, weights = operation.window, operation.weights
    padding = on_axis(window.padding, axis, window.padding[axis] - start * window.dilation[axis])
    window = replace(window, kernel=on_axis(window.kernel, axis, stop - start), padding=padding)
    if weights is not None:
        weights = weights[:, :, start:stop] if axis == X else weights[:, start:stop]
    return cropped(replace(operation, window=window, weights=weights))


def full_weights(weights: NDArray[np.int8], origins: NDArray[np.int64]) -> NDArray[np.int8]:
    """Weights over every input channel from the lowest origin on, zero where an output does not read."""
    depth, shifts = weights.shape[3], origins - origins.min()
    if not shifts.any():
        return weights
    full = np.zeros((*weights.shape[:3], int(shifts.max()) + depth), np.int8)
    for output, shift in enumerate(shifts):
        full[output, :, :, shift : shift + depth] = weights[output]
    return full


def transposed(operation: Operation) -> Operation:
    """The same results, walked down the columns instead of along the rows."""

    def turn(view: View) -> View:
        pitches = {"row_pitch": view.pixel_pitch, "pixel_pitch": view.row_pitch}
        return View(
            view.buffer, view.width, view.height, view.channels, view.itemsize, offset=view.offset, **pitches
        )

    def swap(pair: tuple[int, int]) -> tuple[int, int]:
        return pair[X], pair[Y]

    old, weights = operation.window, operation.weights
    return replace(
        operation,
        inputs=tuple(map(turn, operation.inputs)),
        output=turn(operation.output),
        window=Window(
            swap(old.kernel), swap(old.stride), swap(old.dilation), swap(old.padding), old.pad_value
        ),
        weights=None if weights is None else weights.transpose(0, 2, 1, 3),
        pool=replace(operation.pool, size=swap(operation.pool.size)),
    )


def subsampled(operation: Operation, axis: int, factor: int) -> Operation:
    """The same results from every `factor`-th input position, which must be all that the window reads."""
    window = operation.window
    first = -window.padding[axis] % factor
    count = max(0, -(-(length(operation.inputs[0], axis) - first) // factor))
    window = replace(
        window,
        stride=on_axis(window.stride, axis, max(1, window.stride[axis] // factor)),
        dilation=on_axis(window.dilation, axis, max(1, window.dilation[axis] // factor)),
        padding=on_axis(window.padding, axis, (window.padding[axis] + first) // factor),
    )
    view = slice_view(operation.inputs[0], axis, first if count else 0, count, factor)
    return cropped(replace(operation, inputs=(view,), window=window))
