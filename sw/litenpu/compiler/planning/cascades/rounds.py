"""Which rows each layer of a cascade makes in each round, and how many rows the maps between them hold."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.layers import Buffer, Layer, View, Y
from litenpu.compiler.layers.resize import Resize
from litenpu.compiler.plan import Unfit

BANDS = np.array([0.5, 1, 2, 3, 4, 5, 6, 8, 10, 14, 20, 32])
"""With half a row, the layers before a stride make one row at a time."""

MOST_ROUNDS = 256
"""A taller map has taller bands."""

LONGEST_LEAD = 32
"""Most rounds before the last layer's first, in which the rings fill."""

Counts = NDArray[np.int64]
Rows = NDArray[np.float64] | Counts


class _Use(NamedTuple):
    """Row i of a member's view is row `first + i * step` of the buffer."""

    member: int
    view: View
    first: int
    step: int


class Rounds:
    """A band is what the last layer computes in one round. The others compute just what their readers need.

    It works out all of `bands` at once, so each array has those as its first axis. `rings` are the buffers
    that never exist whole.
    """

    def __init__(self, layers: Sequence[Layer], rings: Collection[Buffer]) -> None:
        self.layers, self._rings, self.pitches = layers, rings, _row_pitches(layers)
        self._writers, self._readers = (
            defaultdict[Buffer, list[_Use]](list),
            defaultdict[Buffer, list[_Use]](list),
        )
        for member, layer in enumerate(layers):
            for uses, view in ((self._writers, layer.output), *((self._readers, v) for v in layer.inputs)):
                if pitch := self.pitches.get(view.buffer):
                    step = view.row_pitch // pitch if view.height > 1 else 1
                    uses[view.buffer].append(_Use(member, view, view.offset // pitch, step))
        strides = any(layer.window.stride[Y] * layer.pool.size[Y] > 1 for layer in layers)
        self.bands = BANDS[0 if strides else 1 :] * -(-layers[-1].output.height // MOST_ROUNDS)
        self._done = self._follow()
        rows = np.diff(self._done)
        self.tallest: Counts = rows.max(axis=2).T
        self.counts: Counts = np.count_nonzero(rows, axis=2).T
        """With `tallest`, the number of each member's turns and their most rows."""
        self.slots = {buffer: self._slots(buffer) for buffer in rings}

    def turns(self, band: int, slots: dict[Buffer, int]) -> Iterator[tuple[int, range]]:
        """Each turn's member and rows for `bands[band]`. A turn also ends with one of its `ends`."""
        done = self._done[:, band].T.tolist()
        ends = [self.ends(member) for member in range(len(self.layers))]
        for before, after in itertools.pairwise(done):
            for member, (start, stop) in enumerate(zip(before, after, strict=True)):
                for row in range(start + 1, stop):
                    if any((u.first + row * u.step) % slots[u.view.buffer] < u.step for u in ends[member]):
                        yield member, range(start, row)
                        start = row
                if start < stop:
                    yield member, range(start, stop)

    def ends(self, member: int) -> list[_Use]:
        """The rings that a member cannot follow round their end: all but the sole input of a sum."""
        layer = self.layers[member]
        several = layer.reads if len(layer.inputs) > 1 or layer.function else []
        uses = *self._writers[layer.writes], *(use for buffer in several for use in self._readers[buffer])
        return [u for u in uses if u.member == member and u.view.buffer in self._rings and u.view.height > 1]

    def _follow(self) -> Counts:
        """The rows that are finished, by member, band and round.

        The last layer's rows count from below zero, so that the first rounds need no more room than the rest.
        """
        layers, height = self.layers, self.layers[-1].output.height
        lead = min(LONGEST_LEAD, sum(layer.span(Y) - 1 for layer in layers))
        made = self.bands[:, None] * np.arange(-lead // self.bands[0], height / self.bands[0] + 2)
        wanted = np.empty((len(layers), *made.shape))
        for member in reversed(range(len(layers))):
            layer = layers[member]
            readers = [use for use in self._readers[layer.writes] if use.member > member]
            if readers:
                own = next(use for use in self._writers[layer.writes] if use.member == member)
                last = np.maximum.reduce([self._rows(use, wanted[use.member] - 1, True) for use in readers])
                wanted[member] = (last - own.first) / own.step + 1
            else:
                wanted[member] = made * layer.output.height / height
        heights = np.array([layer.output.height for layer in layers])[:, None]
        done: Counts = np.minimum(np.maximum(wanted, 0), heights[..., None]).astype(np.int64)
        done[..., 0], done[..., -1] = 0, heights
        return done

    def _rows(self, use: _Use, results: Rows, last: bool) -> Rows:
        """The first or the last row of the buffer that each of a reader's `results` needs."""
        layer = self.layers[use.member]
        if use.view.height == 1:
            return np.full_like(results, use.first)
        if isinstance(layer, Resize):
            taps, whole = layer.axes[Y], np.floor(results).astype(np.int64)
            inside = whole.clip(0, layer.output.height - 1)
            beyond = (whole - inside) * use.view.height // layer.output.height
            needed: Rows = taps.last[inside] + beyond if last else taps.first[inside]
            return use.first + use.step * needed
        image, results = np.divmod(results, layer.image_rows) if layer.images > 1 else (0, results)
        rows = results * (layer.pool.size[Y] * layer.window.stride[Y]) - layer.window.padding[Y]
        rows = rows + layer.reach(Y, 1) - 1 if last else np.maximum(rows, 0)
        if layer.images > 1:
            height = use.view.height // layer.images
            rows = image * height + rows.clip(0, height - 1)
        return use.first + use.step * rows

    def _slots(self, buffer: Buffer) -> Counts:
        """The most rows from the first that is yet to be read or written, to the last that is written."""
        total = -(-buffer.size // self.pitches[buffer])
        lows, highs = [], []
        for use in self._writers[buffer]:
            before, after = self._done[use.member, :, :-1], self._done[use.member, :, 1:]
            lows.append(np.where(before < after, use.first + before * use.step, total))
            highs.append(np.where(after, use.first + (after - 1) * use.step + 1, 0))
        for use in self._readers[buffer]:
            before = self._done[use.member, :, :-1]
            unfinished = before < self.layers[use.member].output.height
            lows.append(np.where(unfinished, self._rows(use, before, False), total))
        most: Counts = (np.maximum.reduce(highs) - np.minimum.reduce(lows)).max(axis=1)
        return most


def _row_pitches(layers: Sequence[Layer]) -> dict[Buffer, int]:
    """The bytes in a row of each buffer that the layers both write and read."""
    views = defaultdict(list)
    for layer in layers:
        for view in (*layer.inputs, layer.output):
            views[view.buffer].append(view)
    pitches, read = {}, {buffer for layer in layers for buffer in layer.reads}
    for buffer in (layer.writes for layer in layers if layer.writes in read):
        tall = [view.row_pitch for view in views[buffer] if view.height > 1]
        pitch = pitches[buffer] = min(tall, default=buffer.size)
        if any(each % pitch for each in tall) or any(
            v.offset % pitch + v.row_bytes > pitch for v in views[buffer]
        ):
            raise Unfit("a map is not read in the rows that it is written in")
    return pitches
