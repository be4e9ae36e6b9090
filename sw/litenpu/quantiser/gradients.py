"""Back-propagation: how much each element of each tensor moves a weighted sum of the results."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from litenpu.compiler.building.scales import ACTIVATIONS, activation_of
from litenpu.compiler.operators import OPERATORS, windows
from litenpu.compiler.operators.form import numbers
from litenpu.compiler.operators.ranges import Array
from litenpu.graph import Graph, Operator, Tensor
from litenpu.quantiser.floats import Reals, compute, is_real, operands, value

_NUDGE = 1 / 256
"""Slopes are taken over this share of an operand's largest value."""


def gradients(
    graph: Graph, values: Reals, weights: Reals, random: np.random.Generator
) -> Iterator[tuple[Tensor, Array]]:
    """Each tensor that the sum depends on, from the last to the first, with the sum's gradient."""
    pending = dict(weights)
    for operator in reversed(graph.operators):
        if pending.keys().isdisjoint(operator.outputs):
            continue
        slopes = [pending.pop(tensor, np.zeros(tensor.shape, np.float32)) for tensor in operator.outputs]
        yield from zip(operator.outputs, slopes, strict=True)
        for tensor, slope in _backwards(operator, values, slopes, random).items():
            slope = np.asarray(slope, np.float32).reshape(tensor.shape)
            pending[tensor] = pending[tensor] + slope if tensor in pending else slope
    yield from pending.items()


def _backwards(operator: Operator, values: Reals, slopes: list[Array], random: np.random.Generator) -> Reals:
    record = OPERATORS[operator.kind]
    sources = [tensor for tensor in dict.fromkeys(operator.inputs) if tensor in values and is_real(tensor)]
    if not sources:
        return {}
    if operator.kind in ("QUANTIZE", "DEQUANTIZE", "RESHAPE"):
        return {sources[0]: slopes[0]}
    if operator.kind in _ADJOINTS:
        [slope], result = slopes, values[operator.output]
        if activation_of(operator) != "NONE":
            low, high = ACTIVATIONS[activation_of(operator)]
            slope = slope * ((low < result) & (result < high))
        return {sources[0]: _ADJOINTS[operator.kind](record.complete(operator), values, slope)}
    if record.elementwise:
        return {tensor: _elementwise(operator, values, tensor, slopes[0]) for tensor in sources}
    if record.keeps_scale:
        return _moved(operator, values, sources, slopes)
    return {tensor: _as_strong(operator, values, tensor, slopes, random) for tensor in sources}


def _changes(operator: Operator, values: Reals, source: Tensor, direction: Array | float) -> list[Array]:
    """The results' slopes as `source` moves in this direction."""
    nudge = np.float32(_NUDGE * (np.abs(values[source]).max() or 1))
    own = {tensor: values[tensor] for tensor in operator.inputs if tensor in values}
    moved = compute(operator, operands(operator, own | {source: own[source] + nudge * direction}))
    still = [values[tensor] for tensor in operator.outputs]
    if operator.output.dtype.kind != "f":
        still = compute(operator, operands(operator, own))
    return [(after - before) / nudge for after, before in zip(moved, still, strict=True)]


def _elementwise(operator: Operator, values: Reals, source: Tensor, slope: Array) -> Array:
    product = slope * _changes(operator, values, source, 1.0)[0]
    if product.size == source.size:
        return np.asarray(product)
    shape = (1,) * (product.ndim - len(source.shape)) + source.shape
    return np.asarray(product.sum(tuple(axis for axis, size in enumerate(shape) if size == 1)))


def _moved(operator: Operator, values: Reals, sources: list[Tensor], slopes: list[Array]) -> Reals:
    """Moving the elements' numbers shows where each went. Padding and constants have the number 0."""
    record, ends = OPERATORS[operator.kind], np.cumsum([1, *(tensor.size for tensor in sources)])
    places = {t: values[t] for t in operator.inputs if t in values}  # Indices stay as they are.
    places |= {t: np.zeros(t.shape, int) for t in operator.inputs if t and is_real(t)}
    places |= {t: start + np.arange(t.size).reshape(t.shape) for t, start in zip(sources, ends, strict=False)}
    moved = record.apply(record.complete(operator), operands(operator, places))
    pairs = zip(moved, slopes, strict=True)
    sums = sum(np.bincount(found.astype(int).ravel(), slope.ravel(), ends[-1]) for found, slope in pairs)
    return dict(zip(sources, np.split(np.asarray(sums), ends[:-1])[1:], strict=True))


def _as_strong(
    operator: Operator, values: Reals, source: Tensor, slopes: list[Array], random: np.random.Generator
) -> Array:
    """Without an adjoint: noise that has the power of the true gradient."""
    direction = random.standard_normal(source.shape, np.float32) / 16
    changes = zip(_changes(operator, values, source, direction), slopes, strict=True)
    power = sum(np.square(change * slope).sum() for change, slope in changes)
    return np.asarray(direction * np.sqrt(power / source.size) * 16**2)


def _gathered(operator: Operator, shares: Callable[[int, int], Array]) -> Array:
    """The sum, at each of the input's places, of what the taps of the kernel that read it hand back."""
    batch, *size, channels = operator.input(0).shape
    (top, bottom), (left, right) = np.maximum(windows.padding(operator, size), 0)
    sums = np.zeros((batch, top + size[0] + bottom, left + size[1] + right, channels), np.float32)
    (stride_y, stride_x), (gap_y, gap_x) = windows.stride(operator), windows.dilation(operator)
    _, height, width, _ = operator.output.shape
    for y, x in np.ndindex(windows.kernel(operator)):
        part = sums[:, y * gap_y :: stride_y, x * gap_x :: stride_x][:, :height, :width]
        part += shares(y, x).reshape(part.shape)
    return sums[:, top : top + size[0], left : left + size[1]]


def _convolution(operator: Operator, values: Reals, slope: Array) -> Array:
    weights = value(operator.input(1), values)
    groups = operator.input(0).shape[3] // weights.shape[3]
    rows = slope.reshape(-1, groups, len(weights) // groups).transpose(1, 0, 2)
    grouped = weights.reshape(groups, -1, *weights.shape[1:])
    return _gathered(operator, lambda y, x: (rows @ grouped[:, :, y, x]).transpose(1, 0, 2))


def _depthwise(operator: Operator, values: Reals, slope: Array) -> Array:
    weights, channels = value(operator.input(1), values), operator.input(0).shape[3]

    def share(y: int, x: int) -> Array:
        products = slope * weights[0, y, x]
        copies = weights.shape[3] // channels
        return np.asarray(products if copies == 1 else products.reshape(-1, copies).sum(axis=1))

    return _gathered(operator, share)


def _dense(operator: Operator, values: Reals, slope: Array) -> Array:
    weights = value(operator.input(1), values)
    return np.asarray(slope.reshape(-1, len(weights)) @ weights)


def _max_pool(operator: Operator, values: Reals, slope: Array) -> Array:
    taps = windows.taps(operator, values[operator.input(0)], -np.inf)
    wins = {(y, x): tap == values[operator.output] for y, x, tap in taps}
    share = slope / np.maximum(sum(wins.values()), 1, dtype=np.float32)
    return _gathered(operator, lambda y, x: share * wins[y, x])


def _average_pool(operator: Operator, _: Reals, slope: Array) -> Array:
    share = slope / math.prod(windows.kernel(operator))
    return _gathered(operator, lambda y, x: share)


def _sum(operator: Operator, _: Reals, slope: Array) -> Array:
    shape = np.array(operator.input(0).shape, int)
    shape[numbers(operator, 1)] = 1
    share = operator.output.size / operator.input(0).size if operator.kind == "MEAN" else 1
    return np.broadcast_to(slope.reshape(shape) * share, operator.input(0).shape)


def _softmax(operator: Operator, values: Reals, slope: Array) -> Array:
    shares = values[operator.output]
    return np.asarray(operator.options["beta"] * shares * (slope - (slope * shares).sum(-1, keepdims=True)))


_ADJOINTS: dict[str, Callable[[Operator, Reals, Array], Array]] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _dense,
    "MAX_POOL_2D": _max_pool,
    "AVERAGE_POOL_2D": _average_pool,
    "MEAN": _sum,
    "SUM": _sum,
    "SOFTMAX": _softmax,
}
