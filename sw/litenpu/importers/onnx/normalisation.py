"""Batch, layer, group, instance, RMS and Lp normalisation."""

import itertools
import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from litenpu.compiler.operators.arithmetic import broadcast_shape
from litenpu.compiler.rules import axis_of, expect
from litenpu.importers.onnx.arithmetic import affine, combine, power
from litenpu.importers.onnx.builder import Builder, Operand
from litenpu.importers.onnx.movement import distinct_axes
from litenpu.importers.onnx.node import Node, Unfit, converts
from litenpu.importers.onnx.reductions import reduced
from litenpu.importers.onnx.values import Value

_TINY = 1e-20


def normalise(
    builder: Builder, value: Value, axes: Collection[int], epsilon: float, *, centred: bool
) -> Value:
    """`value` with a mean square of 1 over `axes`. It stays as it lies, if four axes can describe that."""
    runs = value.runs_of_axes()
    if runs is None:
        return normalise(builder, Value.of(builder.store(value)), axes, epsilon, centred=centred)
    stored = sorted((-stride, count, axis in axes) for axis, own in enumerate(runs) for count, stride in own)
    blocks = [
        (is_reduced, math.prod(run[1] for run in group))
        for is_reduced, group in itertools.groupby(stored, lambda run: run[2])
    ]
    sizes = [size for _, size in blocks] + [1] * (not blocks or not blocks[-1][0])
    if len(sizes) > 4:
        order = tuple(sorted(range(value.ndim), key=lambda axis: axis in axes))
        moved = builder.restore(Value.of(builder.arrange(value, order)), order)
        return normalise(builder, moved, axes, epsilon, centred=centred)
    source = builder.store(Value.of(value.tensor).reshape((*[1] * (4 - len(sizes)), *sizes)))
    result = builder.emit("NORMALISE", [source], centred=centred, epsilon=float(epsilon))
    # As a map with the same channels, it lets a scale and a bias that follow become one layer.
    shape = (1,) * (4 - len(value.tensor.shape)) + value.tensor.shape
    return replace(value, tensor=builder.store(result.reshape(shape)))


def _per_channel(node: Node, position: int, shape: tuple[int, ...]) -> Operand:
    operand, own = node.operand(position), shape[1:2] + (1,) * (len(shape) - 2)
    expect(operand.size == math.prod(own), f"operand {position} is not one value for each channel")
    return operand.reshape(own)


@converts("BatchNormalization")
def batch(node: Node, builder: Builder) -> Value:
    # Before opset 14, asking for the statistics as further outputs is what means training.
    if node.flag("training_mode") or any(node.outputs[1:]):
        raise Unfit("is in training_mode", "call model.eval() before exporting")
    node.ignore("momentum")  # It serves training.
    value = node.value()
    scale, bias, mean, variance = (_per_channel(node, position, value.shape) for position in range(1, 5))
    inverse_root = power(builder, combine(builder, "ADD", variance, node.get("epsilon", 1e-5)), -0.5)
    factor = combine(builder, "MUL", scale, inverse_root)
    return affine(
        builder, value, factor, combine(builder, "SUB", bias, combine(builder, "MUL", mean, factor))
    )


@converts("InstanceNormalization", "GroupNormalization")
def group(node: Node, builder: Builder) -> Value:
    value = node.value()
    expect(value.ndim > 1, "its input has no channels")
    count = value.shape[1] if node.kind == "InstanceNormalization" else node.get("num_groups")
    expect(count > 0 and value.shape[1] % count == 0, f"{value.shape[1]} channels do not make {count} groups")
    node.ignore("stash_type")  # It says in which floats to compute.
    groups = value.reshape((value.shape[0], count, value.size // value.shape[0] // count))
    result = normalise(builder, groups, [2], node.get("epsilon", 1e-5), centred=True)
    # GroupNormalization had a scale and a bias for each group before opset 21, and for each channel since.
    result = result if node.operand(1).size == count != value.shape[1] else result.reshape(value.shape)
    scale, bias = (_per_channel(node, position, result.shape) for position in (1, 2))
    return affine(builder, result, scale, bias).reshape(value.shape)


@converts("LayerNormalization", "RMSNormalization")
def layer(node: Node, builder: Builder) -> Value:
    value, scale, bias = node.value(), node.operand(1), node.operand(2) if node.has(2) else np.zeros(())
    expect(
        broadcast_shape(value.shape, scale.shape, bias.shape) == value.shape, "its scale or bias is too large"
    )
    node.ignore("stash_type")  # It says in which floats to compute.
    axes = range(axis_of(node.get("axis", -1), value.ndim), value.ndim)
    result = normalise(
        builder, value, axes, node.get("epsilon", 1e-5), centred=node.kind == "LayerNormalization"
    )
    return affine(builder, result, scale, bias)


@converts("MeanVarianceNormalization")
def mean_and_variance(node: Node, builder: Builder) -> Value:
    axes = distinct_axes(node.get("axes", [0, 2, 3]), node.value().ndim)
    return normalise(builder, node.value(), axes, 0, centred=True)


@converts("LpNormalization")
def unit_length(node: Node, builder: Builder) -> Value:
    value = node.value()
    axis = axis_of(node.get("axis", -1), value.ndim)
    if node.choice("p", (1, 2), 2) == 2:
        return combine(
            builder, "MUL", normalise(builder, value, [axis], 0, centred=False), value.shape[axis] ** -0.5
        )
    length = reduced(builder, "SUM", builder.map("ABS", value), {axis})
    return combine(builder, "MUL", value, power(builder, combine(builder, "ADD", length, _TINY), -1.0))
