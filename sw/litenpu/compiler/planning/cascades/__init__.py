"""Cascades: layers that take turns, so that the maps between them never reach DRAM."""

from collections.abc import Callable
from dataclasses import replace

from litenpu.compiler.emission import plan_cycles
from litenpu.compiler.plan import Plan, Unfit
from litenpu.compiler.planning.cascades.search import Outline, Search
from litenpu.formats.commands import Region

ATTEMPTS = 12
"""Most searches. Each leaves out a cascade that the one before chose, and that turned out not to fit."""


def with_cascades(alone: Plan, plan_with: Callable[[Outline], Plan]) -> Plan:
    """The faster of `alone` and the search's plan, with a reason for each map that it leaves in scratch."""
    if len(alone.groups) == 1:
        return alone
    search, best = Search(alone), alone
    for _ in range(ATTEMPTS):
        outline = search.best()
        if not outline.cascades and not alone.sizes[Region.SCRATCH]:
            break
        try:
            best = min(alone, plan_with(outline), key=plan_cycles)
            break
        except Unfit as unfit:
            if unfit.layer not in outline.cascades:
                break
            search.refused[outline.cascades[unfit.layer]] = str(unfit)
    left = (buffer for buffer, location in best.locations.items() if location.region is Region.SCRATCH)
    return replace(best, no_cascade={buffer: search.why_not(buffer) for buffer in left})
