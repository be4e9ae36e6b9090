"""Shares out the memories of weights, constants, segments and tables: what stays, and what streams."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from litenpu.compiler.emission.drafts import Draft, overlap
from litenpu.compiler.emission.packing import Data
from litenpu.compiler.emission.users import Users
from litenpu.formats.commands import CONSTANT, TABLE_BYTES, Segment, Target, memory_bytes
from litenpu.formats.config import WORD_BYTES, Config
from litenpu.formats.image import aligned

SEARCH_LIMIT = 4000
"""Above so many commands, the room for streaming is set by rule instead of being searched for."""

TIGHT_ROOMS = 3
"""How many of the smallest rooms are tried a second time, for a model that only waits for DRAM."""


@dataclass(frozen=True)
class Memory:
    """A command gives its place in it in `unit`s of bytes."""

    target: Target
    unit: int
    size: int

    def footprint(self, data: Data) -> int:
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
    data: Data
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

    def setup(self) -> Iterator[tuple[bytes, int]]:
        """What stays, in as few pieces as other models' data allows, and the address of each."""
        pieces: list[tuple[list[bytes], int]] = []
        end = -1
        for data, address in self.resident.items():
            if address != end:
                pieces.append(([], address))
            pieces[-1][0].append(data.ljust(self.memory.footprint(data), b"\0"))
            end = address + self.memory.footprint(data)
        return ((b"".join(parts), address) for parts, address in pieces)


class Needs:
    """What one model's drafts want of a memory. A cascade comes back to its data, so it needs all at once."""

    def __init__(self, memory: Memory, drafts: Sequence[Draft], cascades: Sequence[range]) -> None:
        self.uses = uses = {
            i: draft.blobs[memory.target].data
            for i, draft in enumerate(drafts)
            if memory.target in draft.blobs
        }
        together = ({uses[index] for index in cascade if index in uses} for cascade in cascades)
        self.at_once = max((sum(map(memory.footprint, own)) for own in together), default=0)
        visit = {index: cascade.start for cascade in cascades for index in cascade}
        loads: dict[Data, set[int]] = defaultdict(set)
        cycles: dict[Data, float] = defaultdict(float)
        pause: dict[Data, float] = defaultdict(float)
        previous, last = None, -1
        for index, data in uses.items():
            if data != previous:
                loads[data].add(visit.get(index, index))
            cycles[data] += drafts[index].cost.cycles
            pause[data] += sum(draft.cost.cycles for draft in drafts[last + 1 : index])
            previous, last = data, index
        self.cover = {data: cycles[data] / (len(visits) * len(data)) for data, visits in loads.items()}
        """The computing behind which each byte's loading can hide."""
        self.idling = {data: (-len(loads[data]), pause[data] / len(data), len(data)) for data in loads}
        """Another rank. Where the DRAM is the limit, it should have work in each pause, and few commands."""
        self.size, self.commands = sum(map(memory.footprint, loads)), len(drafts)


def residencies(memory: Memory, models: Sequence[Needs]) -> Iterator[list[Residency]]:
    """Ways to divide a memory among models that take turns. What does not stay streams through one room."""
    cover = {data: own for model in models for data, own in model.cover.items()}
    known = [data for data in cover if isinstance(data, bytes)]  # What a program writes cannot stay.
    if sum(map(memory.footprint, cover)) <= memory.size:
        yield _divided(memory, models, known, sum(map(memory.footprint, known)))
        return
    # What stays is what has the least computing to hide behind, or else what the smallest models need.
    ranked = tuple(sorted(known, key=cover.__getitem__))
    by_size = tuple(sorted(ranked, key=lambda data: min(each.size for each in models if data in each.cover)))
    largest = max(map(memory.footprint, cover))
    rooms = [largest + max(largest, *(model.at_once for model in models))]
    if searches := sum(model.commands for model in models) <= SEARCH_LIMIT:
        rooms += [largest, *(memory.size >> shift for shift in range(8))]
    least = max((memory.footprint(data) for data in cover if not isinstance(data, bytes)), default=0)
    rooms = list(dict.fromkeys(min(max(room, least), memory.size) for room in rooms))
    for order, room in itertools.product(dict.fromkeys((ranked, by_size)), rooms):
        if (staying := _staying(memory, order, memory.size - room, room)) is not None:
            floor = min(memory.size - room, sum(map(memory.footprint, staying)))
            yield _divided(memory, models, staying, floor)
    if known and searches:
        idling = {data: own for model in models for data, own in model.idling.items()}
        tight = _filled(memory, models, sorted(known, key=idling.__getitem__), sorted(rooms))
        yield from itertools.islice(tight, TIGHT_ROOMS)


def _staying(memory: Memory, ranked: Sequence[bytes], free: int, room: int) -> list[bytes] | None:
    """All that is too large for the room, and then the first that fit. The last may reach into the room."""
    staying = []
    for data in sorted(ranked, key=lambda data: memory.footprint(data) <= room):
        if (size := memory.footprint(data)) <= free or size > room:
            if not free or size > free + room:
                return None
            free = max(0, free - size)
            staying.append(data)
    return staying


def _filled(
    memory: Memory, models: Sequence[Needs], ranked: Sequence[bytes], rooms: Sequence[int]
) -> Iterator[list[Residency]]:
    """Divisions that waste nothing: the last of `ranked` fills what the others leave."""
    *others, last = ranked
    for room in rooms:
        free = memory.size - max(room, memory.footprint(last))
        staying = _staying(memory, others, free, room)
        if staying is not None and (taken := sum(map(memory.footprint, staying))) <= free:
            floor = min(memory.size - room, taken + memory.footprint(last))
            yield _divided(memory, models, [*staying, last], floor)


def _divided(memory: Memory, models: Sequence[Needs], staying: list[bytes], floor: int) -> list[Residency]:
    """Each model's data lies together, but for the last of `staying`, which may reach above `floor`."""
    order = (
        sorted(staying[:-1], key=lambda data: [data not in model.cover for model in models]) + staying[-1:]
    )
    places = list(zip(order, itertools.accumulate(map(memory.footprint, order), initial=0), strict=False))
    return [
        _stream_the_rest(memory, model.uses, {data: at for data, at in places if data in model.cover}, floor)
        for model in models
    ]


def _stream_the_rest(
    memory: Memory, uses: Mapping[int, Data], resident: Mapping[bytes, int], floor: int
) -> Residency:
    """What does not stay goes round the memory above `floor`, and is used again while it is still there.

    Where resident data reaches above `floor`, its end takes turns with the rest.
    """
    addresses, refills = {}, {}
    present: dict[Data, range] = {}
    """From the longest unused to the latest."""
    readers, cursor = Users(), floor
    for index, data in uses.items():
        size = memory.footprint(data)
        home = resident.get(data) if isinstance(data, bytes) else None
        if home is not None and home + size <= floor:
            addresses[index] = home
            continue
        if data not in present:
            if home is not None:
                span = range(home, home + size)
            else:
                span = _place(size, cursor, range(floor, memory.size), present, readers)
            present = {other: held for other, held in present.items() if not overlap(held, span)}
            present[data], cursor, kept = span, span.stop, max(0, floor - span.start)
            refills[index] = [
                Refill(memory.target, data, span.start, range(kept + part.start, kept + part.stop), after)
                for part, after in readers.parts(range(span.start + kept, span.start + len(data)))
                if part
            ]
        present[data] = span = present.pop(data)
        readers.note(span, index)
        addresses[index] = span.start
    return Residency(memory, resident, addresses, refills)


def _place(size: int, cursor: int, room: range, present: Mapping[Data, range], readers: Users) -> range:
    """Where new data can come in soonest: after the last, over the longest unused, or at an end."""
    oldest = next(iter(present.values()), room).start
    starts = (cursor, oldest) if cursor + size <= room.stop else (room.start, oldest, room.stop - size)
    spans = (range(start, start + size) for start in starts if room.start <= start <= room.stop - size)
    return min(spans, key=lambda span: max((after, len(part)) for part, after in readers.parts(span)))
