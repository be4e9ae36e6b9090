"""Merges float operators before they are quantised, so that fewer results are rounded."""

from dataclasses import replace

import numpy as np

from litenpu.compiler.building.scales import activation_of
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import Values
from litenpu.compiler.passes.structure import Producers, prune, rewrite
from litenpu.graph import Graph, Operator, Tensor

_PER_CHANNEL = {"padding": "VALID", "stride_h": 1, "stride_w": 1, "depth_multiplier": 1}


def fold(graph: Graph) -> Graph:
    """Fold scales and offsets into weights, and clamps into their producers."""
    uses = graph.readers()

    def merge(operator: Operator, producers: Producers) -> list[Operator] | None:
        affine = _as_affine(operator)
        is_clamp = OPERATORS[operator.kind].values is Values.CLAMPED and operator.output.dtype.kind == "f"
        if affine is None and not is_clamp:
            return None
        source = affine[0] if affine else operator.input(0)
        producer = producers.get(source)
        if producer and uses[source] == 1 and activation_of(producer) == "NONE":
            record = OPERATORS[producer.kind]
            if affine and record.is_weighted:
                return [_scaled(producer, operator, *affine[1:])]
            if not affine and record.values is Values.NEW and "fused_activation_function" in record.options:
                return [_with_result(producer, operator.output, operator.kind)]
        if affine and len(source.shape) == 4 and np.ptp(affine[1]) > 0:
            return [_scaled(_identity(source), operator, *affine[1:])]
        return None

    return prune(rewrite(prune(graph), merge))


def _as_affine(operator: Operator) -> tuple[Tensor, Array, Array] | None:
    """x, a and b, if the operator is a * x + b with one constant a and b for each channel."""
    affine = OPERATORS[operator.kind].affine(operator)
    if affine is None or operator.output.dtype.kind != "f" or not operator.output.size:
        return None
    source, factors, offsets = affine
    if (
        not source.shape
        or source.shape != operator.output.shape
        or factors.shape[-1:] not in ((), (factors.size,))
    ):
        return None
    ones = np.ones(source.shape[-1], source.dtype)
    return source, factors.ravel() * ones, offsets.ravel() * ones


def _identity(source: Tensor) -> Operator:
    """A depthwise convolution that changes nothing. Scaled, it is more exact than a MUL and an ADD."""
    ones = np.ones((1, 1, 1, source.shape[3]), source.dtype)
    weights = Tensor(f"{source.name}/scales", ones.shape, ones.dtype, None, ones)
    return Operator("DEPTHWISE_CONV_2D", (source, weights), (source,), _PER_CHANNEL)


def _scaled(producer: Operator, consumer: Operator, factors: Array, offsets: Array) -> Operator:
    record = OPERATORS[producer.kind]
    weights, position = producer.input(1), record.position("bias")
    shape = [-1 if axis == record.channel_axis else 1 for axis in range(len(weights.shape))]
    old_bias = producer.optional(position)
    bias = (old_bias.values.ravel() if old_bias else 0) * factors + offsets
    operands = [
        *producer.inputs[:position],
        Tensor(f"{weights.name}/bias", bias.shape, bias.dtype, None, bias),
    ]
    operands[1] = replace(weights, data=weights.values * factors.reshape(shape))
    return _with_result(
        replace(record.complete(producer), inputs=tuple(operands)), consumer.output, activation_of(consumer)
    )


def _with_result(operator: Operator, output: Tensor, activation: str) -> Operator:
    options = {**operator.options, "fused_activation_function": activation}
    return replace(operator, outputs=(output,), options=options)
