"""Finds each tensor's range by running a float graph on samples."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from litenpu.compiler.lowering import Verdict, check, refuse_first
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.ranges import Array, Range
from litenpu.compiler.operators.validation import validate
from litenpu.compiler.passes import simplify
from litenpu.compiler.rules import Refusal
from litenpu.errors import InputError
from litenpu.graph import Graph, Tensor
from litenpu.inputs.datasets import Dataset
from litenpu.quantiser.floats import evaluate
from litenpu.quantiser.folding import fold
from litenpu.quantiser.integers import to_integers
from litenpu.quantiser.needs import plan
from litenpu.quantiser.report import LayerError, measure_errors

log = logging.getLogger(__name__)

FEWEST_SAMPLES = 10
MOST_SAMPLES = 1000
MEASURED_SAMPLES = 16
PROGRESS_SECONDS = 5
NOISE = 1 / 3
"""An operator's own error from which its result says little."""


@np.errstate(all="ignore")
def calibrate(graph: Graph, samples: Dataset, bits: int) -> tuple[Graph, tuple[LayerError, ...]]:
    """The graph with int8 weights and activations of `bits` bits, and each layer's error."""
    check_operators(graph, bits)
    graph = fold(simplify(graph, fuse=False))
    for operator in graph.operators:  # Its integer twin may be valid where it is not, as with mixed types.
        try:
            validate(operator)
        except Refusal as refusal:
            refuse_first([Verdict(operator.index, operator.kind, operator.output.name, None, str(refusal))])
    graph, ranges = plan(graph, _observe(graph, samples), bits)
    integers, origins = to_integers(graph, ranges, bits)
    measured = [samples.sample(index) for index in _spread(samples.count, MEASURED_SAMPLES)]
    errors = measure_errors(graph, integers, origins, measured)
    _refuse_noise(integers, errors)
    return integers, errors


def check_operators(graph: Graph, bits: int) -> None:
    """Refuse a float graph that no samples could make run."""
    refuse_first(check(sketch(graph, bits)))


@np.errstate(all="ignore")
def sketch(graph: Graph, bits: int) -> Graph:
    """The operators that calibration would give, with made-up ranges: enough to see whether they can run."""
    return to_integers(fold(simplify(graph, fuse=False)), defaultdict(Range), bits)[0]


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


def _spread(count: int, most: int) -> list[int]:
    """At most `most` indices, spread evenly."""
    taken = min(count, most)
    return [index * count // taken for index in range(taken)]


def _observe(graph: Graph, samples: Dataset) -> dict[Tensor, Range]:
    indices = _spread(samples.count, MOST_SAMPLES)
    log.info("Calibrating with %d of %d samples.", len(indices), samples.count)
    ranges: dict[Tensor, Range] = defaultdict(Range)
    blank, last = [], time.monotonic()
    for done, index in enumerate(indices):
        if time.monotonic() - last > PROGRESS_SECONDS:
            last = time.monotonic()
            log.info("Calibrating: %d of %d", done, len(indices))
        sample = samples.sample(index)
        if all(map(_is_blank, sample)):
            blank.append(samples.name(index))
        for tensor, values in evaluate(graph, sample).items():
            if not np.isfinite(values).all():
                raise InputError(
                    f"{tensor.name!r} overflows on {samples.name(index)}; check the samples and the weights."
                )
            ranges[tensor] |= Range.of(values)
    _warn(len(indices), blank)
    return ranges


def _is_blank(array: Array) -> bool:
    """Whether it has one value throughout, or one for each of a picture's few channels."""
    long_axes = tuple(axis for axis, size in enumerate(array.shape) if size > 4)
    return bool(long_axes) and not np.ptp(array, axis=long_axes).any()


def _warn(count: int, blank: Sequence[str]) -> None:
    if blank:
        log.warning(
            "%d of %d calibration samples are blank (%s%s) and cannot calibrate; use typical inputs.",
            *(len(blank), count, ", ".join(blank[:3]), ", ..." if len(blank) > 3 else ""),
        )
    elif count < FEWEST_SAMPLES:
        log.warning("Calibration had only %d samples, so other inputs may saturate; use about 100.", count)
