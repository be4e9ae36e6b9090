"""Conditions and choices. A computed truth value is a float, 0 or 1."""

from functools import partial

import numpy as np

from litenpu.compiler.operators.formula import Step
from litenpu.importers.onnx.arithmetic import MASKED, add_mask, combine, formula, product
from litenpu.importers.onnx.builder import Builder, Operand
from litenpu.importers.onnx.node import Node, Unfit, converts
from litenpu.importers.onnx.values import Value


@converts("IsNaN")
def is_not_a_number(node: Node, builder: Builder) -> Operand:
    """Calibration refuses a model that computes one."""
    return np.zeros(node.value().shape, bool)


@converts("Greater", "Less", "GreaterOrEqual", "LessOrEqual", "Equal")
def compare(node: Node, builder: Builder) -> Value:
    operands = node.all_operands()
    value, limit = sorted(operands, key=lambda operand: not isinstance(operand, Value))
    assert isinstance(value, Value)
    if isinstance(limit, Value) or limit.size != 1 or limit.ndim > value.ndim:
        raise Unfit("does not compare with one constant number", "subtract first, and compare with 0")
    if node.kind == "Equal" and limit.item():
        raise Unfit("asks for a number other than 0, which rounding would miss", "use Greater or Less")
    pair = [0 if each is value else float(limit.item()) for each in operands]
    larger, smaller = pair if node.kind in ("Greater", "LessOrEqual") else pair[::-1]
    steps: list[Step] = (
        [("ABS", 0), ("GREATER", 1, 0.0)] if node.kind == "Equal" else [("GREATER", larger, smaller)]
    )
    if node.kind.endswith("Equal"):
        steps.append(("SUB", 1.0, len(steps)))
    return builder.disguise(formula(builder, value, *steps), bool)


@converts("Not")
def negation(node: Node, builder: Builder) -> Value:
    return builder.disguise(formula(builder, builder.reveal(node.value()), ("SUB", 1.0, 0)), bool)


@converts("Where")
def where(node: Node, builder: Builder) -> Operand:
    condition, *branches = node.all_operands()
    is_true = builder.reveal(condition) if isinstance(condition, Value) else condition.astype(np.float32)
    shares = is_true, combine(builder, "SUB", 1, is_true)
    for share, filler, scores in zip(shares, branches, branches[::-1], strict=True):
        is_filler = not isinstance(filler, Value) and (filler <= MASKED).all()
        if is_filler and isinstance(scores, Value) and node.feeds[0] == {"Softmax"}:
            if isinstance(share, Value):
                return combine(builder, "ADD", scores, combine(builder, "MUL", share, MASKED))
            return add_mask(builder, scores, np.where(share, -np.inf, 0))
    is_mask = node.feeds[0] == {"Softmax"}
    branches = [
        each if isinstance(each, Value) or not is_mask else np.maximum(each, MASKED) for each in branches
    ]
    return combine(builder, "ADD", *map(partial(product, builder), shares, branches))
