"""Measures what quantisation costs the outputs and each layer, from the integer graph's real values."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass
from itertools import tee
from typing import Any

import numpy as np

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.ranges import Array, Range, variables
from litenpu.compiler.operators.record import Values
from litenpu.graph import Graph, Tensor
from litenpu.quantiser.floats import Reals, is_real, real, rounded, simulate, steps, value
from litenpu.quantiser.samples import Samples

log = logging.getLogger(__name__)

POOR_DB = 10
_EXACT_DB = 150


@dataclass(frozen=True)
class LayerError:
    """Root mean square differences from the float model, as shares of its result's root mean square."""

    name: str
    kind: str
    own: float
    """From this layer's weights, and the rounding and saturation of its operands and its result."""
    total: float
    """With the errors of the layers before it."""


@dataclass(frozen=True)
class Accuracy:
    """How the outputs compare with the float model's on some `samples`."""

    output: str
    """The worst one."""
    db: float
    """Its signal over its error."""
    agreement: float | None
    """For a classifier, the share of the samples that get the float model's class."""
    samples: int


@dataclass(frozen=True)
class Report:
    """`bits` is None if the widths were chosen. `cycles` are then known if they are not those of int8."""

    accuracy: Accuracy
    held_out: bool
    errors: tuple[LayerError, ...]
    bits: int | None
    widened: tuple[str, ...] = ()
    separated: tuple[str, ...] = ()
    """The tensors whose narrow channels have a scale of their own."""
    cycles: tuple[int, int] | None = None
    """With int8 alone, and as it is."""

    @property
    def warning(self) -> str | None:
        if self.accuracy.db >= POOR_DB:
            return None
        remedies = {
            8: "Leave --bits out, so that the tensors that need it get 16 bits, or pass --bits 16.",
            None: "Pass --bits 16, which takes more cycles.",
            16: "Give more samples, or train the model for quantisation.",
        }
        return (
            f"THE QUANTISED MODEL IS UNRELIABLE: its output is only {self.accuracy.db:.1f} dB above its "
            f"error. {remedies[self.bits]} Check too that the samples are scaled as in training."
        )

    def announce(self) -> None:
        """Log the verdict."""
        if self.separated:
            log.info(
                "Gave narrow channels a scale of their own in: %s.", ", ".join(map(repr, self.separated))
            )
        if self.widened:
            log.info("Widened to 16 bits: %s.", ", ".join(map(repr, self.widened)))
        if self.cycles:
            narrow, own = self.cycles
            log.info("That takes %s cycles, %.2f times those of --bits 8.", f"{own:,}", own / narrow)
        found = self.accuracy
        agreement = found.agreement
        log.info(
            "On %d %s samples, the output %r has an error of %.2f%% (%.1f dB)%s.",
            *(found.samples, "held-out" if self.held_out else "calibration", found.output),
            *(100 * 10 ** (-found.db / 20), found.db),
            "" if agreement is None else f", and the float model's class on {agreement:.0%} of them",
        )
        if self.warning:
            log.warning("%s", self.warning)

    def as_json(self) -> dict[str, Any]:
        narrow, own = self.cycles or (None, None)
        return vars(self.accuracy) | {
            "held_out": self.held_out,
            "warning": self.warning,
            "bits": self.bits,
            "widened": list(self.widened),
            "separated": list(self.separated),
            "cycles": own,
            "int8_cycles": narrow,
        }


def judged(graph: Graph) -> list[Tensor]:
    """The outputs, but in place of one that is an index, the scores that it was chosen from."""
    producers = {tensor: operator for operator in graph.operators for tensor in operator.outputs}

    def behind(tensor: Tensor | None) -> Tensor | None:
        while tensor and not is_real(tensor):
            tensor = producers[tensor].optional(0) if tensor in producers else None
        return tensor

    return list(filter(None, map(behind, graph.outputs)))


def measure_accuracy(floats: Graph, integers: Graph, samples: Samples, *, has_classes: bool) -> Accuracy:
    pairs = list(zip(judged(floats), judged(integers), strict=True))
    powers, agreed = np.zeros((len(pairs), 2)), []
    first, second = tee(samples.read("Judging the result"))
    for exact, found in zip(steps(floats, first), steps(integers, second), strict=True):
        arrays = [(value(tensor, exact), value(twin, found)) for tensor, twin in pairs]
        powers += np.reshape([(_power(true), _power(own - true)) for true, own in arrays], (-1, 2))
        agreed += [_class(true) == _class(own) for true, own in arrays[:1]]
    if not pairs:
        return Accuracy(floats.outputs[0].name, _EXACT_DB, None, len(samples))
    shares = [error / (signal or 1) for signal, error in powers]
    worst, scores = int(np.argmax(shares)), pairs[0][0]
    is_list = max(scores.shape, default=1) == scores.size
    has_classes &= is_list and (scores.size > 1 or _ends_in_a_sigmoid(floats, scores))
    db = -10 * math.log10(max(shares[worst], 10 ** (-_EXACT_DB / 10)))
    return Accuracy(pairs[worst][0].name, db, float(np.mean(agreed)) if has_classes else None, len(samples))


def _power(array: Array) -> float:
    return float(np.square(array, dtype=np.float64).sum())


def _class(scores: Array) -> int:
    return int(scores.argmax() if scores.size > 1 else scores.item() > 0.5)


def _ends_in_a_sigmoid(graph: Graph, tensor: Tensor) -> bool:
    for operator in reversed(graph.operators):
        if tensor in operator.outputs:
            if OPERATORS[operator.kind].values is not Values.ALL or not variables(operator):
                return operator.kind == "LOGISTIC"
            tensor = operator.input(0)
    return False


def measure_errors(
    floats: Graph, integers: Graph, origins: Mapping[Tensor, Tensor], samples: Samples
) -> tuple[LayerError, ...]:
    """`origins` gives the tensor of `floats` that each tensor of `integers` stands for.

    A result that saturates because its readers need only a part of it makes one layer with those readers.
    """

    def true_values(exact: Reals) -> Reals:
        return {twin: exact[origin] for twin, origin in origins.items() if origin in exact}

    partial = {
        twin
        for exact in steps(floats, samples.read("Finding the layers"))
        for twin, values in true_values(exact).items()
        if not Range.of(values).fits(twin)
    } - {operator.input(0) for operator in integers.operators if operator.kind == "DEQUANTIZE"}
    layers = _layers(integers, origins, partial)
    squares: dict[Tensor, Array] = defaultdict(lambda: np.zeros(3))
    first, second = tee(samples.read("Measuring the layers"))
    for values, so_far in zip(steps(floats, first), steps(integers, second), strict=True):
        exact = true_values(values)
        afresh = {t: rounded(t, exact[t]) if t in exact else so_far[t] for t in integers.sources}
        for operator in integers.operators:
            for tensor, own in zip(operator.outputs, simulate(operator, afresh), strict=True):
                afresh[tensor] = values.get(tensor, own)
                if tensor in layers:
                    true = exact[tensor]
                    afresh[tensor] = real(tensor, true)
                    squares[tensor] += [_power(each) for each in (true, own - true, so_far[tensor] - true)]
    return tuple(
        LayerError(origins[tensor].name, layers[tensor], *np.sqrt(sums[1:] / (sums[0] or 1)).tolist())
        for tensor, sums in squares.items()
    )


def _layers(integers: Graph, origins: Mapping[Tensor, Tensor], partial: Set[Tensor]) -> dict[Tensor, str]:
    """The tensors that end a layer, each with the kinds of its operators."""
    uses, layers = integers.readers(), {}
    pending: dict[Tensor | None, list[str]] = {}
    for operator in integers.operators:
        kinds = [kind for tensor in operator.inputs for kind in pending.get(tensor, [])]
        kinds += [] if OPERATORS[operator.kind].values is Values.ALL else [operator.kind]
        for tensor in operator.outputs:
            if tensor in partial:
                pending[tensor] = list(dict.fromkeys(kinds))
            elif kinds and uses[tensor] and tensor in origins:
                layers[tensor] = "+".join(dict.fromkeys(kinds))
    return layers
