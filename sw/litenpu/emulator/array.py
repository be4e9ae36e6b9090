"""The window reader and the MAC array. Axes are (row, group, pixel, step, element) throughout."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from litenpu.formats.commands import IMMEDIATE_BITS, LONGEST_SEGMENT, NO_PRODUCTS, Compute, Operand, Segment
from litenpu.formats.config import Config

_BATCH_ELEMENTS = 1 << 20


class Steps(NamedTuple):
    """By (group, step): the fields of each step's `Segment`, and which step of it this is.

    Groups with fewer steps than the others are filled up with steps that are not `real`.
    """

    row: NDArray[np.int64]
    row_offset: NDArray[np.int64]
    column: NDArray[np.int64]
    weight: NDArray[np.int64]
    operand: NDArray[np.int64]
    shift: NDArray[np.int64]
    unsigned: NDArray[np.int64]
    fixed: NDArray[np.int64]
    nth: NDArray[np.int64]
    real: NDArray[np.int64]


class Walk:
    """The steps of one COMPUTE, from what `segments_of` gives."""

    def __init__(self, config: Config, command: Compute, segments: bytes) -> None:
        self.config, self.command = config, command
        self.steps = steps = _unroll(config, command, segments)
        stride = 2 if command.wide_input else 1
        count = command.group_width if command.depthwise else config.rows
        self.element_offsets = np.arange(count) * stride

        groups = command.groups if command.group_step or command.segment_step else 1
        own = np.arange(groups)[:, None] * command.group_step + steps.column + steps.nth * command.step
        moving = command.left + np.arange(command.pixels)[:, None] * command.pixel_step
        self.columns = own[:, None, :] + np.where(steps.fixed[:, None, :], 0, moving)
        columns = self.columns[..., None] + self.element_offsets
        self._outside = ((columns < 0) | (columns >= command.width)) & (steps.fixed == 0)[:, None, :, None]
        self._pad = np.where(steps.unsigned, command.pad_low, command.pad_high).astype(np.uint8)

        y = np.arange(command.rows)[:, None, None]
        self.rows = command.top + y * command.row_stride + steps.row
        self._above = ((self.rows < 0) | (self.rows >= command.height)) & (steps.fixed == 0)
        self._bases = np.where(
            steps.fixed, steps.row_offset, self._wrap(self._row_starts() + steps.row_offset)
        )
        self.words = command.weight + np.arange(command.groups)[:, None] * command.weight_step
        self.words = (self.words + steps.weight + steps.nth) % config.weight_words

    def _wrap(self, address: Any) -> Any:
        return address - self.command.ring_bytes * (address >= self.command.ring_end)

    def _row_starts(self) -> NDArray[np.int64]:
        starts = [self._wrap(self.command.source) % self.config.map_bytes]
        for _ in range(self.command.rows - 1):
            starts.append(self._wrap(starts[-1] + self.command.row_step) % self.config.map_bytes)
        return np.array(starts)[:, None, None]

    def row_batches(self) -> Iterator[slice]:
        """The rows of sums, as many at a time as is fast."""
        count = max(1, _BATCH_ELEMENTS // self._outside.size)
        return (slice(row, row + count) for row in range(0, self.command.rows, count))

    def addresses(self, rows: slice) -> NDArray[np.int64]:
        """The map address of each step."""
        return np.asarray((self._bases[rows, :, None, :] + self.columns) % self.config.map_bytes)

    def padding(self, rows: slice) -> NDArray[np.bool_]:
        """Which elements are padding."""
        return np.asarray(self._above[rows, :, None, :, None] | self._outside)

    def fetch(self, memory: bytearray, rows: slice, fill: Callable[[int], None] | None) -> NDArray[np.uint8]:
        """The bytes that the steps of `rows` read. `fill` changes `memory` before each row of sums."""
        addresses, highest, padding = _places(self, rows.start, rows.stop)
        span = int(self.element_offsets[-1]) + 1

        def read(starts: NDArray[np.int64]) -> NDArray[Any]:
            unwrapped = memory if highest + span <= len(memory) else memory + memory[:span]
            return np.ndarray(highest + 1, f"V{span}", unwrapped, strides=(1,))[starts]

        if fill is None:
            spans = read(addresses)
        else:
            spans = np.empty(addresses.shape, f"V{span}")
            for row, starts in enumerate(addresses):
                fill(rows.start + row)
                spans[row] = read(starts)
        elements = np.ascontiguousarray(spans)[..., None].view(np.uint8)[..., :: 1 + self.command.wide_input]
        if padding.any():
            np.copyto(elements, self._pad[:, None, :, None], where=padding)
        return elements

    def weights(self, memory: bytearray) -> NDArray[np.float64]:
        """Each step's weights as (group, step, column, row)."""
        return self._unpack(self._words_in(memory))

    def _words_in(self, memory: bytearray) -> bytes:
        return bytes(np.frombuffer(memory, f"V{self.config.macs}")[self.words].tobytes())

    def _unpack(self, data: bytes) -> NDArray[np.float64]:
        config, steps = self.config, self.steps
        words = np.frombuffer(data, np.int8).reshape(*self.words.shape, config.cols, config.rows)
        weights = words[:, :, : self.command.group_width].astype(np.float64)
        if self.command.depthwise:
            weights = weights[..., : 2 * config.taps : 2]
            if steps.operand.any():
                immediate = steps.weight << 64 - IMMEDIATE_BITS >> 64 - IMMEDIATE_BITS
                weights *= (steps.operand == Operand.WEIGHTS)[..., None, None]
                weights[..., 0] += np.where(steps.operand == Operand.IMMEDIATE, immediate, 0)[..., None]
        return weights

    def sums(self, batches: list[NDArray[np.uint8]], weight_memory: bytearray) -> NDArray[np.int64]:
        """The finished sums as (row, group, pixel, column), without those of the warm-up."""
        command, steps = self.command, self.steps
        multiply = _multiplier(self, self._words_in(weight_memory))
        pieces = []
        for batch in batches:
            elements = batch.view(np.int8).astype(np.float64)
            if steps.unsigned.any():
                elements = np.where(steps.unsigned[:, None, :, None], batch, elements)
            pieces.append(multiply(elements).astype(np.int64))
        sums = np.concatenate(pieces)[:, :, command.warmup :]
        return sums.reshape(command.rows, command.groups, -1, command.group_width) if command.each else sums

    def multiplier(self, words: bytes) -> Callable[[Any], Any]:
        """What turns elements into sums, with these weight words."""
        adds = self.steps.real * (self.steps.shift != NO_PRODUCTS)
        weights, gains = self._unpack(words), (adds * 256.0**self.steps.shift)[..., None]
        if self.command.depthwise:
            return lambda elements: self._depthwise(elements, weights, gains)
        paired = self.config.rows // 2 * 2
        pairs = np.einsum("gscr,gscr->gsc", weights[..., 0:paired:2], weights[..., 1:paired:2]) * gains
        weights = weights * gains[..., None]
        if self.command.each:
            return lambda elements: np.einsum("ygxsr,gscr->ygxsc", elements, weights) + pairs[:, None]
        matrix = weights.transpose(0, 1, 3, 2).reshape(len(weights), -1, self.command.group_width)
        term = pairs.sum(axis=1)[:, None]
        return lambda elements: elements.reshape(*elements.shape[:3], -1) @ matrix + term

    def _depthwise(self, elements: Any, weights: Any, gains: Any) -> Any:
        formula = "ygxsc,gsc->ygxsc" if self.command.each else "ygxsc,gsc->ygxc"
        total = np.einsum(formula, elements, weights[..., 0] * gains)
        for tap in range(1, self.config.taps):
            if weights[..., tap].any():
                earlier = _delayed(elements, tap * self.command.delay)
                total += np.einsum(formula, earlier, weights[..., tap] * gains)
        previous = self.steps.operand == Operand.PREVIOUS
        if previous.any():
            total += np.einsum(formula, elements * _delayed(elements, 1), previous[..., None] * gains)
        return total


# A small model's commands come again with every inference.
_multiplier = functools.lru_cache(maxsize=16)(Walk.multiplier)


@functools.lru_cache(maxsize=16)
def _places(walk: Walk, first: int, end: int) -> tuple[NDArray[np.int64], int, NDArray[np.bool_]]:
    addresses = walk.addresses(slice(first, end))
    return addresses, int(addresses.max()), walk.padding(slice(first, end))


def _delayed(elements: NDArray[np.float64], steps: int) -> NDArray[np.float64]:
    """What each step's predecessor by `steps` read. Those before a row's first sum are undefined."""
    return np.roll(elements.reshape(-1, elements.shape[-1]), steps, axis=0).reshape(elements.shape)


def segments_of(command: Compute, memory: bytearray) -> bytes:
    """The entries that a COMPUTE reads: one list, or one for each group. Addresses wrap."""
    entries = np.frombuffer(memory, f"V{Segment.SIZE}")
    firsts = command.segment + np.arange(command.groups if command.segment_step else 1) * command.segment_step
    return bytes(entries[(firsts[:, None] + np.arange(command.segments)) % len(entries)].tobytes())


def _unroll(config: Config, command: Compute, data: bytes) -> Steps:
    layout = Segment.layout(config)
    fields = [list(vars(layout.unpack(data, at)).values()) for at in range(0, len(data), Segment.SIZE)]
    names = [field.name for field in layout.fields]
    lists = []
    for own in np.reshape(fields, (-1, command.segments, len(names))):
        counts = (own[:, names.index("count")] - 1) % (LONGEST_SEGMENT + 1) + 1
        index = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        lists.append(np.column_stack([np.repeat(own, counts, axis=0), index, np.ones_like(index)]))
    table = np.zeros((len(lists), max(map(len, lists)), len(names) + 2), np.int64)
    for group, steps in enumerate(lists):
        table[group, : len(steps)] = steps
    columns = dict(zip([*names, "nth", "real"], np.moveaxis(table, 2, 0), strict=True))
    return Steps(*(columns[name] for name in Steps._fields))
