"""How the array computes one sum of an operation: its steps, as segments, and the weight words they use."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.schedule import operation as ops
from litenpu.compiler.schedule.operation import Operation, X, Y
from litenpu.formats.commands import LONGEST_SEGMENT, Operand
from litenpu.formats.config import MAX_DELAY, Config

DIGITS = range(-256, 256)
"""What an IMMEDIATE operand can be."""

Position = tuple[int, int]
"""A step's row in the window, and its byte in that row."""


class Segment(NamedTuple):
    """A `SEGMENT`, except that `source` names an input instead of giving its address."""

    row: int
    column: int
    steps: int
    weight: int
    operand: Operand = Operand.WEIGHTS
    shift: int = 0
    unsigned: bool = False
    source: int = 0


@dataclass(frozen=True, eq=False)
class Recipe:
    """`segments` has one list for each group, all equally long, or a single list that they share."""

    fields: Mapping[str, int]
    """The COMPUTE fields that follow from the recipe alone."""
    pitch: int
    """Bytes from one input pixel to the next in the map memory."""
    segments: Sequence[Sequence[Segment]]
    words: NDArray[np.int8] | None = None
    """(group, word, column, row)."""
    excess: NDArray[np.int64] | None = None
    """What the array adds to each channel's sum beyond its products."""

    @property
    def width(self) -> int:
        return self.fields["group_width"]


def group_width(operation: Operation, config: Config) -> int:
    widest = ops.step_elements(config, operation.itemsize, True) if operation.depthwise else config.cols
    return min(widest, operation.output.channels)


def make_recipe(operation: Operation, pitch: int, config: Config, single_sum: bool = False) -> Recipe:
    """With `single_sum`, a sum takes nothing from the ones before it."""
    width, itemsize = group_width(operation, config), operation.itemsize
    fields = {"group_width": width, "wide_input": itemsize - 1}
    if operation.depthwise:
        fields |= {"depthwise": 1, "group_step": width * itemsize}
    recipe = Recipe(fields, pitch, [])
    if operation.weights is None or operation.origins is None:
        return _without_weights(operation, recipe)
    if operation.depthwise:
        recipe = _depthwise(operation, operation.weights, recipe, config, single_sum)
    else:
        recipe = _dense(operation, operation.weights, operation.origins, recipe, config)
    if itemsize == 1:
        return recipe
    segments = [[half for segment in own for half in _bytes(segment, 2)] for own in recipe.segments]
    return replace(recipe, segments=segments, excess=None if recipe.excess is None else recipe.excess * 257)


def _bytes(segment: Segment, itemsize: int) -> list[Segment]:
    """The segment for each byte of its elements, lowest first."""
    if itemsize == 1:
        return [segment]
    return [
        segment._replace(unsigned=True),
        segment._replace(column=segment.column + 1, shift=segment.shift + 1),
    ]


def _runs(positions: Sequence[Position], step: int) -> list[Segment]:
    """Join neighbouring steps that are `step` bytes apart."""
    segments: list[Segment] = []
    start = 0
    for index, (row, column) in enumerate(positions):
        follows = index + 1 < len(positions) and positions[index + 1] == (row, column + step)
        if not follows or index + 1 - start == LONGEST_SEGMENT:
            segments.append(Segment(*positions[start], index + 1 - start, start))
            start = index + 1
    return segments


def _digits(value: int, shift: int = 0) -> list[tuple[int, int]]:
    """The fewest (digit, bytes of shift) that add up to `value`."""
    if value in DIGITS:
        return [(value, shift)] if value else []
    low = value % 256
    choices = [_digits(digit, shift) + _digits(value - digit >> 8, shift + 1) for digit in (low, low - 256)]
    return min(choices, key=lambda digits: (digits[-1][1], len(digits)))


def _without_weights(operation: Operation, recipe: Recipe) -> Recipe:
    window, itemsize = operation.window, operation.itemsize
    step = window.dilation[X] * recipe.pitch if window.kernel[X] > 1 else 0
    runs = [
        Segment(
            y * window.dilation[Y], x * step, min(LONGEST_SEGMENT, window.kernel[X] - x), 0, Operand.IMMEDIATE
        )
        for y in range(window.kernel[Y])
        for x in range(0, window.kernel[X], LONGEST_SEGMENT)
    ]
    segments = [
        half
        for source, coefficient in enumerate(operation.coefficients[: len(operation.inputs)])
        for digit, shift in _digits(coefficient)
        for run in runs
        for half in _bytes(run._replace(weight=digit % len(DIGITS), shift=shift, source=source), itemsize)
    ]
    if operation.product:
        segments = _with_product(segments, runs[0], itemsize)
    fields = {**recipe.fields, "step": step, "each": operation.each}
    return replace(recipe, fields=fields, segments=[segments or runs[:1]])


def _with_product(linear: list[Segment], blank: Segment, itemsize: int) -> list[Segment]:
    """Add a chain of steps in which each byte of input 0 stands next to each byte of input 1."""
    first, second = (_bytes(blank._replace(source=source), itemsize) for source in (0, 1))
    chain = [first[0], second[0]] if itemsize == 1 else [first[0], second[0], first[1], second[1], first[0]]
    products = [
        now._replace(operand=Operand.PREVIOUS, shift=before.shift + now.shift)
        for before, now in itertools.pairwise(chain)
    ]
    # A step that reads the chain's first byte anyway can lead it.
    lead = next((step for step in linear if (step.source, step.column) == (0, 0)), chain[0])
    return [lead, *products, *(step for step in linear if step is not lead)]


def _depthwise(
    operation: Operation, weights: NDArray[np.int8], recipe: Recipe, config: Config, single_sum: bool
) -> Recipe:
    window, pixels = operation.window, operation.sums(X)
    choices = [_tap_columns(window.kernel[X], window.dilation[X], window.stride[X], 1)]
    for taps in range(2, 1 if single_sum else config.taps + 1):
        columns = _tap_columns(window.kernel[X], window.dilation[X], window.stride[X], taps)
        if len(columns) * window.kernel[Y] * operation.itemsize <= MAX_DELAY:
            choices.append(columns)
    drain = -(-recipe.width // config.lanes)

    def cycles(columns: list[list[int]]) -> int:
        steps = len(columns) * window.kernel[Y] * operation.itemsize
        return pixels * max(steps, drain) + (len(columns[0]) - 1) * steps

    columns = min(choices, key=lambda columns: (cycles(columns), len(columns)))
    groups = -(-len(weights) // recipe.width)
    padded = np.zeros((groups * recipe.width, window.kernel[Y], window.kernel[X] + 1), np.int8)
    padded[: len(weights), :, :-1] = weights[..., 0]
    taps = len(columns[0])
    words = np.zeros((groups, window.kernel[Y] * len(columns), config.cols, config.rows), np.int8)
    picked = padded[:, :, np.array(columns)].reshape(groups, recipe.width, -1, taps)
    words[:, :, : recipe.width, : 2 * taps : 2] = picked.transpose(0, 2, 1, 3)

    offsets = [column[0] * window.dilation[X] * recipe.pitch for column in columns]
    step = offsets[1] - offsets[0] if len(offsets) > 1 else 0
    positions = [(y * window.dilation[Y], offset) for y in range(window.kernel[Y]) for offset in offsets]
    delay = len(positions) * operation.itemsize if taps > 1 else 0
    fields = {**recipe.fields, "step": step, "delay": delay, "warmup": taps - 1}
    return replace(recipe, fields=fields, segments=[_runs(positions, step)], words=words)


def _tap_columns(kernel: int, dilation: int, stride: int, taps: int) -> list[list[int]]:
    """For each step in a kernel row, the kernel column that each tap then holds, or -1 for none."""
    left = {column * dilation: column for column in range(kernel)}
    steps = []
    while left:
        last = max(left)
        steps.append([left.pop(last - tap * stride, -1) for tap in range(taps)])
    return steps[::-1]


class _Geometry(NamedTuple):
    """A dense window in the map memory. `elements` is what one step reads."""

    kernel: tuple[int, int]
    dilation: tuple[int, int]
    pitch: int
    itemsize: int
    elements: int


@functools.lru_cache(maxsize=256)
def _cover(
    geometry: _Geometry, depth: int, needed: bytes, step: int
) -> tuple[list[Segment], NDArray[np.int64]]:
    """The fewest steps that read every `needed` weight's input, and each element's weight index or -1."""
    kernel, itemsize, elements = geometry.kernel, geometry.itemsize, geometry.elements
    columns = (
        np.arange(kernel[X])[:, None] * geometry.dilation[X] * geometry.pitch + np.arange(depth) * itemsize
    )
    mask = np.frombuffer(needed, bool)
    indices = np.flatnonzero(mask)
    rows, offsets = indices // columns.size, columns.ravel()[indices % columns.size]
    keys = rows * (int(columns.max()) + elements * itemsize) + offsets
    following = np.searchsorted(keys, keys + elements * itemsize).tolist()
    starts, at = [], 0
    while at < len(keys):
        starts.append(at)
        at = following[at]
    owners = np.searchsorted(starts, np.arange(len(keys)), "right") - 1
    table = np.full((max(1, len(starts)), elements), -1)
    table[owners, (offsets - offsets[starts][owners]) // itemsize] = indices
    positions = list(
        zip((rows[starts] * geometry.dilation[Y]).tolist(), offsets[starts].tolist(), strict=True)
    )
    positions = positions or [(0, 0)]
    order = sorted(range(len(positions)), key=lambda i: (positions[i][0], positions[i][1] % step, i))
    return _runs([positions[index] for index in order], step), table[order]


def _dense(
    operation: Operation,
    weights: NDArray[np.int8],
    origins: NDArray[np.int64],
    recipe: Recipe,
    config: Config,
) -> Recipe:
    window, itemsize, width = operation.window, operation.itemsize, recipe.width
    geometry = _Geometry(
        window.kernel, window.dilation, recipe.pitch, itemsize, ops.step_elements(config, itemsize)
    )
    starts = range(0, len(weights), width)
    blocks = [ops.full_weights(weights[at : at + width], origins[at : at + width]) for at in starts]
    shifts = (np.minimum.reduceat(origins, starts) * itemsize).tolist()
    masks = [block.any(axis=0).tobytes() if operation.sparse else b"\1" * block[0].size for block in blocks]

    def covers(step: int) -> list[tuple[list[Segment], NDArray[np.int64]]]:
        return [
            _cover(geometry, block.shape[3], mask, step) for block, mask in zip(blocks, masks, strict=True)
        ]

    steps = [geometry.elements * itemsize, max(1, window.dilation[X] * recipe.pitch)][
        : min(2, window.kernel[X])
    ]
    options = {step: covers(step) for step in steps}
    step = min(options, key=lambda step: max(len(segments) for segments, _ in options[step]))
    lists, tables = zip(*options[step], strict=True)

    words = np.zeros((len(blocks), max(map(len, tables)), config.cols, config.rows), np.int8)
    for group, (block, table) in enumerate(zip(blocks, tables, strict=True)):
        picked = block.reshape(len(block), -1)[:, table] * (table >= 0)
        words[group, : len(table), : len(block), : geometry.elements] = picked.transpose(1, 0, 2)
    paired = config.rows // 2 * 2
    pairs = words[:, :, :width, 0:paired:2].astype(np.int16) * words[:, :, :width, 1:paired:2]
    excess = pairs.sum(axis=(1, 3), dtype=np.int64).ravel()[: len(weights)]

    group_step = shifts[1] - shifts[0] if len(shifts) > 1 else 0
    if all(own == lists[0] for own in lists) and shifts == [
        group * group_step for group in range(len(lists))
    ]:
        segments = [lists[0]]
    else:
        group_step, count = 0, max(map(len, lists))
        moved = (
            [s._replace(column=s.column + shift) for s in own]
            for own, shift in zip(lists, shifts, strict=True)
        )
        segments = [_lengthened(own, count, step) for own in moved]
    return Recipe(
        {**recipe.fields, "step": step, "group_step": group_step}, recipe.pitch, segments, words, excess
    )


def _lengthened(original: Iterable[Segment], count: int, step: int) -> list[Segment]:
    """The same steps in `count` segments. If they are too few, steps on a word of zeros are added."""
    segments = list(original)
    for index in range(len(segments)):
        while len(segments) < count and segments[index].steps > 1:
            segment = segments[index]
            last = segment.steps - 1
            segments[index] = segment._replace(steps=last)
            segments.append(Segment(segment.row, segment.column + last * step, 1, segment.weight + last))
    return segments + [Segment(0, 0, 1, len(segments))] * (count - len(segments))
