"""Other ways to write a layer, which give the same bytes and may suit the core better."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from litenpu.compiler.layers import Layer, View, Window, X, Y, on_axis
from litenpu.compiler.planning.steps import Mode
from litenpu.formats.config import Config

FLAT_ROW_BYTES = 256
"""Row length of a flattened map: long enough for DRAM bursts, short enough to stream."""

MOST_PARTS = 64


class Form(NamedTuple):
    """Parts that together do the work of a layer."""

    name: str
    parts: list[Layer]
    mode: Mode = Mode.NATURAL
    widened: bool = False
    """Whether it has more weights than the layer, which may be all that makes its sums too long."""


def forms(layer: Layer, config: Config, on_chip: bool, keep_rows: bool) -> Iterator[Form]:
    """Likely winners come first. With `keep_rows`, every part has the rows of the layer itself."""
    window = layer.window
    if layer.function:
        yield from _lines(layer, keep_rows)
        return
    if keep_rows:
        yield from _flattened(layer, config, keep_rows)
        yield from _filling_the_array("along the rows", layer, config)
        return
    skips_rows = window.kernel[Y] == 1 and window.stride[Y] > 1
    if skips_rows and layer.images == 1:
        layer = _subsampled(layer, Y, window.stride[Y])  # The rows between need not be loaded.
    yield from _flattened(layer, config, keep_rows)
    yield from _filling_the_array("along the rows", layer, config)
    if skips_rows and layer.images > 1 and not on_chip:
        images = [_subsampled(layer.of_images(at), Y, window.stride[Y]) for at in range(layer.images)]
        yield Form("one image at a time, without the rows between", images)
    if not layer.pool_mode and (gap := layer.window.dilation[Y]) > 1 and not on_chip:
        rows = [layer]
        if layer.images == 1 or layer.image_rows % gap == layer.of_images(0).inputs[0].height % gap == 0:
            rows = _phases(layer, Y)
            yield Form("a plain window for each phase of the rows' dilation", rows)
        both = [part for phase in rows for part in _phases(phase, X)]
        yield Form("a plain window for each phase of the dilation", both)
    yield from _group_by_group(layer, config)
    if layer.images > 1:
        return
    narrow = any(
        view.width == 1 or view.pixel_pitch > view.row_pitch for view in (*layer.streams, layer.output)
    )
    has_taps = on_chip and layer.weights is not None and layer.depthwise
    if (narrow or has_taps) and (layer.output.size != (1, 1) or window.kernel[Y] > 1):
        yield from _filling_the_array("down the columns", _transposed(layer), config)


def _lines(layer: Layer, keep_rows: bool) -> Iterator[Form]:
    """The function unit pauses in each row, so rows should be long."""
    views = [view.tidy() for view in (*layer.inputs, layer.output)]
    if (
        not keep_rows
        and layer.output.height > 1
        and all(v.row_pitch == v.width * v.pixel_pitch for v in views)
    ):
        *inputs, output = (replace(view, height=1, width=view.height * view.width).tidy() for view in views)
        yield Form("as one row of lines", [replace(layer, inputs=tuple(inputs), output=output)])
    yield Form("along the rows", [layer])


def _group_by_group(layer: Layer, config: Config) -> Iterator[Form]:
    """For a grouped convolution whose groups do not end where the array's do."""
    if layer.origins is None or not layer.origins[-1]:
        return
    channels, size = layer.output.channels, int(np.count_nonzero(layer.origins == 0))
    if size % config.cols and config.cols < 2 * size and channels <= MOST_PARTS * size:
        parts = [layer.channels(at, min(at + size, channels)) for at in range(0, channels, size)]
        yield Form("one group of channels at a time", parts)


def _subsampled(layer: Layer, axis: int, factor: int) -> Layer:
    """The same results from every `factor`-th input position, which must be all that the window reads."""
    window, source = layer.window, layer.inputs[0]
    first = -window.padding[axis] % factor
    count = max(0, -(-(source.size[axis] - first) // factor))
    window = replace(
        window,
        stride=on_axis(window.stride, axis, max(1, window.stride[axis] // factor)),
        dilation=on_axis(window.dilation, axis, max(1, window.dilation[axis] // factor)),
        padding=on_axis(window.padding, axis, (window.padding[axis] + first) // factor),
    )
    view = source.slice(axis, first if count else 0, count, factor)
    return replace(layer, inputs=(view,), window=window).cropped()


def _phases(layer: Layer, axis: int) -> list[Layer]:
    """A dilated window as plain ones, each on the positions that are a whole number of dilations apart."""
    factor = layer.window.dilation[axis]
    return [_subsampled(part, axis, factor) for part in layer.interleaved(axis, factor)]


def _transposed(layer: Layer) -> Layer:
    old, weights = layer.window, layer.weights
    pairs = [(x, y) for y, x in (old.kernel, old.stride, old.dilation, old.padding, layer.pool.size)]
    return replace(
        layer,
        inputs=tuple(view.transposed() for view in layer.inputs),
        output=layer.output.transposed(),
        window=Window(pairs[0], pairs[1], pairs[2], pairs[3], old.pad_value),
        weights=None if weights is None else weights.transpose(0, 2, 1, 3),
        pool=replace(layer.pool, size=pairs[4]),
    )


def _flattened(layer: Layer, config: Config, keep_rows: bool) -> Iterator[Form]:
    """Where each result depends on its own element alone, the shape can be one that fills the columns."""
    output, scales = layer.output, len(layer.scale.bias)
    if (
        layer.weights is not None
        or layer.pool_mode
        or layer.window != Window(pad_value=layer.window.pad_value)
    ):
        return
    if not all(view.is_dense and view.size == output.size for view in (*layer.inputs, output)):
        return

    def part(start: int, height: int, width: int, channels: int) -> Layer:
        def reshape(view: View) -> View:
            pixel, offset = channels * view.itemsize, view.offset + start * view.itemsize
            return View(view.buffer, height, width, channels, view.itemsize, width * pixel, pixel, offset)

        scale = layer.scale.pick(np.arange(channels) % scales)
        return replace(layer, inputs=tuple(map(reshape, layer.inputs)), output=reshape(output), scale=scale)

    row, channels = output.width * output.channels, math.lcm(scales, config.cols)
    if keep_rows:
        if row % channels == 0:
            yield Form("each row as a run of elements", [part(0, output.height, row // channels, channels)])
        return
    total = output.height * row
    if width := min(FLAT_ROW_BYTES, config.map_bytes // 32) // layer.itemsize // channels:
        rows, rest = divmod(total, width * channels)
        shapes = (0, rows, width, channels), (total - rest, 1, 1, rest)
        yield Form("as runs of elements", [part(*shape) for shape in shapes if min(shape[1:])])
    if scales == 1 and total <= config.map_bytes:
        yield Form("as one run of elements", [part(0, 1, 1, total)])


def _filling_the_array(name: str, layer: Layer, config: Config) -> Iterator[Form]:
    yield Form(name, [layer])
    output, weights = layer.output, layer.weights
    if weights is None or (layer.depthwise and 2 * output.channels > config.cols):
        return
    if layer.depthwise:
        yield Form(f"{name}, in dense steps", [layer], Mode.DENSE)
    if np.logical_or.reduceat(weights != 0, range(0, len(weights), config.cols)).mean() < 0.95:
        yield Form(f"{name}, skipping zero weights", [layer], Mode.SPARSE)
    if layer.pool_mode or output.pixel_pitch != output.pixel_bytes or layer.window.dilation[X] > 1:
        return
    for count in (2, 4, 8, 16, 32):
        filled = count // 2 * output.channels % config.cols == 0
        if (
            filled
            or count > min(output.width, max(16, config.cols))
            or count * output.channels > 3 * config.cols
        ):
            return
        yield Form(f"{name}, {count} pixels as one", _merged(layer, count), Mode.SPARSE, widened=True)


def _merged(layer: Layer, count: int) -> list[Layer]:
    """`count` neighbouring output pixels as one, so that few channels still fill the array's columns."""
    window, output, weights = layer.window, layer.output, layer.full_weights()
    channels, stride = output.channels, window.stride[X]
    kernel = (window.kernel[Y], window.kernel[X] + (count - 1) * stride)
    wide = np.zeros((count * channels, *kernel, weights.shape[3]), weights.dtype)
    for pixel in range(count):
        wide[pixel * channels :][:channels, :, pixel * stride :][:, :, : window.kernel[X]] = weights
    width, rest = divmod(output.width, count)
    merged = replace(
        layer,
        output=replace(output.slice(X, 0, width, count), channels=len(wide)),
        scale=layer.scale.pick(np.arange(len(wide)) % channels),
        window=replace(window, kernel=kernel, stride=(window.stride[Y], count * stride)),
        weights=wide,
        origins=np.zeros(len(wide), np.int64),
    )
    return [merged.cropped()] + [layer.positions(X, range(width * count, output.width))] * (rest > 0)
