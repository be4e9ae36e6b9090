"""Fits a network's layers to the core's units: pools go behind their producers, and operands into step."""

from collections import Counter
from dataclasses import replace

from litenpu.compiler.layers import CpuKernel, Layer, Network, Scale, View
from litenpu.compiler.layers.product import Product
from litenpu.compiler.planning import pools
from litenpu.compiler.planning.products import with_staging
from litenpu.formats.config import Config


def fit_layers(network: Network, config: Config, fuse: bool) -> list[Layer | CpuKernel]:
    uses = Counter(binding.buffer for binding in (*network.inputs, *network.outputs))
    uses.update(buffer for layer in network.layers for buffer in (*layer.reads, layer.writes))
    layers: list[Layer | CpuKernel] = []
    for layer in network.layers:
        if isinstance(layer, CpuKernel):
            layers.append(layer)
        elif isinstance(layer, Product):
            layers.append(with_staging(layer, config))
        elif layer.kind == "elementwise":
            layers += _in_step(layer)
        else:
            last = (
                layers[-1] if layers and fuse and layer.kind == "pool" and uses[layer.reads[0]] == 2 else None
            )
            if isinstance(last, Layer) and not last.function and (both := pools.behind(last, layer, config)):
                layers[-1] = both
            else:
                layers += pools.picks(layer.cropped(), config) if layer.pick else [layer.cropped()]
    return layers


def _in_step(layer: Layer) -> list[Layer]:
    """The core walks all operands in step, so if their layouts differ they are first made dense."""
    views, copies = [view.tidy() for view in layer.inputs], []
    moving = [index for index in range(len(views)) if index not in layer.broadcast]
    if len({(views[index].row_pitch, views[index].pixel_pitch) for index in moving}) > 1:
        for index in moving:
            if not (view := views[index]).is_dense:
                views[index] = View.temporary(view.buffer.name, *view.size, view.channels, view.itemsize)
                copies.append(
                    Layer.elementwise(layer.name, (view,), views[index], Scale.identity(view.itemsize), (1,))
                )
    return [*copies, replace(layer, inputs=tuple(views), output=layer.output.tidy())]
