"""Divides a layer whose weights are too many for a cascade by rows, so that each part can lead one."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from litenpu.compiler.emission.drafts import pieces
from litenpu.compiler.layers import Buffer, CpuKernel, Layer, View
from litenpu.compiler.layers.moves import moved
from litenpu.formats.config import Config

TOO_MANY, PART_SHARE = 0.85, 0.55
"""The shares of the weight memory above which a layer is divided, and that a part may have."""

MOST_PARTS = 4


def divided(
    layers: Sequence[Layer | CpuKernel], outputs: Collection[Buffer], config: Config
) -> list[Layer | CpuKernel]:
    """Each part makes some of the channels, and the depthwise layer behind it follows at once."""
    uses = Counter([*outputs, *(buffer for layer in layers for buffer in (*layer.reads, layer.writes))])
    result: list[Layer | CpuKernel] = []
    for layer in layers:
        last = result[-1] if result and uses[result[-1].writes] == 2 else None
        if isinstance(last, Layer) and isinstance(layer, Layer) and (parts := _parts(last, layer, config)):
            result[-1:] = parts
        else:
            result.append(layer)
    return result


def _parts(wide: Layer, follower: Layer, config: Config) -> list[Layer]:
    """There are none if the result fits on chip, or the input does, for a cascade by channels."""
    if wide.weights is None or wide.weights.size <= TOO_MANY * config.weight_bytes:
        return []
    channels, count = wide.output.channels, math.ceil(wide.weights.size / (PART_SHARE * config.weight_bytes))
    small = min(wide.writes.size, wide.inputs[0].extent) <= config.map_bytes
    follows = follower.depthwise and follower.reads == [wide.writes] and follower.output.channels == channels
    if small or count > MOST_PARTS or not follows:
        return []
    parts, groups = [], range(0, channels, config.cols)
    for each in pieces(groups, -(-len(groups) // count)):
        first, second = (layer.channels(each.start, min(each.stop, channels)) for layer in (wide, follower))
        output = first.output
        between = View.temporary(wide.writes.name, *output.size, output.channels, output.itemsize)
        if not (source := moved(second.inputs[0], output, between)):
            return []
        parts += [
            replace(first, output=between, macs=wide.macs * output.channels // channels),
            replace(second, inputs=(source,), macs=follower.macs * output.channels // channels),
        ]
    return parts
