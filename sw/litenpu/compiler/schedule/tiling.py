"""Cuts an operation into tasks that fit the core's memories, in whichever way the cost model prefers."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from litenpu.compiler import timing
from litenpu.compiler.schedule import operation as ops
from litenpu.compiler.schedule import staging
from litenpu.compiler.schedule.operation import Operation, Y
from litenpu.compiler.schedule.recipe import Recipe, group_width, make_recipe
from litenpu.compiler.schedule.split_sums import split_sums
from litenpu.compiler.schedule.staging import Site, Stager
from litenpu.compiler.schedule.task import (
    MAX_TASKS,
    Task,
    Unfit,
    check_count,
    is_uniform,
    make_pass,
    make_task,
)
from litenpu.compiler.schedule.variants import variants
from litenpu.formats.commands import Compute

RESIDENT_SHARE, STREAMED_SHARE = 0.02, 0.5
"""What loading a layer's data counts for: enough to break a tie, or what prefetching does not hide."""

SMALLEST_PIECE = 4096
"""Bytes of weights that are sure to outweigh the commands that load and use them."""


@dataclass(frozen=True)
class Tiler:
    """Tiles the operation of one stage. `crowded` says that the model's weights will not all stay on chip."""

    site: Site
    crowded: bool

    def tile(self, operation: Operation) -> list[Task]:
        """The cheapest tasks that compute `operation`. Raises Unfit if they would be too many."""
        on_chip = not any(map(self.site.remote, operation.inputs))
        choices = list(variants(operation, self.site.board.config, on_chip))
        try:
            return self._cheapest(self._tasks(parts, split=False) for parts in choices)
        except Unfit:
            return self._cheapest([self._tasks(choices[0], split=True)])

    def _tasks(self, parts: Iterable[Operation], split: bool) -> Iterator[Task]:
        """With `split`, sums that fit in no other way are split over several commands."""
        for part in parts:
            operation = replace(part, inputs=tuple(map(ops.tidy, part.inputs)))
            try:
                tasks: Iterable[Task] = self._cheapest(self._ways(operation))
            except Unfit:
                if len(halves := self._slices(operation, 2)) > 1:
                    tasks = self._tasks(halves, split)
                elif split and not operation.pool.mode:
                    tasks = split_sums(operation, self.site)
                else:
                    raise
            yield from tasks

    def _ways(self, operation: Operation) -> Iterator[Iterator[Task]]:
        remote, streams = self.site.remote, operation.streams
        pitch = streams[0].pixel_pitch if streams else 0
        if not any(map(remote, operation.inputs)):
            yield self._passes(operation, pitch, staging.in_place)
            return
        if len(operation.inputs) == len(streams) == 1:
            yield self._passes(operation, pitch, staging.through_ring)
        else:
            yield self._passes(operation, pitch, functools.partial(staging.in_tiles, pitch))
        if streams and all(map(remote, streams)):
            # Slices of channels have narrower rows, which need no strips, and need no second pass.
            slices = self._slices(operation, math.ceil(self._excess(operation)))
            if len(slices) > 1 or pitch > ops.pixel_bytes(streams[0]):
                yield self._packed(slices)

    def _packed(self, operations: Iterable[Operation]) -> Iterator[Task]:
        """In tiles that leave out the channels which are not read."""
        for operation in operations:
            depth = ops.pixel_bytes(operation.streams[0])
            yield from self._passes(operation, depth, functools.partial(staging.in_tiles, depth))

    def _slices(self, operation: Operation, count: int) -> list[Operation]:
        """About `count` slices of whole groups, if each then reads only some of the input's channels."""
        width, channels = group_width(operation, self.site.board.config), operation.output.channels
        size = math.ceil(channels / width / count) * width
        if size >= channels or (operation.origins is not None and not operation.origins[size]):
            return [operation]
        return [ops.channels(operation, at, min(at + size, channels)) for at in range(0, channels, size)]

    def _excess(self, operation: Operation) -> float:
        """By what factor a few whole rows, the weights or the constants exceed half of their memory."""
        config, weights, channels = self.site.board.config, operation.weights, operation.output.channels
        pixels = (min(view.height, operation.reach(Y, 4)) * view.width for view in operation.streams)
        rows = sum(pixels) * ops.pixel_bytes(operation.streams[0])
        scales = len(operation.scale.bias) if weights is None else channels
        words = 0 if weights is None else math.ceil(channels / config.cols) * weights[0].size
        constants = config.constant_entries * config.lanes
        return 2 * max(rows / len(self.site.workspace), scales / constants, words / config.weight_words)

    def _cheapest(self, ways: Iterable[Iterator[Task]]) -> list[Task]:
        best: list[Task] = []
        bound = math.inf
        for way in ways:
            try:
                tasks = _take(way, bound)
            except Unfit:
                continue
            if (cycles := self._cycles(tasks)) < bound:
                best, bound = tasks, cycles
        if not best:
            raise Unfit
        return best

    def _cycles(self, tasks: Sequence[Task]) -> float:
        timeline = timing.Timeline(self.site.board)
        for index, task in enumerate(tasks):
            for fetch in task.fetches:
                timeline.load(fetch.cost, barrier=index > 0 and tasks[index - 1].touches(fetch.span))
            timeline.compute(task.cost)
        data = sum(blob.size for blob in {blob for task in tasks for blob in task.blobs.values()})
        share = STREAMED_SHARE if self.crowded else RESIDENT_SHARE
        return timeline.finish() + share * data / timing.bandwidth(self.site.board)

    def _passes(self, operation: Operation, pitch: int, stage: Stager) -> Iterator[Task]:
        """For each pass over the weights, every tile. An input that stays on chip is loaded only once."""
        site, config = self.site, self.site.board.config
        recipe = make_recipe(operation, pitch, config)
        groups = -(-operation.output.channels // recipe.width)
        most, few = self._groups_at_once(operation, recipe, groups)
        widest = operation.output.width
        if operation.pool.size[Y] > 1:
            slots = config.pool_slots // -(-recipe.width // config.lanes)
            most, few = min(most, slots), min(few, slots)
            widest = min(widest, slots // most)
        tiles = list(itertools.islice(stage(operation, site, widest, few < groups), MAX_TASKS + 1))
        kept = staging.kept(tiles)
        count = few if kept else staging.even_size(groups, most)
        check_count(len(tiles) * -(-groups // count))
        target = site.locations[operation.output.buffer]
        for first in range(0, groups, count):
            part = make_pass(operation, recipe, range(first, min(first + count, groups)), config)
            for staged in kept if first and kept else tiles:
                yield make_task(part, staged, target, site.board)

    def _groups_at_once(self, operation: Operation, recipe: Recipe, groups: int) -> tuple[int, int]:
        """The most groups in a pass, and the best number if another pass does not read the input again.

        Small passes let the next one's data arrive meanwhile, and let residency be chosen finely.
        """
        config = self.site.board.config
        weights = 0 if recipe.words is None else recipe.words[0].size
        constants = 0 if is_uniform(operation, recipe) else -(-recipe.width // config.lanes)
        segments = len(recipe.segments[0])
        if weights > config.weight_bytes or segments > config.segment_entries:
            raise Unfit
        weight_piece = min(config.weight_bytes // 2, max(config.weight_bytes // 32, SMALLEST_PIECE))
        needs = (
            (weights, config.weight_bytes, weight_piece if self.crowded else config.weight_bytes),
            (constants, config.constant_entries, config.constant_entries // 4),
            (segments * (len(recipe.segments) > 1), config.segment_entries, config.segment_entries // 2),
        )
        most = few = min(groups, Compute.layout(config)["groups"].range[-1])
        for need, capacity, piece in needs:
            if need:
                most = min(most, groups if need * groups <= capacity else max(1, capacity // 2 // need))
                few = min(few, max(1, piece // need))
        return most, min(most, few)


def _take(tasks: Iterable[Task], bound: float) -> list[Task]:
    """All of `tasks`, unless they are too many or are sure to take longer than `bound`."""
    taken, cycles = [], 0.0
    for task in tasks:
        taken.append(task)
        check_count(len(taken))
        cycles += task.cost.cycles
        if cycles > bound:
            raise Unfit
    return taken
