"""The last resort, for a sum whose weights, segments or window exceed a memory.

Each sum then takes several commands, of which all but the last leave the accumulators to the next.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from litenpu.compiler.emission.packing import weight_words
from litenpu.compiler.layers import Layer, X, Y
from litenpu.compiler.plan import Cut, Feed, Unfit
from litenpu.compiler.planning.sizing import Site
from litenpu.compiler.planning.steps import Mode, choose_steps, group_width
from litenpu.formats.commands import WINDOW_ROW_BITS


def split_sums(layer: Layer, site: Site) -> Iterator[Cut]:
    """A cut for each group of output channels."""
    mode = Mode.NATURAL if layer.depthwise else Mode.DENSE
    width, channels = group_width(layer, mode, site.board.config), layer.output.channels
    for start in range(0, channels, width):
        group = layer.channels(start, min(start + width, channels))
        if mode is Mode.DENSE:
            group = replace(group, weights=group.full_weights(), origins=np.zeros(group.output.channels, int))
        first, *rest = _terms(group, mode, site)
        yield replace(first, terms=tuple(rest))


def _terms(piece: Layer, mode: Mode, site: Site) -> Iterator[Cut]:
    if term := _if_small(piece, mode, site):
        yield term
    else:
        for half in _halves(piece):
            yield from _terms(half, mode, site)


def _if_small(piece: Layer, mode: Mode, site: Site) -> Cut | None:
    """A piece is small enough if the next one can be loaded beside it."""
    config, view, half = site.board.config, piece.inputs[0], len(site.workspace) // 2
    depth, remote = view.pixel_bytes, site.remote(view)
    pitch = depth if remote else view.pixel_pitch
    if remote and piece.span(Y) * piece.span(X) * depth > half:
        return None
    if piece.span(Y) >> WINDOW_ROW_BITS or (piece.span(X) - 1) * pitch + depth > config.map_bytes:
        return None
    if piece.weights is not None and piece.weights[0].size * config.cols > config.weight_bytes:
        return None
    steps = choose_steps(piece, mode, pitch, config, single_sum=True)
    if (
        2 * weight_words(steps, range(1)) > config.weight_words
        or 2 * len(steps.runs[0]) > config.segment_entries
    ):
        return None
    buffers = (site.workspace[:half], site.workspace[half:][:half]) if remote else ()
    return Cut(piece, steps, Feed.TILES if remote else Feed.IN_PLACE, (1, 1), 1, buffers)


def _halves(piece: Layer) -> list[Layer]:
    """Halve the window's rows, or else its columns, or else its channels."""
    for axis in (Y, X):
        if (size := piece.window.kernel[axis]) > 1:
            return [piece.taps(axis, 0, size // 2), piece.taps(axis, size // 2, size)]
    if piece.weights is None or piece.weights.shape[3] == 1:
        raise Unfit("even one step of a sum exceeds the memories")
    view, weights, depth = piece.inputs[0], piece.weights, piece.weights.shape[3]
    middle = 1 << (depth - 1).bit_length() - 1
    return [
        replace(piece, inputs=(view.slice_channels(start, stop),), weights=weights[..., start:stop])
        for start, stop in ((0, middle), (middle, depth))
    ]
