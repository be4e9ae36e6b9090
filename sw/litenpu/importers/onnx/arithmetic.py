"""Matrix products, elementwise arithmetic and activations."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.importers.onnx.builder import Builder, Operand
from litenpu.importers.onnx.movement import common_order
from litenpu.importers.onnx.node import Node, converts
from litenpu.importers.onnx.values import Value

_ACTIVATIONS = {"Relu": "RELU", "Sigmoid": "LOGISTIC", "Tanh": "TANH", "HardSwish": "HARD_SWISH"}
_UNFUSED = {"fused_activation_function": "NONE"}


@converts("Gemm", "MatMul")
def matrix_product(node: Node, builder: Builder) -> Value:
    value, weights = node.value(), node.constant(1)
    value = builder.transpose(value, (1, 0)) if node.get("transA") else value
    weights = node.get("alpha", 1.0) * (weights if node.get("transB") else weights.T)
    if weights.ndim != 2:
        raise node.refuse(f"has weights of {weights.ndim} dimensions", "use a matrix")
    outputs, depth = weights.shape
    if depth != value.shape[-1]:
        raise ValueError(f"weights for {depth} inputs do not fit shape {value.shape}")
    if value.size == depth:
        # A flattened map stays in the order that it has, and the weights take that order.
        runs = sorted(range(len(value.runs)), key=lambda run: -value.runs[run][1])
        weights = weights.reshape(outputs, *(count for count, _ in value.runs))
        weights = weights.transpose(0, *(1 + run for run in runs)).reshape(outputs, depth)
        value = Value.of(value.tensor).reshape(value.shape)
    rows = value.size // depth
    bias = node.get("beta", 1.0) * np.broadcast_to(node.setting(2, default=0.0), (1, outputs))[0]
    operands = [
        builder.store(value.reshape((rows, depth))),
        builder.floats(weights, "weights", node.weight_scales),
        builder.floats(bias, "bias"),
    ]
    options = {"weights_format": "DEFAULT", "keep_num_dims": False, **_UNFUSED}
    result = builder.emit("FULLY_CONNECTED", operands, (rows, outputs), **options)
    return result.reshape((*value.shape[:-1], outputs))


def _combine(builder: Builder, kind: str, left: Operand, right: Operand, **options: Any) -> Value:
    """An operator of two operands. If one is broadcast along one axis, that axis goes last."""
    shape = np.broadcast_shapes(left.shape, right.shape)
    operands = [each.reshape((1,) * (len(shape) - each.ndim) + each.shape) for each in (left, right)]
    values = [each for each in operands if isinstance(each, Value)]
    order = common_order([value for value in values if value.shape == shape] or values)
    for operand in operands:
        long_axes = [axis for axis, size in enumerate(operand.shape) if size > 1]
        if len(long_axes) == 1 and (operand.shape != shape or not isinstance(operand, Value)):
            order = (*(axis for axis in order if axis not in long_axes), *long_axes)
    if len(values) == 1 and values[0].shape == shape:
        view, constant = builder.transpose(values[0], order), left if isinstance(right, Value) else right
        if not isinstance(constant, Value) and _meets_in_place(view, constant):
            pair = [view.tensor, builder.floats(constant.ravel(), "constant")]
            result = builder.emit(
                kind, pair[::-1] if constant is left else pair, view.tensor.shape, **options
            )
            return builder.restore(result.reshape(view.shape), order)
    tensors = [builder.arrange(operand, order) for operand in operands]
    return builder.restore(builder.emit(kind, tensors, [shape[axis] for axis in order], **options), order)


def _meets_in_place(view: Value, constant: NDArray[Any]) -> bool:
    """Whether the constant suits the tensor as it lies, so that it can fold into the producer."""
    if constant.size == 1:
        return view.is_in_order
    is_vector = constant.size == max(constant.shape)
    return view.is_in_order and is_vector and constant.size == view.shape[-1] == view.tensor.shape[-1]


def _affine(builder: Builder, value: Value, factor: NDArray[Any], offset: NDArray[Any]) -> Value:
    return _combine(builder, "ADD", _combine(builder, "MUL", value, factor, **_UNFUSED), offset, **_UNFUSED)


@converts("Add", "Sub", "Mul")
def binary(node: Node, builder: Builder) -> Value:
    return _combine(builder, node.kind.upper(), node.operand(0), node.operand(1), **_UNFUSED)


@converts("Sum")
def total(node: Node, builder: Builder) -> Operand:
    result = node.operand(0)
    for position in range(1, len(node.operands)):
        result = _combine(builder, "ADD", result, node.operand(position), **_UNFUSED)
    return result


@converts("Div")
def divide(node: Node, builder: Builder) -> Value:
    return _combine(builder, "MUL", node.operand(0), np.asarray(1 / node.constant(1)), **_UNFUSED)


@converts("Neg")
def negate(node: Node, builder: Builder) -> Value:
    return _combine(builder, "MUL", node.value(), np.array(-1.0), **_UNFUSED)


@converts("BatchNormalization")
def normalise(node: Node, builder: Builder) -> Value:
    if node.get("training_mode"):
        raise node.refuse("is in training mode", "call model.eval() before exporting")
    value = node.value()
    per_channel = (value.shape[1],) + (1,) * (value.ndim - 2)
    scale, bias, mean, variance = (node.constant(position).reshape(per_channel) for position in range(1, 5))
    factor = scale / np.sqrt(variance + node.get("epsilon", 1e-5))
    return _affine(builder, value, factor, bias - mean * factor)


@converts(*_ACTIVATIONS)
def activation(node: Node, builder: Builder) -> Value:
    return builder.map(_ACTIVATIONS[node.kind], node.value())


@converts("LeakyRelu")
def leaky_relu(node: Node, builder: Builder) -> Value:
    return builder.map("LEAKY_RELU", node.value(), alpha=float(node.get("alpha", 0.01)))


@converts("PRelu")
def parametric_relu(node: Node, builder: Builder) -> Value:
    slopes = node.constant(1)
    if slopes.size == 1:
        return builder.map("LEAKY_RELU", node.value(), alpha=float(slopes.item()))
    return _combine(builder, "PRELU", node.value(), slopes)


@converts("HardSigmoid")
def hard_sigmoid(node: Node, builder: Builder) -> Value:
    slope, offset = np.array(6 * node.get("alpha", 0.2)), np.array(6 * node.get("beta", 0.5))
    clamped = builder.map("RELU6", _affine(builder, node.value(), slope, offset))
    return _combine(builder, "MUL", clamped, np.array(1 / 6), **_UNFUSED)


@converts("Clip")
def clip(node: Node, builder: Builder) -> Value:
    low, high = node.setting(1, "min", -math.inf), node.setting(2, "max", math.inf)
    return _clamp(builder, node.value(), np.asarray(low).item(), np.asarray(high).item())


@converts("Max", "Min")
def bound(node: Node, builder: Builder) -> Value:
    position = 0 if isinstance(node.operand(0), Value) else 1
    limit = node.constant(1 - position)
    if limit.size != 1 or len(node.operands) != 2:
        raise node.refuse("is not a clamp to one number", "use Clip or ReLU")
    low, high = (limit.item(), math.inf) if node.kind == "Max" else (-math.inf, limit.item())
    return _clamp(builder, node.value(position), low, high)


def _clamp(builder: Builder, value: Value, low: float, high: float) -> Value:
    """Exporters write the largest float where there is no limit."""
    unlimited = 1e38
    if (low, high) == (0, 6):
        return builder.map("RELU6", value)
    if low == 0:
        value = builder.map("RELU", value)
    elif low > -unlimited:
        value = builder.map("MAXIMUM", value, builder.floats(low, "limit"))
    return builder.map("MINIMUM", value, builder.floats(high, "limit")) if high < unlimited else value
