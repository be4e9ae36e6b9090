"""Saves passes over a map: copies become views, and look-ups go to the layers that wrote their input."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from litenpu.compiler.building.scales import INT8_VALUES, limits, unit_scale
from litenpu.compiler.layers import Buffer, CpuKernel, Layer
from litenpu.compiler.lowering.copies import then, without_copies


def fuse_layers(layers: Sequence[Layer | CpuKernel], outputs: Sequence[Buffer]) -> list[Layer | CpuKernel]:
    """Layers that give the same `outputs`. A buffer that is still written holds what it held before."""
    needed, live = set(outputs), []
    for layer in reversed(layers):
        if layer.writes in needed:
            live.append(layer)
            needed.update(layer.reads)
    left = without_copies(live[::-1], outputs)
    return _hoist_tables(left, Counter([*outputs, *(buffer for layer in left for buffer in layer.reads)]))


def _writers(layers: Sequence[Layer | CpuKernel]) -> defaultdict[Buffer, list[int]]:
    writers = defaultdict(list)
    for position, layer in enumerate(layers):
        writers[layer.writes].append(position)
    return writers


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
        if isinstance(producer, Layer) and producer.takes_table and producer.kind != "pool":
            new = Buffer(old.name, old.size)
            output, scale = replace(producer.output, buffer=new), then(producer.scale, table)
            layers[writers[old][0]] = replace(producer, output=output, scale=scale)
            window = replace(pool.window, pad_value=int(table[pool.window.pad_value]))
            layers[position] = replace(
                pool,
                inputs=(replace(pool.inputs[0], buffer=new),),
                window=window,
                scale=unit_scale(limits(1)),
            )
    return layers
