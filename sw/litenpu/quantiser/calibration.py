"""Quantises a graph's float operators with the help of samples, and judges the result."""

import functools
import logging
import math
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from litenpu.compiler import compile_graph
from litenpu.compiler.lowering import Verdict, check, refuse_first
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.ranges import Range
from litenpu.compiler.operators.validation import validate
from litenpu.compiler.passes import simplify
from litenpu.compiler.passes.formulas import merge_functions
from litenpu.compiler.passes.recurrence import unroll_floats
from litenpu.compiler.prediction import predict
from litenpu.compiler.rules import Refusal
from litenpu.errors import InputError
from litenpu.formats.boards import BOARDS, DEFAULT_BOARD, Board
from litenpu.graph import Graph, Tensor
from litenpu.image import Image
from litenpu.inputs.datasets import Dataset
from litenpu.quantiser.channels import separate_channels
from litenpu.quantiser.folding import fold
from litenpu.quantiser.integers import to_integers
from litenpu.quantiser.report import LayerError, Report, measure_errors
from litenpu.quantiser.samples import Progress, Samples, silently
from litenpu.quantiser.study import Study
from litenpu.quantiser.tails import with_tail, without_tail
from litenpu.quantiser.widening import widen

log = logging.getLogger(__name__)

GOOD_DB = 20
"""A model that is this good in int8 is left so."""
AIM_DB = 24
"""Any other is widened until rounding alone would leave it this. Its weights take their share too."""
WORTHWHILE_DB = 1
MEASURED_SAMPLES = 6
NOISE = 1 / 3
"""An operator's own error from which its result says little."""


class Calibrated(NamedTuple):
    """It has an `image` if it had to be compiled for its cycles."""

    graph: Graph
    report: Report
    image: Image | None


@np.errstate(all="ignore")
def calibrate(
    graph: Graph,
    dataset: Dataset,
    bits: int | None,
    board: Board = BOARDS[DEFAULT_BOARD],
    progress: Progress = silently,
) -> Calibrated:
    """The graph with int8 weights and activations of `bits` bits, or of as many as each needs."""
    check_operators(graph, bits)
    graph = _prepared(graph)
    for operator in graph.operators:  # Its integer twin may be valid where it is not, as with mixed types.
        try:
            validate(operator)
        except Refusal as refusal:
            refuse_first([Verdict(operator.index, operator.kind, operator.output.name, None, str(refusal))])

    samples = Samples.of(dataset, graph, progress)
    study = plain = Study(graph, samples, bits or 8)
    samples.warn()
    wide, accuracy = frozenset[Tensor](), plain.judge(frozenset())

    @functools.cache
    def compiled(study: Study, wide: Set[Tensor]) -> tuple[int, Image]:
        log.info("Counting the cycles with %d tensors of 16 bits.", len(wide))
        image = compile_graph(study.whole(study.draft(study.everything, wide)), board)
        return predict(image, board).warm, image

    def cycles(study: Study, wide: Set[Tensor]) -> float:
        try:
            return compiled(study, wide)[0]
        except InputError as refusal:  # A model that runs in int8 must not be lost to a limit of int16.
            log.info("That choice cannot run. %s", refusal)
            return math.inf

    cuts: Sequence[str] = ()
    if bits == 16 or (bits is None and accuracy.db < GOOD_DB):
        separated, names = separate_channels(graph, plain)
        finer = Study(separated, samples, plain.bits) if names else plain
        chosen: frozenset[Tensor] | None = frozenset()
        if bits is None:
            narrow, count = compiled(plain, wide)[0], functools.partial(cycles, finer)
            chosen = widen(finer.core, finer.costs(), 10 ** (-AIM_DB / 10), board, narrow, count)
        if chosen is not None and (names or chosen):
            better = finer.judge(chosen)
            if bits or better.db > accuracy.db + WORTHWHILE_DB:
                study, wide, cuts, accuracy = finer, chosen, names, better

    final = study.draft(study.everything, wide)
    errors = measure_errors(final.floats, final.integers, final.origins, samples.at_most(MEASURED_SAMPLES))
    _refuse_noise(final.integers, errors)
    widened = tuple(tensor.name for tensor in study.seen.ranges if tensor in wide)
    report = Report(accuracy, len(samples) > 1, errors, bits, widened, tuple(cuts))
    if bits is None and (wide or cuts):
        own, image = compiled(study, wide)
        return Calibrated(image.graph, replace(report, cycles=(compiled(plain, frozenset())[0], own)), image)
    return Calibrated(study.whole(final), report, None)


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
    return fold(merge_functions(unroll_floats(simplify(graph, fuse=False))))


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
