"""The last resort, for a sum whose weights, segments or window exceed a memory.

Each sum then takes several commands, of which all but the last leave the accumulators to the next.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from litenpu.compiler.schedule import operation as ops
from litenpu.compiler.schedule import staging
from litenpu.compiler.schedule.operation import Operation, X, Y
from litenpu.compiler.schedule.recipe import Recipe, group_width, make_recipe
from litenpu.compiler.schedule.staging import Site
from litenpu.compiler.schedule.task import Task, Unfit, check_count, make_pass, make_task
from litenpu.formats.commands import Segment


def split_sums(operation: Operation, site: Site) -> Iterator[Task]:
    width, channels = group_width(operation, site.board.config), operation.output.channels
    for first in range(0, channels, width):
        group = ops.channels(operation, first, min(first + width, channels))
        if group.weights is not None and group.origins is not None and not operation.depthwise:
            weights = ops.full_weights(group.weights, group.origins)
            group = replace(group, weights=weights, origins=np.zeros_like(group.origins), dense=True)
        pieces = list(_pieces(group, site))
        check_count(len(pieces) * group.output.height * group.output.width * -(-channels // width))
        yield from _one_group(pieces, site)


def _one_group(pieces: list[tuple[Operation, Recipe]], site: Site) -> Iterator[Task]:
    excesses = [recipe.excess for _, recipe in pieces if recipe.excess is not None]
    total = np.sum(excesses, axis=0) if excesses else None
    config, output = site.board.config, pieces[0][0].output
    passes = [make_pass(piece, replace(recipe, excess=total), range(1), config) for piece, recipe in pieces]
    target = site.locations[output.buffer]
    for y, x in np.ndindex(output.height, output.width):
        for index, ((piece, recipe), part) in enumerate(zip(pieces, passes, strict=True)):
            pixel = ops.positions(ops.positions(piece, Y, y, y + 1), X, x, x + 1)
            if site.remote(pixel.inputs[0]):
                (staged,) = staging.in_tiles(recipe.pitch, pixel, site, 1, False)
            else:
                (staged,) = staging.in_place(pixel, site, 1, False)
            yield make_task(part, staged, target, site.board, resume=index > 0, hold=part is not passes[-1])


def _pieces(group: Operation, site: Site) -> Iterator[tuple[Operation, Recipe]]:
    recipe = _recipe_if_small(group, site)
    if recipe is not None:
        yield group, recipe
        return
    for half in _halves(group):
        yield from _pieces(half, site)


def _recipe_if_small(piece: Operation, site: Site) -> Recipe | None:
    """A piece is small enough if the next one can be loaded beside it."""
    config, view = site.board.config, piece.inputs[0]
    depth = ops.pixel_bytes(view)
    pitch = depth if site.remote(view) else view.pixel_pitch
    if site.remote(view) and piece.span(Y) * piece.span(X) * depth > len(site.workspace) // 2:
        return None
    if (
        piece.span(Y) not in Segment.layout(config)["row"].range
        or (piece.span(X) - 1) * pitch + depth > config.map_bytes
    ):
        return None
    if piece.weights is not None and piece.weights[0].size * config.cols > config.weight_bytes:
        return None
    recipe = make_recipe(piece, pitch, config, single_sum=True)
    words = 0 if recipe.words is None else recipe.words.shape[1]
    few_words = words <= config.weight_words // 2 and words in Segment.layout(config)["weight"].range
    return recipe if few_words and len(recipe.segments[0]) <= config.segment_entries // 2 else None


def _halves(piece: Operation) -> list[Operation]:
    """Halve the window's rows, or else its columns, or else its channels."""
    for axis in (Y, X):
        size = piece.window.kernel[axis]
        if size > 1:
            return [ops.taps(piece, axis, 0, size // 2), ops.taps(piece, axis, size // 2, size)]
    if piece.weights is None or piece.weights.shape[3] == 1:
        raise Unfit
    view, weights, depth = piece.inputs[0], piece.weights, piece.weights.shape[3]
    middle = 1 << (depth - 1).bit_length() - 1
    return [
        replace(piece, inputs=(ops.slice_channels(view, start, stop),), weights=weights[..., start:stop])
        for start, stop in ((0, middle), (middle, depth))
    ]
