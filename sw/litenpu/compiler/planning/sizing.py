"""Makes a cut as large as the memories allow: the channels of a pass, and the rows and columns of a tile."""

import bisect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from litenpu.compiler.emission.drafts import pieces
from litenpu.compiler.emission.packing import is_uniform, weight_words
from litenpu.compiler.layers import Buffer, Layer, View, X, Y, on_axis
from litenpu.compiler.plan import Cut, Feed, Location, Steps, Turn, Unfit
from litenpu.formats.boards import Board
from litenpu.formats.commands import CONSTANT, COUNT_BITS, Compute, Segment, Target, memory_bytes
from litenpu.formats.config import Config

TILE_BYTES = 8192
"""A tile of this size hides a command's overhead, and a larger one only delays the first."""

RING_LEAD = 1024
"""Bytes that a ring should be able to fill ahead, to cover the latency of DRAM."""

PORTIONS = 16
"""Where passes come round again, so many fit a memory, so that all but a few can stay in it."""

SMALLEST_PIECE = 4096
"""Bytes of weights that are sure to outweigh the commands that load and use them."""


@dataclass(frozen=True)
class Site:
    """What surrounds a layer: where buffers lie, and the map memory that is free meanwhile."""

    board: Board
    locations: Mapping[Buffer, Location]
    workspace: range
    crowded: bool
    """Whether the model's weights are too many to all stay on chip."""
    spare_rows: int | None = None
    band: int | None = None
    """In a cascade, the most rows that the layer computes in one turn."""
    shares_weights: bool = False
    """Whether other layers have the same weights, which they share only if they cut them alike."""

    def remote(self, view: View) -> bool:
        return self.in_dram(view.buffer)

    def in_dram(self, buffer: Buffer) -> bool:
        return self.locations[buffer].region is not None

    def within(self, layers: Iterable[Layer], inner: Mapping[Buffer, Location]) -> "Site":
        """This site for a cascade of `layers`, with the maps between them at `inner`."""
        buffers = (buffer for layer in layers for buffer in (*layer.reads, layer.writes))
        return replace(self, locations={b: inner.get(b) or self.locations[b] for b in buffers})

    def turns(self, cuts: Iterable[Cut], member: int = 0) -> tuple[Turn, ...]:
        return tuple(Turn(member, cut, self.rows(cut.part)) for cut in cuts)

    def rows(self, layer: Layer) -> range:
        return range(min(layer.output.height, self.band or layer.output.height))


def group_bytes(layer: Layer, steps: Steps, config: Config) -> dict[Target, int]:
    """What each group of output channels adds to the memories."""
    return {
        Target.WEIGHTS: weight_words(steps, range(len(steps.runs))) * config.macs,
        Target.CONSTANTS: (steps.width + -steps.width % config.lanes)
        * CONSTANT.size
        * (not is_uniform(layer)),
        Target.SEGMENTS: len(steps.runs[0]) * Segment.SIZE * (len(steps.runs) > 1),
    }


def size_cut(layer: Layer, steps: Steps, feed: Feed, site: Site, across: bool = False) -> Cut:
    """With `across`, a tile is several whole images, and each of its commands makes one row of them all."""
    if not across:
        return replace(_size(layer.of_images(0), steps, feed, site, may_keep=layer.images == 1), part=layer)
    height, window = layer.inputs[0].height // layer.images, layer.window
    whole_images = replace(
        window,
        kernel=on_axis(window.kernel, Y, height),
        stride=on_axis(window.stride, Y, height),
        dilation=on_axis(window.dilation, Y, 1),
    )
    rows = replace(layer, output=layer.output.slice(Y, 0, layer.images), window=whole_images, images=1)
    cut = _size(rows, steps, feed, site, may_keep=True)
    return replace(cut, part=layer, tile=(cut.tile[Y] * layer.image_rows, cut.tile[X]))


def in_fewest_passes(cut: Cut, config: Config) -> Cut:
    """With passes that fill their memories, and so leave little room for loading the next one's data."""
    most = _groups_within(group_bytes(cut.part, cut.steps, config), 1, config)
    return replace(cut, groups=len(pieces(range(cut.passes[-1].stop), most)[0]))


def _groups_within(needs: Mapping[Target, int], portions: int, config: Config) -> int:
    """The most groups that a command counts, and whose data fits one of so many portions of each memory."""
    fitting = (memory_bytes(config)[target] // portions // need for target, need in needs.items() if need)
    return max(1, min([Compute.layout(config)["groups"].range[-1], *fitting]))


def tile_by_tile(cut: Cut, site: Site) -> Cut:
    """Each tile takes all passes. The input is read once, and weights that cannot stay once a tile."""
    config, layer, steps = site.board.config, cut.part, cut.steps
    groups, needs = cut.passes[-1].stop, group_bytes(layer, steps, config)
    at_once = _groups_within(needs, PORTIONS, config)
    image = layer.of_images(0)
    tiled = _tiles(Cut(image, steps, Feed.TILES, image.output.size, at_once, kept=True), site, largest=True)
    tile = _even_side(tiled, Y, range(image.output.height)), _even_side(tiled, X, range(image.output.width))
    tiled = replace(tiled, part=layer, tile=tile, why=("each tile takes all the passes", *tiled.why))
    again = tiled.tiles * max(0, needs[Target.WEIGHTS] * (groups + at_once) - config.weight_bytes)
    if again > (len(cut.passes) - 1) * sum(view.extent for view in layer.streams):
        raise Unfit(f"it would load {again:,} bytes of weights again")
    return tiled


def _size(layer: Layer, steps: Steps, feed: Feed, site: Site, may_keep: bool) -> Cut:
    config, output = site.board.config, layer.output
    groups = -(-output.channels // steps.width)
    most, few = _pass_limits(layer, steps, groups, site)
    cut = Cut(layer, steps, feed, (len(site.rows(layer)), output.width), groups)
    if layer.pool.size[Y] > 1:
        slots = config.pool_slots // -(-steps.width // config.lanes)
        reason = f"the pool has {config.pool_slots} slots"
        most, few = min(most, (slots, reason)), min(few, (slots, reason))
        cut = _narrowed(cut, min(output.width, slots // most[0]), reason)
    if layer.function:
        cut = _few_lines(cut, config)
    if feed is Feed.RING:
        cut = _ring(cut, site, may_keep and few[0] < groups)
    elif feed is Feed.TILES:
        cut = _tiles(cut, site, may_keep and few[0] < groups)
    cut = replace(cut, tile=(_even_side(cut, Y, site.rows(layer)), _even_side(cut, X, range(output.width))))
    whole = may_keep and cut.tile == (len(site.rows(layer)), output.width)
    if feed is Feed.IN_PLACE or (whole and (feed is Feed.TILES or cut.ring_rows >= layer.inputs[0].height)):
        cut, (at_once, reason) = replace(cut, kept=True), few
    else:
        at_once, reason = len(pieces(range(groups), most[0])[0]), f"{most[1]}, and each reads the input again"
    return replace(cut, groups=at_once, why=(f"passes, because {reason}",) * (at_once < groups) + cut.why)


def _pass_limits(
    layer: Layer, steps: Steps, groups: int, site: Site
) -> tuple[tuple[int, str], tuple[int, str]]:
    """The most groups in a pass, and the best number if another pass does not read the input again; and why.

    Small passes let the next one's data arrive meanwhile, and let residency be chosen finely.
    """
    config = site.board.config
    sizes, needs = memory_bytes(config), group_bytes(layer, steps, config)
    for target, need in {**needs, Target.SEGMENTS: len(steps.runs[0]) * Segment.SIZE}.items():
        if need > sizes[target]:
            what = "weight words" if target is Target.WEIGHTS else target.name.lower()
            raise Unfit(f"one sum has {need:,} bytes of {what}, with room for {sizes[target]:,}")
    streamed = max(config.weight_bytes // (8 if site.band else 32), SMALLEST_PIECE)
    crowded = site.crowded or needs[Target.WEIGHTS] * groups > config.weight_bytes
    portions = {
        Target.WEIGHTS: min(config.weight_bytes // 2, streamed) if crowded else config.weight_bytes,
        Target.CONSTANTS: sizes[Target.CONSTANTS] // 4,
        Target.SEGMENTS: sizes[Target.SEGMENTS] // 2,
    }
    most = few = min(groups, Compute.layout(config)["groups"].range[-1]), "a command counts no more groups"
    for target, need in needs.items():
        total = f"its {need * groups:,} bytes of {target.name.lower()}"
        if need * groups > sizes[target]:
            most = min(most, (max(1, sizes[target] // 2 // need), f"{total} exceed their memory"))
        if need:
            fit = max(1, portions[target] // need)
            few = min(few, (fit, f"{total} go in portions of {fit * need:,}, so that loads can run ahead"))
    return most, min(most, few)


def _largest(limit: int, size: Callable[[int], int], room: int) -> int:
    """The largest count up to `limit` whose `size` fits."""
    count = limit if size(limit) <= room else bisect.bisect_right(range(1, limit), room, key=size)
    if not count:
        raise Unfit(
            f"the input of one result takes {size(1):,} bytes, and {room:,} are free in the map memory"
        )
    return count


def _narrowed(cut: Cut, columns: int, reason: str) -> Cut:
    if columns >= cut.tile[X]:
        return cut
    return replace(cut, tile=(cut.tile[Y], columns), why=(f"strips, because {reason}",))


def _few_lines(cut: Cut, config: Config) -> Cut:
    cut = _narrowed(cut, config.pool_slots, f"the registers of {config.pool_slots} lines fill the slots")
    if cut.feed is Feed.TILES:
        lines = max(1, TILE_BYTES // sum(view.pixel_bytes for view in cut.part.inputs))
        cut = _narrowed(cut, lines, "the first lines should not wait for many more")
    if cut.part.output.pixel_pitch >> COUNT_BITS:
        cut = _narrowed(cut, 1, "a command cannot step from one line's results to the next")
    return replace(cut, tile=(min(cut.tile[Y], config.pool_slots // cut.tile[X]), cut.tile[X]))


def _even_side(cut: Cut, axis: int, whole: range) -> int:
    """Tiles of about equal size, none longer than a command can count."""
    longest = (1 << COUNT_BITS - 1) - 1
    most = _largest(cut.tile[axis], lambda n: cut.part.reach(axis, n) * (n > 1), longest)
    return len(pieces(whole, most)[0])


def _covered(layer: Layer, axis: int, results: int) -> int:
    """Most input positions that so many neighbouring results read."""
    return min(layer.reach(axis, results), max((view.size[axis] for view in layer.streams), default=0))


def _row_bytes(cut: Cut, results: int) -> int:
    depth = max((view.pixel_bytes for view in cut.part.streams), default=0)
    return max(0, _covered(cut.part, X, results) - 1) * cut.steps.pitch + depth


def _ring(cut: Cut, site: Site, keep: bool) -> Cut:
    """With `keep`, the ring holds the whole input for later passes, if it can."""
    layer, room = cut.part, len(site.workspace)
    height, span, stride = layer.inputs[0].height, layer.span(Y), layer.window.stride[Y]
    fewest = min(max(span + (stride if site.spare_rows is None else site.spare_rows), stride), height)
    if _row_bytes(cut, 1) * fewest > room:
        fewest = min(max(span, stride), height)
    columns = _largest(cut.tile[X], lambda n: _row_bytes(cut, n) * fewest, room)
    cut = _narrowed(cut, columns, f"{fewest} whole rows exceed the {room:,} bytes that are free")
    length = _row_bytes(cut, _even_side(cut, X, range(layer.output.width)))
    wanted = fewest if site.spare_rows is not None else span + max(2 * stride, RING_LEAD // length)
    keep = keep and height * length <= room
    rows = height if keep else max(min(wanted, room // length, height), 1)
    why = f"the ring has the window's {span} rows, and {max(0, rows - span)} for loading ahead"
    why = "the ring keeps the whole input, for the later passes" if keep else why
    return replace(cut, buffers=(site.workspace[: rows * length],), ring_rows=rows, why=(*cut.why, why))


def _tiles(cut: Cut, site: Site, keep: bool = False, largest: bool = False) -> Cut:
    """Two buffers, one filling while the other is read. With `keep`, one that holds all is better."""
    layer, space = cut.part, site.workspace
    local_pitch = next((view.row_pitch for view in layer.streams if not site.remote(view)), None)
    moving = sum(map(site.remote, layer.streams))
    fixed = sum(
        view.pixel_bytes for i, view in enumerate(layer.inputs) if i in layer.broadcast and site.remote(view)
    )

    def size(rows: int, columns: int) -> int:
        length, above = _row_bytes(cut, columns), max(0, _covered(layer, Y, rows) - 1)
        return fixed + moving * (above * (length if local_pitch is None else local_pitch) + length)

    half, rows = len(space) // 2, cut.tile[Y]
    single = size(1, 1) > half or (keep and half < size(rows, layer.output.width) <= len(space))
    buffers: tuple[range, ...] = (space,) if single else (space[:half], space[half:][:half])
    room = len(buffers[0])
    largest = largest or keep or site.band is not None
    one_row = layer.output.height == 1 and not largest
    widest = min(room, max(TILE_BYTES, 4 * size(1, 1))) if one_row else room
    columns = _largest(cut.tile[X], lambda n: size(1, n), widest)
    budget = room if largest else min(room, max(TILE_BYTES, 4 * size(1, columns)))
    rows = _largest(rows, lambda n: size(n, columns), budget)
    if local_pitch is not None and local_pitch < _row_bytes(cut, columns) and moving:
        rows = 1
    cut = _narrowed(cut, columns, f"the input of a whole row exceeds the {widest:,} bytes of a tile")
    why = f"a tile's input has {size(rows, columns):,} bytes, of at most {budget:,}"
    buffers = tuple(each[: size(rows, columns)] for each in buffers)
    return replace(cut, tile=(rows, columns), buffers=buffers, why=(*cut.why, why))
