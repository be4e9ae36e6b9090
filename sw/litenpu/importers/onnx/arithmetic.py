"""Matrix products, elementwise arithmetic and activations."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from litenpu.compiler.operators.arithmetic import broadcast_shape
from litenpu.compiler.rules import expect
from litenpu.importers.onnx.builder import Builder, Operand
from litenpu.importers.onnx.movement import common_order
from litenpu.importers.onnx.node import Node, converts
from litenpu.importers.onnx.values import Value

FUNCTIONS = {"Abs": "ABS", "Relu": "RELU", "Sigmoid": "LOGISTIC", "Tanh": "TANH", "HardSwish": "HARD_SWISH"}
"""Each ONNX function of one value that has no attributes, with the kind of operator that it becomes."""


@converts("MatMul")
def matrix_product(node: Node, builder: Builder) -> Value:
    value, weights = node.value(), node.constant(1)
    if weights.ndim == 1:
        return _dense(node, builder, value, weights[np.newaxis]).reshape(value.shape[:-1])
    if math.prod(weights.shape[:-2]) != 1:
        raise node.refuse(f"has a stack of matrices as weights, of shape {weights.shape}", "use one matrix")
    result = _dense(node, builder, value, weights.reshape(weights.shape[-2:]).T)
    return result.reshape((1,) * (weights.ndim - max(2, value.ndim)) + result.shape)


@converts("Gemm")
def general_product(node: Node, builder: Builder) -> Value:
    """An addend that is the same for every row is the layer's bias, and any other is added afterwards."""
    value, weights, beta = node.value(), node.constant(1), node.get("beta", 1.0)
    if node.flag("transA") and value.ndim > 1:
        value = builder.transpose(value, (*range(value.ndim - 2), value.ndim - 1, value.ndim - 2))
    if weights.ndim != 2:
        raise node.refuse(f"has weights of {weights.ndim} dimensions", "use a matrix")
    weights = node.get("alpha", 1.0) * (weights if node.flag("transB") else weights.T)
    if not node.has(2) or beta == 0:
        node.ignore(2)
        return _dense(node, builder, value, weights)
    addend, shape = node.operand(2), (*value.shape[:-1], len(weights))
    expect(
        broadcast_shape(addend.shape, shape) == shape,
        f"its bias of shape {addend.shape} does not fit shape {shape}",
    )
    if not isinstance(addend, Value):
        addend = np.asarray(beta * addend)
        rows = np.broadcast_to(addend, shape).reshape(-1, len(weights))
        if (rows == rows[0]).all():
            return _dense(node, builder, value, weights, rows[0])
    elif beta != 1:
        addend = _combine(builder, "MUL", addend, np.array(beta))
    return _combine(builder, "ADD", _dense(node, builder, value, weights), addend)


def _dense(node: Node, builder: Builder, value: Value, weights: NDArray[Any], bias: ArrayLike = 0.0) -> Value:
    """`value @ weights.T + bias`."""
    outputs, depth = weights.shape
    expect(depth == value.shape[-1], f"weights for {depth} inputs do not fit shape {value.shape}")
    if value.size == depth:
        # A flattened map stays in the order that it has, and the weights take that order.
        runs = sorted(range(len(value.runs)), key=lambda run: -value.runs[run][1])
        weights = weights.reshape(outputs, *(count for count, _ in value.runs))
        weights = weights.transpose(0, *(1 + run for run in runs)).reshape(outputs, depth)
        value = Value.of(value.tensor).reshape(value.shape)
    rows = value.size // depth
    operands = [
        builder.store(value.reshape((rows, depth))),
        builder.floats(weights, "weights", node.weight_scales),
        builder.floats(np.broadcast_to(bias, outputs), "bias"),
    ]
    result = builder.emit("FULLY_CONNECTED", operands)
    return result.reshape((*value.shape[:-1], outputs))


def _combine(builder: Builder, kind: str, left: Operand, right: Operand) -> Value:
    """An operator of two operands. If one is broadcast along one axis, that axis goes last."""
    shape = broadcast_shape(left.shape, right.shape)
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
            result = builder.emit(kind, pair[::-1] if constant is left else pair)
            return builder.restore(result.reshape(view.shape), order)
    tensors = [builder.arrange(operand, order) for operand in operands]
    return builder.restore(builder.emit(kind, tensors), order)


def _meets_in_place(view: Value, constant: NDArray[Any]) -> bool:
    """Whether the constant suits the tensor as it lies, so that it can fold into the producer."""
    if not view.tensor.shape:
        return False
    if constant.size == 1:
        return view.is_in_order
    is_vector = constant.size == max(constant.shape)
    return view.is_in_order and is_vector and constant.size == view.shape[-1] == view.tensor.shape[-1]


def _affine(builder: Builder, value: Value, factor: NDArray[Any], offset: NDArray[Any]) -> Value:
    return _combine(builder, "ADD", _combine(builder, "MUL", value, factor), offset)


@converts("Add", "Sub", "Mul")
def binary(node: Node, builder: Builder) -> Value:
    return _combine(builder, node.kind.upper(), node.operand(0), node.operand(1))


@converts("Sum")
def total(node: Node, builder: Builder) -> Operand:
    result, *others = sorted(node.all_operands(), key=lambda operand: not isinstance(operand, Value))
    for other in others:
        result = _combine(builder, "ADD", result, other)
    return result


@converts("Div")
def divide(node: Node, builder: Builder) -> Value:
    return _combine(builder, "MUL", node.operand(0), np.asarray(1 / node.constant(1)))


@converts("Neg")
def negate(node: Node, builder: Builder) -> Value:
    return _combine(builder, "MUL", node.value(), np.array(-1.0))


@converts("BatchNormalization")
def normalise(node: Node, builder: Builder) -> Value:
    # Before opset 14, asking for the statistics as further outputs is what means training.
    if node.flag("training_mode") or any(node.outputs[1:]):
        raise node.refuse("is in training_mode", "call model.eval() before exporting")
    node.ignore("momentum")  # It serves training.
    value = node.value()
    per_channel = value.shape[1:2] + (1,) * (value.ndim - 2)
    fits = all(node.constant(position).size == math.prod(per_channel) for position in range(1, 5))
    expect(fits, "its constants are not one for each channel")
    scale, bias, mean, variance = (
        node.constant(position).astype(np.float32).reshape(per_channel) for position in range(1, 5)
    )
    factor = scale / np.sqrt(variance + node.get("epsilon", 1e-5))
    return _affine(builder, value, factor, bias - mean * factor)


@converts(*FUNCTIONS)
def function(node: Node, builder: Builder) -> Value:
    return builder.map(FUNCTIONS[node.kind], node.value())


@converts("LeakyRelu")
def leaky_relu(node: Node, builder: Builder) -> Value:
    return builder.map("LEAKY_RELU", node.value(), alpha=float(node.get("alpha", 0.01)))


@converts("PRelu")
def parametric_relu(node: Node, builder: Builder) -> Value:
    slopes = node.constant(1)
    if slopes.size == 1 and slopes.ndim <= node.value().ndim:
        return builder.map("LEAKY_RELU", node.value(), alpha=float(slopes.item()))
    return _combine(builder, "PRELU", node.value(), slopes)


@converts("HardSigmoid")
def hard_sigmoid(node: Node, builder: Builder) -> Value:
    slope, offset = np.array(6 * node.get("alpha", 0.2)), np.array(6 * node.get("beta", 0.5))
    clamped = builder.map("RELU6", _affine(builder, node.value(), slope, offset))
    return _combine(builder, "MUL", clamped, np.array(1 / 6))


@converts("Clip")
def clip(node: Node, builder: Builder) -> Value:
    low, high = np.asarray(node.setting(1, default=-math.inf)), np.asarray(node.setting(2, default=math.inf))
    expect(low.size == high.size == 1, "its limits are not single numbers")
    return _clamp(builder, node.value(), low.item(), high.item())


@converts("Max", "Min")
def bound(node: Node, builder: Builder) -> Value:
    operands = node.all_operands()
    value, *others = (operand for operand in operands if isinstance(operand, Value))
    limits = [operand for operand in operands if not isinstance(operand, Value)]
    if others or any(limit.size != 1 for limit in limits):
        raise node.refuse("is not a clamp to one number", "use Clip or ReLU")
    value = value.reshape(broadcast_shape(*(operand.shape for operand in operands)))
    numbers = [limit.item() for limit in limits]
    if node.kind == "Max":
        return _clamp(builder, value, np.max(numbers, initial=-math.inf), math.inf)
    return _clamp(builder, value, -math.inf, np.min(numbers, initial=math.inf))


def _clamp(builder: Builder, value: Value, low: float, high: float) -> Value:
    """Exporters write the largest float where there is no limit."""
    unlimited = 1e38
    expect(not np.isnan([low, high]).any(), "its limit is not a number")
    if (low, high) == (0, 6):
        return builder.map("RELU6", value)
    if low == 0:
        value = builder.map("RELU", value)
    elif low > -unlimited:
        value = builder.map("MAXIMUM", value, builder.floats(low, "limit"))
    return builder.map("MINIMUM", value, builder.floats(high, "limit")) if high < unlimited else value
