"""Shares out the memories of weights, constants, segments and tables: what stays, and what streams."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from litenpu.compiler.emission.drafts import Draft, overlap
from litenpu.compiler.emission.users import Users
from litenpu.formats.commands import CONSTANT, TABLE_BYTES, Segment, Target, memory_bytes
from litenpu.formats.config import WORD_BYTES, Config
from litenpu.formats.image import aligned

SEARCH_LIMIT = 4000
"""Above so many commands, the room for streaming is set by rule instead of being searched for."""


@dataclass(frozen=True)
class Memory:
    """A command gives its place in it in `unit`s of bytes."""

    target: Target
    unit: int
    size: int

    def footprint(self, data: bytes) -> int:
        return aligned(len(data), max(self.unit, WORD_BYTES))


def memories(config: Config) -> list[Memory]:
    units = {
        Target.WEIGHTS: config.macs,
        Target.CONSTANTS: config.lanes * CONSTANT.size,
        Target.SEGMENTS: Segment.SIZE,
        Target.TABLES: TABLE_BYTES,
    }
    return [Memory(target, unit, memory_bytes(config)[target]) for target, unit in units.items()]


class Refill(NamedTuple):
    """A load of `part` of the `data` that lies at `address`. It may start once draft `after` is over."""

    target: Target
    data: bytes
    address: int
    part: range
    after: int


@dataclass(frozen=True)
class Residency:
    """How one memory is used: what stays in it, and for each draft its data's address and its refills."""

    memory: Memory
    resident: Mapping[bytes, int]
    addresses: Mapping[int, int]
    refills: Mapping[int, Sequence[Refill]]

    def place(self, draft: int) -> int:
        return self.addresses.get(draft, 0) // self.memory.unit

    def resident_data(self) -> bytes:
        return b"".join(data.ljust(self.memory.footprint(data), b"\0") for data in self.resident)


def residencies(memory: Memory, drafts: Sequence[Draft], cascades: Sequence[range]) -> Iterator[Residency]:
    """Ways to divide a memory. The drafts of a cascade come back to their data, so it needs all at once."""
    uses = {
        i: draft.blobs[memory.target].data for i, draft in enumerate(drafts) if memory.target in draft.blobs
    }
    together = [{uses[index] for index in cascade if index in uses} for cascade in cascades]
    visit = {index: cascade.start for cascade in cascades for index in cascade}
    loads: dict[bytes, set[int]] = defaultdict(set)
    cover: dict[bytes, float] = defaultdict(float)
    previous = None
    for index, data in uses.items():
        if data != previous:
            loads[data].add(visit.get(index, index))
        cover[data] += drafts[index].cost.cycles
        previous = data
    if sum(map(memory.footprint, loads)) <= memory.size:
        yield _stream_the_rest(memory, uses, list(loads))
        return
    # What stays is what has the least computing to hide its loading behind.
    ranked = sorted(loads, key=lambda data: cover[data] / (len(loads[data]) * len(data)))
    largest = max(map(memory.footprint, loads))
    rooms = [largest + max([largest, *(sum(map(memory.footprint, own)) for own in together)])]
    if len(drafts) <= SEARCH_LIMIT:
        rooms += [largest, *(memory.size >> shift for shift in range(6))]
    for room in dict.fromkeys(min(room, memory.size) for room in rooms):
        free, resident = memory.size - room, []
        for data in sorted(ranked, key=lambda data: memory.footprint(data) <= room):
            if memory.footprint(data) <= free:
                free -= memory.footprint(data)
                resident.append(data)
            elif memory.footprint(data) > room:
                break
        else:
            yield _stream_the_rest(memory, uses, resident)


def _stream_the_rest(memory: Memory, uses: Mapping[int, bytes], staying: Sequence[bytes]) -> Residency:
    """What does not stay goes round the rest of the memory, and is used again while it is still there."""
    resident, floor = {}, 0
    for data in staying:
        resident[data] = floor
        floor += memory.footprint(data)
    addresses, refills = {}, {}
    present: dict[bytes, range] = {}
    readers, latest = Users(), range(floor, floor)
    cursor = floor
    for index, data in uses.items():
        if data in resident:
            addresses[index] = resident[data]
            continue
        if data not in present:
            size = memory.footprint(data)
            span = range(cursor, cursor + size)
            if span.stop > memory.size:
                ends = range(floor, floor + size), range(memory.size - size, memory.size)
                span = min(
                    ends, key=lambda end: max(0, min(end.stop, latest.stop) - max(end.start, latest.start))
                )
            present = {other: held for other, held in present.items() if not overlap(held, span)}
            present[data], cursor = span, span.stop
            refills[index] = [
                Refill(memory.target, data, span.start, part, after)
                for part, after in readers.parts(range(span.start, span.start + len(data)))
            ]
        latest = present[data]
        readers.note(latest, index)
        addresses[index] = latest.start
    return Residency(memory, resident, addresses, refills)
