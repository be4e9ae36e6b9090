"""Rounds weights to int8 by TFLite's rules, and corrects their biases for it."""

from dataclasses import replace
from typing import Any

import numpy as np

from litenpu.compiler.operators.convolution import channel_rows
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import Record
from litenpu.errors import InputError
from litenpu.graph import Operator, Quantisation, Tensor
from litenpu.quantiser.floats import compute
from litenpu.quantiser.observation import Means

_LARGEST_BIAS = {8: 2.0**29, 16: 2.0**36}
"""Leaves most of the accumulator to the sum."""


class Weights:
    """Operators that share weights, as the steps of a recurrent layer do, also share their integer twin."""

    def __init__(self, means: Means) -> None:
        self._means = means
        self._twins: dict[tuple[Tensor, int, bytes], tuple[Tensor, Array | float]] = {}

    def operands(self, record: Record, operator: Operator, source: Tensor) -> list[Tensor | None]:
        """The integer operands, with symmetric weights that have a scale for each output channel."""
        weights, axis, position = operator.input(1), record.channel_axis, record.position("bias")
        bits, bias, rows = 8 * source.dtype.itemsize, operator.optional(position), channel_rows(weights, axis)
        offsets = bias.values.reshape(len(rows)).astype(np.float64) if bias else np.zeros(len(rows))
        # A channel with tiny weights gets a coarser scale, or else its bias would not fit.
        floor = np.maximum(np.abs(offsets) / (source.scale * _LARGEST_BIAS[bits]), 1e-12)
        scales = np.maximum(_scales(rows, weights.quantisation), floor).astype(np.float32).astype(np.float64)
        key = weights, axis, scales.tobytes()
        if key not in self._twins:
            along = scales.reshape([-1 if each == axis else 1 for each in range(len(weights.shape))])
            twin = _constant(weights.name, _rounded(weights.values / along), np.int8, scales, axis)
            self._twins[key] = twin, self._shift(record, operator, twin.values * along - weights.values)
        result = list(operator.inputs[:position])
        result[record.position("map")], (result[1], shift) = source, self._twins[key]
        steps, name = scales * source.scale, bias.name if bias else f"{weights.name}/bias"
        dtype = np.int32 if bits == 8 else np.int64
        return [*result, _constant(name, (offsets - shift) / steps, dtype, steps, 0)]

    def _shift(self, record: Record, operator: Operator, errors: Array) -> Array | float:
        """What the weights' errors add to each channel on average. Few inputs have a mean of 0."""
        position = record.position("map")
        mean = self._means.get((operator.input(1), operator.input(position).shape))
        if mean is None:
            return 0.0
        arrays = [tensor.data if tensor else None for tensor in operator.inputs[: record.position("bias")]]
        arrays[position], arrays[1] = mean, errors.astype(np.float32)
        linear = replace(operator, options={**operator.options, "fused_activation_function": "NONE"})
        [sums] = compute(linear, arrays)
        return np.asarray(sums.reshape(-1, sums.shape[-1]).mean(axis=0, dtype=np.float64))


def _rounded(steps: Array) -> Array:
    """Neighbouring pixels are alike, so each kernel's sum is kept: its closest calls go the other way."""
    if steps.ndim < 4 or steps.shape[1:3] == (1, 1):
        return steps
    kernels = steps.reshape(len(steps), -1, steps.shape[3])
    levels = np.rint(kernels)
    excess = np.rint((levels - kernels).sum(axis=1, keepdims=True))
    ranks = np.argsort(np.argsort((kernels - levels) * np.sign(excess), axis=1), axis=1)
    return np.reshape(levels - np.sign(excess) * (ranks < np.abs(excess)), steps.shape)


def _scales(rows: Array, given: Quantisation | None) -> Array:
    """The model's own scales, if the weights are int8 multiples of them, or else the finest that fit."""
    if given and len(given.scales) in (1, len(rows)):
        scales = np.broadcast_to(given.scales, len(rows))
        steps = rows / scales[:, np.newaxis]
        if np.abs(steps - np.rint(steps).clip(-128, 127)).max() < 1e-3:
            return scales
    return np.asarray(np.abs(rows).max(axis=1) / 127)


def _constant(name: str, steps: Array, dtype: type[np.integer[Any]], scales: Array, axis: int) -> Tensor:
    if not np.isfinite(steps).all():
        raise InputError(f"{name!r} holds NaN or infinity; check the weights, and export the model again.")
    quantisation = Quantisation(tuple(scales.tolist()), (0,) * len(scales), axis)
    return Tensor(name, steps.shape, np.dtype(dtype), quantisation, np.rint(steps).astype(dtype))
