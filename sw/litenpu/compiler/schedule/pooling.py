"""How pooling layers use the pooling unit: behind their producer, or from memory."""

import functools
from dataclasses import replace

import numpy as np

from litenpu.compiler.layers import Pooling, Scale, Window
from litenpu.compiler.schedule import operation as ops
from litenpu.compiler.schedule.operation import Operation, Reduction, X, Y
from litenpu.formats.commands import LONGEST_SEGMENT, RECIPROCAL_BITS, Compute, Pool, Segment
from litenpu.formats.config import Config

TOTAL_BITS = 18
"""Width of the pool's running total."""


@functools.cache
def reciprocal(divisor: int, low: int, high: int) -> tuple[int, int] | None:
    """A multiplier and shift that equal TFLite's rounded division for every total of values in low..high."""
    if max(-low, high + 1) * divisor > 1 << TOTAL_BITS - 1:
        return None
    totals = np.arange(low * divisor, high * divisor + 1)
    quotients = np.sign(totals) * ((np.abs(totals) + divisor // 2) // divisor)
    shift = RECIPROCAL_BITS - 1 + (divisor - 1).bit_length()
    multiplier = (1 << shift) // divisor + 1
    exact = np.array_equal(totals * multiplier + (1 << shift - 1) >> shift, quotients)
    return (multiplier, shift) if exact and multiplier < 1 << RECIPROCAL_BITS else None


def fused(producer: Operation, layer: Pooling, config: Config) -> Operation | None:
    """`producer` with `layer` on the fly behind it, if that is possible."""
    source, window, scale = layer.input, layer.window, layer.scale
    alone = _from_memory(layer)
    if producer.pool.mode or ops.tidy(source) != ops.tidy(producer.output) or scale.table is not None:
        return None
    if _overlaps(alone, Y) or _overlaps(alone, X) or any(window.padding):
        return None
    if any(alone.reach(axis, ops.length(layer.output, axis)) > ops.length(source, axis) for axis in (Y, X)):
        return None
    table = producer.scale.table
    low, high = (producer.scale.low, producer.scale.high) if table is None else (table.min(), table.max())
    if low < scale.low or high > scale.high or layer.output.itemsize != source.itemsize:
        return None
    if layer.mode is Pool.AVERAGE:
        count = window.kernel[Y] * window.kernel[X]
        division = reciprocal(count, int(low), int(high)) if layer.divisor == count else None
        if division is None:
            return None
        pool = Reduction(layer.mode, window.kernel, *division)
    elif _changes_nothing(scale):
        pool = Reduction(layer.mode, window.kernel)
    else:
        return None
    result = replace(producer, name=f"{producer.name} + {layer.name}", output=layer.output, pool=pool)
    return ops.cropped(result) if _can_stay_whole(result, config) else None


def from_memory(layer: Pooling, config: Config) -> list[Operation]:
    """`layer` by itself. A sum can be split over commands later, but a maximum has to be split here."""
    operation = ops.cropped(_from_memory(layer))
    return [operation] if layer.mode is Pool.AVERAGE else _extreme(operation, layer.mode, config)


def _from_memory(layer: Pooling) -> Operation:
    return Operation(layer.name, (layer.input,), layer.output, layer.scale, layer.window)


def _changes_nothing(scale: Scale) -> bool:
    unity = (scale.multiplier == 1 << scale.shift).all()
    return bool(unity and (scale.bias + scale.zero_point == 0).all())


def _can_stay_whole(operation: Operation, config: Config) -> bool:
    """Whether one result of one group is sure to fit, since a pooled sum cannot be split."""
    kernel, weights = operation.window.kernel, operation.weights
    depth = min(operation.output.channels, config.cols)
    steps = kernel[Y] * kernel[X]
    if weights is not None and not operation.depthwise:
        depth = operation.inputs[0].channels
        steps *= -(-depth // ops.step_elements(config, operation.itemsize))
    window_bytes = operation.reach(Y, 1) * operation.reach(X, 1) * depth * operation.itemsize
    segments = kernel[Y] * kernel[X] + steps // LONGEST_SEGMENT
    return (
        window_bytes * len(operation.inputs) <= config.map_bytes // 2
        and steps <= min(config.weight_words, Segment.layout(config)["weight"].range[-1])
        and segments * operation.itemsize <= config.segment_entries
        and operation.span(Y) in Segment.layout(config)["row"].range
        and operation.window.stride[Y] in Compute.layout(config)["row_stride"].range
    )


def _overlaps(operation: Operation, axis: int) -> bool:
    """Whether the windows along an axis fail to tile it exactly."""
    window = operation.window
    if window.kernel[axis] == 1:
        return window.stride[axis] > 1 and ops.length(operation.output, axis) > 1
    tiled = window.stride[axis] == window.kernel[axis] or ops.length(operation.output, axis) == 1
    return window.dilation[axis] > 1 or not tiled


def _extreme(operation: Operation, mode: Pool, config: Config) -> list[Operation]:
    kernel = operation.window.kernel
    longer = Y if kernel[Y] >= kernel[X] else X
    overlapping = [axis for axis in (X, Y) if kernel[axis] > 1 and _overlaps(operation, axis)]
    if overlapping and operation.itemsize == 2:  # A 16-bit value takes two steps, so `each` cannot serve.
        return _in_two_stages(operation, mode, overlapping[0], 1, config)
    if overlapping:
        whole = replace(operation, each=True, pool=Reduction(mode))
    else:
        stride_y, stride_x = (operation.window.stride[axis] if kernel[axis] == 1 else 1 for axis in (Y, X))
        window = replace(operation.window, kernel=(1, 1), stride=(stride_y, stride_x))
        whole = replace(operation, window=window, pool=Reduction(mode, kernel))
    if kernel == (1, 1) or _can_stay_whole(whole, config):
        return [whole]
    parts = 2 if kernel[longer] < 16 else 8
    return _in_two_stages(operation, mode, longer, -(-kernel[longer] // parts), config)


def _in_two_stages(operation: Operation, mode: Pool, axis: int, size: int, config: Config) -> list[Operation]:
    """Reduce each `size` taps along `axis` side by side into a temporary map, and then reduce that."""
    output, kernel = operation.output, operation.window.kernel[axis]
    starts = range(0, kernel, size)
    count = ops.length(output, axis)
    shape = ops.on_axis((output.height, output.width), axis, count * len(starts))
    partial = ops.temporary(f"{operation.name} (partial)", *shape, output.channels, output.itemsize)
    stages = []
    for index, start in enumerate(starts):
        piece = ops.taps(operation, axis, start, min(start + size, kernel))
        piece = replace(piece, output=ops.slice_view(partial, axis, index, count, len(starts)))
        stages += _extreme(piece, mode, config)
    step = ops.on_axis((1, 1), axis, len(starts))
    last = Operation(operation.name, (partial,), output, ops.identity(output.itemsize), Window(step, step))
    return stages + _extreme(last, mode, config)
