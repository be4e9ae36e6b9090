"""What a candidate would cost: the cost model's time for the commands that it would become."""

import math
from collections.abc import Hashable, Iterable, Sequence

from litenpu.compiler import timing
from litenpu.compiler.emission.drafts import drafts
from litenpu.compiler.emission.packing import Blob
from litenpu.compiler.plan import Cut, Unfit
from litenpu.compiler.planning.sizing import Site
from litenpu.formats.commands import Load, Target

MAX_COMPUTES = 100_000
"""Most COMPUTE commands in one image."""

RESIDENT_SHARE, STREAMED_SHARE = 0.02, 0.5
"""What loading a layer's data counts for: enough to break a tie, or what prefetching does not hide."""


class TooManyCommands(Unfit):
    """It fits the memories, and so is the last word on a layer."""


def computes(cuts: Iterable[Cut]) -> int:
    return sum(len(cut.passes) * cut.tiles * (1 + len(cut.terms)) for cut in cuts)


def check_count(commands: int) -> None:
    if commands > MAX_COMPUTES:
        raise TooManyCommands(f"it takes more than {MAX_COMPUTES:,} commands")


def price(cuts: Sequence[Cut], site: Site, bound: float = math.inf) -> float:
    """Cycles, or infinity once they are sure to exceed `bound`."""
    check_count(computes(cuts))
    timeline, busy, blobs, last = timing.Timeline(site.board), 0.0, set[Blob](), None
    weights = _WeightMemory(site.board.config.weight_bytes)
    rate = timing.bandwidth(site.board)
    for draft in drafts(site.turns(cuts), site.locations, site.board):
        for fetch in draft.fetches:
            timeline.load(
                timing.transfer(fetch.load, site.board), last is not None and last.touches(fetch.span)
            )
        if (blob := draft.blobs.get(Target.WEIGHTS)) and (reload := weights.use(blob)):
            timeline.load(timing.transfer(reload, site.board), reload.barrier)
        timeline.compute(draft.cost)
        if max(busy := busy + draft.cost.cycles, *timeline.ends[-1:], 0) > bound:
            return math.inf
        blobs.update(blob for target, blob in draft.blobs.items() if target is not Target.WEIGHTS)
        last = draft
    share = STREAMED_SHARE if site.crowded else RESIDENT_SHARE
    return timeline.finish() + share * (weights.ahead + sum(blob.size for blob in blobs)) / rate


class _WeightMemory:
    """The first weights can be there before the layer starts. Later ones replace those longest unused."""

    def __init__(self, size: int) -> None:
        self.ahead = 0
        self._free, self._full = size, False
        self._sizes: dict[Hashable, int] = {}

    def use(self, blob: Blob) -> Load | None:
        """The load that has to run during the layer, if any."""
        if self._sizes.pop(blob.origin, None):
            self._sizes[blob.origin] = blob.size
            return None
        self._free -= blob.size
        while self._free < 0:
            self._free, self._full = self._free + self._sizes.pop(next(iter(self._sizes))), True
        load = Load(length=blob.size, barrier=not self._sizes) if self._full else None
        self._sizes[blob.origin] = blob.size
        self.ahead += 0 if load else blob.size
        return load
