"""Conditions and choices. A computed truth value is a float, 0 or 1."""

from functools import partial

import numpy as np

from litenpu.compiler.rules import expect
from litenpu.importers.onnx.arithmetic import MASKED, add_mask, combine, formula, product
from litenpu.importers.onnx.builder import FLOAT, Builder, Operand, dtype_of
from litenpu.importers.onnx.node import Node, Unfit, converts
from litenpu.importers.onnx.values import Value

_COMPARISONS = {
    **{name: name.upper() for name in ("Equal", "Greater", "Less")},
    **{f"{name}OrEqual": f"{name.upper()}_EQUAL" for name in ("Greater", "Less")},
}


@converts("IsNaN")
def is_not_a_number(node: Node, builder: Builder) -> Operand:
    """Calibration refuses a model that computes one."""
    return np.zeros(node.value().shape, bool)


@converts(*_COMPARISONS)
def compare(node: Node, builder: Builder) -> Value:
    left, right = node.all_operands()
    if dtype_of(left).kind == "i":
        return _compare_indices(builder, _COMPARISONS[node.kind], left, right)
    if node.kind == "Equal" and (isinstance(right, Value) or right.any()):
        raise Unfit("asks for a number other than 0, which rounding would miss", "use Greater or Less")
    larger, smaller = (left, right) if node.kind in ("Greater", "LessOrEqual") else (right, left)
    gap = combine(builder, "SUB", larger, smaller)
    assert isinstance(gap, Value)
    truth = formula(builder, builder.map("ABS", gap) if node.kind == "Equal" else gap, ("GREATER", 0, 0.0))
    return builder.disguise(_opposite(builder, truth) if node.kind.endswith("Equal") else truth, bool)


def _compare_indices(builder: Builder, kind: str, *pair: Operand) -> Value:
    """As in the mask of a sequence's padding."""
    expect(
        all(e.tensor not in builder.reals for e in pair if isinstance(e, Value)), "it reads quantised values"
    )
    operands = [builder.store(each) if isinstance(each, Value) else builder.exact(each) for each in pair]
    choices = [builder.compute(kind, operands, bool), builder.floats(1, "true"), builder.floats(0, "false")]
    return builder.disguise(Value.of(builder.compute("SELECT_V2", choices, FLOAT)), bool)


def _numbers(builder: Builder, truths: Operand) -> Operand:
    return builder.reveal(truths) if isinstance(truths, Value) else truths.astype(FLOAT)


def _opposite(builder: Builder, truths: Value) -> Value:
    return formula(builder, truths, ("SUB", 1.0, 0))


@converts("And", "Or")
def connective(node: Node, builder: Builder) -> Value:
    pair = (_numbers(builder, each) for each in node.all_operands())
    result = combine(builder, "MINIMUM" if node.kind == "And" else "MAXIMUM", *pair)
    assert isinstance(result, Value)
    return builder.disguise(result, bool)


@converts("Not")
def negation(node: Node, builder: Builder) -> Value:
    return builder.disguise(_opposite(builder, builder.reveal(node.value())), bool)


@converts("Where")
def where(node: Node, builder: Builder) -> Operand:
    condition, *branches = node.all_operands()
    is_true = _numbers(builder, condition)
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
