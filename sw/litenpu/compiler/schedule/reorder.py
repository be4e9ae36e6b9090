"""Reorders a sparse layer's output channels, so that those which read the same inputs share a group.

The array then skips more steps. The layers that follow take the new order into their weights.
"""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.layers import Buffer
from litenpu.compiler.schedule import operation as ops
from litenpu.compiler.schedule.operation import Operation
from litenpu.compiler.schedule.prepare import Stage

MOST_CHANNELS = 256
"""The search is quadratic, so wider layers keep their order."""

Order = NDArray[np.int64]


def reorder(stages: Sequence[Stage], outputs: Collection[Buffer], columns: int) -> list[Stage]:
    """`outputs` are the buffers whose order the user sees."""
    result = list(stages)
    readers: dict[Buffer, list[int]] = defaultdict(list)
    writers: dict[Buffer, list[int]] = defaultdict(list)
    for index, stage in enumerate(stages):
        writers[stage.writes].append(index)
        for buffer in stage.reads:
            readers[buffer].append(index)

    def permute(index: int, work: Operation, order: Order) -> dict[int, Operation] | None:
        """The changes that give a stage's outputs in `order`, or None if some reader cannot follow."""
        changes, pending = {}, [(index, work, order)]
        while pending:
            index, work, order = pending.pop()
            output = work.output
            whole = ops.is_dense(output) and ops.extent(output) == output.buffer.size
            if not whole or output.buffer in outputs or len(writers[output.buffer]) > 1:
                return None
            weights = None if work.weights is None else work.weights[order]
            changes[index] = replace(work, weights=weights, scale=ops.pick_scale(work.scale, order))
            for reader in readers[output.buffer]:
                following = result[reader].work
                if not isinstance(following, Operation):
                    return None
                if (seen := _as_seen_by(following, order, output.itemsize)) is None:
                    return None
                if following.depthwise:
                    pending.append((reader, following, seen))
                elif following.weights is not None and following.weights.shape[3] == len(seen):
                    changes[reader] = replace(following, weights=following.weights[..., seen])
                else:
                    return None
        return changes

    for index in range(len(result)):
        work = result[index].work
        if isinstance(work, Operation) and (order := _better_order(work, columns)) is not None:
            for changed, operation in (permute(index, work, order) or {}).items():
                result[changed] = replace(result[changed], work=operation)
    return result


def _as_seen_by(reader: Operation, order: Order, itemsize: int) -> Order | None:
    """The order of a reader's input channels, if it takes whole pixels."""
    view, pixel = ops.tidy(reader.inputs[0]), len(order) * itemsize
    sizes = (view.offset, view.row_pitch, view.pixel_pitch, ops.pixel_bytes(view))
    if len(reader.inputs) > 1 or view.itemsize != itemsize or any(size % pixel for size in sizes):
        return None
    return (np.arange(0, view.channels, len(order))[:, None] + order).ravel()


def _better_order(operation: Operation, columns: int) -> Order | None:
    weights, origins = operation.weights, operation.origins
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
