"""Computes the real values of a graph's tensors, with numpy. Integer operators work in float, and round."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.ranges import Array
from litenpu.graph import Graph, Operator, Tensor

Reals = dict[Tensor, Array]

_constants: WeakKeyDictionary[Tensor, Array] = WeakKeyDictionary()


def evaluate(graph: Graph, sources: Sequence[Array]) -> Reals:
    """The value of every tensor that is not a constant, from the real values of `graph.sources`."""
    values = dict(zip(graph.sources, sources, strict=True))
    for operator in graph.operators:
        values.update(zip(operator.outputs, simulate(operator, values), strict=True))
    return values


def steps(graph: Graph, samples: Iterable[Sequence[Array]]) -> Iterator[Reals]:
    """`evaluate` for each sample in turn, with the state that the one before it left."""
    kept = [real(state.before, state.initial) for state in graph.states]
    for sample in samples:
        values = evaluate(graph, [*map(real, graph.inputs, sample), *kept])
        kept = [value(state.after, values).reshape(state.before.shape) for state in graph.states]
        yield values


def compute(operator: Operator, operands: Sequence[Array | None]) -> list[Array]:
    """The operator's outputs, unrounded."""
    record = OPERATORS[operator.kind]
    return [np.asarray(array, np.float32) for array in record.apply(record.complete(operator), operands)]


def simulate(operator: Operator, values: Mapping[Tensor, Array]) -> list[Array]:
    """The operator's outputs, as their tensors hold them."""
    return list(map(rounded, operator.outputs, compute(operator, operands(operator, values))))


def operands(operator: Operator, values: Mapping[Tensor, Array]) -> list[Array | None]:
    return [value(tensor, values) if tensor else None for tensor in operator.inputs]


def value(tensor: Tensor, values: Mapping[Tensor, Array]) -> Array:
    if tensor in values:
        return values[tensor]
    if not is_scaled(tensor):
        return tensor.values
    if tensor not in _constants:
        _constants[tensor] = real(tensor, tensor.values)
    return _constants[tensor]


def is_scaled(tensor: Tensor) -> bool:
    """Whether its integers stand for real numbers."""
    return tensor.quantisation is not None and tensor.dtype.kind != "f"


def is_real(tensor: Tensor) -> bool:
    return tensor.dtype.kind == "f" or is_scaled(tensor)


def rounded(tensor: Tensor, reals: Array) -> Array:
    if not is_scaled(tensor):
        return reals
    limits, scale = np.iinfo(tensor.dtype), np.float32(tensor.scale)
    levels = np.rint(reals / scale).clip(limits.min - tensor.zero_point, limits.max - tensor.zero_point)
    return np.asarray((np.nan_to_num(levels) if np.isnan(levels.sum()) else levels) * scale)


def real(tensor: Tensor, stored: Array) -> Array:
    """What the tensor's `stored` values stand for. Floats are real values already."""
    if tensor.quantisation is None or stored.dtype.kind == "f":
        return rounded(tensor, stored)
    along = [-1 if axis == tensor.quantisation.axis else 1 for axis in range(stored.ndim)]
    scales = np.reshape(tensor.quantisation.scales, along)
    return np.asarray((stored.astype(np.float64) - tensor.zero_point) * scales, np.float32)
