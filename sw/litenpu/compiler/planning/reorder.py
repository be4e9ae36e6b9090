"""Reorders a sparse layer's output channels, so that those which read the same inputs share a group.

The array then skips more steps. The layers that follow take the new order into their weights.
"""

import functools
import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.layers import Buffer, CpuKernel, Layer

MOST_CHANNELS = 256
"""The search is quadratic, so wider layers keep their order."""

Order = NDArray[np.int64]


def reorder(layers: list[Layer | CpuKernel], outputs: Collection[Buffer], columns: int) -> None:
    """Changes `layers`. `outputs` are the buffers whose order the user sees."""
    readers: dict[Buffer, list[int]] = defaultdict(list)
    writers = Counter(layer.writes for layer in layers)
    for index, layer in enumerate(layers):
        for buffer in layer.reads:
            readers[buffer].append(index)

    def permute(index: int, layer: Layer, order: Order) -> dict[int, Layer]:
        """The changes that give a layer's outputs in `order`, or none if some reader cannot follow."""
        changes, pending = {}, [(index, layer, order)]
        while pending:
            index, layer, order = pending.pop()
            if not layer.output.is_whole or layer.writes in outputs or writers[layer.writes] > 1:
                return {}
            weights = None if layer.weights is None else layer.weights[order]
            changes[index] = replace(layer, weights=weights, scale=layer.scale.pick(order))
            for reader in readers[layer.writes]:
                following = layers[reader]
                if isinstance(following, CpuKernel):
                    return {}
                if (seen := _as_seen_by(following, order, layer.output.itemsize)) is None:
                    return {}
                if following.depthwise:
                    pending.append((reader, following, seen))
                elif following.weights is not None and following.weights.shape[3] == len(seen):
                    changes[reader] = replace(following, weights=following.weights[..., seen])
                else:
                    return {}
        return changes

    for index, layer in enumerate(layers):
        if isinstance(layer, Layer) and (order := _better_order(layer, columns)) is not None:
            for changed, new in permute(index, layer, order).items():
                layers[changed] = new


def _as_seen_by(reader: Layer, order: Order, itemsize: int) -> Order | None:
    """The order of a reader's input channels, if it takes whole pixels."""
    view, pixel = reader.inputs[0].tidy(), len(order) * itemsize
    sizes = (view.offset, view.row_pitch, view.pixel_pitch, view.pixel_bytes)
    if len(reader.inputs) > 1 or view.itemsize != itemsize or any(size % pixel for size in sizes):
        return None
    return (np.arange(0, view.channels, len(order))[:, None] + order).ravel()


def _better_order(layer: Layer, columns: int) -> Order | None:
    weights, origins = layer.weights, layer.origins
    if weights is None or origins is None or origins.any() or not columns < len(weights) <= MOST_CHANNELS:
        return None
    connected = weights.any(axis=(1, 2))
    if connected.mean() > 0.8:
        return None
    masks = [int.from_bytes(row.tobytes()) for row in np.packbits(connected, axis=1)]

    def cost(group: Sequence[int]) -> int:
        return functools.reduce(operator.or_, (masks[channel] for channel in group)).bit_count()

    left, groups = sorted(range(len(masks)), key=lambda channel: masks[channel].bit_count()), []
    while left:
        group = [left.pop(0)]
        while left and len(group) < columns:
            group.append(min(left, key=lambda channel: cost([*group, channel])))
            left.remove(group[-1])
        groups.append(group)
    for one, other in itertools.combinations(groups, 2):
        for i, j in itertools.product(range(len(one)), range(len(other))):
            before = cost(one) + cost(other)
            one[i], other[j] = other[j], one[i]
            if cost(one) + cost(other) > before:
                one[i], other[j] = other[j], one[i]
    natural = sum(cost(range(len(masks))[at : at + columns]) for at in range(0, len(masks), columns))
    return np.concatenate(groups) if sum(map(cost, groups)) < 0.97 * natural else None
