"""Cuts an operation into tasks that fit the core's memories, in whichever way the cost model prefers."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from litenpu.compiler import timing
from litenpu.compiler.schedule import operation as ops
from litenpu.compiler.schedule import staging
from litenpu.compiler.schedule.operation import Operation, X, Y
from litenpu.compiler.schedule.recipe import Recipe, group_width, make_recipe
from litenpu.compiler.schedule.staging import Site
from litenpu.compiler.schedule.task import Pass, Staged, Task, Unfit, is_uniform, make_pass, make_task
from litenpu.compiler.schedule.variants import variants
from litenpu.formats.commands import COMPUTE, SEGMENT

MAX_TASKS = 100_000
"""Most COMPUTE commands in one image."""

RESIDENT_SHARE = 0.02
"""What loading weights counts for if they stay on chip: enough to break a tie."""

Way = Callable[[], Iterable[Task]]


@dataclass(frozen=True)
class Tiler:
    """Tiles the operations of one stage. `crowded` says that the model's weights will not all stay on chip."""

    site: Site
    crowded: bool

    def tile(self, operation: Operation) -> list[Task]:
        """The cheapest tasks that compute `operation`. Raises Unfit if they would be too many."""
        on_chip = not any(map(self.site.remote, operation.inputs))
        choices = list(variants(operation, self.site.board.config, on_chip))
        try:
            return self._cheapest(functools.partial(self._all, parts, False) for parts in choices)
        except Unfit:
            return self._cheapest(functools.partial(self._all, parts, True) for parts in choices[:1])

    def _all(self, operations: Iterable[Operation], split: bool) -> Iterator[Task]:
        for operation in operations:
            yield from self._one(replace(operation, inputs=tuple(map(ops.tidy, operation.inputs))), split)

    def _one(self, operation: Operation, split: bool) -> Iterable[Task]:
        """With `split`, sums that fit in no other way are split over several commands."""
        try:
            return self._cheapest(self._ways(operation, split))
        except Unfit:
            if not split or operation.pool.mode:
                raise
            return self._split_sums(operation)

    def _ways(self, operation: Operation, split: bool) -> Iterator[Way]:
        site, streams = self.site, operation.streams
        pitch = streams[0].pixel_pitch if streams else 0
        if not any(map(site.remote, operation.inputs)):
            yield lambda: self._passes(
                operation, pitch, lambda widest, _: staging.in_place(operation, site, widest)
            )
            return
        if len(operation.inputs) == len(streams) == 1:
            yield lambda: self._passes(
                operation, pitch, functools.partial(staging.through_ring, operation, site)
            )
        else:
            yield lambda: self._in_tiles(operation, pitch)
        if streams and all(map(site.remote, streams)) and pitch > ops.pixel_bytes(streams[0]):
            yield lambda: self._in_tiles(operation, ops.pixel_bytes(streams[0]))
        # Where outputs read only some input channels, halves have narrower rows and need no second pass.
        width, channels = group_width(operation, site.board.config), operation.output.channels
        half = -(-channels // width) // 2 * width
        local = operation.origins is None or operation.origins[half] > 0
        if half and local and not self._is_easy(operation):
            yield lambda: self._all(
                [ops.channels(operation, 0, half), ops.channels(operation, half, channels)], split
            )

    def _is_easy(self, operation: Operation) -> bool:
        """Whether a few rows and all the weights and constants are sure to fit at once."""
        config = self.site.board.config
        rows = sum(min(view.height, operation.reach(Y, 2)) * ops.row_bytes(view) for view in operation.inputs)
        channels = (
            operation.output.channels if operation.weights is not None or len(operation.scale.bias) > 1 else 0
        )
        words = 0 if operation.weights is None else -(-channels // config.cols) * operation.weights[0].size
        return (
            rows <= len(self.site.workspace)
            and channels <= config.constant_entries * config.lanes
            and words <= config.weight_words
        )

    def _in_tiles(self, operation: Operation, pitch: int) -> Iterator[Task]:
        return self._passes(
            operation,
            pitch,
            lambda widest, whole: staging.in_tiles(operation, self.site, widest, pitch, whole),
        )

    def _cheapest(self, ways: Iterable[Way]) -> list[Task]:
        candidates: list[list[Task]] = []
        bound = math.inf
        for way in ways:
            try:
                tasks = _take(way(), bound)
            except Unfit:
                continue
            cycles = self._cycles(tasks)
            if cycles < bound:
                candidates, bound = [tasks], cycles
        if not candidates:
            raise Unfit
        return candidates[0]

    def _cycles(self, tasks: Sequence[Task]) -> float:
        board = self.site.board
        timeline = timing.Timeline(board)
        for task in tasks:
            for fetch in task.fetches:
                timeline.load(fetch.cost)
            timeline.compute(task.cost)
        data = sum(blob.size for blob in {blob for task in tasks for blob in task.blobs.values()})
        return timeline.finish() + data / timing.bandwidth(board) * (0.5 if self.crowded else RESIDENT_SHARE)

    def _passes(
        self, operation: Operation, pitch: int, stage: Callable[[int, bool], Iterator[Staged]]
    ) -> Iterator[Task]:
        """`stage` takes the most results that a row may have, and whether to keep the whole input if it can."""
        site, config = self.site, self.site.board.config
        recipe = make_recipe(operation, pitch, config)
        groups = -(-operation.output.channels // recipe.width)
        most, small = self._groups_at_once(operation, recipe, groups)
        widest = operation.output.width
        if operation.pool.size[Y] > 1:
            slots = config.pool_slots // -(-recipe.width // config.lanes)
            most, small = min(most, slots), min(small, slots)
            widest = min(widest, slots // most)
        tiles = list(itertools.islice(stage(widest, small < groups), MAX_TASKS + 1))
        kept = [staging.again(staged) for staged in tiles]
        stays = None not in kept and (len(tiles) == 1 or not any(staged.fetches for staged in tiles))
        count = small if stays else -(-groups // -(-groups // most))
        _check_count(len(tiles) * -(-groups // count))
        target = site.locations[operation.output.buffer]
        for first in range(0, groups, count):
            part = make_pass(operation, recipe, range(first, min(first + count, groups)), config)
            for staged, again in zip(tiles, kept, strict=True):
                yield make_task(part, again if first and stays and again else staged, target, site.board)

    def _groups_at_once(self, operation: Operation, recipe: Recipe, groups: int) -> tuple[int, int]:
        """The most groups in a pass, and the best number if another pass does not read the input again."""
        config = self.site.board.config
        weights = 0 if recipe.words is None else recipe.words[0].size
        constants = 0 if is_uniform(operation, recipe) else -(-recipe.width // config.lanes)
        segments = len(recipe.segments[0])
        if weights > config.weight_bytes or segments > config.segment_entries:
            raise Unfit
        needs = [
            (
                weights,
                config.weight_bytes,
                _piece_bytes(config.weight_bytes) if self.crowded else config.weight_bytes,
            ),
            (constants, config.constant_entries, config.constant_entries // 4),
            (
                segments if len(recipe.segments) > 1 else 0,
                config.segment_entries,
                config.segment_entries // 2,
            ),
        ]
        most = small = min(groups, COMPUTE["groups"].range[-1])
        for need, capacity, piece in needs:
            if need:
                most = min(most, groups if need * groups <= capacity else max(1, capacity // 2 // need))
                small = min(small, max(1, piece // need))
        return most, min(most, small)

    def _split_sums(self, operation: Operation) -> Iterator[Task]:
        """One sum at a time, each over several commands that leave the accumulators to the next."""
        config = self.site.board.config
        width, output = group_width(operation, config), operation.output
        for first in range(0, output.channels, width):
            group = ops.channels(operation, first, min(first + width, output.channels))
            if group.weights is not None and group.origins is not None and not operation.depthwise:
                weights = ops.full_weights(group.weights, group.origins)
                group = replace(group, weights=weights, origins=0 * group.origins, dense=True)
            pieces = list(self._pieces(group))
            _check_count(len(pieces) * output.height * output.width * -(-output.channels // width))
            excess = [recipe.excess for _, recipe in pieces if recipe.excess is not None]
            total = np.sum(excess, axis=0) if excess else None
            passes = [
                make_pass(piece, replace(recipe, excess=total), range(1), config) for piece, recipe in pieces
            ]
            for y, x in np.ndindex(output.height, output.width):
                for index, ((piece, _), part) in enumerate(zip(pieces, passes, strict=True)):
                    pixel = ops.positions(ops.positions(piece, Y, y, y + 1), X, x, x + 1)
                    yield self._single(pixel, part, resume=index > 0, hold=index < len(pieces) - 1)

    def _single(self, pixel: Operation, part: Pass, **flags: int) -> Task:
        site = self.site
        if any(map(site.remote, pixel.inputs)):
            staged = next(staging.in_tiles(pixel, site, 1, part.recipe.pitch, False))
        else:
            staged = next(staging.in_place(pixel, site, 1))
        return make_task(part, staged, site.locations[pixel.output.buffer], site.board, **flags)

    def _pieces(self, group: Operation) -> Iterator[tuple[Operation, Recipe]]:
        """Halve the window's rows, then its columns, then its channels, until each part fits twice over."""
        config, view = self.site.board.config, group.inputs[0]
        remote = self.site.remote(view)
        window_bytes = group.span(Y) * group.span(X) * ops.pixel_bytes(view)
        weight_bytes = 0 if group.weights is None else group.weights[0].size * config.cols
        pitch = ops.pixel_bytes(view) if remote else view.pixel_pitch
        if (
            (not remote or window_bytes <= len(self.site.workspace) // 2)
            and group.span(Y) in SEGMENT["row"].range
            and (group.span(X) - 1) * pitch + ops.pixel_bytes(view) <= config.map_bytes
            and weight_bytes <= config.weight_bytes
        ):
            recipe = make_recipe(group, pitch, config, single_sum=True)
            words = 0 if recipe.words is None else recipe.words.shape[1]
            if words <= min(config.weight_words // 2, SEGMENT["weight"].range[-1]) and (
                len(recipe.segments[0]) <= config.segment_entries // 2
            ):
                yield group, recipe
                return
        for half in _halves(group):
            yield from self._pieces(half)


def _piece_bytes(weight_bytes: int) -> int:
    """Weights in pieces of this size can be chosen finely to stay on chip, and still outweigh their commands."""
    return min(weight_bytes // 2, max(weight_bytes // 32, 4096))


def _halves(group: Operation) -> list[Operation]:
    for axis in (Y, X):
        size = group.window.kernel[axis]
        if size > 1:
            return [ops.taps(group, axis, 0, size // 2), ops.taps(group, axis, size // 2, size)]
    if group.weights is None or group.weights.shape[3] == 1:
        raise Unfit
    depth = group.weights.shape[3]
    middle = 1 << (depth - 1).bit_length() - 1
    return [
        replace(group, inputs=(ops.slice_channels(group.inputs[0], a, b),), weights=group.weights[..., a:b])
        for a, b in ((0, middle), (middle, depth))
    ]


def _take(tasks: Iterable[Task], bound: float) -> list[Task]:
    """All of `tasks`, unless they are too many or are sure to take longer than `bound`."""
    taken, cycles = [], 0.0
    for task in tasks:
        taken.append(task)
        cycles += task.cost.cycles
        if cycles > bound or len(taken) > MAX_TASKS:
            raise Unfit
    return taken


def _check_count(tasks: int) -> None:
    if tasks > MAX_TASKS:
        raise Unfit
