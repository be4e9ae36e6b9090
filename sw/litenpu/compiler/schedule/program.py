"""Orders loads around computes: what stays on chip, where the rest goes, and how early it is fetched."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from litenpu.compiler import timing
from litenpu.compiler.layers import Buffer
from litenpu.compiler.schedule.placement import align
from litenpu.compiler.schedule.task import Fetch, Task, overlap
from litenpu.formats.boards import Board
from litenpu.formats.commands import CONSTANT, LOAD_QUEUE, TABLE_BYTES, Segment, Target
from litenpu.formats.config import WORD_BYTES, Config

LOADS_AHEAD = LOAD_QUEUE - 2
"""Most loads that are queued before the COMPUTE ahead of theirs, so that a full queue never holds it up."""

LOOK_BACK = 4
"""How many computes a load into the map memory may overtake."""

SEARCH_LIMIT = 1500
"""Above so many tasks, the room for streaming is set by rule instead of being searched for."""


@dataclass(frozen=True)
class Memory:
    """One of the memories that hold a command's data. `field` is the command's address in it."""

    target: Target
    field: str
    unit: int
    size: int

    def footprint(self, data: bytes) -> int:
        return align(len(data), max(self.unit, WORD_BYTES))


def memories(config: Config) -> list[Memory]:
    entry = config.lanes * CONSTANT.size
    return [
        Memory(Target.WEIGHTS, "weight", config.macs, config.weight_bytes),
        Memory(Target.CONSTANTS, "constant", entry, entry * config.constant_entries),
        Memory(Target.SEGMENTS, "segment", Segment.SIZE, Segment.SIZE * config.segment_entries),
        Memory(Target.TABLES, "table", TABLE_BYTES, TABLE_BYTES * config.tables),
    ]


@dataclass(frozen=True)
class Refill:
    """A load of `data` into a memory, which may start once task `after` has finished."""

    target: Target
    data: bytes
    address: int
    after: int
    cost: timing.Transfer


@dataclass(frozen=True)
class Tenancy:
    """How one memory is used: what stays in it, and for each task its data's address and its refill."""

    memory: Memory
    resident: Mapping[bytes, int]
    addresses: Mapping[int, int]
    refills: Mapping[int, Refill]


@dataclass
class Slot:
    """A task's COMPUTE, and the loads just before it, each with whether it waits for the COMPUTE before."""

    loads: list[tuple[Refill | Fetch, bool]] = field(default_factory=list)
    wait: int = 0


@dataclass(frozen=True)
class Schedule:
    tenancies: Sequence[Tenancy]
    slots: Sequence[Slot]


def schedule(tasks: Sequence[Task], programs: Sequence[range], board: Board) -> Schedule:
    """`programs` are the runs of tasks between the CPU's steps."""
    hazards = _map_hazards(tasks)
    choices = [list(_tenancies(memory, tasks, board)) for memory in memories(board.config)]
    chosen = [options[0] for options in choices]

    def cycles(tenancies: Sequence[Tenancy]) -> float:
        slots, timeline = _order(tasks, programs, tenancies, hazards), timing.Timeline(board)
        for task, slot in zip(tasks, slots, strict=True):
            for load, barrier in slot.loads:
                timeline.load(load.cost, barrier)
            timeline.compute(task.cost, slot.wait)
        return timeline.finish()

    for index, options in enumerate(choices):
        if len(options) > 1:
            chosen[index] = min(options, key=lambda one: cycles([*chosen[:index], one, *chosen[index + 1 :]]))
    return Schedule(chosen, _order(tasks, programs, chosen, hazards))


def _tenancies(memory: Memory, tasks: Sequence[Task], board: Board) -> Iterator[Tenancy]:
    """Ways to share a memory between data that stays and room to stream the rest through."""
    uses = {i: task.blobs[memory.target].data for i, task in enumerate(tasks) if memory.target in task.blobs}
    loads: dict[bytes, int] = defaultdict(int)
    cover: dict[bytes, float] = defaultdict(float)
    previous = None
    for index, data in uses.items():
        loads[data] += data != previous
        cover[data] += tasks[index].cost.cycles
        previous = data
    if sum(map(memory.footprint, loads)) <= memory.size:
        yield _tenancy(memory, uses, list(loads), board)
        return
    # What stays is what has the least computing to hide its loading behind.
    ranked = sorted(loads, key=lambda data: cover[data] / (loads[data] * len(data)))
    largest = max(map(memory.footprint, loads))
    rooms = [2 * largest]
    if len(tasks) <= SEARCH_LIMIT:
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
            yield _tenancy(memory, uses, resident, board)


def _tenancy(memory: Memory, uses: Mapping[int, bytes], staying: Sequence[bytes], board: Board) -> Tenancy:
    """What does not stay goes round the rest of the memory, and is used again while it is still there."""
    resident, floor = {}, 0
    for data in staying:
        resident[data] = floor
        floor += memory.footprint(data)
    addresses, refills = {}, {}
    present: dict[bytes, tuple[range, int]] = {}
    cursor, evicted = floor, -1
    for index, data in uses.items():
        if data in resident:
            addresses[index] = resident[data]
            continue
        if data in present:
            span = present[data][0]
        else:
            size = memory.footprint(data)
            cursor = cursor if cursor + size <= memory.size else floor
            span = range(cursor, cursor + size)
            cursor = span.stop
            for other in [other for other, (held, _) in present.items() if overlap(held, span)]:
                evicted = max(evicted, present.pop(other)[1])
            cost = timing.Transfer(size, size / timing.bandwidth(board), 1, 0)
            refills[index] = Refill(memory.target, data, span.start, evicted, cost)
        present[data] = span, index
        addresses[index] = span.start
    return Tenancy(memory, resident, addresses, refills)


def _map_hazards(tasks: Sequence[Task]) -> list[list[int]]:
    """For each fetch of each task, the last task that writes its source or touches its destination."""
    writers: dict[Buffer, int] = {}
    hazards: list[list[int]] = []
    for index, task in enumerate(tasks):
        recent = range(max(0, index - LOOK_BACK), index)
        hazards.append([])
        for fetch in task.fetches:
            users = [i for i in recent if tasks[i].touches(fetch.span)]
            hazards[-1].append(max(recent.start - 1, writers.get(fetch.buffer, -1), *users))
        writers[task.output] = index
    return hazards


def _order(
    tasks: Sequence[Task], programs: Sequence[range], tenancies: Sequence[Tenancy], hazards: list[list[int]]
) -> list[Slot]:
    """Loads keep the order in which they are needed, and each is issued as early as is safe.

    A load in slot n runs beside COMPUTE n - 1, or after it with a barrier.
    """
    slots = [Slot() for _ in tasks]
    for program in programs:
        needers: list[int] = []
        position = program.start
        for index in program:
            refills = [tenancy.refills[index] for tenancy in tenancies if index in tenancy.refills]
            loads: list[tuple[Refill | Fetch, int]] = [(refill, refill.after) for refill in refills]
            for fetch, after in zip(tasks[index].fetches, hazards[index], strict=True):
                loads.append((fetch, index if fetch.cost.ring_rows else after))
            for load, after in sorted(loads, key=lambda pair: pair[1]):
                ready = after + 2 if after >= program.start else program.start
                queued = needers[-LOADS_AHEAD] + 1 if len(needers) >= LOADS_AHEAD else 0
                position = min(max(position, ready, queued), index)
                ring = load.cost.ring_rows > 0
                slots[position].loads.append((load, ready > position and not ring))
                for overtaken in range(position, index + ring):
                    slots[overtaken].wait += 1
                needers.append(index)
                position += ring
    return slots
