"""The three ways in which an operation's inputs reach the array: in place, through a ring, or in tiles."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from litenpu.compiler import timing
from litenpu.compiler.layers import Buffer, View
from litenpu.compiler.schedule import operation as ops
from litenpu.compiler.schedule.operation import Operation, X, Y
from litenpu.compiler.schedule.placement import Location
from litenpu.compiler.schedule.task import Fetch, Staged, Unfit
from litenpu.formats.boards import Board
from litenpu.formats.commands import COUNT_BITS, Region, Target

LONGEST_SIDE = (1 << COUNT_BITS - 1) - 1
"""Most input positions along an axis that one command covers."""

TILE_BYTES = 8192
"""A tile of this size hides a command's overhead, and a larger one only delays the first."""

RING_LEAD = 1024
"""Bytes that a ring should be able to fill ahead, to cover the latency of DRAM."""


@dataclass(frozen=True)
class Site:
    """What surrounds one stage: where buffers lie, and the map memory that is free meanwhile."""

    board: Board
    locations: Mapping[Buffer, Location]
    workspace: range
    spare_rows: int | None = None
    turns: Iterator[int] = field(default_factory=itertools.count)
    """Counts tiles, which take the two halves of the workspace in turn."""

    def remote(self, view: View) -> bool:
        return self.locations[view.buffer].region is not None

    def address(self, view: View) -> int:
        return self.locations[view.buffer].offset + view.offset

    def fetch(
        self, view: View, length: int, pitch: int, rows: int, into: int, spacing: int, ring: int = 0
    ) -> Fetch:
        """A load of `rows` rows that start at `view`'s first byte and land `spacing` apart."""
        region = self.locations[view.buffer].region
        span = range(into, into + ((ring or rows) - 1) * spacing + length)
        if pitch == length == spacing and not ring:
            length, rows = length * rows, 1
        fields = {
            "target": Target.RING if ring else Target.MAP,
            "checked": region is Region.IMAGE,
            "region": region or 0,
            "address": self.address(view),
            "length": length,
            "rows": rows,
            "pitch": pitch if rows > 1 else 0,
            "destination": into,
            "destination_pitch": spacing if rows > 1 else 0,
            "ring_rows": ring,
        }
        return Fetch(view.buffer, fields, timing.transfer(fields, self.board), span)


Stager = Callable[[Operation, Site, int, bool], Iterator[Staged]]
"""Also takes the most results in a row, and whether to keep the whole input on chip for later passes."""


def even_size(total: int, largest: int) -> int:
    """The size of parts that are as few as with `largest`, but about equal."""
    return -(-total // -(-total // largest))


def _largest(limit: int, fits: Callable[[int], bool]) -> int:
    """The largest count up to `limit` that fits."""
    if fits(limit):
        return limit
    count = bisect.bisect_left(range(1, limit), True, key=lambda count: not fits(count))
    if not count:
        raise Unfit
    return count


def _covered(operation: Operation, axis: int, results: int) -> int:
    """Most input positions that so many neighbouring results read."""
    lengths = [ops.length(view, axis) for view in operation.streams]
    return min(operation.reach(axis, results), max(lengths, default=0))


def _row_bytes(operation: Operation, results: int, pitch: int) -> int:
    depth = max(map(ops.pixel_bytes, operation.streams), default=0)
    return max(0, _covered(operation, X, results) - 1) * pitch + depth


def _tiles(operation: Operation, height: int, width: int) -> Iterator[Operation]:
    """Tiles of about equal size, none larger than asked for or than a command can count."""

    def size(axis: int, wanted: int) -> int:
        total = ops.length(operation.output, axis)
        most = _largest(min(wanted, total), lambda n: n == 1 or operation.reach(axis, n) <= LONGEST_SIDE)
        return even_size(total, most)

    rows, columns = operation.output.height, operation.output.width
    height, width = size(Y, height), size(X, width)
    for left in range(0, columns, width):
        strip = ops.positions(operation, X, left, min(left + width, columns))
        for top in range(0, rows, height):
            yield ops.positions(strip, Y, top, min(top + height, rows))


def in_place(operation: Operation, site: Site, widest: int, whole: bool) -> Iterator[Staged]:
    """All inputs are in the map memory already."""
    row_pitch = max((view.row_pitch for view in operation.streams), default=0)
    for tile in _tiles(operation, operation.output.height, widest):
        addresses = [site.address(view) for view in tile.inputs]
        spans = [range(at, at + ops.extent(view)) for at, view in zip(addresses, tile.inputs, strict=True)]
        yield Staged(tile, addresses, row_pitch, spans)


def through_ring(operation: Operation, site: Site, widest: int, whole: bool) -> Iterator[Staged]:
    """The one input streams through a ring, in strips if its rows are too wide."""
    view, room = operation.inputs[0], len(site.workspace)
    span, stride = operation.span(Y), operation.window.stride[Y]
    spare = stride if site.spare_rows is None else site.spare_rows
    fewest = min(max(span + spare, stride), view.height)
    if _row_bytes(operation, 1, view.pixel_pitch) * fewest > room:
        fewest = min(max(span, stride), view.height)
    widest = _largest(widest, lambda n: _row_bytes(operation, n, view.pixel_pitch) * fewest <= room)
    for tile in _tiles(operation, operation.output.height, widest):
        source, start = tile.inputs[0], site.workspace.start
        length = ops.row_bytes(source)
        if not ops.extent(source):
            yield Staged(tile, [start], 0, [])
            continue
        wanted = fewest if site.spare_rows is not None else span + max(2 * stride, RING_LEAD // length)
        rows = source.height if whole and source.height * length <= room else wanted
        rows = max(min(rows, room // length, source.height), 1)
        if rows == source.height < span or source.height == 1:
            fetch = site.fetch(source, length, source.row_pitch, source.height, start, length)
            yield Staged(tile, [start], length, [fetch.span], [fetch])
        else:
            fetch = site.fetch(source, length, source.row_pitch, source.height, start, length, rows)
            yield Staged(tile, [start], length, [fetch.span], [fetch], rows)


def kept(tiles: Sequence[Staged]) -> list[Staged] | None:
    """The same tiles for a later pass, if all their input is still on chip."""
    if len(tiles) > 1 and any(staged.fetches for staged in tiles):
        return None
    if any(0 < staged.ring_rows < view.height for staged in tiles for view in staged.tile.inputs):
        return None
    return [replace(staged, fetches=(), ring_rows=0) for staged in tiles]


def in_tiles(pitch: int, operation: Operation, site: Site, widest: int, whole: bool) -> Iterator[Staged]:
    """Inputs in DRAM come a tile at a time, with `pitch` between pixels, while the last tile computes."""
    local_pitch = next((view.row_pitch for view in operation.streams if not site.remote(view)), None)
    moving = sum(map(site.remote, operation.streams))
    broadcast = [operation.inputs[index] for index in operation.broadcast]
    fixed = sum(ops.pixel_bytes(view) for view in broadcast if site.remote(view))

    def size(height: int, width: int) -> int:
        length = _row_bytes(operation, width, pitch)
        above = max(0, _covered(operation, Y, height) - 1)
        return fixed + moving * (above * (length if local_pitch is None else local_pitch) + length)

    height, room = operation.output.height, len(site.workspace)
    if size(1, 1) <= room // 2 and not (whole and room // 2 < size(height, operation.output.width) <= room):
        room //= 2
    width = _largest(widest, lambda n: size(1, n) <= room)
    budget = room if whole else min(room, max(TILE_BYTES, 4 * size(1, width)))
    height = _largest(height, lambda n: size(n, width) <= budget)
    if local_pitch is not None and local_pitch < _row_bytes(operation, width, pitch) and moving:
        height = 1
    for tile in _tiles(operation, height, width):
        at = site.workspace.start + (next(site.turns) % 2 * room if room < len(site.workspace) else 0)
        row_pitch = _row_bytes(tile, tile.output.width, pitch) if local_pitch is None else local_pitch
        addresses, fetches, spans = [], list[Fetch](), []
        for view in tile.inputs:
            if site.remote(view):
                fetches += _fetch_tile(view, site, at, row_pitch, pitch)
                span = range(at, at + ops.extent(replace(view, row_pitch=row_pitch, pixel_pitch=pitch)))
                at = span.stop
            else:
                span = range(site.address(view), site.address(view) + ops.extent(view))
            addresses.append(span.start)
            spans.append(span)
        yield Staged(tile, addresses, row_pitch, spans, fetches)


def _fetch_tile(view: View, site: Site, into: int, row_pitch: int, pitch: int) -> list[Fetch]:
    if not ops.extent(view):
        return []
    if view.pixel_pitch == pitch or view.width == 1:
        return [site.fetch(view, ops.row_bytes(view), view.row_pitch, view.height, into, row_pitch)]
    depth = ops.pixel_bytes(view)
    if view.row_pitch == view.width * view.pixel_pitch and row_pitch == view.width * pitch and pitch == depth:
        pixels = view.height * view.width
        if pixels <= LONGEST_SIDE:
            return [site.fetch(view, depth, view.pixel_pitch, pixels, into, pitch)]
    rows = (ops.slice_view(view, Y, row, 1) for row in range(view.height))
    return [
        site.fetch(row, depth, view.pixel_pitch, view.width, into + index * row_pitch, pitch)
        for index, row in enumerate(rows)
    ]
