"""Saves passes over a map: copies and table look-ups are left to the layers that wrote their input."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.building.scales import INT8_VALUES, limits, unit_scale
from litenpu.compiler.layers import Buffer, CpuKernel, Layer, Scale, View
from litenpu.formats.commands import Rounding


def fuse_layers(layers: Sequence[Layer | CpuKernel], outputs: Sequence[Buffer]) -> list[Layer | CpuKernel]:
    """Layers that give the same `outputs`. A buffer that is still written holds what it held before."""
    needed, live = set(outputs), []
    for layer in reversed(layers):
        if layer.writes in needed:
            live.append(layer)
            needed.update(layer.reads)
    reads = Counter([*outputs, *(buffer for layer in live for buffer in layer.reads)])
    return _hoist_tables(_absorb_copies(live[::-1], reads), reads)


def _writers(layers: Sequence[Layer | CpuKernel]) -> defaultdict[Buffer, list[int]]:
    writers = defaultdict(list)
    for position, layer in enumerate(layers):
        writers[layer.writes].append(position)
    return writers


def _absorb_copies(layers: Sequence[Layer | CpuKernel], reads: Counter[Buffer]) -> list[Layer | CpuKernel]:
    """Each byte is written once, so writing it earlier is safe. Going backwards joins chains of tables."""
    writers = _writers(layers)
    current = dict(enumerate(layers))
    for position in reversed(range(len(layers))):
        copy = current[position]
        if isinstance(copy, CpuKernel) or not _is_copy(copy) or reads[copy.inputs[0].buffer] > 1:
            continue
        changed = {n: _absorb(current[n], copy) for n in writers[copy.inputs[0].buffer]}
        if changed and all(changed.values()):
            current.update({n: layer for n, layer in changed.items() if layer})
            writers[copy.output.buffer].remove(position)
            writers[copy.output.buffer] += changed
            del current[position]
    return list(current.values())


def _hoist_tables(layers: list[Layer | CpuKernel], reads: Counter[Buffer]) -> list[Layer | CpuKernel]:
    """Move the clamp and the table of a max or min pool into its producer, so that it can run on the fly."""
    writers = _writers(layers)
    for position, pool in enumerate(layers):
        if isinstance(pool, CpuKernel) or not pool.pick or pool.itemsize != 1:
            continue
        table = INT8_VALUES.clip(pool.scale.low, pool.scale.high).astype(np.int8)
        table = table if pool.scale.table is None else pool.scale.table[table]
        old = pool.inputs[0].buffer
        if (table == INT8_VALUES).all() or reads[old] > 1 or len(writers[old]) != 1:
            continue
        producer = layers[writers[old][0]]
        if isinstance(producer, Layer) and producer.kind != "pool":
            new = Buffer(old.name, old.size)
            output, scale = replace(producer.output, buffer=new), _then(producer.scale, table)
            layers[writers[old][0]] = replace(producer, output=output, scale=scale)
            window = replace(pool.window, pad_value=int(table[pool.window.pad_value]))
            layers[position] = replace(
                pool,
                inputs=(replace(pool.inputs[0], buffer=new),),
                window=window,
                scale=unit_scale(limits(1)),
            )
    return layers


def _then(scale: Scale, table: NDArray[np.int8]) -> Scale:
    return replace(scale, table=table if scale.table is None else table[scale.table])


def _is_copy(layer: Layer) -> bool:
    """Whether it reads a whole buffer in order, and changes values by its table alone."""
    if layer.kind != "elementwise" or layer.coefficients != (1,):
        return False
    source, scale = layer.inputs[0], layer.scale
    return (
        _is_dense(source)
        and source.extent == source.buffer.size
        and source.size == layer.output.size
        and source.itemsize == layer.output.itemsize
        and (scale.rounding, scale.zero_point) == (Rounding.ONCE, 0)
        and (scale.low, scale.high) == limits(source.itemsize)
        and not scale.bias.any()
        and bool((scale.multiplier == 1 << scale.shift).all())
    )


def _is_linear(view: View) -> bool:
    return view.height == 1 or view.row_pitch == view.width * view.pixel_pitch


def _is_dense(view: View) -> bool:
    return _is_linear(view) and view.pixel_pitch == view.pixel_bytes


def _absorb(writer: Layer | CpuKernel, copy: Layer) -> Layer | None:
    if isinstance(writer, CpuKernel):
        return None
    output = _redirect(writer.output, copy.inputs[0], copy.output)
    table = copy.scale.table
    if output is None:
        return None
    if table is None or (table == INT8_VALUES).all():
        return replace(writer, output=output)
    if not _can_look_up(writer, table[np.argsort(INT8_VALUES)].tolist()):
        return None
    name = f"{writer.name} + {copy.name}"
    return replace(writer, name=name, output=output, scale=_then(writer.scale, table))


def _can_look_up(layer: Layer, ascending: list[int]) -> bool:
    """MAX and MIN look up before they pick, so their table has to keep the order."""
    return ascending == sorted(ascending) if layer.pick else not layer.divisor


def _redirect(view: View, source: View, destination: View) -> View | None:
    """Where the elements of `view` land when `source` is copied, if that is a view too."""
    if view == source:
        return destination
    if _is_dense(destination):
        return replace(view, buffer=destination.buffer, offset=destination.offset + view.offset)
    pixel, within = divmod(view.offset, source.pixel_pitch)
    whole_pixels = view.row_pitch % source.pixel_pitch == view.pixel_pitch % source.pixel_pitch == 0
    if not _is_linear(destination) or not whole_pixels or within + view.pixel_bytes > source.pixel_pitch:
        return None
    return replace(
        view,
        buffer=destination.buffer,
        row_pitch=view.row_pitch // source.pixel_pitch * destination.pixel_pitch,
        pixel_pitch=view.pixel_pitch // source.pixel_pitch * destination.pixel_pitch,
        offset=destination.offset + pixel * destination.pixel_pitch + within,
    )
