"""Other ways to write an operation, which give the same bytes and may suit the core better."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.layers import View, Window
from litenpu.compiler.schedule import operation as ops
from litenpu.compiler.schedule.operation import Operation, X, Y
from litenpu.formats.config import Config

FLAT_ROW_BYTES = 256
"""Row length of a flattened map: long enough for DRAM bursts, short enough to stream."""


def variants(operation: Operation, config: Config, on_chip: bool) -> Iterator[list[Operation]]:
    """Each is a list of operations that together do the work of `operation`. Likely winners come first."""
    operation = _without_skipped_rows(operation)
    if not operation.pool.mode and operation.window.dilation[Y] > 1 and not on_chip:
        rows = _phases(operation, Y)
        yield rows
        yield [part for phase in rows for part in _phases(phase, X)]
    yield from _flattened(operation, config)
    for form in _orientations(operation, on_chip):
        yield [form]
        if form.weights is not None:
            yield from _dense_forms(form, form.weights, config)


def _without_skipped_rows(operation: Operation) -> Operation:
    """A kernel of one row with a stride never reads the rows between, so they need not be loaded."""
    window = operation.window
    if window.kernel[Y] == 1 and window.stride[Y] > 1:
        return ops.subsampled(operation, Y, window.stride[Y])
    return operation


def _phases(operation: Operation, axis: int) -> list[Operation]:
    """A dilated window as plain ones, each on the positions that are a whole number of dilations apart."""
    window, total = operation.window, ops.length(operation.output, axis)
    factor, parts = window.dilation[axis], []
    for phase in range(min(factor, total)):
        padding = ops.on_axis(window.padding, axis, window.padding[axis] - phase * window.stride[axis])
        stride = ops.on_axis(window.stride, axis, window.stride[axis] * factor)
        output = ops.slice_view(operation.output, axis, phase, -(-(total - phase) // factor), factor)
        part = replace(operation, output=output, window=replace(window, padding=padding, stride=stride))
        parts.append(ops.subsampled(part, axis, factor))
    return parts


def _orientations(operation: Operation, on_chip: bool) -> Iterator[Operation]:
    yield operation
    if operation.output.height == operation.output.width == 1 and operation.window.kernel[Y] == 1:
        return
    views = [*operation.streams, operation.output]
    narrow = any(view.width == 1 or view.pixel_pitch > view.row_pitch for view in views)
    if narrow or (on_chip and operation.weights is not None and operation.depthwise):
        yield ops.transposed(operation)


def _flattened(operation: Operation, config: Config) -> Iterator[list[Operation]]:
    """Where each result depends on its own element alone, the shape can be one that fills the columns."""
    views, output, scales = (*operation.inputs, operation.output), operation.output, len(operation.scale.bias)
    if operation.weights is not None or operation.pool.mode or operation.broadcast:
        return
    if operation.window != Window(pad_value=operation.window.pad_value):
        return
    if not all(
        ops.is_dense(view) and (view.height, view.width) == (output.height, output.width) for view in views
    ):
        return

    def part(start: int, height: int, width: int, channels: int) -> Operation:
        def reshape(view: View) -> View:
            pixel, offset = channels * view.itemsize, view.offset + start * view.itemsize
            return View(view.buffer, height, width, channels, view.itemsize, width * pixel, pixel, offset)

        scale = ops.pick_scale(operation.scale, np.arange(channels) % scales)
        return replace(
            operation, inputs=tuple(map(reshape, operation.inputs)), output=reshape(output), scale=scale
        )

    total, channels = output.height * output.width * output.channels, math.lcm(scales, config.cols)
    width = min(FLAT_ROW_BYTES, config.map_bytes // 32) // operation.itemsize // channels
    if width:
        rows, rest = divmod(total, width * channels)
        yield [
            part(*shape)
            for shape in ((0, rows, width, channels), (total - rest, 1, 1, rest))
            if min(shape[1:])
        ]
    if scales == 1 and total <= config.map_bytes:
        yield [part(0, 1, 1, total)]


def _dense_forms(
    operation: Operation, weights: NDArray[np.int8], config: Config
) -> Iterator[list[Operation]]:
    output = operation.output
    if operation.depthwise:
        if 2 * output.channels > config.cols:
            return
        operation = replace(operation, dense=True)
        yield [operation]
    used = np.logical_or.reduceat(weights != 0, range(0, len(weights), config.cols))
    if used.mean() < 0.95:
        yield [replace(operation, sparse=True)]
    if (
        operation.pool.mode
        or output.pixel_pitch != ops.pixel_bytes(output)
        or operation.window.dilation[X] > 1
    ):
        return
    for count in (2, 4, 8, 16):
        filled = count // 2 * output.channels % config.cols == 0
        if filled or count > output.width or count * output.channels > 3 * config.cols:
            return
        yield _merged(operation, count)


def _merged(operation: Operation, count: int) -> list[Operation]:
    """`count` neighbouring output pixels as one, so that few channels still fill the array's columns."""
    assert operation.weights is not None and operation.origins is not None, "only weights can be merged"
    window, output = operation.window, operation.output
    weights = ops.full_weights(operation.weights, operation.origins)
    channels, stride = output.channels, window.stride[X]
    kernel = (window.kernel[Y], window.kernel[X] + (count - 1) * stride)
    wide = np.zeros((count * channels, *kernel, weights.shape[3]), np.int8)
    for pixel in range(count):
        wide[pixel * channels :][:channels, :, pixel * stride :][:, :, : window.kernel[X]] = weights
    width, rest = divmod(output.width, count)
    merged = replace(
        operation,
        output=replace(ops.slice_view(output, X, 0, width, count), channels=len(wide)),
        scale=ops.pick_scale(operation.scale, np.arange(len(wide)) % channels),
        window=replace(window, kernel=kernel, stride=(window.stride[Y], count * stride)),
        weights=wide,
        origins=np.zeros(len(wide), np.int64),
        sparse=True,
    )
    return [ops.cropped(merged)] + [ops.positions(operation, X, width * count, output.width)] * (rest > 0)
