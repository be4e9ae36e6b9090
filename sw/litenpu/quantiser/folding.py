"""Merges float operators before they are quantised, so that fewer results are rounded."""

from dataclasses import replace

import numpy as np

from litenpu.compiler.lowering.scales import activation_of
from litenpu.compiler.passes.structure import Producers, prune, readers, rewrite
from litenpu.graph import Graph, Operator, Tensor
from litenpu.quantiser.floats import Array
from litenpu.quantiser.kinds import CLAMPS, WEIGHTED, bias_position

_CLAMPING = (*WEIGHTED, "ADD", "SUB", "MUL")
_PER_CHANNEL = {"padding": "VALID", "stride_h": 1, "stride_w": 1, "depth_multiplier": 1}


def fold(graph: Graph) -> Graph:
    """Fold scales and offsets into weights, and clamps into their producers."""
    uses = readers(graph)

    def merge(operator: Operator, producers: Producers) -> list[Operator] | None:
        affine = _as_affine(operator)
        if affine is None and operator.kind not in CLAMPS:
            return None
        source = affine[0] if affine else operator.input(0)
        producer = producers.get(source)
        if producer and uses[source] == 1 and activation_of(producer) == "NONE":
            if affine and _has_constant_weights(producer):
                return [_scaled(producer, operator, *affine[1:])]
            if not affine and producer.kind in _CLAMPING:
                return [_with_result(producer, operator.output, operator.kind)]
        if affine and len(source.shape) == 4 and np.ptp(affine[1]) > 0:
            return [_scaled(_identity(source), operator, *affine[1:])]
        return None

    return prune(rewrite(prune(graph), merge))


def _as_affine(operator: Operator) -> tuple[Tensor, Array, Array] | None:
    """x, a and b, if the operator is a * x + b with one constant a and b for each channel."""
    if operator.kind not in ("ADD", "SUB", "MUL"):
        return None
    is_constant_first = operator.input(0).data is not None
    source, constant = operator.input(int(is_constant_first)), operator.input(int(not is_constant_first))
    if constant.data is None or source.data is not None or source.shape != operator.output.shape:
        return None
    if not source.shape or constant.shape[-1:] not in ((), (constant.size,)):
        return None
    ones = np.ones(source.shape[-1], np.float32)
    values = constant.data.ravel() * ones
    if operator.kind == "MUL":
        return source, values, 0 * ones
    if operator.kind == "ADD":
        return source, ones, values
    return (source, -ones, values) if is_constant_first else (source, ones, -values)


def _has_constant_weights(operator: Operator) -> bool:
    if operator.kind not in WEIGHTED:
        return False
    operands = (operator.input(1), operator.optional(bias_position(operator)))
    return all(tensor is None or tensor.data is not None for tensor in operands)


def _identity(source: Tensor) -> Operator:
    """A depthwise convolution that changes nothing. Scaled, it is more exact than a MUL and an ADD."""
    ones = np.ones((1, 1, 1, source.shape[3]), np.float32)
    weights = Tensor(f"{source.name}/scales", ones.shape, ones.dtype, None, ones)
    return Operator("DEPTHWISE_CONV_2D", (source, weights), (source,), _PER_CHANNEL)


def _scaled(producer: Operator, consumer: Operator, factors: Array, offsets: Array) -> Operator:
    weights, position = producer.input(1), bias_position(producer)
    shape = [-1 if axis == WEIGHTED[producer.kind] else 1 for axis in range(len(weights.shape))]
    old_bias = producer.optional(position)
    bias = (old_bias.values.ravel() if old_bias else 0) * factors + offsets
    operands = [
        *producer.inputs[:position],
        Tensor(f"{weights.name}/bias", bias.shape, bias.dtype, None, bias),
    ]
    operands[1] = replace(weights, data=weights.values * factors.reshape(shape))
    return _with_result(replace(producer, inputs=tuple(operands)), consumer.output, activation_of(consumer))


def _with_result(operator: Operator, output: Tensor, activation: str) -> Operator:
    options = {**operator.options, "fused_activation_function": activation}
    return replace(operator, outputs=(output,), options=options)
