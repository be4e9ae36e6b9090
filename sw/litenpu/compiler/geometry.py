"""What an operator's options mean for positions: windows, slices and axes."""

from collections.abc import Sequence

import numpy as np

from litenpu.fixed_point import Integers, integers, round_away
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


def axis_of(value: int, rank: int) -> int:
    """An axis that may count from the end. One out of range raises IndexError."""
    return range(rank)[value]


def slice_ranges(operator: Operator) -> list[range]:
    """The indices that a SLICE or STRIDED_SLICE takes from each axis."""
    shape = operator.input(0).shape
    operands = zip(*(operator.input(n).values.tolist() for n in range(1, len(operator.inputs))), strict=True)
    if operator.kind == "SLICE":
        slices = [slice(begin, None if size < 0 else begin + size) for begin, size in operands]
        return [range(size)[part] for size, part in zip(shape, slices, strict=True)]

    def flag(name: str, position: int) -> bool:
        return bool(operator.options.get(f"{name}_mask", 0) >> position & 1)

    slices, ellipsis = [], None
    for position, (begin, end, step) in enumerate(operands):
        if flag("ellipsis", position):
            ellipsis = len(slices)
        elif flag("new_axis", position):
            continue
        elif flag("shrink_axis", position):
            begin = 0 if flag("begin", position) else begin
            slices.append(slice(begin, begin + 1 or None))
        elif operator.options.get("offset"):
            raise ValueError("ends that count from the beginnings are for dynamic shapes")
        else:
            slices.append(
                slice(
                    None if flag("begin", position) else begin, None if flag("end", position) else end, step
                )
            )
    ellipsis = len(slices) if ellipsis is None else ellipsis
    slices[ellipsis:ellipsis] = [slice(None)] * (len(shape) - len(slices))
    return [range(size)[part] for size, part in zip(shape, slices, strict=True)]


def nearest(operator: Operator, before: int, after: int) -> Integers:
    """The source of each index of a resized axis. Single precision decides which way some of them fall."""
    corners, centres = operator.options.get("align_corners"), operator.options.get("half_pixel_centers")
    ends = 1 if corners and after > 1 else 0
    positions = np.arange(after, dtype=np.float32) + np.float32(0.5 if centres else 0)
    positions *= np.float32(before - ends) / np.float32(after - ends)
    return integers(round_away(positions) if corners else positions).clip(0, before - 1)
