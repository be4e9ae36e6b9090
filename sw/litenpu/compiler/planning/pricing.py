"""What a candidate would cost: the cost model's time for the commands that it would become."""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence

from litenpu.compiler import timing
from litenpu.compiler.emission.drafts import Draft, drafts
from litenpu.compiler.emission.packing import Blob
from litenpu.compiler.layers import Y
from litenpu.compiler.plan import Cut, Turn, Unfit
from litenpu.compiler.planning.sizing import Site
from litenpu.formats.commands import Load, Target

MAX_COMPUTES = 100_000
"""Most COMPUTE commands in one image."""

FEW_COMPUTES = 200
"""Up to so many commands are all timed, unless they repeat from image to image."""

RESIDENT_SHARE, STREAMED_SHARE = 0.02, 0.5
"""What loading a layer's data counts for: enough to break a tie, or what prefetching does not hide."""


Loads = list[tuple[Load, bool]]
"""Each with whether it waits for the command before."""


class TooManyCommands(Unfit):
    """It fits the memories, and so is the last word on a layer."""


def computes(cuts: Iterable[Cut]) -> int:
    return sum(len(cut.passes) * cut.tiles * (1 + len(cut.terms)) for cut in cuts)


def check_count(commands: int) -> None:
    if commands > MAX_COMPUTES:
        raise TooManyCommands(f"it takes more than {MAX_COMPUTES:,} commands")


def price(cuts: Sequence[Cut], site: Site, bound: float = math.inf) -> float:
    """Cycles, or infinity once they are sure to exceed `bound`. A long loop is priced by its start."""
    check_count(commands := computes(cuts))
    if commands <= FEW_COMPUTES and cuts[0].part.images == 1:
        return _time(site.turns(cuts), site, bound)
    if len(cuts) > 3 and all(cut.terms for cut in cuts):
        one, two = price(cuts[:1], site), price(cuts[:2], site)
        return one + (two - one) * (commands / computes(cuts[:1]) - 1)
    part, (rows, _) = cuts[0].part, cuts[0].tile
    unit = rows if rows >= part.image_rows or part.images == 1 else part.image_rows
    repeats = len(site.rows(part)) / unit
    if repeats < 6 or len({(cut.tile[Y], cut.part.output.height, cut.part.images) for cut in cuts}) > 1:
        return _time(site.turns(cuts), site, bound)
    one, three = (_time([Turn(0, cut, range(n * unit)) for cut in cuts], site, bound) for n in (1, 3))
    return one + (three - one) / 2 * (repeats - 1) if three < math.inf else three


def _time(turns: Iterable[Turn], site: Site, bound: float) -> float:
    board, busy, blobs = site.board, 0.0, set[Blob]()
    timeline, weights = timing.Timeline(board), _WeightMemory(board.config.weight_bytes)
    for loads, draft, wait in _with_fetches(drafts(turns, site.locations, board)):
        blob = draft.blobs.get(Target.WEIGHTS)
        for load, barrier in (*loads, *(weights.use(blob) if blob else ())):
            timeline.load(timing.transfer(load, board), barrier)
        timeline.compute(draft.cost, wait)
        if max(busy := busy + draft.cost.cycles, *timeline.ends[-1:], 0) > bound:
            return math.inf
        blobs.update(blob for target, blob in draft.blobs.items() if target is not Target.WEIGHTS)
    ahead = weights.ahead + sum(blob.size for blob in blobs)
    share = STREAMED_SHARE if site.crowded else RESIDENT_SHARE
    return timeline.finish() + (share * ahead + (1 - share) * weights.passage) / timing.bandwidth(board)


def _with_fetches(every: Iterable[Draft]) -> Iterator[tuple[Loads, Draft, int]]:
    """Each draft with the fetches before it, and its `wait`. A tile loads while the last one is read."""
    readers: list[Draft] = []
    loads: Loads = []
    for draft in itertools.chain(every, [None]):
        if draft and not draft.fetches:
            readers.append(draft)
            continue
        fetches = draft.fetches if draft else ()
        own = [(f.load, any(d.touches(f.span) for d in readers[-1:])) for f in fetches]
        early = len(readers) > 1 and not any(barrier or load.ring_rows for load, barrier in own)
        for index, reader in enumerate(readers):
            before = loads if index == 0 else own if index == 1 and early else []
            yield before, reader, len(own) if index and early else 0
        readers, loads = [draft] if draft else [], [] if early else own


class _WeightMemory:
    """The first weights can be there before the layer starts. Later ones replace those longest unused."""

    def __init__(self, size: int) -> None:
        self.ahead = self.passage = self._latest = 0
        """With `passage`, the bytes that come before the layer, and the room that the others go through."""
        self._size = self._free = size
        self._held: dict[Hashable, int] = {}

    def use(self, blob: Blob) -> Loads:
        """The loads during the layer. What replaces the latest weights has to wait for their command."""
        missing = blob.size - self._held.pop(blob.origin, 0)
        early = min(missing, self._size - self.ahead)
        late = min(missing - early, max(0, self._latest + blob.size - self._size))
        self._free -= missing
        while self._free < 0:
            self._free += self._held.pop(next(iter(self._held)))
        self._held[blob.origin] = self._latest = blob.size
        self.ahead, self.passage = self.ahead + early, max(self.passage, blob.size * (missing > early))
        sizes = (missing - early - late, False), (late, True)
        return [(Load(length=size, background=True), waits) for size, waits in sizes if size]
