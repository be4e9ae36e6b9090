"""The sliding window of a convolution or a pool: its options, its geometry and its limits."""

import math
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from litenpu.compiler.building.scales import limits
from litenpu.compiler.layers import Window
from litenpu.compiler.operators.form import FUSED, POSITIVE, Option, Shape
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.rules import Rule, expect
from litenpu.graph import Operator

MAX_TAPS = MAX_SPAN = 8192
Pair = tuple[int, int]


def _is_padding(given: Any) -> bool:
    def is_pair(sides: Any) -> bool:
        return isinstance(sides, tuple) and [isinstance(n, Integral) for n in sides] == [True, True]

    return given in ("SAME", "VALID") or (len(given) == 2 and all(is_pair(p) and p[0] >= 0 for p in given))


STRIDED = {
    "padding": Option(str | tuple, None, _is_padding),
    "stride_h": POSITIVE,
    "stride_w": POSITIVE,
    **FUSED,
}
SLIDING = {**STRIDED, "pad_value": Option(int | None)}


def kernel(operator: Operator) -> Pair:
    if "filter_height" in operator.options:
        return operator.options["filter_height"], operator.options["filter_width"]
    _, height, width, _ = operator.input(1).shape
    return height, width


def stride(operator: Operator) -> Pair:
    return operator.options["stride_h"], operator.options["stride_w"]


def dilation(operator: Operator) -> Pair:
    return operator.options.get("dilation_h_factor", 1), operator.options.get("dilation_w_factor", 1)


def span(operator: Operator) -> Pair:
    """The size of the dilated kernel."""
    height, width = (
        (size - 1) * gap + 1 for size, gap in zip(kernel(operator), dilation(operator), strict=True)
    )
    return height, width


def padding(operator: Operator, size: Sequence[int]) -> tuple[Pair, Pair]:
    """((top, bottom), (left, right)) around a map of `size`, which is (height, width)."""
    given = operator.options["padding"]

    def sides(axis: int) -> Pair:
        if given == "VALID":
            return 0, 0
        if given == "SAME":
            total = max(0, span(operator)[axis] - 1 - (size[axis] - 1) % stride(operator)[axis])
            return total // 2, total - total // 2
        before, after = given[axis]
        return int(before), int(after)

    return sides(0), sides(1)


def window_shape(operator: Operator, channels: int) -> Shape:
    batch, *size, _ = operator.input(0).shape
    sides, reach, step = padding(operator, size), span(operator), stride(operator)
    return batch, *((size[n] + sum(sides[n]) - reach[n]) // step[n] + 1 for n in (0, 1)), channels


def patches(operator: Operator, maps: Array, fill: float) -> Array:
    """A view of what each output sees, by batch, row, column, the kernel's row and column, and channel."""
    sides = padding(operator, maps.shape[1:3])
    padded = np.pad(maps, ((0, 0), *np.maximum(sides, 0), (0, 0)), constant_values=fill)
    (stride_y, stride_x), (gap_y, gap_x) = stride(operator), dilation(operator)
    _, height, width, _ = operator.output.shape
    every = np.moveaxis(sliding_window_view(padded, span(operator), (1, 2)), 3, 5)
    return every[:, ::stride_y, ::stride_x, ::gap_y, ::gap_x][:, :height, :width]


def taps(operator: Operator, maps: Array, fill: float) -> Iterator[tuple[int, int, Array]]:
    """For each place in the kernel, the input that every output sees there."""
    seen = patches(operator, maps, fill)
    for y, x in np.ndindex(kernel(operator)):
        yield y, x, seen[:, :, :, y, x]


def _moving_taps(operator: Operator) -> int:
    """A side of the kernel that covers the whole input counts as one."""
    sides = zip(kernel(operator), operator.input(0).shape[1:3], operator.output.shape[1:3], strict=True)
    return math.prod(1 if (size, results) == (side, 1) else side for side, size, results in sides)


KERNEL_SIZE = Rule(
    f"its kernel must have at most {MAX_TAPS:,} taps, not counting a side that covers the whole input",
    "stack smaller kernels",
    lambda operator: _moving_taps(operator) <= MAX_TAPS,
)
SPAN = Rule(
    f"a dilated kernel, a stride and the padding on any side must each span at most {MAX_SPAN:,}",
    "use less dilation, or reduce the size in two steps",
)
WINDOW_RULES = (KERNEL_SIZE, SPAN)


def window_of(operator: Operator, pad_value: int) -> Window:
    """The operator's window. `pad_value` fills the padding unless a folded PAD brought its own."""
    size, gap, step = kernel(operator), dilation(operator), stride(operator)
    rows, columns = padding(operator, operator.input(0).shape[1:3])
    _, height, width, _ = operator.output.shape
    pad_value = operator.options.get("pad_value", pad_value)
    low, high = limits(operator.output.dtype.itemsize)
    expect(pad_value in range(low, high + 1), f"it pads with {pad_value}")
    SPAN.require(all(span(operator)[axis] <= MAX_SPAN or gap[axis] == 1 for axis in (0, 1)))
    step = step[0] if height > 1 else 1, step[1] if width > 1 else 1
    SPAN.require(max(rows + columns + step) <= MAX_SPAN)
    return Window(
        size,
        step,
        (gap[0] if size[0] > 1 else 1, gap[1] if size[1] > 1 else 1),
        (rows[0], columns[0]),
        pad_value,
    )
