"""A state is updated in place, so its new value may be written only once the old one has been read."""

from collections.abc import Sequence
from dataclasses import replace

from litenpu.compiler.layers import Buffer, Carry, CpuKernel, Layer, Scale, View


def overtaken(layers: Sequence[Layer | CpuKernel], states: Sequence[Carry], *, in_order: bool) -> list[Carry]:
    """The states that would be written too soon, if `layers` run one by one, or else in turns."""
    last_read = {buffer: index for index, layer in enumerate(layers) for buffer in layer.reads}
    first_write = {layer.writes: index * in_order for index, layer in reversed(list(enumerate(layers)))}
    return [
        each for each in states if first_write.get(each.after, len(layers)) <= last_read.get(each.before, -1)
    ]


def updated_late(layers: Sequence[Layer | CpuKernel], states: Sequence[Carry]) -> list[Layer | CpuKernel]:
    """A new value that comes too soon waits in a buffer of its own, and is copied at the end."""
    early = [state.after for state in overtaken(layers, states, in_order=True)]
    waiting = {after: Buffer(after.name, after.size) for after in early}

    def diverted(layer: Layer | CpuKernel) -> Layer | CpuKernel:
        if layer.writes not in waiting:
            return layer
        if isinstance(layer, CpuKernel):
            return replace(layer, writes=waiting[layer.writes])
        return replace(layer, output=replace(layer.output, buffer=waiting[layer.writes]))

    copies = (
        Layer.elementwise("state", (_whole(source),), _whole(after), Scale.identity(1), (1,))
        for after, source in waiting.items()
    )
    return [*map(diverted, layers), *copies]


def _whole(buffer: Buffer) -> View:
    return View(buffer, 1, 1, buffer.size, 1, buffer.size, buffer.size)
