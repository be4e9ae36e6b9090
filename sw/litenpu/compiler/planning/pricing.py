"""What a candidate would cost: the cost model's time for the commands that it would become."""

import math
from collections.abc import Iterable, Sequence

from litenpu.compiler import timing
from litenpu.compiler.emission.drafts import drafts
from litenpu.compiler.emission.packing import Blob
from litenpu.compiler.plan import Cut, Unfit
from litenpu.compiler.planning.sizing import Site

MAX_COMPUTES = 100_000
"""Most COMPUTE commands in one image."""

RESIDENT_SHARE, STREAMED_SHARE = 0.02, 0.5
"""What loading a layer's data counts for: enough to break a tie, or what prefetching does not hide."""


def computes(cuts: Iterable[Cut]) -> int:
    return sum(len(cut.passes) * cut.tiles * (1 + len(cut.terms)) for cut in cuts)


def check_count(commands: int) -> None:
    if commands > MAX_COMPUTES:
        raise Unfit(f"it takes more than {MAX_COMPUTES:,} commands")


def price(cuts: Sequence[Cut], site: Site, bound: float = math.inf) -> float:
    """Cycles, or infinity once they are sure to exceed `bound`."""
    check_count(computes(cuts))
    timeline, busy, blobs, last = timing.Timeline(site.board), 0.0, set[Blob](), None
    for draft in drafts(site.turns(cuts), site.locations, site.board):
        if (busy := busy + draft.cost.cycles) > bound:
            return math.inf
        for fetch in draft.fetches:
            timeline.load(
                timing.transfer(fetch.load, site.board), last is not None and last.touches(fetch.span)
            )
        timeline.compute(draft.cost)
        blobs.update(draft.blobs.values())
        last = draft
    share = STREAMED_SHARE if site.crowded else RESIDENT_SHARE
    return timeline.finish() + share * sum(blob.size for blob in blobs) / timing.bandwidth(site.board)
