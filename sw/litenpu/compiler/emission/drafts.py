"""Runs the loops of a plan's cuts, and writes the commands for each tile."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from litenpu.compiler import timing
from litenpu.compiler.emission.feeding import Fetch, Inputs, brought, feed
from litenpu.compiler.emission.functions import in_one_row, with_function
from litenpu.compiler.emission.packing import Blob, Packed, is_uniform, pack_pass, pack_segments, runs_of
from litenpu.compiler.layers import Buffer, Layer, View, X, Y
from litenpu.compiler.plan import Cut, Location, Turn, Unfit
from litenpu.formats.boards import Board
from litenpu.formats.commands import Compute, Region, Target


def overlap(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop


def pieces(whole: range, largest: int) -> list[range]:
    """As few pieces as `largest` allows, about equally long."""
    size = -(-len(whole) // -(-len(whole) // largest))
    return [whole[at : at + size] for at in range(0, len(whole), size)]


@dataclass(frozen=True)
class Draft:
    """A COMPUTE and the loads of its inputs. `linking` fills in where its `blobs` lie, and when all runs."""

    layer: int
    command: Compute
    fetches: Sequence[Fetch]
    blobs: Mapping[Target, Blob]
    spans: Sequence[range]
    """The map memory that it reads or writes."""
    writes: Buffer
    results: range
    """The addresses that it writes, on chip or in that buffer's region."""
    cost: timing.Work

    def touches(self, span: range) -> bool:
        return any(overlap(span, own) for own in self.spans)


class _Staged(NamedTuple):
    """One term of one tile, with its input in place."""

    number: int
    term: Cut
    tile: Layer
    inputs: Inputs
    resume: bool
    hold: bool


def drafts(
    turns: Iterable[Turn], locations: Mapping[Buffer, Location], board: Board, first: int = 0
) -> Iterator[Draft]:
    """The commands of a group, from layer `first` on. Raises Unfit at one that the core would not take."""
    packed: dict[tuple[Cut, range], Packed] = {}
    filled = Counter[int]()

    def stage(cut: Cut, rows: range) -> Iterator[_Staged]:
        """Terms go back and forth, so that a tile begins with the weights that the last one ended with."""
        terms, inputs, last = list(enumerate((cut, *cut.terms))), None, cut.part
        starts = [buffer.start for buffer in cut.buffers] or [0]
        strips = pieces(range(cut.part.output.width), cut.tile[X])
        parts = [[term.part.positions(X, columns) for _, term in terms] for columns in strips]
        for strip, band in itertools.product(parts, _bands(cut, rows)):
            for number, term in terms:
                tile = strip[number].positions(Y, band)
                # Another row of the same images, or a term with the last one's input, finds that in place.
                if inputs and (tile.inputs == last.inputs if cut.terms else band.start % band.step):
                    inputs = replace(inputs, fetches=())
                else:
                    inputs = feed(term, tile, starts[filled[starts[0]] % len(starts)], locations)
                    filled[starts[0]] += 1
                resume, hold, last = number != terms[0][0], number != terms[-1][0], tile
                yield _Staged(number, term, tile, inputs, resume, hold)
            terms.reverse()

    def visits(cut: Cut, rows: range) -> Iterator[tuple[range, _Staged]]:
        """Each pass takes all tiles. But a tile that is kept takes all passes, back and forth."""
        passes = cut.passes
        if not cut.kept:
            yield from ((groups, staged) for groups in passes for staged in stage(cut, rows))
            return
        blocks: list[list[_Staged]] = [[]]
        for staged in stage(cut, rows):
            blocks += [[]] * bool(staged.inputs.fetches and blocks[-1])
            blocks[-1].append(staged)
        for head, *rest in blocks:
            inputs = replace(head.inputs, fetches=(), ring=range(0)) if head.inputs.fetches else head.inputs
            again = head._replace(inputs=inputs)
            for groups in passes:
                yield from ((groups, each) for each in (head if groups is passes[0] else again, *rest))
            passes.reverse()

    for turn in turns:
        cut, layer, ahead = turn.cut, first + turn.member, list(brought(turn, locations))
        for groups, staged in visits(cut, turn.rows):
            if (cut, groups) not in packed:
                packed[cut, groups] = pack_pass(cut, groups, board.config)
            terms, finish = packed[cut, groups]
            blobs = terms[staged.number] | ({} if staged.hold else finish)
            draft = _draft(layer, staged, groups, blobs, locations[staged.tile.writes], board)
            yield replace(draft, fetches=[*ahead, *draft.fetches]) if ahead else draft
            ahead = []


def _bands(cut: Cut, rows: range) -> Iterator[range]:
    """The rows of each command: neighbours within an image, or the same row of several images."""
    height = cut.part.image_rows
    if cut.tile[Y] > height:
        for images in pieces(range(len(rows) // height), cut.tile[Y] // height):
            block = rows[images.start * height : images.stop * height]
            yield from (block[row::height] for row in range(height)) if len(images) > 1 else [block]
        return
    edges = range(rows.start - rows.start % height + height, rows.stop, height)
    for start, stop in itertools.pairwise([rows.start, *edges, rows.stop]):
        yield from pieces(range(start, stop), cut.tile[Y])


def _draft(
    layer: int, staged: _Staged, groups: range, blobs: Mapping[Target, Blob], target: Location, board: Board
) -> Draft:
    _, cut, tile, inputs, resume, hold = staged
    config, steps, window, scale, output = board.config, cut.steps, tile.window, tile.scale, tile.output
    moving = next((index for index in range(len(tile.inputs)) if index not in tile.broadcast), None)
    source = View(output.buffer, 0, 0, 0, 1, 0, 0) if moving is None else tile.inputs[moving]
    base, skipped = 0 if moving is None else inputs.addresses[moving], groups.start * steps.group_step
    ring = inputs.ring or range(config.map_bytes)
    offsets = tuple(
        at + skipped if i in tile.broadcast else at - base for i, at in enumerate(inputs.addresses)
    )
    lists = runs_of(steps, groups)
    segments, lengths = pack_segments(lists, offsets, tile.broadcast, inputs.row_pitch, len(ring), config)

    rows, pixels, several = tile.sums(Y), tile.sums(X) + steps.warmup, len(groups) > 1
    pixel_step = window.stride[X] * steps.pitch if pixels > 1 else 0
    height, row_stride = source.height // tile.images, window.stride[Y] if rows > tile.images else 0
    address = target.address(output) + groups.start * steps.width * output.itemsize
    own_weights = several and Target.WEIGHTS in blobs and not isinstance(cut.words, bytes)
    weight_bytes = blobs[Target.WEIGHTS].size if own_weights else 0
    command = Compute(
        # The loop nest
        rows=rows,
        groups=len(groups),
        pixels=pixels,
        group_width=steps.width,
        tail=min(steps.width, output.channels - groups[-1] * steps.width),
        # The steps of one sum
        segments=len(lists[0]),
        segment_step=len(lists[0]) if len(lists) > 1 else 0,
        step=steps.step,
        weight_step=weight_bytes // config.macs // len(groups),
        depthwise=steps.depthwise,
        delay=steps.delay,
        warmup=steps.warmup,
        each=bool(tile.pick),
        resume=resume,
        hold=hold,
        # The input
        wide_input=tile.itemsize == 2 and not steps.bytewise,
        group_step=steps.group_step,
        pixel_step=pixel_step,
        left=skipped - window.padding[X] * steps.pitch - steps.warmup * pixel_step,
        width=(source.width - 1) * steps.pitch + source.pixel_bytes if source.width else 0,
        top=-window.padding[Y],
        height=height,
        row_stride=row_stride,
        source=ring[(base - ring.start - window.padding[Y] * inputs.row_pitch) % len(ring)],
        row_step=(height if tile.images > 1 else row_stride) * inputs.row_pitch % len(ring),
        ring_bytes=len(inputs.ring),
        ring_end=inputs.ring.stop if inputs.ring else 0,
        span=tile.span(Y) if inputs.ring and inputs.fetches else 0,
        pad_low=window.pad_value & 0xFF,
        pad_high=(scale.threshold or window.pad_value) >> 8 * (tile.itemsize - 1) & 0xFF,
        # From sums to results
        uniform=is_uniform(tile),
        rounding=scale.rounding,
        zero_point=scale.zero_point,
        low=scale.low,
        high=scale.high,
        lookup=scale.table is not None and scale.threshold is None and not hold,
        two_sided=scale.threshold is not None,
        pool=tile.pool_mode,
        pool_height=tile.pool.size[Y],
        pool_width=lengths[0] if tile.pick else tile.pool.size[X],
        reciprocal=tile.pool.reciprocal,
        pool_shift=tile.pool.shift,
        # The output
        wide_output=output.itemsize == 2,
        to_dram=target.region is not None,
        region=target.region or Region.IMAGE,
        address=address,
        out_pixels=output.width,
        out_row_step=output.row_pitch if output.height > 1 else 0,
        out_group_step=steps.width * output.itemsize if several else 0,
        out_pixel_step=output.pixel_pitch if output.width > 1 else 0,
    )
    if tile.function:
        command, lengths = with_function(in_one_row(command, config), tile, lists[0])
    for each in (command, *(fetch.load for fetch in inputs.fetches)):
        if problem := each.problem(config):
            raise Unfit(f"a command's {problem}")
    results = range(address, address + output.extent)
    spans = inputs.spans if command.to_dram else [*inputs.spans, results]
    blobs, cost = {**blobs, Target.SEGMENTS: segments}, timing.work(command, lengths, board)
    return Draft(layer, command, inputs.fetches, blobs, spans, output.buffer, results, cost)
