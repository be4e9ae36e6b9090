"""Where one tile's inputs stand in the map memory, and the LOADs that bring them there."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from litenpu.compiler.layers import Buffer, Layer, View, Y
from litenpu.compiler.plan import Cut, Feed, Location, Turn
from litenpu.formats.commands import COUNT_BITS, Load, Region, Target


class Fetch(NamedTuple):
    """A LOAD of part of `buffer`, which fills `span` of the map memory."""

    buffer: Buffer
    load: Load
    span: range


@dataclass(frozen=True)
class Inputs:
    spans: Sequence[range]
    """The map memory that the inputs take."""
    addresses: Sequence[int]
    row_pitch: int
    fetches: Sequence[Fetch] = ()
    ring: range = range(0)
    """The map memory that the rows go round, if they do."""


def feed(cut: Cut, tile: Layer, free: int, locations: Mapping[Buffer, Location]) -> Inputs:
    """What is fetched lands from address `free` on."""
    if cut.feed is Feed.RING:
        return _through_ring(tile, locations[tile.reads[0]], free, cut.ring_rows)

    def as_fetched(view: View) -> View:
        return replace(view, pixel_pitch=cut.steps.pitch)

    # The array walks all inputs in step, so those that are fetched are laid out like any that is on chip.
    pitches = [view.row_pitch for view in tile.streams if locations[view.buffer].region is None]
    row_pitch = max(pitches or [as_fetched(view).row_bytes for view in tile.streams], default=0)
    spans, addresses, fetches = [], [], list[Fetch]()
    for view in tile.inputs:
        location = locations[view.buffer]
        if location.region is None:
            addresses.append(location.address(view))
            spans += _spans(view, location)
        else:
            fetches += _fetch_tile(view, location, free, row_pitch, cut.steps.pitch)
            addresses.append(free)
            spans.append(range(free, free + replace(as_fetched(view), row_pitch=row_pitch).extent))
            free = spans[-1].stop
    ring = locations[tile.reads[0]].ring if len(tile.inputs) == 1 else range(0)
    return Inputs(spans, addresses, row_pitch, fetches, ring)


def brought(turn: Turn, locations: Mapping[Buffer, Location]) -> Iterator[Fetch]:
    """The loads that lead a turn's first command."""
    for source, place in turn.brings:
        into = locations[place.buffer].address(place)
        yield from _fetch_tile(source, locations[source.buffer], into, place.row_pitch, place.pixel_pitch)


def _spans(view: View, location: Location) -> list[range]:
    start, ring = location.address(view), location.ring
    stop = start + view.extent
    if ring and stop > ring.stop:
        return [range(start, ring.stop), ring[: stop - ring.stop]]
    return [range(start, stop)]


def _through_ring(tile: Layer, location: Location, start: int, slots: int) -> Inputs:
    (view,) = tile.inputs
    if not view.extent:
        return Inputs([], [start], 0)
    length, slots = view.row_bytes, min(slots, view.height)
    if slots == view.height < tile.span(Y) or view.height == 1:
        slots = 0  # The first row of sums needs all of it anyway.
    fetch = _fetch(view, location, length, view.row_pitch, view.height, start, length, slots)
    return Inputs([fetch.span], [start], length, [fetch], range(start, start + slots * length))


def _fetch_tile(view: View, location: Location, into: int, row_pitch: int, pitch: int) -> Iterator[Fetch]:
    """Row by row, or pixel by pixel where that leaves out channels."""
    depth, pixels = view.pixel_bytes, view.height * view.width
    runs_on = view.row_pitch == view.width * view.pixel_pitch and row_pitch == view.width * pitch
    if not pixels:
        return
    if view.pixel_pitch == pitch or view.width == 1:
        yield _fetch(view, location, view.row_bytes, view.row_pitch, view.height, into, row_pitch)
    elif runs_on and pixels < 1 << COUNT_BITS:
        yield _fetch(view, location, depth, view.pixel_pitch, pixels, into, pitch)
    else:
        for y in range(view.height):
            row = view.slice(Y, y, 1)
            yield _fetch(row, location, depth, view.pixel_pitch, view.width, into + y * row_pitch, pitch)


def _fetch(
    view: View,
    location: Location,
    length: int,
    pitch: int,
    rows: int,
    into: int,
    spacing: int,
    slots: int = 0,
) -> Fetch:
    """`rows` pieces from the view's first byte on, which land `spacing` apart, in `slots` places if given."""
    assert location.region is not None, "it is on chip"
    span = range(into, into + ((slots or rows) - 1) * spacing + length)
    if pitch == length == spacing and not slots:
        length, rows = length * rows, 1
    load = Load(
        target=Target.RING if slots else Target.MAP,
        checked=location.region is Region.IMAGE,
        region=location.region,
        address=location.address(view),
        length=length,
        rows=rows,
        pitch=pitch if rows > 1 else 0,
        destination=into,
        destination_pitch=spacing if rows > 1 else 0,
        ring_rows=slots,
    )
    return Fetch(view.buffer, load, span)
