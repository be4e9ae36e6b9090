"""Quantises a graph's float operators with the help of samples, and judges the result."""

import functools
import logging
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np

from litenpu.compiler import compile_graph
from litenpu.compiler.lowering import Verdict, check, refuse_first
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.ranges import Range
from litenpu.compiler.operators.validation import validate
from litenpu.compiler.passes import simplify
from litenpu.compiler.passes.recurrence import unroll_floats
from litenpu.compiler.prediction import predict
from litenpu.compiler.rules import Refusal
from litenpu.errors import InputError
from litenpu.formats.boards import BOARDS, DEFAULT_BOARD, Board
from litenpu.graph import Graph, Tensor
from litenpu.inputs.datasets import Dataset
from litenpu.quantiser.extents import extents, narrowed
from litenpu.quantiser.folding import fold
from litenpu.quantiser.integers import to_integers
from litenpu.quantiser.needs import plan
from litenpu.quantiser.observation import Observed, observe
from litenpu.quantiser.report import Accuracy, LayerError, Report, measure_accuracy, measure_errors
from litenpu.quantiser.samples import Progress, Samples, silently
from litenpu.quantiser.sensitivity import sense
from litenpu.quantiser.tails import with_tail, without_tail
from litenpu.quantiser.widening import widen

log = logging.getLogger(__name__)

GOOD_DB = 20
"""A model that is this good in int8 is left so."""
AIM_DB = 26
"""Any other is widened until rounding alone would leave it this. Its weights take their share too."""
JUDGED_SAMPLES = 100
MEASURED_SAMPLES = 6
NOISE = 1 / 3
"""An operator's own error from which its result says little."""


@dataclass(frozen=True)
class _Draft:
    """An integer graph, the float one that it was made from, and which tensor stands for which."""

    floats: Graph
    ranges: dict[Tensor, Range]
    integers: Graph
    origins: dict[Tensor, Tensor]


@np.errstate(all="ignore")
def calibrate(
    graph: Graph,
    dataset: Dataset,
    bits: int | None,
    board: Board = BOARDS[DEFAULT_BOARD],
    progress: Progress = silently,
) -> tuple[Graph, Report]:
    """The graph with int8 weights and activations of `bits` bits, or of as many as each needs.

    The held-out samples judge a draft that they had no part in, and then extend its ranges.
    """
    check_operators(graph, bits)
    whole, least = _prepared(graph), bits or 8
    for operator in whole.operators:  # Its integer twin may be valid where it is not, as with mixed types.
        try:
            validate(operator)
        except Refusal as refusal:
            refuse_first([Verdict(operator.index, operator.kind, operator.output.name, None, str(refusal))])

    samples = Samples.of(dataset, whole, progress)
    known, unknown = samples.split()
    seen = observe(whole, known, "Calibrating")
    everything = seen.including(observe(whole, unknown, "Reading the held-out samples"))
    samples.warn()
    core, tail = without_tail(whole, everything.ranges, least)
    losses = sense(core, seen.ranges, known) if least == 8 else {}
    narrow = narrowed(core, losses)

    def draft(observed: Observed, wide: Set[Tensor]) -> _Draft:
        floats, ranges = plan(core, extents(core, observed, narrow, wide, least), least)
        return _Draft(floats, ranges, *to_integers(floats, ranges, least, observed.means))

    def judge(wide: Set[Tensor]) -> Accuracy:
        integers, judges = draft(seen, wide).integers, unknown.at_most(JUDGED_SAMPLES)
        return measure_accuracy(core, integers, judges, has_classes=not tail)

    @functools.cache
    def cycles(wide: Set[Tensor]) -> int:
        log.info("Counting the cycles with %d tensors of 16 bits.", len(wide))
        integers = with_tail(whole, core, draft(everything, wide).integers, tail)
        return predict(compile_graph(integers, board), board).warm

    wide = frozenset[Tensor]()
    accuracy = judge(wide)
    if bits is None and accuracy.db < GOOD_DB:
        stored = draft(seen, wide).ranges
        own = {t: losses[t].of(narrow.get(t), stored[t]) for t in losses if t in stored}
        if wide := widen(core, own, 10 ** (-AIM_DB / 10), board, cycles):
            accuracy = judge(wide)

    final = draft(everything, wide)
    errors = measure_errors(final.floats, final.integers, final.origins, samples.at_most(MEASURED_SAMPLES))
    _refuse_noise(final.integers, errors)
    names = tuple(tensor.name for tensor in seen.ranges if tensor in wide)
    costs = (cycles(frozenset()), cycles(wide)) if wide else None
    report = Report(accuracy, len(samples) > 1, errors, bits, names, costs)
    return with_tail(whole, core, final.integers, tail), report


def check_operators(graph: Graph, bits: int | None) -> None:
    """Refuse a float graph that no samples could make run."""
    refuse_first(check(sketch(graph, bits)))


@np.errstate(all="ignore")
def sketch(graph: Graph, bits: int | None) -> Graph:
    """The operators that calibration would start from, with made-up ranges: enough to check and time them."""
    whole, ranges = _prepared(graph), defaultdict[Tensor, Range](Range)
    core, tail = without_tail(whole, ranges, bits or 8)
    return with_tail(whole, core, to_integers(core, ranges, bits or 8, {})[0], tail)


def _prepared(graph: Graph) -> Graph:
    return fold(unroll_floats(simplify(graph, fuse=False)))


def _refuse_noise(integers: Graph, errors: Sequence[LayerError]) -> None:
    """Refuse an operator whose input is too coarse for it, if the samples show a spoilt result."""
    own = {error.name: error.own for error in errors}
    for operator in integers.operators:
        name = operator.output.name
        if own.get(name, 0) > NOISE and not OPERATORS[operator.kind].resolves(operator):
            source = operator.input(0)
            raise InputError(
                f"The {operator.kind} that makes {name!r} would be {own[name]:.0%} wrong, as its input "
                f"comes in {source.dtype} steps of {source.scale:.3g}; bring its values closer together"
                f"{', or try --bits 16' if source.dtype == np.int8 else ''}."
            )
