"""Orders loads around computes: each is issued as early as is safe."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from litenpu.compiler import timing
from litenpu.compiler.emission.drafts import Draft, drafts
from litenpu.compiler.emission.residency import Refill, Residency, memories, residencies
from litenpu.compiler.layers import Buffer, CpuKernel
from litenpu.compiler.plan import Plan
from litenpu.formats.commands import LOAD_QUEUE, Load
from litenpu.formats.image import aligned

LOADS_AHEAD = LOAD_QUEUE - 2
"""Most loads that are queued before the COMPUTE ahead of theirs, so that a full queue never holds it up."""

LOOK_BACK = 4
"""How many computes a load into the map memory may overtake."""


@dataclass
class Lead:
    """The loads just before a COMPUTE, each with whether it needs a barrier, and the COMPUTE's `wait`."""

    loads: list[tuple[Refill | Load, bool]] = field(default_factory=list)
    wait: int = 0


class Linked:
    """A plan's drafts, with the fastest use of each memory and the loads that lead each COMPUTE."""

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

        self._board, self._hazards = plan.board, _map_hazards(self.drafts)
        self._cost = functools.cache(self._transfer)
        choices = [list(residencies(memory, self.drafts, cascades)) for memory in memories(plan.board.config)]
        self.residencies = chosen = [options[0] for options in choices]
        for at, options in enumerate(choices):
            if len(options) > 1:
                chosen[at] = min(
                    options, key=lambda one: self.ends([*chosen[:at], one, *chosen[at + 1 :]])[-1]
                )

    def ends(self, chosen: Sequence[Residency]) -> list[float]:
        """The cycle at which each draft ends, by the cost model."""
        timeline = timing.Timeline(self._board)
        for draft, lead in zip(self.drafts, self.leads(chosen), strict=True):
            for load, barrier in lead.loads:
                timeline.load(self._cost(load if isinstance(load, Load) else len(load.data)), barrier)
            timeline.compute(draft.cost, lead.wait)
        timeline.finish()
        return timeline.ends

    def _transfer(self, load: Load | int) -> timing.Transfer:
        return timing.transfer(load if isinstance(load, Load) else Load(length=aligned(load)), self._board)

    def leads(self, chosen: Sequence[Residency]) -> list[Lead]:
        """Loads keep the order of their need. One in lead n runs beside COMPUTE n - 1, or after it."""
        leads = [Lead() for _ in self.drafts]
        for program in (step for step in self.steps if isinstance(step, range)):
            needers: list[int] = []
            position = program.start
            for index in program:
                refills = (each.refills[index] for each in chosen if index in each.refills)
                loads = [*((refill, refill.after) for refill in refills), *self._hazards[index]]
                for load, after in sorted(loads, key=lambda pair: pair[1]):
                    ready = after + 2 if after >= program.start else program.start
                    queued = needers[-LOADS_AHEAD] + 1 if len(needers) >= LOADS_AHEAD else 0
                    position = min(max(position, ready, queued), index)
                    ring = isinstance(load, Load) and load.ring_rows > 0
                    leads[position].loads.append((load, ready > position and not ring))
                    for overtaken in range(position, index + ring):
                        leads[overtaken].wait += 1
                    needers.append(index)
                    position += ring
        return leads


def _map_hazards(every: Sequence[Draft]) -> list[list[tuple[Refill | Load, int]]]:
    """Each draft's loads, with the last draft that writes their source or touches their destination."""
    writers: dict[Buffer, int] = {}
    hazards: list[list[tuple[Refill | Load, int]]] = []
    for index, draft in enumerate(every):
        recent = range(max(0, index - LOOK_BACK), index)
        hazards.append([])
        for buffer, load, span in draft.fetches:
            users = [i for i in recent if every[i].touches(span)]
            after = index if load.ring_rows else max(recent.start - 1, writers.get(buffer, -1), *users)
            hazards[-1].append((load, after))
        writers[draft.writes] = index
    return hazards
