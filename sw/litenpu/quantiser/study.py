"""What the samples say about one float graph, and the integer graphs that follow from that."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from litenpu.compiler.operators.ranges import Range
from litenpu.graph import Graph, Tensor
from litenpu.quantiser.extents import extents, narrowed
from litenpu.quantiser.integers import to_integers
from litenpu.quantiser.needs import plan
from litenpu.quantiser.observation import Observed, observe
from litenpu.quantiser.report import Accuracy, measure_accuracy
from litenpu.quantiser.samples import Samples
from litenpu.quantiser.sensitivity import sense
from litenpu.quantiser.tails import with_tail, without_tail

JUDGED_SAMPLES = 100


@dataclass(frozen=True)
class Draft:
    """An integer graph, the float one that it was made from, and which tensor stands for which."""

    floats: Graph
    integers: Graph
    origins: dict[Tensor, Tensor]


class Study:
    """Tensors have at least `bits` bits. Held-out samples judge a draft first, and then extend its ranges."""

    def __init__(self, graph: Graph, samples: Samples, bits: int) -> None:
        known, self._unknown = samples.split()
        self.graph, self.bits = graph, bits
        self.seen = observe(graph, known, "Calibrating")
        self.everything = self.seen.including(observe(graph, self._unknown, "Reading the held-out samples"))
        self.core, self._tail = without_tail(graph, self.everything.ranges, bits)
        self.losses = sense(self.core, self.seen.ranges, known)
        self._narrow = narrowed(self.core, self.losses) if bits == 8 else {}

    def stored(self) -> Mapping[Tensor, Range]:
        """Each tensor's range, if none is widened."""
        return self._plan(self.seen, frozenset())[1]

    def costs(self) -> dict[Tensor, float]:
        """Each tensor's loss, if none is widened."""
        stored = self.stored()
        return {t: own.of(self._narrow.get(t), stored[t]) for t, own in self.losses.items() if t in stored}

    def judge(self, wide: Set[Tensor]) -> Accuracy:
        integers, judges = self.draft(self.seen, wide).integers, self._unknown.at_most(JUDGED_SAMPLES)
        return measure_accuracy(self.core, integers, judges, has_classes=not self._tail)

    def draft(self, observed: Observed, wide: Set[Tensor]) -> Draft:
        floats, ranges = self._plan(observed, wide)
        return Draft(floats, *to_integers(floats, ranges, self.bits, observed.means))

    def whole(self, draft: Draft) -> Graph:
        """The draft with the operators that the host computes."""
        return with_tail(self.graph, self.core, draft.integers, self._tail)

    def _plan(self, observed: Observed, wide: Set[Tensor]) -> tuple[Graph, dict[Tensor, Range]]:
        return plan(self.core, extents(self.core, observed, self._narrow, wide, self.bits), self.bits)
