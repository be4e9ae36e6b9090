"""Elementwise arithmetic, with broadcasting."""

import functools
import math
from dataclasses import replace
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.operators.arithmetic import broadcast_shape
from litenpu.compiler.operators.formula import Step
from litenpu.compiler.rules import expect
from litenpu.importers.onnx.builder import Builder, Operand
from litenpu.importers.onnx.movement import common_order
from litenpu.importers.onnx.node import Node, Unfit, converts
from litenpu.importers.onnx.values import Value

FUNCTIONS = {
    **{name: name.upper() for name in ("Abs", "Relu", "Tanh", "Exp", "Log", "Sqrt", "Sin", "Cos")},
    **{name: name.upper() for name in ("Sign", "Floor", "Ceil", "Round")},
    "Sigmoid": "LOGISTIC",
    "HardSwish": "HARD_SWISH",
}
"""Each ONNX function of one value that has no attributes, with the kind of operator that it becomes."""

MASKED = -10_000.0
"""What a mask adds to the scores that a softmax is to pass over. Anything lower means the same."""

_ON_CONSTANTS = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
}
_NEUTRAL = {"ADD": 0, "SUB": 0, "MUL": 1}
_UNLIMITED = 1e38
"""Exporters write the largest float where there is no limit."""


@overload
def combine(builder: Builder, kind: str, left: Value, right: Operand | float) -> Value: ...
@overload
def combine(builder: Builder, kind: str, left: Operand | float, right: Operand | float) -> Operand: ...
def combine(builder: Builder, kind: str, left: Operand | float, right: Operand | float) -> Operand:
    """An operator of two operands. Those that lie alike, or beside one number, stay as they lie."""
    pair = [each if isinstance(each, Value) else np.asarray(each) for each in (left, right)]
    shape = broadcast_shape(*(each.shape for each in pair))
    values = [each for each in pair if isinstance(each, Value)]
    constants = [each for each in pair if not isinstance(each, Value)]
    if not values:
        return np.asarray(_ON_CONSTANTS[kind](*constants))
    first, last = values[0], values[-1]
    lie_alike = (first.runs, first.tensor.shape) == (last.runs, last.tensor.shape)
    if (
        lie_alike
        and first.size == math.prod(shape)
        and all((each == each.flat[0]).all() for each in constants)
    ):
        if constants and constants[0].flat[0] == _NEUTRAL.get(kind) and (kind != "SUB" or first is left):
            return first.reshape(shape)
        tensors = [e.tensor if isinstance(e, Value) else builder.floats(e.flat[0], "constant") for e in pair]
        return replace(first, tensor=builder.emit(kind, tensors).tensor, shape=shape)
    return _broadcast(
        builder, kind, [each.reshape((1,) * (len(shape) - each.ndim) + each.shape) for each in pair]
    )


def _broadcast(builder: Builder, kind: str, operands: list[Operand]) -> Value:
    """If one operand is broadcast along one axis, that axis goes last."""
    shape = broadcast_shape(*(each.shape for each in operands))
    values = [each for each in operands if isinstance(each, Value)]
    order = common_order([value for value in values if value.shape == shape] or values)
    for operand in operands:
        long_axes = [axis for axis, size in enumerate(operand.shape) if size > 1]
        if len(long_axes) == 1 and (operand.shape != shape or not isinstance(operand, Value)):
            order = (*(axis for axis in order if axis not in long_axes), *long_axes)
    if len(values) == 1 and values[0].shape == shape:
        view, constant = builder.transpose(values[0], order), operands[isinstance(operands[0], Value)]
        if not isinstance(constant, Value) and _meets_in_place(view, constant):
            pair = [view.tensor, builder.floats(constant.ravel(), "constant")]
            result = builder.emit(kind, pair[::-1] if constant is operands[0] else pair)
            return builder.restore(result.reshape(view.shape), order)
    tensors = [builder.arrange(operand, order) for operand in operands]
    return builder.restore(builder.emit(kind, tensors), order)


def _meets_in_place(view: Value, constant: NDArray[Any]) -> bool:
    """Whether the constant suits the tensor as it lies, so that it can fold into the producer."""
    is_vector = constant.size == max(constant.shape)
    return view.is_in_order and is_vector and constant.size == view.shape[-1] == view.tensor.shape[-1]


def affine(builder: Builder, value: Value, factor: Operand | float, offset: Operand | float) -> Value:
    return combine(builder, "ADD", combine(builder, "MUL", value, factor), offset)


def product(builder: Builder, left: Operand, right: Operand) -> Operand:
    """A MUL that is left out if one factor is a constant of zeros."""
    if any(not isinstance(each, Value) and not each.any() for each in (left, right)):
        return np.zeros(broadcast_shape(left.shape, right.shape), np.float32)
    return combine(builder, "MUL", left, right)


def formula(builder: Builder, value: Value, *steps: Step) -> Value:
    return builder.map("FORMULA", value, steps=steps)


def power(builder: Builder, base: Operand, exponent: float) -> Operand:
    return formula(builder, base, ("POW", 0, exponent)) if isinstance(base, Value) else base**exponent


def add_mask(builder: Builder, scores: Value, mask: NDArray[Any]) -> Value:
    """The constant may hold biases too, which could not share a scale with `MASKED`."""
    is_masked = mask <= MASKED / 100
    if np.atleast_1d(mask < MASKED).all(axis=-1).any():
        raise Unfit("masks a whole row before a Softmax", "leave at least one score in each row")
    biased = combine(builder, "ADD", scores, np.where(is_masked, 0, mask))
    return combine(builder, "ADD", biased, np.where(is_masked, np.maximum(mask, MASKED), 0))


@converts("Add", "Sub", "Mul")
def binary(node: Node, builder: Builder) -> Operand:
    value, other = sorted(node.all_operands(), key=lambda operand: not isinstance(operand, Value))
    if node.feeds[0] == {"Softmax"} and isinstance(value, Value) and not isinstance(other, Value):
        if node.kind == "Add":
            return add_mask(builder, value, other)
        if node.kind == "Mul" and other.size == 1:
            return combine(builder, "MUL", value, np.maximum(other, MASKED))
    return combine(builder, node.kind.upper(), node.operand(0), node.operand(1))


@converts("Sum", "Mean")
def total(node: Node, builder: Builder) -> Operand:
    operands = sorted(node.all_operands(), key=lambda operand: isinstance(operand, Value))
    result = functools.reduce(functools.partial(combine, builder, "ADD"), operands)
    return combine(builder, "MUL", result, 1 / len(operands) if node.kind == "Mean" else 1)


@converts("Div")
def divide(node: Node, builder: Builder) -> Operand:
    return combine(builder, "MUL", node.operand(0), power(builder, node.operand(1), -1.0))


@converts("Pow")
def raise_to(node: Node, builder: Builder) -> Operand:
    base, exponent = node.operand(0), node.operand(1)
    shape = broadcast_shape(base.shape, exponent.shape)
    if isinstance(base, Value) and not isinstance(exponent, Value) and np.ptp(exponent) == 0:
        return combine(builder, "ADD", power(builder, base, float(exponent.flat[0])), np.zeros(shape))
    if isinstance(exponent, Value) and not isinstance(base, Value) and (base > 0).all():
        return builder.map("EXP", combine(builder, "MUL", exponent, np.log(base)))
    raise Unfit(
        "has neither one constant exponent nor a positive constant base", "write it as Exp(Mul(y, Log(x)))"
    )


@converts("Neg")
def negate(node: Node, builder: Builder) -> Value:
    return combine(builder, "MUL", node.value(), -1)


@converts(*FUNCTIONS)
def function(node: Node, builder: Builder) -> Value:
    return builder.map(FUNCTIONS[node.kind], node.value())


@converts("Clip")
def clip(node: Node, builder: Builder) -> Value:
    low, high = np.asarray(node.setting(1, default=-math.inf)), np.asarray(node.setting(2, default=math.inf))
    expect(low.size == high.size == 1, "its limits are not single numbers")
    return clamp(builder, node.value(), low.item(), high.item())


@converts("Max", "Min")
def extreme(node: Node, builder: Builder) -> Value:
    value, *others = sorted(node.all_operands(), key=lambda operand: not isinstance(operand, Value))
    assert isinstance(value, Value)
    for other in others:
        if isinstance(other, Value) or other.size > 1:
            value = combine(builder, f"{node.kind.upper()}IMUM", value, other)
        else:
            limits = (other.item(), math.inf) if node.kind == "Max" else (-math.inf, other.item())
            value = clamp(builder, value.reshape(broadcast_shape(value.shape, other.shape)), *limits)
    return value


def clamp(builder: Builder, value: Value, low: float, high: float) -> Value:
    expect(not np.isnan([low, high]).any(), "its limit is not a number")
    if (low, high) == (0, 6):
        return builder.map("RELU6", value)
    if low == 0:
        value = builder.map("RELU", value)
    elif low > -_UNLIMITED:
        value = builder.map("MAXIMUM", value, builder.floats(low, "limit"))
    return builder.map("MINIMUM", value, builder.floats(high, "limit")) if high < _UNLIMITED else value
