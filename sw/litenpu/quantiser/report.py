"""Measures what quantisation costs each layer, by computing the integer graph's real values."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from litenpu.compiler.lowering.scales import quantise
from litenpu.graph import Graph, Operator, Tensor
from litenpu.quantiser.floats import Array, compute, evaluate
from litenpu.quantiser.kinds import KEEPING


@dataclass(frozen=True)
class LayerError:
    """Root mean square errors, as shares of the float result's root mean square."""

    name: str
    kind: str
    own: float
    """From this layer's weights and rounding alone."""
    total: float
    """With the errors of the layers before it."""


def measure_errors(
    floats: Graph, integers: Graph, origins: Mapping[Tensor, Tensor], samples: Iterable[Sequence[Array]]
) -> tuple[LayerError, ...]:
    """`origins` gives the tensor of `floats` that each tensor of `integers` stands for."""
    squares: dict[Operator, Array] = defaultdict(lambda: np.zeros(3))
    for sample in samples:
        exact = evaluate(floats, sample)
        exact |= {twin: exact[origin] for twin, origin in origins.items() if origin in exact}
        rounded = dict(zip(integers.inputs, sample, strict=True))
        for operator in integers.operators:
            rounded.update(zip(operator.outputs, simulate(operator, rounded), strict=True))
            if operator.kind not in KEEPING and operator.output in origins:
                reference = exact[operator.output].astype(np.float64)
                own, total = simulate(operator, exact)[0] - reference, rounded[operator.output] - reference
                squares[operator] += [np.square(each).sum() for each in (reference, own, total)]
    return tuple(
        LayerError(origins[operator.output].name, operator.kind, *np.sqrt(sums[1:] / (sums[0] or 1)).tolist())
        for operator, sums in squares.items()
    )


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
