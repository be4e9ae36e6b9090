"""Turns copies into views: a slice is read where it stands, and a part is written where it is wanted.

Each byte is written once, and before any layer reads it. So it may be written earlier, or read later.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.building.scales import INT8_VALUES, limits
from litenpu.compiler.layers import Buffer, CpuKernel, Layer, Scale, View, X
from litenpu.compiler.layers.moves import moved
from litenpu.formats.commands import Rounding

NARROW_PIXEL = 16
"""A kernel row over pixels of fewer bytes fills the array's steps only if they touch."""

NEAR = 32
"""Most layers that may lie between a map with several readers and the copy that it is written through."""

Changes = dict[int, Layer]


def without_copies(
    layers: Sequence[Layer | CpuKernel], outputs: Collection[Buffer]
) -> list[Layer | CpuKernel]:
    """Tables go to their producers first, since the slices of a result would otherwise each take one."""
    copies = _Copies(layers, outputs)
    copies.write_through(shared=False)
    copies.read_through()
    copies.join()
    copies.write_through(shared=True)
    return list(copies.layers.values())


def then(scale: Scale, table: NDArray[np.int8]) -> Scale:
    return replace(scale, table=table if scale.table is None else table[scale.table])


class _Copies:
    """The layers by their first position, with those that write and read each buffer."""

    def __init__(self, layers: Sequence[Layer | CpuKernel], outputs: Collection[Buffer]) -> None:
        self.layers, self._outputs = dict(enumerate(layers)), set(outputs)
        self._writers, self._readers = defaultdict[Buffer, set[int]](set), defaultdict[Buffer, set[int]](set)
        for position in self.layers:
            self._enter(position)

    def write_through(self, shared: bool) -> None:
        """The writers of a copy's input write to its output. With `shared`, other readers follow them there.

        Going backwards joins chains of tables.
        """
        for position in reversed(list(self.layers)):
            copy = as_copy(self.layers[position])
            if not copy or not copy.inputs[0].is_whole or (source := copy.reads[0]) in self._outputs:
                continue
            writers, others = self._writers[source], self._readers[source] - {position}
            if not writers or (others and not (shared and self._may_share(min(writers), position, copy))):
                continue
            changes = {n: _writing_through(self.layers[n], copy) for n in writers}
            changes |= {n: _reading(self.layers[n], copy.inputs[0], copy.output) for n in others}
            if all(changes.values()):
                self._change({n: layer for n, layer in changes.items() if layer}, position)

    def read_through(self) -> None:
        """The readers of a copy's output read its input. If one cannot, the copy stays for all but copies."""
        for position in list(self.layers):
            copy = as_copy(self.layers[position])
            if not copy or not copy.output.is_whole or copy.writes in self._outputs:
                continue
            readers = self._readers[copy.writes]
            changes = {n: new for n in readers if (new := _reading_through(self.layers[n], copy))}
            if len(changes) == len(readers):
                self._change(changes, position)
            elif _table(copy) is None:
                self._change({n: layer for n, layer in changes.items() if as_copy(layer)})

    def join(self) -> None:
        """Copies of neighbouring channels to neighbouring places become one."""
        for position in list(self.layers):
            copy = as_copy(self.layers[position])
            if not copy or len(self._readers[copy.reads[0]]) > NEAR:
                continue
            for other in sorted(self._readers[copy.reads[0]] & self._writers[copy.writes]):
                earlier = as_copy(self.layers[other])
                if (
                    other < position
                    and earlier
                    and (both := _joined(earlier, copy) or _joined(copy, earlier))
                ):
                    self._change({position: both}, other)
                    copy = both

    def _may_share(self, writer: int, position: int, copy: Layer) -> bool:
        """A skip connection keeps a map of its own, so that the concatenation can be a ring of a cascade."""
        if _table(copy) is not None or copy.writes in self._outputs or position - writer > NEAR:
            return False
        between = (self.layers.get(n) for n in range(writer + 1, position))
        return not any(isinstance(layer, Layer) and layer.window.stride != (1, 1) for layer in between)

    def _enter(self, position: int) -> None:
        self._writers[self.layers[position].writes].add(position)
        for buffer in self.layers[position].reads:
            self._readers[buffer].add(position)

    def _leave(self, position: int) -> None:
        self._writers[self.layers[position].writes].discard(position)
        for buffer in self.layers[position].reads:
            self._readers[buffer].discard(position)

    def _change(self, changes: Changes, gone: int | None = None) -> None:
        """Nothing changes if a layer would write the buffer that it reads: its loads would race with it."""
        if any(layer.writes in layer.reads for layer in changes.values()):
            return
        for position, layer in changes.items():
            self._leave(position)
            self.layers[position] = layer
            self._enter(position)
        if gone is not None:
            self._leave(gone)
            del self.layers[gone]


def as_copy(layer: Layer | CpuKernel) -> Layer | None:
    """The layer, if it changes values by its table alone."""
    if isinstance(layer, CpuKernel) or layer.kind != "elementwise" or layer.coefficients != (1,):
        return None
    source, scale = layer.inputs[0], layer.scale
    plain = (
        source.size == layer.output.size
        and source.itemsize == layer.output.itemsize
        and (scale.rounding, scale.zero_point) == (Rounding.ONCE, 0)
        and (scale.low, scale.high) == limits(source.itemsize)
        and not scale.bias.any()
        and (scale.multiplier == 1 << scale.shift).all()
    )
    return layer if plain else None


def _table(copy: Layer) -> NDArray[np.int8] | None:
    table = copy.scale.table
    return None if table is None or (table == INT8_VALUES).all() else table


def _writing_through(writer: Layer | CpuKernel, copy: Layer) -> Layer | None:
    if isinstance(writer, CpuKernel) or not (output := moved(writer.output, copy.inputs[0], copy.output)):
        return None
    if (table := _table(copy)) is None:
        return replace(writer, output=output)
    if not _can_look_up(writer, table[np.argsort(INT8_VALUES)].tolist()):
        return None
    return replace(
        writer, name=f"{writer.name} + {copy.name}", output=output, scale=then(writer.scale, table)
    )


def _can_look_up(layer: Layer, ascending: list[int]) -> bool:
    """MAX and MIN look up before they pick, so their table has to keep the order."""
    return ascending == sorted(ascending) if layer.pick else layer.takes_table and not layer.divisor


def _reading_through(reader: Layer | CpuKernel, copy: Layer) -> Layer | None:
    layer, table = _reading(reader, copy.output, copy.inputs[0]), _table(copy)
    if layer is None or table is None:
        return layer
    if not as_copy(layer) or layer.itemsize != 1:
        return None
    scale = copy.scale if layer.scale.table is None else then(copy.scale, layer.scale.table)
    return replace(layer, name=f"{copy.name} + {layer.name}", scale=scale)


def _reading(reader: Layer | CpuKernel, old: View, new: View) -> Layer | None:
    """`reader` with the elements of `old` taken from `new`, if it is as fast there."""
    if isinstance(reader, CpuKernel):
        return None
    inputs = []
    for view in reader.inputs:
        place = moved(view, old, new) if view.buffer is old.buffer else view
        if place is None or not _suits(reader, view.tidy(), place.tidy()):
            return None
        inputs.append(place)
    return replace(reader, inputs=tuple(inputs))


def _suits(reader: Layer, view: View, place: View) -> bool:
    if (place.row_pitch, place.pixel_pitch) == (view.row_pitch, view.pixel_pitch) or as_copy(reader):
        return True
    if len(reader.streams) > 1 or place.row_pitch < place.row_bytes:  # The core walks all operands in step.
        return False
    runs_on = reader.weights is not None and reader.window.kernel[X] > 1
    return place.pixel_pitch == view.pixel_pitch or not (runs_on and view.pixel_bytes < NARROW_PIXEL)


def _joined(low: Layer, high: Layer) -> Layer | None:
    channels, total = low.output.channels, low.output.channels + high.output.channels
    pairs = (low.inputs[0], high.inputs[0]), (low.output, high.output)
    if any(one.slice_channels(channels, total) != other for one, other in pairs):
        return None
    if (
        _table(low) is not None
        or _table(high) is not None
        or max(len(low.scale.bias), len(high.scale.bias)) > 1
    ):
        return None
    source, output = (one.slice_channels(0, total).tidy() for one, _ in pairs)
    return replace(high, inputs=(source,), output=output)
