"""How pools use the pooling unit: behind their producer, or from memory."""

import functools
from dataclasses import replace

import numpy as np

from litenpu.compiler.emission.packing import plane_count
from litenpu.compiler.layers import Layer, Reduction, Scale, View, Window, X, Y, on_axis
from litenpu.compiler.planning.steps import step_elements
from litenpu.formats.commands import (
    LONGEST_SEGMENT,
    POOL_TOTAL_BITS,
    RECIPROCAL_BITS,
    WINDOW_ROW_BITS,
    Compute,
    Pool,
)
from litenpu.formats.config import Config

SEPARATED_SHARE = 0.7
"""A pool takes two passes if they have at most this share of its steps."""


@functools.cache
def reciprocal(divisor: int, low: int, high: int) -> tuple[int, int] | None:
    """A multiplier and shift that equal TFLite's rounded division for every total of values in low..high."""
    if max(-low, high + 1) * divisor > 1 << POOL_TOTAL_BITS - 1:
        return None
    totals = np.arange(low * divisor, high * divisor + 1)
    quotients = np.sign(totals) * ((np.abs(totals) + divisor // 2) // divisor)
    shift = RECIPROCAL_BITS - 1 + (divisor - 1).bit_length()
    multiplier = (1 << shift) // divisor + 1
    exact = np.array_equal(totals * multiplier + (1 << shift - 1) >> shift, quotients)
    return (multiplier, shift) if exact and not multiplier >> RECIPROCAL_BITS else None


def behind(producer: Layer, pool: Layer, config: Config) -> Layer | None:
    """`producer` with `pool` on the fly behind it, if that is possible."""
    source, window, scale, table = pool.inputs[0], pool.window, pool.scale, producer.scale.table
    if producer.pool_mode or source.tidy() != producer.output.tidy() or scale.table is not None:
        return None
    if _overlaps(pool, Y) or _overlaps(pool, X) or any(window.padding) or not producer.lines_up_with(pool):
        return None
    if any(pool.reach(axis, pool.output.size[axis]) > source.size[axis] for axis in (Y, X)):
        return None
    low, high = producer.scale.low, producer.scale.high
    if table is not None:  # Of a two-sided sum's results, the table gives only some.
        low, high = (
            (table.min(), table.max())
            if producer.takes_table
            else (min(low, table.min()), max(high, table.max()))
        )
    if low < scale.low or high > scale.high or pool.output.itemsize != source.itemsize:
        return None
    count = window.kernel[Y] * window.kernel[X]
    if pool.pick and (scale.multiplier == 1 << scale.shift).all() and (scale.bias == -scale.zero_point).all():
        reduction = Reduction(pool.pick, window.kernel)
    elif not pool.pick and pool.divisor == count and (division := reciprocal(count, int(low), int(high))):
        reduction = Reduction(Pool.AVERAGE, window.kernel, *division)
    else:
        return None
    name, kind = f"{producer.name} + {pool.name}", f"{producer.kind} + pool"
    both = replace(producer, name=name, kind=kind, output=pool.output, pool=reduction)
    return both.cropped() if _can_stay_whole(both, config) else None


def picks(pool: Layer, config: Config) -> list[Layer]:
    """A maximum or minimum from memory. Unlike a sum, it cannot be split over commands later."""
    kernel, whole = pool.window.kernel, pool
    overlapping = [axis for axis in (X, Y) if kernel[axis] > 1 and _overlaps(pool, axis)]
    if overlapping and _saves_steps_apart(pool) and (passes := _separated(pool)):
        return [layer for each in passes for layer in picks(each, config)]
    if overlapping and pool.itemsize == 2:  # The pool takes each step's result, and a 16-bit value takes two.
        return [layer for part in _narrow(pool, config) for layer in _untangled(part, overlapping[0], config)]
    if not overlapping:
        stride_y, stride_x = (pool.window.stride[axis] if kernel[axis] == 1 else 1 for axis in (Y, X))
        window = replace(pool.window, kernel=(1, 1), stride=(stride_y, stride_x))
        whole = replace(pool, window=window, pick=Pool.NONE, pool=Reduction(pool.pick, kernel))
    if kernel == (1, 1) or _can_stay_whole(whole, config):
        return [whole]
    if min(kernel) > 1 and (passes := _separated(pool)):
        return [layer for each in passes for layer in picks(each, config)]
    longer = Y if kernel[Y] >= kernel[X] else X
    return _in_two_stages(pool, longer, -(-kernel[longer] // (2 if kernel[longer] < 16 else 8)), config)


def _untangled(pool: Layer, axis: int, config: Config) -> list[Layer]:
    """As pools whose windows do not overlap along `axis`."""
    kernel, stride = pool.window.kernel[axis], pool.window.stride[axis]
    if pool.window.dilation[axis] > 1 or stride > kernel:
        return _in_two_stages(pool, axis, 1, config)
    if kernel % stride or (axis == Y and pool.images > 1):
        return _in_two_stages(pool, axis, stride, config)
    side_by_side = pool.interleaved(axis, kernel // stride)
    return [layer for part in side_by_side for layer in picks(part.cropped(), config)]


def _narrow(pool: Layer, config: Config) -> list[Layer]:
    """Slices of its channels, so that a cascade has room for the rows of all its stages."""
    (source,), output = pool.inputs, pool.output
    if pool.window.kernel[X] > 1:
        pixels = (2 * source.width + output.width * sum(pool.window.kernel)) * pool.reach(Y, 1)
    else:
        pixels = 2 * max(1, source.width) * pool.reach(Y, 2)  # A tap may see nothing but padding.
    size = max(1, config.map_bytes // (pixels * source.itemsize * config.cols)) * config.cols
    return [pool.channels(at, min(at + size, output.channels)) for at in range(0, output.channels, size)]


def _saves_steps_apart(pool: Layer) -> bool:
    (down, along), height = pool.window.kernel, pool.output.height
    return pool.inputs[0].height * along + height * down <= SEPARATED_SHARE * height * down * along


def _separated(pool: Layer) -> list[Layer]:
    """Along the rows and then down the columns, if the scale keeps the values' order."""
    source, output, window, table = pool.inputs[0], pool.output, pool.window, pool.scale.table
    if not source.extent or (table is not None and (np.diff(np.roll(table, 128).astype(int)) < 0).any()):
        return []

    def without(axis: int) -> Window:
        pairs = (on_axis(pair, axis, 1) for pair in (window.kernel, window.stride, window.dilation))
        kernel, stride, dilation = pairs
        return Window(kernel, stride, dilation, on_axis(window.padding, axis, 0), window.pad_value)

    rows = View.temporary(
        f"{pool.name} (rows)", source.height, output.width, source.channels, source.itemsize
    )
    first = replace(pool, output=rows, window=without(Y), scale=Scale.identity(source.itemsize))
    return [first, replace(pool, inputs=(rows,), window=without(X))]


def _in_two_stages(pool: Layer, axis: int, size: int, config: Config) -> list[Layer]:
    """Reduce each `size` taps along `axis` side by side into a temporary map, and then reduce that."""
    output, kernel = pool.output, pool.window.kernel[axis]
    starts, count = range(0, kernel, size), output.size[axis]
    shape = on_axis(output.size, axis, count * len(starts))
    partial = View.temporary(f"{pool.name} (partial)", *shape, output.channels, output.itemsize)
    layers = []
    for index, start in enumerate(starts):
        piece = pool.taps(axis, start, min(start + size, kernel))
        layers += picks(replace(piece, output=partial.slice(axis, index, count, len(starts))), config)
    step = on_axis((1, 1), axis, len(starts))
    last = Layer.pooling(
        pool.name, partial, output, Scale.identity(output.itemsize), Window(step, step), pool.pick
    )
    return layers + picks(last, config)


def _can_stay_whole(layer: Layer, config: Config) -> bool:
    """Whether one result of one group is sure to fit, since a pooled sum cannot be split."""
    taps = layer.window.kernel[Y] * layer.window.kernel[X]
    depth = min(layer.output.channels, config.cols) if layer.depthwise else layer.inputs[0].channels
    steps = taps * (1 if layer.depthwise else -(-depth // step_elements(config, layer.itemsize)))
    further = steps * (plane_count(layer) - 1)
    window_bytes = layer.reach(Y, 1) * layer.reach(X, 1) * depth * layer.itemsize
    return (
        window_bytes * len(layer.inputs) <= config.map_bytes // 2
        and steps + further <= config.weight_words
        and (taps + further + steps // LONGEST_SEGMENT) * layer.itemsize <= config.segment_entries
        and not layer.span(Y) >> WINDOW_ROW_BITS
        and layer.window.stride[Y] in Compute.layout(config)["row_stride"].range
    )


def _overlaps(layer: Layer, axis: int) -> bool:
    """Whether the windows along an axis fail to tile it exactly."""
    window, several = layer.window, (layer.image_rows, layer.output.width)[axis] > 1
    if window.kernel[axis] == 1:
        return window.stride[axis] > 1 and several
    return window.dilation[axis] > 1 or (window.stride[axis] != window.kernel[axis] and several)
