"""Finds the normalisations that exporters spell out in means, roots and products, in whichever way.

Rounding each of those steps would spoil the result. So where a stretch of such nodes depends on one value
alone, it is tried on random values of several sizes. If it answers as a normalisation with a scale and a bias
does, that takes its place.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.passes.structure import prune
from litenpu.graph import Graph
from litenpu.importers.onnx.arithmetic import affine
from litenpu.importers.onnx.builder import FLOAT, Builder
from litenpu.importers.onnx.node import Node
from litenpu.importers.onnx.normalisation import normalise
from litenpu.importers.onnx.reductions import REDUCTIONS, axes_of
from litenpu.importers.onnx.values import Value
from litenpu.quantiser.floats import evaluate

Array = NDArray[Any]

_ENDS = ("Add", "Sub", "Mul", "Div", "BatchNormalization")
_ROOTS = ("Sqrt", "Pow", "ReduceL2", "BatchNormalization")
_STEPS = (
    *(*_ENDS, *_ROOTS, *REDUCTIONS, "Abs", "Neg", "Reciprocal", "Clip", "Max", "Relu"),
    *("Expand", "Tile", "Reshape", "Squeeze", "Unsqueeze", "Transpose"),
)
_MOST_STEPS = 24
_LARGE, _SMALL = 1e3, 1e-3
_TOLERANCE = 2e-3


@dataclass(frozen=True)
class _Step:
    """How a value was made. `number` counts the steps, and `axes` are those that it reduced, if any."""

    number: int
    kind: str
    sources: tuple[Value, ...]
    axes: tuple[int, ...]


class Recogniser:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._steps: dict[Value, _Step] = {}

    def follow(self, node: Node, result: Value) -> Value:
        """The node's result, or the same as a normalisation."""
        sources = tuple(each for each in node.operands if isinstance(each, Value))
        if (
            node.kind not in _STEPS
            or result in sources
            or result in self._steps
            or result.tensor.dtype != FLOAT
        ):
            return result
        axes = tuple(sorted(axes_of(node))) if node.kind in REDUCTIONS else ()
        self._steps[result] = _Step(len(self._steps), node.kind, sources, axes)
        if node.kind in _ENDS and len(sources) > 1:
            for source, axes in reversed(list(self._candidates(result))):
                if found := _fit(self._function(source, result), source.shape, axes):
                    centred, epsilon, scale, bias = found
                    return affine(
                        self.builder,
                        normalise(self.builder, source, axes, epsilon, centred=centred),
                        scale,
                        bias,
                    )
        return result

    def _candidates(self, result: Value) -> Iterator[tuple[Value, tuple[int, ...]]]:
        """The values that alone lead to `result` by way of a reduction and a root, nearest first."""
        waiting, passed = {result}, list[_Step]()
        while len(passed) < _MOST_STEPS and (known := [each for each in waiting if each in self._steps]):
            latest = max(known, key=lambda each: self._steps[each].number)
            passed.append(self._steps[latest])
            waiting = waiting - {latest} | set(passed[-1].sources)
            source, *others = waiting
            reduced = {step.axes for step in passed if step.axes and step.sources[0].shape == source.shape}
            if others or len(reduced) != 1 or not any(step.kind in _ROOTS for step in passed):
                continue
            # The statistics may be taken from another view of the source than the one that they meet.
            read = (each for step in passed for each in step.sources)
            view = next((e for e in read if e.tensor is source.tensor and e.shape == result.shape), None)
            if view == source:
                yield source, reduced.pop()
            elif view:
                strides = set(map(source.stride, reduced.pop())) - {None}
                yield view, tuple(axis for axis in range(view.ndim) if view.stride(axis) in strides)

    def _function(self, source: Value, result: Value) -> Callable[[Array], Array]:
        later = [each for each in self.builder.operators if each.output is not source.tensor]
        graph = prune(Graph((source.tensor,), (result.tensor,), tuple(later)))

        def function(values: Array) -> Array:
            stored = np.empty(source.size, FLOAT)
            stored[source.places()] = values
            results = evaluate(graph, [stored.reshape(source.tensor.shape)])[result.tensor]
            return results.ravel()[result.places()].astype(np.float64)

        return function


def _fit(
    function: Callable[[Array], Array], shape: tuple[int, ...], axes: tuple[int, ...]
) -> tuple[bool, float, Array, Array] | None:
    """Whether it is centred, and its epsilon, scale and bias, if the function is a normalisation."""
    probes = np.random.default_rng(0).normal(0.5, 1, (4, *shape))
    large, small = np.array([function(_LARGE * probe) for probe in probes[:3]]), function(_SMALL * probes[0])
    bias = (large[0] + function(-_LARGE * probes[0])) / 2
    for centred in (True, False):
        offsets = np.array([probe - centred * probe.mean(axes, keepdims=True) for probe in probes])
        variances = np.array([np.mean(each**2, axes, keepdims=True) for each in offsets])
        units = offsets[:3] / np.sqrt(variances[:3])
        scale = np.sum((large - bias) * units, 0) / np.sum(units**2, 0)
        fading = np.sum((large[0] - bias) ** 2, axes, keepdims=True) / np.sum(
            (small - bias) ** 2, axes, keepdims=True
        )
        epsilon = max(0.0, float(np.median(np.nan_to_num((fading - 1) * variances[0]))) * _SMALL**2)
        if all(
            np.abs(
                function(size * probes[3])
                - bias
                - scale * offsets[3] / np.sqrt(variances[3] + epsilon / size**2)
            ).max()
            < _TOLERANCE * np.abs(scale).max()
            for size in (_LARGE, 1, 10 * _SMALL)
        ):
            noise = 1e-4 * np.abs(scale).max()
            return centred, epsilon, _compact(scale, noise, 1), _compact(bias, noise, 0)
    return None


def _compact(array: Array, noise: float, neutral: float) -> Array:
    """The array without the axes along which it varies by no more than noise."""
    still = tuple(axis for axis in range(array.ndim) if np.ptp(array, axis).max() <= noise)
    array = array.mean(still, keepdims=True)
    return np.asarray(neutral) if np.abs(array - neutral).max() <= noise / 100 else array
