"""Results for a DRAM without byte masks, gathered on chip and then copied out in whole words.

A command writes a few channels of each pixel in turn, and a function one element at a time. The DRAM would
first have to read each word that such a piece fills only in part.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from litenpu.compiler.emission.drafts import pieces
from litenpu.compiler.layers import Buffer, Layer, Scale, View, X, Y
from litenpu.compiler.plan import Choice, Cut, Group, Location, Unfit
from litenpu.compiler.planning.cutting import choose
from litenpu.compiler.planning.pricing import price
from litenpu.compiler.planning.sizing import Site


def is_ragged(layer: Layer, site: Site) -> bool:
    """Whether it fills a span of such a DRAM with pieces that end inside a word."""
    output, board = layer.output, site.board
    if board.byte_masks or not site.remote(output) or not output.is_dense:
        return False
    return bool(layer.function or (output.offset | output.pixel_bytes) % (board.port_bits // 8))


def gathered(direct: Choice, layer: Layer, site: Site) -> Group:
    """Raises Unfit unless this way is faster than the `direct` one."""
    room = len(site.workspace) // 2
    if layer.output.pixel_bytes > room:
        raise Unfit("a pixel exceeds half of the free map memory")
    sheet = Buffer(f"{layer.name} (gathered)", min(room, layer.output.extent))
    place = {sheet: Location(None, site.workspace.start, "results are gathered there")}
    locations = {buffer: site.locations[buffer] for buffer in (*layer.reads, layer.writes)} | place
    inner = replace(site, locations=locations, workspace=site.workspace[sheet.size :], shares_weights=True)

    first, *rest = _portions(layer, sheet.size)
    steps = list(_through(sheet, first, inner))
    cycles = sum(price(cuts, inner) for cuts in steps) * layer.output.extent / first.output.extent
    if cycles >= (bound := price(direct.cuts, site)):
        raise Unfit("it is no faster")
    steps += (cuts for portion in rest for cuts in _through(sheet, portion, inner))
    cuts = tuple(itertools.chain(*steps))
    why = f"chosen: gathered into whole words (price {cycles:,.0f})", f"rejected: direct (price {bound:,.0f})"
    return Group((Choice(layer, cuts, why),), inner.turns(cuts), place)


def _portions(layer: Layer, room: int) -> Iterator[Layer]:
    """Whole images, rows or parts of a row, with at most `room` bytes of results."""
    output = layer.output
    rows, pixels = room // output.row_bytes, room // output.pixel_bytes
    if rows >= layer.image_rows:
        images = pieces(range(layer.images), rows // layer.image_rows)
        yield from (layer.of_images(each.start, len(each)) for each in images)
        return
    bands, strips = pieces(range(layer.image_rows), max(rows, 1)), pieces(range(output.width), pixels)
    for image, band, strip in itertools.product(range(layer.images), bands, strips):
        yield layer.of_images(image).positions(Y, band).positions(X, strip)


def _through(sheet: Buffer, portion: Layer, site: Site) -> Iterator[tuple[Cut, ...]]:
    """The cuts that compute it, and those that copy the bytes before the first whole word and the others."""
    output = portion.output.tidy()
    yield choose(replace(portion, output=replace(output, buffer=sheet, offset=0)), site).cuts
    head = min(-output.offset % (site.board.port_bits // 8), output.extent)
    for start, size in (0, head), (head, output.extent - head):
        if size:
            source = View(sheet, 1, 1, size, 1, size, size, start)
            target = replace(source, buffer=output.buffer, offset=output.offset + start)
            yield choose(
                Layer.elementwise(portion.name, (source,), target, Scale.identity(1), (1,)), site
            ).cuts
