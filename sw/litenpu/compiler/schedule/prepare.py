"""From a network's layers to operations, with pools fused and every operand in a form the core can read."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from litenpu.compiler.layers import (
    Buffer,
    Convolution,
    CpuKernel,
    Elementwise,
    Layer,
    Network,
    Pooling,
    Window,
)
from litenpu.compiler.schedule import operation as ops
from litenpu.compiler.schedule import pooling
from litenpu.compiler.schedule.operation import Operation
from litenpu.formats.config import Config


@dataclass(frozen=True)
class Stage:
    """What the image calls a layer. `macs` counts the multiplications by weights other than zero."""

    work: Operation | CpuKernel
    kind: str
    macs: int = 0

    @property
    def reads(self) -> list[Buffer]:
        work = self.work
        return [work.input] if isinstance(work, CpuKernel) else [view.buffer for view in work.inputs]

    @property
    def writes(self) -> Buffer:
        return self.work.output if isinstance(self.work, CpuKernel) else self.work.output.buffer


def buffer_uses(network: Network) -> Counter[Buffer]:
    """How many layers read or write each buffer. Being an input or an output counts too."""
    uses = Counter(binding.buffer for binding in (*network.inputs, *network.outputs))
    for layer in network.layers:
        if isinstance(layer, CpuKernel):
            uses.update((layer.input, layer.output))
        else:
            inputs = layer.inputs if isinstance(layer, Elementwise) else (layer.input,)
            uses.update(view.buffer for view in (*inputs, layer.output))
    return uses


def prepare(network: Network, config: Config, fuse: bool) -> list[Stage]:
    uses = buffer_uses(network)
    stages: list[Stage] = []
    for layer in network.layers:
        if fuse and isinstance(layer, Pooling) and stages and uses[layer.input.buffer] == 2:
            last = stages[-1]
            both = pooling.fused(last.work, layer, config) if isinstance(last.work, Operation) else None
            if both is not None:
                stages[-1] = replace(last, work=both, kind=f"{last.kind} + pool")
                continue
        stages += _stages(layer, config)
    return stages


def _stages(layer: Layer, config: Config) -> list[Stage]:
    if isinstance(layer, CpuKernel):
        return [Stage(layer, layer.kind.name.lower().replace("_", " "))]
    if isinstance(layer, Pooling):
        return [Stage(operation, "pool") for operation in pooling.from_memory(layer, config)]
    if isinstance(layer, Elementwise):
        return [Stage(operation, "elementwise") for operation in _elementwise(layer)]
    return [_convolution(layer)]


def _convolution(layer: Convolution) -> Stage:
    outputs, depth = len(layer.weights), layer.weights.shape[3]
    origins = np.arange(outputs) // (outputs // layer.groups) * depth
    work = Operation(
        layer.name, (layer.input,), layer.output, layer.scale, layer.window, layer.weights, origins
    )
    pixels = layer.output.height * layer.output.width
    kind = "depthwise" if layer.groups > 1 and depth == 1 else "convolution" if pixels > 1 else "dense"
    return Stage(ops.cropped(work), kind, pixels * int(np.count_nonzero(layer.weights)))


def _elementwise(layer: Elementwise) -> list[Operation]:
    """The core walks all operands in step, so if their layouts differ they are first made dense."""
    output = ops.tidy(layer.output)
    views = [ops.tidy(view) for view in layer.inputs]
    shape = (output.height, output.width)
    broadcast = frozenset(index for index, view in enumerate(views) if (view.height, view.width) != shape)
    layouts = {(view.row_pitch, view.pixel_pitch) for i, view in enumerate(views) if i not in broadcast}
    copies = []
    for index, view in enumerate(views):
        if len(layouts) > 1 and index not in broadcast and not ops.is_dense(view):
            views[index] = ops.temporary(view.buffer.name, *shape, view.channels, view.itemsize)
            copies.append(Operation(layer.name, (view,), views[index], ops.identity(view.itemsize), Window()))
    operation = Operation(layer.name, tuple(views), output, layer.scale, Window())
    operation = replace(
        operation, coefficients=layer.coefficients, product=layer.product, broadcast=broadcast
    )
    return [*copies, operation]
