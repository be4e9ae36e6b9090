"""Measures what quantisation costs each layer, by computing the integer graph's real values."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

import numpy as np

from litenpu.compiler.building.scales import quantise
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.ranges import Array, Range
from litenpu.compiler.operators.record import Values
from litenpu.graph import Graph, Operator, Tensor
from litenpu.quantiser.floats import compute, evaluate


@dataclass(frozen=True)
class LayerError:
    """Root mean square differences from the float model, as shares of its result's root mean square."""

    name: str
    kind: str
    own: float
    """From this layer's weights, and the rounding and saturation of its operands and its result."""
    total: float
    """With the errors of the layers before it."""


def measure_errors(
    floats: Graph, integers: Graph, origins: Mapping[Tensor, Tensor], samples: Sequence[Sequence[Array]]
) -> tuple[LayerError, ...]:
    """`origins` gives the tensor of `floats` that each tensor of `integers` stands for.

    A result that saturates because its readers need only a part of it makes one layer with those readers.
    """

    def true_values(sample: Sequence[Array]) -> dict[Tensor, Array]:
        exact = evaluate(floats, sample)
        return {twin: exact[origin] for twin, origin in origins.items() if origin in exact}

    partial = {
        twin
        for sample in samples
        for twin, values in true_values(sample).items()
        if not Range.of(values).fits(twin)
    } - {operator.input(0) for operator in integers.operators if operator.kind == "DEQUANTIZE"}
    layers = _layers(integers, origins, partial)
    squares: dict[Tensor, Array] = defaultdict(lambda: np.zeros(3))
    for sample in samples:
        exact = true_values(sample)
        inputs = dict(zip(integers.inputs, sample, strict=True))
        so_far, afresh = dict(inputs), dict(inputs)
        for operator in integers.operators:
            results = zip(simulate(operator, afresh), simulate(operator, so_far), strict=True)
            for tensor, (own, total) in zip(operator.outputs, results, strict=True):
                afresh[tensor], so_far[tensor] = own, total
                if tensor in layers:
                    reference = exact[tensor].astype(np.float64)
                    afresh[tensor] = real(tensor, quantise(reference, tensor))
                    terms = reference, own - reference, total - reference
                    squares[tensor] += [np.square(each).sum() for each in terms]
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


def simulate(operator: Operator, values: Mapping[Tensor, Array]) -> list[Array]:
    """The real values of an integer operator's outputs, from those of its inputs."""
    constants = {tensor: real(tensor) for tensor in operator.inputs if tensor and tensor not in values}
    operands = [constants.get(tensor, values.get(tensor)) if tensor else None for tensor in operator.inputs]
    return [
        real(tensor, quantise(array, tensor)) if tensor.quantisation else array
        for array, tensor in zip(compute(operator, operands), operator.outputs, strict=True)
    ]


def real(tensor: Tensor, values: Array | None = None) -> Array:
    """What `values`, or else the tensor's own data, stand for."""
    values = tensor.values if values is None else values
    if tensor.quantisation is None:
        return values
    along = [-1 if axis == tensor.quantisation.axis else 1 for axis in range(values.ndim)]
    scales = np.reshape(tensor.quantisation.scales, along)
    return np.asarray((values.astype(np.float64) - tensor.zero_point) * scales, np.float32)
