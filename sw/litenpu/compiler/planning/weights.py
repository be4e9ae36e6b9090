"""What a model's weights come to, and a tighter layout for those of int16 layers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from litenpu.compiler.layers import CpuKernel, Layer, Scale, View, Window
from litenpu.compiler.planning.steps import step_elements
from litenpu.formats.config import Config

FEW_PIXELS = 32
"""Up to so many, a layer waits for its weights rather than for the array."""


def by_weights(layers: Iterable[Layer | CpuKernel]) -> list[tuple[int, list[Layer]]]:
    """For each distinct array of weights, its size and the layers that have it."""
    users = defaultdict[tuple[int, bytes], list[Layer]](list)
    for layer in layers:
        if isinstance(layer, Layer) and layer.weights is not None:
            users[layer.weights.size, layer.weights.tobytes()].append(layer)
    return [(size, own) for (size, _), own in users.items()]


def weight_count(layers: Iterable[Layer | CpuKernel]) -> int:
    """Weights that layers share count once."""
    return sum(size for size, _ in by_weights(layers))


def in_planes(layers: Sequence[Layer | CpuKernel], config: Config) -> list[Layer | CpuKernel]:
    """Steps of int16 may leave half of each word empty. If too many words result, vectors become bytes."""
    spread = {size: config.rows // step_elements(config, size) for size in (1, 2)}
    needed = sum(size * spread.get(first.itemsize, 1) for size, (first, *_) in by_weights(layers))
    if spread[2] == 1 or needed <= config.weight_bytes:
        return list(layers)
    parts = (_on_bytes(layer, config) if isinstance(layer, Layer) else [layer] for layer in layers)
    return [part for each in parts for part in each]


def _on_bytes(layer: Layer, config: Config) -> list[Layer]:
    """The input as its low bytes less 128 and then its high bytes, which take the same words of weights."""
    weights = layer.weights
    if weights is None or weights.dtype != np.int8 or layer.itemsize != 2 or layer.window != Window():
        return [layer]
    source, depth = layer.inputs[0].tidy(), weights.shape[3]
    is_vector = depth == source.channels >= 4 * config.rows and source.height * source.width <= FEW_PIXELS
    if not is_vector or not source.is_dense:
        return [layer]
    name, byte = source.buffer.name, Scale.identity(1)
    upper, planes = (
        View.temporary(name, *source.size, depth, 2),
        View.temporary(name, *source.size, 2 * depth, 1),
    )
    lowered = replace(byte, bias=np.array([-128]))
    floor = replace(lowered, shift=byte.shift + 8)
    splitting = [
        Layer.elementwise(layer.name, (source,), upper, floor, (1,)),
        Layer.elementwise(layer.name, (source, upper), planes.slice_channels(0, depth), lowered, (1, -256)),
        Layer.elementwise(layer.name, (upper,), planes.slice_channels(depth, 2 * depth), byte, (1,)),
    ]
    bias, multiplier, shift = np.broadcast_arrays(
        layer.scale.bias + 128 * weights.sum(axis=(1, 2, 3), dtype=np.int64),
        layer.scale.multiplier,
        layer.scale.shift,
    )
    scale = replace(layer.scale, bias=bias, multiplier=multiplier, shift=shift)
    both = np.concatenate([weights, 256 * weights.astype(np.int16)], axis=3)
    return [*splitting, replace(layer, inputs=(planes,), weights=both, scale=scale)]
