"""Functions of one value that have attributes, or that TFLite has no operator for."""

from collections.abc import Callable

from litenpu.compiler.operators.formula import Step
from litenpu.importers.onnx.arithmetic import affine, combine, formula
from litenpu.importers.onnx.builder import Builder
from litenpu.importers.onnx.node import Node, converts
from litenpu.importers.onnx.values import Value


def _elu(alpha: float, gamma: float = 1.0, width: float = 1.0) -> list[Step]:
    falling: list[Step] = [("MINIMUM", 0, 0.0), ("DIV", 1, width), ("ELU", 2), ("MUL", 3, alpha)]
    return [*falling, ("RELU", 0), ("ADD", 4, 5), ("MUL", 6, gamma)]


_FORMULAS: dict[str, Callable[[Node], list[Step]]] = {
    "Erf": lambda _: [("ERF", 0)],
    "Softplus": lambda _: [("SOFTPLUS", 0)],
    "Reciprocal": lambda _: [("DIV", 1.0, 0)],
    "Mish": lambda _: [("SOFTPLUS", 0), ("TANH", 1), ("MUL", 0, 2)],
    "Softsign": lambda _: [("ABS", 0), ("ADD", 1, 1.0), ("DIV", 0, 2)],
    "Swish": lambda node: [("MUL", 0, node.get("alpha", 1.0)), ("LOGISTIC", 1), ("MUL", 0, 2)],
    "Gelu": lambda node: [("GELU", 0, node.choice("approximate", ("none", "tanh"), "none") == "tanh")],
    "Elu": lambda node: _elu(node.get("alpha", 1.0)),
    "Celu": lambda node: _elu(node.get("alpha", 1.0), width=node.get("alpha", 1.0)),
    "Selu": lambda node: _elu(node.get("alpha", 1.6732632), node.get("gamma", 1.050701)),
}


@converts(*_FORMULAS)
def curve(node: Node, builder: Builder) -> Value:
    return formula(builder, node.value(), *_FORMULAS[node.kind](node))


@converts("LeakyRelu")
def leaky_relu(node: Node, builder: Builder) -> Value:
    return builder.map("LEAKY_RELU", node.value(), alpha=float(node.get("alpha", 0.01)))


@converts("PRelu")
def parametric_relu(node: Node, builder: Builder) -> Value:
    slopes = node.constant(1)
    if slopes.size == 1 and slopes.ndim <= node.value().ndim:
        return builder.map("LEAKY_RELU", node.value(), alpha=float(slopes.item()))
    return combine(builder, "PRELU", node.value(), slopes)


@converts("HardSigmoid")
def hard_sigmoid_node(node: Node, builder: Builder) -> Value:
    return hard_sigmoid(builder, node.value(), node.get("alpha", 0.2), node.get("beta", 0.5))


def hard_sigmoid(builder: Builder, value: Value, slope: float, offset: float) -> Value:
    return combine(builder, "MUL", builder.map("RELU6", affine(builder, value, 6 * slope, 6 * offset)), 1 / 6)
