"""Orders loads around computes: each is issued as early as is safe."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from litenpu.compiler import timing
from litenpu.compiler.emission.drafts import Draft, drafts
from litenpu.compiler.emission.packing import Written
from litenpu.compiler.emission.residency import Needs, Refill, Residency, memories, residencies
from litenpu.compiler.emission.users import Users
from litenpu.compiler.layers import Buffer, CpuKernel
from litenpu.compiler.plan import Location, Plan
from litenpu.formats.commands import LOAD_QUEUE, Load, Target, background_queue
from litenpu.formats.image import aligned

FREE_LOADS, DISPATCH_CYCLES = 2, 40
"""A lead takes so many early loads, and one more for every so many cycles of the COMPUTE before it."""

LoadT = TypeVar("LoadT", Load, Refill)


@dataclass
class Lead(Generic[LoadT]):
    """One queue's loads just before a COMPUTE, and how many of the queue may be unfinished at its start."""

    early: list[LoadT] = field(default_factory=list)
    late: list[LoadT] = field(default_factory=list)
    """These wait for the COMPUTE before, since the first of them does."""
    unfinished: int = 0


def in_order(fetches: Lead[Load], refills: Lead[Refill]) -> Iterator[tuple[Load | Refill, bool]]:
    """The loads of both queues as they are dispatched, each with whether it has a barrier."""
    late: list[Load | Refill] = [*refills.late, *fetches.late]
    yield from ((load, False) for load in fetches.early)
    yield from ((refill, False) for refill in refills.early)
    yield from zip(late, itertools.chain([True], itertools.repeat(False)), strict=False)


class Linked:
    """A plan's drafts, with what they need of each memory and the loads that lead each COMPUTE."""

    def __init__(self, plan: Plan) -> None:
        self.drafts: list[Draft] = []
        self.steps: list[range | CpuKernel] = []
        """A range is the drafts of one program."""
        cascades = []
        for first, group in plan.numbered():
            start = len(self.drafts)
            self.drafts += drafts(group.turns, plan.locations, plan.board, first)
            if group.comes_back:
                cascades.append(range(start, len(self.drafts)))
            if isinstance(kernel := group.choices[0].layer, CpuKernel):
                self.steps.append(kernel)
            elif self.steps and isinstance(program := self.steps[-1], range):
                self.steps[-1] = range(program.start, len(self.drafts))
            else:
                self.steps.append(range(start, len(self.drafts)))

        self._board = plan.board
        self.fetches = self._leads(_map_hazards(self.drafts), LOAD_QUEUE)
        self._writers = list(_weight_writers(self.drafts, plan.locations))
        self._cost = functools.cache(self._transfer)
        self.needs = {memory: Needs(memory, self.drafts, cascades) for memory in memories(plan.board.config)}

    def cycles(self, chosen: Sequence[Residency]) -> float:
        """Until the last draft ends."""
        return max(self.ends(chosen), default=0.0)

    def ends(self, chosen: Sequence[Residency]) -> list[float]:
        """The cycle at which each draft ends, by the cost model."""
        timeline = timing.Timeline(self._board)
        for draft, fetches, refills in zip(self.drafts, self.fetches, self.refills(chosen), strict=True):
            for load, barrier in in_order(fetches, refills):
                timeline.load(self._cost(load if isinstance(load, Load) else len(load.part)), barrier)
            timeline.compute(draft.cost, fetches.unfinished, refills.unfinished)
        timeline.finish()
        return timeline.ends

    def _transfer(self, load: Load | int) -> timing.Transfer:
        own = load if isinstance(load, Load) else Load(length=aligned(load), background=True)
        return timing.transfer(own, self._board)

    def refills(self, chosen: Sequence[Residency]) -> list[Lead[Refill]]:
        """The leads of the background queue."""
        needs = [
            [(refill, max(refill.after, writer)) for each in chosen for refill in each.refills.get(index, ())]
            for index, writer in enumerate(self._writers)
        ]
        return self._leads(needs, background_queue(self._board.config))

    def _leads(self, needs: Sequence[Iterable[tuple[LoadT, int]]], depth: int) -> list[Lead[LoadT]]:
        """`needs` has each draft's loads, with the draft that must finish before each may start.

        Loads keep the order of their need. One in lead n runs beside COMPUTE n - 1, or after it. They are
        never so far ahead that a full queue holds up a COMPUTE.
        """
        leads = [Lead[LoadT]() for _ in self.drafts]
        overtaking = [0] * (len(leads) + 1)
        for program in (step for step in self.steps if isinstance(step, range)):
            needers: list[int] = []
            position = program.start
            for index in program:
                for load, after in sorted(needs[index], key=lambda pair: pair[1]):
                    ready = after + 2 if after >= program.start else program.start
                    queued = needers[-depth] + 1 if len(needers) >= depth else 0
                    position = min(max(position, ready, queued), index)
                    while position < index and not self._has_time(position, program, leads[position], load):
                        position += 1
                    lead = leads[position]
                    (lead.late if ready > position or lead.late else lead.early).append(load)
                    ring = isinstance(load, Load) and load.ring_rows > 0
                    overtaking[position] += 1
                    overtaking[index + ring] -= 1
                    needers.append(index)
                    position += ring
        for lead, count in zip(leads, itertools.accumulate(overtaking), strict=False):
            lead.unfinished = count
        return leads

    def _has_time(self, position: int, program: range, lead: Lead[LoadT], load: LoadT) -> bool:
        """Whether a load that is not yet needed can join a lead without holding up a COMPUTE.

        Beside one that keeps the DRAM busy with its writes, a map's load would hide nothing.
        """
        if position == program.start:
            return len(lead.early) < FREE_LOADS
        beside = self.drafts[position - 1].cost
        if isinstance(load, Load) and 2 * beside.write_cycles > beside.cycles:
            return False
        return len(lead.early) < FREE_LOADS + beside.cycles // DISPATCH_CYCLES


def share_out(models: Sequence[Linked]) -> list[tuple[Residency, ...]]:
    """For each of the models that take turns, its use of each memory.

    The product of their cycles decides, so that a hundredth of each one's time counts alike.
    """
    choices = [list(residencies(memory, [m.needs[memory] for m in models])) for memory in models[0].needs]
    chosen = [options[0] for options in choices]

    def cost(at: int, option: list[Residency]) -> float:
        owns = zip(*chosen[:at], option, *chosen[at + 1 :], strict=True)
        return math.prod(1 + model.cycles(own) for model, own in zip(models, owns, strict=True))

    for at, options in enumerate(choices):
        if len(options) > 1:
            chosen[at] = min(options, key=functools.partial(cost, at))
    return list(zip(*chosen, strict=True))


def _map_hazards(every: Sequence[Draft]) -> list[list[tuple[Load, int]]]:
    """Each draft's loads, with the last draft that writes their source or touches their destination."""
    writers: dict[Buffer, int] = {}
    hazards, users = [], Users()
    for index, draft in enumerate(every):
        hazards.append(
            [
                (load, index if load.ring_rows else max(writers.get(buffer, -1), users.last(span)))
                for buffer, load, span in draft.fetches
            ]
        )
        for span in draft.spans:
            users.note(span, index)
        writers[draft.writes] = index
    return hazards


def _weight_writers(every: Sequence[Draft], locations: Mapping[Buffer, Location]) -> Iterator[int]:
    """For each draft, the last one that writes the weights that it needs, or -1."""
    writers = defaultdict[Buffer, Users](Users)
    for index, draft in enumerate(every):
        if (blob := draft.blobs.get(Target.WEIGHTS)) and isinstance(written := blob.data, Written):
            start = locations[written.view.buffer].address(written.view)
            yield writers[written.view.buffer].last(range(start, start + len(written)))
        else:
            yield -1
        writers[draft.writes].note(draft.results, index)
