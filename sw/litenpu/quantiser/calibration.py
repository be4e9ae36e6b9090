"""Finds each tensor's range by running a float graph on samples."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from litenpu.compiler.lowering import check, refuse_first
from litenpu.compiler.passes import simplify
from litenpu.compiler.rules import Refusal, well_formed
from litenpu.errors import InputError
from litenpu.graph import Graph, Tensor
from litenpu.inputs.datasets import Dataset
from litenpu.quantiser.floats import Array, evaluate
from litenpu.quantiser.folding import fold
from litenpu.quantiser.integers import to_integers
from litenpu.quantiser.needs import plan
from litenpu.quantiser.ranges import Range
from litenpu.quantiser.report import LayerError, measure_errors

log = logging.getLogger(__name__)

FEWEST_SAMPLES = 10
MOST_SAMPLES = 1000
MEASURED_SAMPLES = 16
PROGRESS_SECONDS = 5


def calibrate(graph: Graph, samples: Dataset, bits: int) -> tuple[Graph, tuple[LayerError, ...]]:
    """The graph with int8 weights and activations of `bits` bits, and each layer's error."""
    check_operators(graph, bits)
    with _from_a_file():
        graph = fold(simplify(graph, fuse=False))
        graph, ranges = plan(graph, _observe(graph, samples), bits)
        integers, origins = to_integers(graph, ranges, bits)
        measured = [samples.sample(index) for index in _spread(samples.count, MEASURED_SAMPLES)]
        return integers, measure_errors(graph, integers, origins, measured)


def check_operators(graph: Graph, bits: int) -> None:
    """Refuse a float graph that no samples could make run."""
    refuse_first(check(sketch(graph, bits)))


def sketch(graph: Graph, bits: int) -> Graph:
    """The operators that calibration would give, with made-up ranges: enough to see whether they can run."""
    with _from_a_file():
        return to_integers(fold(simplify(graph, fuse=False)), defaultdict(Range), bits)[0]


@contextmanager
def _from_a_file() -> Iterator[None]:
    try:
        with well_formed(), np.errstate(all="ignore"):
            yield
    except Refusal as error:
        raise InputError(f"The float model is damaged ({error.__cause__}); export it again.") from None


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
