"""The one kind of work that the core does. Any part of a layer is a layer too."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.layers.function import Function
from litenpu.compiler.layers.views import Buffer, View, X, Y, on_axis
from litenpu.formats.commands import Pool, Rounding

Weights = NDArray[np.signedinteger[Any]]


@dataclass(frozen=True)
class Window:
    """Pairs are (y, x). `padding` is before the input; the output's size says how much follows it."""

    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)
    pad_value: int = 0

    def __str__(self) -> str:
        pairs = {name: pair for name, pair in vars(self).items() if name != "pad_value"}
        return ", ".join(
            f"{name} {y}x{x}" for name, (y, x) in pairs.items() if (y, x) != getattr(Window, name)
        )


@dataclass(frozen=True, eq=False)
class Scale:
    """From a sum to a result: bias, multiplier and right shift as in `Rounding`, zero point, clamp, table.

    The three arrays all have one value, or all have one for each output channel. The bias includes the
    input's zero point. `table` has 256 entries, indexed by `value & 0xff`.
    """

    bias: NDArray[np.int64]
    multiplier: NDArray[np.int64]
    shift: NDArray[np.int64]
    rounding: Rounding
    zero_point: int
    low: int
    high: int
    table: NDArray[np.int8] | None = None
    threshold: int | None = None
    """With it, `table` takes the first input's elements from this value up, and the others are scaled."""

    @classmethod
    def identity(cls, itemsize: int) -> "Scale":
        limit = 1 << 8 * itemsize - 1
        return cls(np.array([0]), np.array([2]), np.array([1]), Rounding.ONCE, 0, -limit, limit - 1)

    def pick(self, order: NDArray[np.int64]) -> "Scale":
        """The scale of the channels in `order`."""
        if len(self.bias) == 1:
            return self
        return replace(
            self, bias=self.bias[order], multiplier=self.multiplier[order], shift=self.shift[order]
        )


@dataclass(frozen=True)
class Reduction:
    """A pool behind the scale. Each result takes `size` sums, and no sum serves two results."""

    mode: Pool = Pool.NONE
    size: tuple[int, int] = (1, 1)
    reciprocal: int = 0
    shift: int = 0


@dataclass(frozen=True, eq=False)
class Layer:
    """`sum(x * w)` over a window, then `scale`, then `pool`."""

    name: str
    kind: str
    inputs: tuple[View, ...]
    output: View
    scale: Scale
    window: Window = Window()
    weights: Weights | None = None
    """(output channel, y, x, input channel). Channel c reads the input channels from `origins[c]` on.

    They are int8, or else wider, which takes further steps.
    """
    origins: NDArray[np.int64] | None = None
    coefficients: tuple[int, ...] = (1,)
    """Without weights, a channel reads its own channel of each input, times that input's coefficient."""
    product: bool = False
    """Add the product of the first two inputs."""
    broadcast: frozenset[int] = frozenset()
    """The inputs that have one pixel, which serves for all of an image."""
    pick: Pool = Pool.NONE
    """With MAX or MIN there is no sum: each element of the window is scaled, and then one is picked."""
    divisor: int = 0
    """Set if `scale` is exactly TFLite's rounded division by it."""
    pool: Reduction = Reduction()
    function: Function | None = None
    """With one there is no sum: each pixel's channels are a line, and `scale` gives only the narrow clamp."""
    macs: int = 0
    """The multiplications by weights other than zero that the model asks for."""
    images: int = 1
    """The rows of each view are so many images, one below the other. Each is padded by itself."""

    @classmethod
    def convolution(
        cls,
        name: str,
        source: View,
        output: View,
        scale: Scale,
        window: Window,
        weights: Weights,
        groups: int = 1,
    ) -> "Layer":
        """`weights` is (outputs, y, x, input channels / groups), with values of up to about 16 bits."""
        outputs, depth, pixels = len(weights), weights.shape[3], output.height * output.width
        origins = np.arange(outputs) // (outputs // groups) * depth
        kind = "depthwise" if groups > 1 and depth == 1 else "convolution" if pixels > 1 else "dense"
        macs = pixels * int(np.count_nonzero(weights))
        is_narrow = weights.min() >= -128 and weights.max() < 128
        stored = weights.astype(np.int8, copy=False) if is_narrow else weights.astype(np.int32)
        return cls(name, kind, (source,), output, scale, window, stored, origins, macs=macs)

    @classmethod
    def pooling(
        cls, name: str, source: View, output: View, scale: Scale, window: Window, mode: Pool, divisor: int = 0
    ) -> "Layer":
        """Reduces each channel over a window. AVERAGE is the plain sum, which `scale` divides."""
        pick = Pool.NONE if mode is Pool.AVERAGE else mode
        return cls(name, "pool", (source,), output, scale, window, pick=pick, divisor=divisor)

    @classmethod
    def elementwise(
        cls,
        name: str,
        inputs: tuple[View, ...],
        output: View,
        scale: Scale,
        factors: tuple[int, ...],
        product: bool = False,
    ) -> "Layer":
        """Inputs share one itemsize, and have the output's shape or a pixel an image. None make a fill.

        A factor is below 2**23 in size for 8-bit inputs, and 2**15 for 16-bit ones.
        """
        broadcast = frozenset(index for index, view in enumerate(inputs) if view.size != output.size)
        images = max((inputs[index].height for index in broadcast), default=1)
        layer = cls(name, "elementwise", inputs, output, scale, images=images)
        return replace(layer, coefficients=factors, product=product, broadcast=broadcast)

    @property
    def reads(self) -> list[Buffer]:
        return [view.buffer for view in self.inputs]

    @property
    def writes(self) -> Buffer:
        return self.output.buffer

    @property
    def streams(self) -> list[View]:
        """The inputs that the window moves over. They all have one shape."""
        return [view for index, view in enumerate(self.inputs) if index not in self.broadcast]

    @property
    def itemsize(self) -> int:
        return self.inputs[0].itemsize if self.inputs else 1

    @property
    def depthwise(self) -> bool:
        """Whether output channel c reads input channel c alone."""
        if self.weights is None or self.origins is None:
            return self.function is None
        return self.weights.shape[3] == 1 and np.array_equal(self.origins, np.arange(len(self.origins)))

    @property
    def takes_table(self) -> bool:
        """Whether a table in its scale would apply to every result."""
        return self.function is None and self.scale.threshold is None

    @property
    def pool_mode(self) -> Pool:
        """What the pooling unit does for it."""
        return self.pick or self.pool.mode

    @property
    def image_rows(self) -> int:
        """Rows of results in one image."""
        return self.output.height // self.images

    def of_images(self, start: int, count: int = 1) -> "Layer":
        """Some of its images."""
        if count == self.images:
            return self

        def crop(view: View) -> View:
            rows = view.height // self.images
            return view.slice(Y, start * rows, count * rows)

        return replace(self, inputs=tuple(map(crop, self.inputs)), output=crop(self.output), images=count)

    def lines_up_with(self, pool: "Layer") -> bool:
        """Whether a pool of its results, whose windows do not overlap, takes each of its images by itself."""
        if pool.images > 1 or self.images == 1:
            return pool.images == self.images
        rows = pool.window.kernel[Y]
        return self.image_rows % rows == 0 and pool.output.height * rows == self.output.height

    def sums(self, axis: int) -> int:
        return self.output.size[axis] * self.pool.size[axis]

    def span(self, axis: int) -> int:
        """Input positions from the window's first tap to its last."""
        return (self.window.kernel[axis] - 1) * self.window.dilation[axis] + 1

    def reach(self, axis: int, results: int) -> int:
        """Input positions that so many neighbouring results cover."""
        return (results * self.pool.size[axis] - 1) * self.window.stride[axis] + self.span(axis)

    def covers(self, axis: int, results: range) -> range:
        """The input positions under these results of one image, padding included."""
        first = results.start * self.pool.size[axis] * self.window.stride[axis] - self.window.padding[axis]
        return range(first, first + self.reach(axis, len(results)))

    def full_weights(self, start: int = 0, stop: int | None = None) -> Weights:
        """Some channels' weights over every input channel that any of them reads, and zero elsewhere."""
        assert self.weights is not None and self.origins is not None, "it has no weights"
        weights, origins = self.weights[start:stop], self.origins[start:stop]
        depth, shifts = weights.shape[3], origins - origins.min()
        if not shifts.any():
            return weights
        full = np.zeros((*weights.shape[:3], int(shifts.max()) + depth), weights.dtype)
        for output, shift in enumerate(shifts):
            full[output, :, :, shift : shift + depth] = weights[output]
        return full

    def positions(self, axis: int, results: range) -> "Layer":
        """Some results along one axis, with only the input that they read.

        Rows lie within one image, or are whole images, or are the same row of neighbouring images.
        """
        if axis == Y and self.images > 1:
            first, row = divmod(results.start, self.image_rows)
            part = self.of_images(first, results[-1] // self.image_rows - first + 1)
            if part.images == 1:
                return part.positions(Y, range(row, row + len(results)))
            if results.step == 1:
                return part
            top = self.window.padding[Y] - row * self.window.stride[Y]
            window = replace(self.window, padding=on_axis(self.window.padding, Y, top))
            return replace(part, output=part.output.slice(Y, row, part.images, results.step), window=window)
        covered = self.covers(axis, results)

        def crop(view: View) -> View:
            low, high = max(covered.start, 0), min(covered.stop, view.size[axis])
            return view.slice(axis, low, high - low) if low < high else view.slice(axis, 0, 0)

        inputs = tuple(view if i in self.broadcast else crop(view) for i, view in enumerate(self.inputs))
        padding = on_axis(self.window.padding, axis, max(-covered.start, 0) if covered.stop > 0 else 0)
        output = self.output.slice(axis, results.start, len(results))
        return replace(self, inputs=inputs, output=output, window=replace(self.window, padding=padding))

    def interleaved(self, axis: int, count: int) -> "list[Layer]":
        """Layers that each give every `count`-th result along an axis, and are not cropped."""
        window, total = self.window, self.output.size[axis]
        stride, parts = on_axis(window.stride, axis, window.stride[axis] * count), []
        for first in range(min(count, total)):
            padding = on_axis(window.padding, axis, window.padding[axis] - first * window.stride[axis])
            output = self.output.slice(axis, first, len(range(first, total, count)), count)
            parts.append(replace(self, output=output, window=replace(window, padding=padding, stride=stride)))
        return parts

    def cropped(self) -> "Layer":
        """The layer with only the input that it reads, and so with no negative padding."""
        return self.positions(Y, range(self.output.height)).positions(X, range(self.output.width))

    def channels(self, start: int, stop: int) -> "Layer":
        """Some output channels, with only the input channels that they read."""
        assert self.function is None, "a function needs whole lines"
        low, high, weights, origins = start, stop, self.weights, self.origins
        if weights is not None and origins is not None:
            weights, origins = weights[start:stop], origins[start:stop]
            low, high = int(origins.min()), int(origins.max()) + weights.shape[3]
            origins = origins - low
        inputs = tuple(view.slice_channels(low, high) for view in self.inputs)
        output, scale = self.output.slice_channels(start, stop), self.scale.pick(np.arange(start, stop))
        return replace(self, inputs=inputs, output=output, scale=scale, weights=weights, origins=origins)

    def taps(self, axis: int, start: int, stop: int) -> "Layer":
        """The part of each sum that some of the kernel's taps along one axis give."""
        window, weights = self.window, self.weights
        padding = on_axis(window.padding, axis, window.padding[axis] - start * window.dilation[axis])
        window = replace(window, kernel=on_axis(window.kernel, axis, stop - start), padding=padding)
        if weights is not None:
            weights = weights[:, :, start:stop] if axis == X else weights[:, start:stop]
        return replace(self, window=window, weights=weights).cropped()

    def __str__(self) -> str:
        details = [self.kind, self.pick.name * bool(self.pick), str(self.window)]
        if self.images > 1:
            details.append(f"{self.images} images")
        if self.pool.mode:
            details.append(f"{self.pool.mode.name} of {self.pool.size[Y]}x{self.pool.size[X]}")
        sources = " and ".join(map(str, self.inputs)) or "nothing"
        return f"{self.name}: {', '.join(filter(None, details))}, {sources} -> {self.output}"
