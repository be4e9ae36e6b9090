"""Chooses the array's steps for one sum of a layer."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.emission.packing import plane_count, planes_of
from litenpu.compiler.layers import Function, Layer, X, Y
from litenpu.compiler.layers.layer import Weights
from litenpu.compiler.plan import Run, Steps
from litenpu.formats.commands import IMMEDIATE_BITS, LONGEST_SEGMENT, Operand
from litenpu.formats.config import MAX_DELAY, Config

DIGITS = range(-(1 << IMMEDIATE_BITS - 1), 1 << IMMEDIATE_BITS - 1)
"""What an IMMEDIATE operand can be."""

SPARSE_SHARE = 0.15
"""Where more of the inputs meet weights of over 8 bits, too few of the further steps could be left out."""

_Cover = tuple[list[Run], NDArray[np.int64]]
"""The runs of one group, and its `Steps.picks`."""


class Mode(Enum):
    NATURAL = auto()
    """Depthwise steps for a depthwise layer, and dense ones for any other."""
    DENSE = auto()
    SPARSE = auto()
    """Dense, without the steps whose weights are all zero."""


def step_elements(config: Config, itemsize: int, depthwise: bool = False) -> int:
    """Input elements that the array takes in one step."""
    return min(config.cols if depthwise else config.rows, config.fetch_bytes // itemsize)


def group_width(layer: Layer, mode: Mode, config: Config) -> int:
    if layer.function:
        return layer.output.channels
    depthwise = layer.depthwise and mode is Mode.NATURAL
    return min(
        step_elements(config, layer.itemsize, True) if depthwise else config.cols, layer.output.channels
    )


def choose_steps(layer: Layer, mode: Mode, pitch: int, config: Config) -> Steps:
    """For input pixels `pitch` bytes apart."""
    width = group_width(layer, mode, config)
    if layer.function:
        return _along_lines(layer, layer.function, pitch)
    if layer.weights is None:
        return _without_weights(layer, width, pitch)
    if layer.depthwise and mode is Mode.NATURAL:
        return _depthwise(layer, width, pitch, config)
    if lower := _lower_half(layer):
        steps, depth = _dense(lower, width, pitch, config, mode is Mode.SPARSE), lower.inputs[0].channels
        again = (tuple(run._replace(column=run.column + depth, shift=1) for run in own) for own in steps.runs)
        return replace(steps, runs=tuple(low + high for low, high in zip(steps.runs, again, strict=True)))
    return _dense(layer, width, pitch, config, mode is Mode.SPARSE)


def _lower_half(layer: Layer) -> Layer | None:
    """The layer on half of its input, if the other half's weights are these times 256, in the same words."""
    weights, (depth, odd) = layer.weights, divmod(layer.inputs[0].channels, 2)
    if weights is None or weights.dtype == np.int8 or weights.shape[1:] != (1, 1, 2 * depth):
        return None
    lower = weights[..., :depth].astype(np.int8)
    both = np.concatenate([lower, 256 * lower.astype(np.int16)], axis=3)
    if odd or layer.itemsize > 1 or not np.array_equal(weights, both):
        return None
    return replace(layer, inputs=(layer.inputs[0].slice_channels(0, depth),), weights=lower)


def _bytes(runs: Iterable[Run], itemsize: int) -> tuple[Run, ...]:
    """Each run for each byte of its elements, lowest first."""
    if itemsize == 1:
        return tuple(runs)
    pairs = ((r._replace(unsigned=True), r._replace(column=r.column + 1, shift=r.shift + 1)) for r in runs)
    return tuple(itertools.chain(*pairs))


def _runs(positions: Sequence[tuple[int, int]], step: int) -> list[Run]:
    """Join steps at (row, byte in the row) that are `step` bytes apart."""
    runs: list[Run] = []
    start = 0
    for index, (row, column) in enumerate(positions):
        follows = index + 1 < len(positions) and positions[index + 1] == (row, column + step)
        if not follows or index + 1 - start == LONGEST_SEGMENT:
            runs.append(Run(*positions[start], index + 1 - start, start))
            start = index + 1
    return runs


def _stacked(planes: Sequence[_Cover], size: int) -> _Cover:
    """The steps for one plane of weights after another's. A channel has `size` weights."""
    runs, picks = list(planes[0][0]), planes[0][1]
    for index, (own, picked) in enumerate(planes[1:], 1):
        if picked.max() >= 0:
            runs += (run._replace(weight=len(picks) + run.weight, shift=1) for run in own)
            picks = np.concatenate([picks, np.where(picked < 0, -1, picked + index * size)])
    return runs, picks


def _digits(value: int, shift: int = 0) -> list[tuple[int, int]]:
    """The fewest (digit, bytes of shift) that add up to `value`."""
    if value in DIGITS:
        return [(value, shift)] if value else []
    low = value % 256
    choices = [_digits(digit, shift) + _digits(value - digit >> 8, shift + 1) for digit in (low, low - 256)]
    return min(choices, key=lambda digits: (digits[-1][1], len(digits)))


def _along_lines(layer: Layer, function: Function, pitch: int) -> Steps:
    """The runs of one instruction after another. Each has as many as a line needs."""
    itemsize, depth = layer.itemsize, layer.inputs[0].channels
    runs = tuple(
        Run(0, 0, 1, 0, Operand.IMMEDIATE)
        if source is None
        else Run(0, at * itemsize, min(LONGEST_SEGMENT, depth - at), 1, Operand.IMMEDIATE, source=source)
        for *_, source in function.operations
        for at in range(0, depth, LONGEST_SEGMENT)
    )
    return Steps(layer.output.channels, pitch, True, (runs,), step=itemsize)


def _without_weights(layer: Layer, width: int, pitch: int) -> Steps:
    window, itemsize = layer.window, layer.itemsize
    step = window.dilation[X] * pitch if window.kernel[X] > 1 else 0
    blanks = [
        Run(
            y * window.dilation[Y], x * step, min(LONGEST_SEGMENT, window.kernel[X] - x), 0, Operand.IMMEDIATE
        )
        for y in range(window.kernel[Y])
        for x in range(0, window.kernel[X], LONGEST_SEGMENT)
    ]
    terms = (
        blank._replace(weight=digit % len(DIGITS), shift=shift, source=source)
        for source, coefficient in enumerate(layer.coefficients[: len(layer.inputs)])
        for digit, shift in _digits(coefficient)
        for blank in blanks
    )
    runs = _bytes(terms, itemsize)
    if layer.product:
        runs = _with_product(runs, blanks[0], itemsize)
    if layer.scale.threshold is not None:  # The element itself goes into the sum's lowest byte.
        runs = (
            *(run._replace(shift=run.shift + 1) for run in runs),
            blanks[0]._replace(weight=1, unsigned=True),
        )
    return Steps(width, pitch, True, (runs or (blanks[0],),), step=step, group_step=width * itemsize)


def _with_product(linear: Sequence[Run], blank: Run, itemsize: int) -> tuple[Run, ...]:
    """Add a chain of steps in which each byte of input 0 stands next to each byte of input 1."""
    first, second = (_bytes([blank._replace(source=source)], itemsize) for source in (0, 1))
    chain = [first[0], second[0]] if itemsize == 1 else [first[0], second[0], first[1], second[1], first[0]]
    products = [
        now._replace(operand=Operand.PREVIOUS, shift=before.shift + now.shift)
        for before, now in itertools.pairwise(chain)
    ]
    # A step that reads the chain's first byte anyway can lead it.
    lead = next((run for run in linear if (run.source, run.column) == (0, 0)), chain[0])
    return (lead, *products, *(run for run in linear if run is not lead))


def _depthwise(layer: Layer, width: int, pitch: int, config: Config) -> Steps:
    """A column's window registers hold its last pixels, so a step can apply several taps of a row."""
    window, itemsize, drain = layer.window, layer.itemsize, -(-width // config.lanes)
    planes = plane_count(layer)

    def length(columns: list[list[int]]) -> int:
        return len(columns) * window.kernel[Y] * itemsize * planes

    def cycles(columns: list[list[int]]) -> int:
        return layer.sums(X) * max(length(columns), drain) + (len(columns[0]) - 1) * length(columns)

    plain, *others = (_tap_columns(layer, taps) for taps in range(1, config.taps + 1))
    choices = [plain, *(columns for columns in others if length(columns) <= MAX_DELAY)]
    columns = min(choices, key=lambda columns: (cycles(columns), len(columns)))
    taps = len(columns[0])
    picks = np.full((window.kernel[Y], len(columns), 2 * taps - 1), -1)
    starts = np.arange(window.kernel[Y])[:, None, None] * window.kernel[X]
    picks[..., ::2] = np.where(np.array(columns) < 0, -1, starts + columns)

    offsets = [column[0] * window.dilation[X] * pitch for column in columns]
    step = offsets[1] - offsets[0] if len(offsets) > 1 else 0
    positions = [(y * window.dilation[Y], offset) for y in range(window.kernel[Y]) for offset in offsets]
    plane = _runs(positions, step), picks.reshape(len(positions), -1)
    runs, picked = _stacked([plane] * planes, window.kernel[Y] * window.kernel[X])
    every, delay = [picked] * -(-layer.output.channels // width), length(columns) if taps > 1 else 0
    return Steps(
        width, pitch, True, (_bytes(runs, itemsize),), every, step, width * itemsize, delay, taps - 1
    )


def _tap_columns(layer: Layer, taps: int) -> list[list[int]]:
    """For each step in a kernel row, the kernel column that each tap then holds, or -1 for none."""
    window, steps = layer.window, []
    left = {column * window.dilation[X]: column for column in range(window.kernel[X])}
    while left:
        last = max(left)
        steps.append([left.pop(last - tap * window.stride[X], -1) for tap in range(taps)])
    return steps[::-1]


class _Geometry(NamedTuple):
    """A dense window in the map memory. `elements` is what one step reads."""

    kernel: tuple[int, int]
    dilation: tuple[int, int]
    pitch: int
    itemsize: int
    elements: int


@functools.lru_cache(maxsize=256)
def _cover(geometry: _Geometry, needed: bytes, step: int) -> _Cover:
    """The fewest steps that read every `needed` weight's input, and each element's weight index or -1."""
    kernel, dilation, pitch, itemsize, elements = geometry
    depth = len(needed) // (kernel[Y] * kernel[X])
    columns = np.arange(kernel[X])[:, None] * dilation[X] * pitch + np.arange(depth) * itemsize
    indices = np.flatnonzero(np.frombuffer(needed, bool))
    rows, offsets = indices // columns.size, columns.ravel()[indices % columns.size]
    keys = rows * (int(columns.max()) + elements * itemsize) + offsets
    following = np.searchsorted(keys, keys + elements * itemsize).tolist()
    starts, at = [], 0
    while at < len(keys):
        starts.append(at)
        at = following[at]
    owners = np.searchsorted(starts, np.arange(len(keys)), "right") - 1
    picks = np.full((max(1, len(starts)), elements), -1)
    picks[owners, (offsets - offsets[starts][owners]) // itemsize] = indices
    places = list(zip((rows[starts] * dilation[Y]).tolist(), offsets[starts].tolist(), strict=True)) or [
        (0, 0)
    ]
    order = sorted(range(len(places)), key=lambda i: (places[i][0], places[i][1] % step, i))
    return _runs([places[index] for index in order], step), picks[order]


def _needed(weights: Weights, sparse: bool) -> list[bytes]:
    """For each plane of a group's weights, a flag for each input that its steps must read."""
    (first, *rest), every = planes_of(weights), b"\1" * weights[0].size
    upper = (plane.any(axis=0) for plane in rest)
    lowest = first.any(axis=0).tobytes() if sparse else every
    return [lowest, *(used.tobytes() if sparse or used.mean() < SPARSE_SHARE else every for used in upper)]


def _dense(layer: Layer, width: int, pitch: int, config: Config, sparse: bool) -> Steps:
    assert layer.origins is not None
    window, itemsize, firsts = layer.window, layer.itemsize, range(0, layer.output.channels, width)
    geometry = _Geometry(window.kernel, window.dilation, pitch, itemsize, step_elements(config, itemsize))
    blocks = (layer.full_weights(first, first + width) for first in firsts)
    masks = [_needed(block, sparse) for block in blocks]
    distances = [geometry.elements * itemsize, max(1, window.dilation[X] * pitch)][: window.kernel[X]]
    options = {
        step: [_stacked([_cover(geometry, mask, step) for mask in own], len(own[0])) for own in masks]
        for step in distances
    }
    step = min(options, key=lambda step: max(len(runs) for runs, _ in options[step]))
    lists, picks = zip(*options[step], strict=True)

    shifts = (np.minimum.reduceat(layer.origins, firsts) * itemsize).tolist()
    group_step = shifts[1] - shifts[0] if len(shifts) > 1 else 0
    evenly = shifts == [group * group_step for group in range(len(lists))]
    if evenly and all(own == lists[0] for own in lists):
        return Steps(width, pitch, False, (_bytes(lists[0], itemsize),), picks, step, group_step)
    count = max(map(len, lists))
    moved = ([r._replace(column=r.column + by) for r in own] for own, by in zip(lists, shifts, strict=True))
    runs = tuple(_bytes(_lengthened(own, count, step), itemsize) for own in moved)
    return Steps(width, pitch, False, runs, picks, step)


def _lengthened(runs: list[Run], count: int, step: int) -> list[Run]:
    """The same steps in `count` runs. If they are too few, steps on a word of zeros are added."""
    for index in range(len(runs)):
        while len(runs) < count and (run := runs[index]).steps > 1:
            last = run.steps - 1
            runs[index] = run._replace(steps=last)
            runs.append(run._replace(column=run.column + last * step, steps=1, weight=run.weight + last))
    return runs + [Run(0, 0, 1, len(runs))] * (count - len(runs))
