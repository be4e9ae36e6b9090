"""What an operator's options mean for positions: windows, slices and axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from litenpu.formats.fixed_point import Integers, integers, round_away
from litenpu.graph import Operator

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D", "MIN_POOL_2D")
Pair = tuple[int, int]


def kernel(operator: Operator) -> Pair:
    if operator.kind in POOLS:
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


def window_counts(operator: Operator) -> list[int]:
    """The height and width of a window's output."""
    size = operator.input(0).shape[1:3]
    sides = padding(operator, size)
    return [(size[n] + sum(sides[n]) - span(operator)[n]) // stride(operator)[n] + 1 for n in (0, 1)]


def axis_of(value: int, rank: int) -> int:
    """An axis that may count from the end. One out of range raises IndexError."""
    return range(rank)[value]


def slice_index(operator: Operator) -> tuple[Any, ...]:
    """The numpy index that does what a SLICE or STRIDED_SLICE does."""
    operands = zip(*(operator.input(n).values.tolist() for n in range(1, len(operator.inputs))), strict=True)
    if operator.kind == "SLICE":
        return tuple(slice(begin, None if size < 0 else begin + size) for begin, size in operands)
    if operator.options.get("offset"):
        raise ValueError("ends that count from the beginnings are for dynamic shapes")

    def item(position: int, begin: int, end: int, step: int) -> Any:
        def flag(name: str) -> bool:
            return bool(operator.options.get(f"{name}_mask", 0) >> position & 1)

        if flag("ellipsis") or flag("new_axis"):
            return ... if flag("ellipsis") else None
        if flag("shrink_axis"):
            return 0 if flag("begin") else begin
        return slice(None if flag("begin") else begin, None if flag("end") else end, step)

    return tuple(item(position, *bounds) for position, bounds in enumerate(operands))


def slice_ranges(operator: Operator) -> list[range]:
    """The indices that such an operator takes from each axis."""
    shape, items = operator.input(0).shape, [item for item in slice_index(operator) if item is not None]
    if ... not in items:
        items.append(...)
    rest = items.index(...)
    items[rest : rest + 1] = [slice(None)] * (len(shape) - len(items) + 1)
    parts = (item if isinstance(item, slice) else slice(item, item + 1 or None) for item in items)
    return [range(size)[part] for size, part in zip(shape, parts, strict=True)]


def nearest(operator: Operator, before: int, after: int) -> Integers:
    """The source of each index of a resized axis. Single precision decides which way some of them fall."""
    corners, centres = operator.options.get("align_corners"), operator.options.get("half_pixel_centers")
    ends = 1 if corners and after > 1 else 0
    positions = np.arange(after, dtype=np.float32) + np.float32(0.5 if centres else 0)
    positions *= np.float32(before - ends) / np.float32(after - ends)
    return integers(round_away(positions) if corners else positions).clip(0, before - 1)
