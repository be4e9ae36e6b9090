"""Cascades: layers that take turns, so that the maps between them never reach DRAM."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from litenpu.compiler.emission import layer_ends
from litenpu.compiler.plan import Plan, Unfit
from litenpu.compiler.planning.cascades.search import find_cascades
from litenpu.compiler.planning.grouping import Grouping
from litenpu.formats.commands import Region

ROUNDS = 3


def with_cascades(alone: Plan, plan_with: Callable[[Mapping[int, Grouping]], Plan]) -> Plan:
    """The fastest plan found, with a reason for each map that it still leaves in scratch."""
    if not alone.sizes[Region.SCRATCH]:
        return alone
    cascades, why_not = find_cascades(alone)
    best = _fastest(alone, dict(cascades), plan_with) if cascades else alone
    left = (b for b in why_not if best.locations[b].region is Region.SCRATCH)
    return replace(best, no_cascade={buffer: why_not[buffer] for buffer in left})


def _fastest(
    alone: Plan, cascades: dict[int, Grouping], plan_with: Callable[[Mapping[int, Grouping]], Plan]
) -> Plan:
    """The fastest of a few plans. Each has the cascades of the one before that beat their layers run alone.

    Whole programs are timed, since a cascade also changes what can be fetched ahead around it.
    """
    before = layer_ends(alone)
    best, fewest, rounds = alone, before[-1], 0
    while cascades and rounds < ROUNDS:
        try:
            plan = plan_with(cascades)
            ends, rounds = layer_ends(plan), rounds + 1
        except Unfit as unfit:
            if cascades.pop(unfit.layer, None):
                continue
            break
        if ends[-1] < fewest:
            best, fewest = plan, ends[-1]
        stops = {first: first + len(cascade.layers) for first, cascade in cascades.items()}
        losers = [at for at, stop in stops.items() if ends[stop] - ends[at] >= before[stop] - before[at]]
        if not losers:
            break
        cascades = {first: cascade for first, cascade in cascades.items() if first not in losers}
    return best
