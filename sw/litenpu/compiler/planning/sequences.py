"""Gives rows to lists of vectors, such as a transformer's tokens, so that they can cascade by rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from litenpu.compiler.layers import Buffer, CpuKernel, Layer, View, Window
from litenpu.formats.config import Config

SMALL_SHARE = 8
"""Maps of which so many fit the map memory need no cascade."""


def in_rows(layers: Sequence[Layer | CpuKernel], config: Config) -> list[Layer | CpuKernel]:
    """Layers that take each pixel by itself get one shape, if maps link them to one that has a single row.

    That is the shape in which windows move over their maps, or else a row for each pixel.
    """
    ours = [layer for layer in layers if isinstance(layer, Layer)]
    users = defaultdict[Buffer, list[tuple[Layer, View]]](list)
    for layer in ours:
        for view in _maps(layer):
            users[view.buffer].append((layer, view))
    shaped: dict[Layer | CpuKernel, Layer] = {}
    for seed in ours:
        if seed in shaped or not _is_free(seed) or not seed.output.height == 1 < seed.output.width:
            continue
        uses = list(_linked(seed, users))
        members = {layer for layer, _ in uses if _is_free(layer)}
        shapes = [view.size for layer, view in uses if layer.window.kernel != (1, 1)]
        size = max(shapes, key=shapes.count, default=(seed.output.width, 1))
        pays = any(member.weights is not None for member in members)
        pays &= len(members) > 1 and SMALL_SHARE * max(view.extent for _, view in uses) > config.map_bytes
        shaped |= {member: _reshaped(member, *size) if pays else member for member in members}
    return [shaped.get(layer, layer) for layer in layers]


def _maps(layer: Layer) -> list[View]:
    return [*layer.streams, layer.output]


def _linked(seed: Layer, users: Mapping[Buffer, list[tuple[Layer, View]]]) -> Iterator[tuple[Layer, View]]:
    """The views with as many pixels as the seed's that free layers lead to, each with its layer."""
    pending, seen = [seed.writes], {seed.writes}
    while pending:
        for layer, view in users[pending.pop()]:
            if view.height * view.width == seed.output.width:
                yield layer, view
                for other in _maps(layer) if _is_free(layer) else ():
                    pending += [other.buffer] * (other.buffer not in seen)
                    seen.add(other.buffer)


def _is_free(layer: Layer) -> bool:
    """Whether it means the same with its pixels in any number of rows."""
    return (
        type(layer) is Layer
        and layer.images == 1
        and layer.window == Window(pad_value=layer.window.pad_value)
        and not layer.pool_mode
        and all(view.size == layer.output.size for view in layer.streams)
        and all(1 in view.size or view.row_pitch == view.width * view.pixel_pitch for view in _maps(layer))
    )


def _reshaped(layer: Layer, height: int, width: int) -> Layer:
    def reshape(view: View) -> View:
        pitch = view.pixel_pitch if view.width > 1 else view.row_pitch
        return replace(view, height=height, width=width, row_pitch=width * pitch, pixel_pitch=pitch).tidy()

    if layer.output.size == (height, width):
        return layer
    inputs = tuple(view if i in layer.broadcast else reshape(view) for i, view in enumerate(layer.inputs))
    return replace(layer, inputs=inputs, output=reshape(layer.output))
