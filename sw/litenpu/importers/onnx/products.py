"""Products of matrices."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from litenpu.compiler.operators.arithmetic import broadcast_shape
from litenpu.compiler.rules import expect
from litenpu.graph import Quantisation, Tensor
from litenpu.importers.onnx.arithmetic import combine
from litenpu.importers.onnx.builder import Builder, Operand
from litenpu.importers.onnx.node import Node, Unfit, converts
from litenpu.importers.onnx.values import Value


def dense(
    builder: Builder,
    value: Value,
    weights: NDArray[Any],
    bias: ArrayLike = 0.0,
    scales: Quantisation | None = None,
) -> Value:
    """`value @ weights.T + bias`."""
    outputs, depth = weights.shape
    expect(depth == value.shape[-1], f"weights for {depth} inputs do not fit shape {value.shape}")
    if value.size == depth:
        # A flattened map stays in the order that it has, and the weights take that order.
        runs = sorted(range(len(value.runs)), key=lambda run: -value.runs[run][1])
        weights = weights.reshape(outputs, *(count for count, _ in value.runs))
        weights = weights.transpose(0, *(1 + run for run in runs)).reshape(outputs, depth)
        value = Value.of(value.tensor).reshape(value.shape)
    # So do the rows.
    order = (*(axis for axis in value.stored_order() if axis < value.ndim - 1), value.ndim - 1)
    rows = builder.transpose(value, order)
    operands = [
        builder.store(rows.reshape((value.size // depth, depth))),
        builder.weights(weights, scales),
        builder.floats(np.broadcast_to(bias, outputs), "bias"),
    ]
    return builder.restore(
        builder.emit("FULLY_CONNECTED", operands).reshape((*rows.shape[:-1], outputs)), order
    )


def _flipped(builder: Builder, operand: Operand) -> Operand:
    return builder.permute(operand, (*range(operand.ndim - 2), operand.ndim - 1, operand.ndim - 2))


def multiply(builder: Builder, left: Operand, right: Operand, scales: Quantisation | None = None) -> Operand:
    """`left @ right`, for matrices or stacks of them. One constant matrix makes it a layer with weights."""
    stack = broadcast_shape(left.shape[:-2], right.shape[:-2])
    shape = (*stack, left.shape[-2], right.shape[-1])
    if isinstance(left, Value) and not isinstance(right, Value) and math.prod(right.shape[:-2]) == 1:
        return dense(builder, left, right.reshape(right.shape[-2:]).T, scales=scales).reshape(shape)
    if not isinstance(left, Value) and math.prod(left.shape[:-2]) == 1:
        return _flipped(
            builder, multiply(builder, _flipped(builder, right), _flipped(builder, left))
        ).reshape(shape)
    flat = all(math.prod(each.shape[:-2]) in (1, math.prod(stack)) for each in (left, right))
    (first, adj_x), (second, adj_y) = (_matrices(builder, each, flat) for each in (left, right))
    return builder.emit("BATCH_MATMUL", [first, second], adj_x=adj_x, adj_y=adj_y).reshape(shape)


def _matrices(builder: Builder, operand: Operand, flat: bool) -> tuple[Tensor, bool]:
    """A tensor for a stack of matrices, and whether it has them transposed, as their data already is."""
    operand = operand.reshape((math.prod(operand.shape[:-2]), *operand.shape[-2:])) if flat else operand
    is_flipped = isinstance(operand, Value) and operand.stride(-2) == 1
    return builder.arrange(
        _flipped(builder, operand) if is_flipped else operand, tuple(range(operand.ndim))
    ), is_flipped


@converts("MatMul")
def matrix_product(node: Node, builder: Builder) -> Operand:
    left, right = node.operand(0), node.operand(1)
    matrices = [
        left.reshape((1, left.size)) if left.ndim == 1 else left,
        right.reshape((right.size, 1)) if right.ndim == 1 else right,
    ]
    result = multiply(builder, matrices[0], matrices[1], node.weight_scales)
    *stack, rows, columns = result.shape
    return result.reshape((*stack, *[rows] * (left.ndim > 1), *[columns] * (right.ndim > 1)))


@converts("Gemm")
def general_product(node: Node, builder: Builder) -> Operand:
    """An addend that is the same for every row is the layer's bias, and any other is added afterwards."""
    expect(node.operand(0).ndim == node.operand(1).ndim == 2, "its operands are not matrices")
    left, right = (
        _flipped(builder, node.operand(position)) if node.flag(name) else node.operand(position)
        for position, name in enumerate(("transA", "transB"))
    )
    alpha, beta, shape = node.get("alpha", 1.0), node.get("beta", 1.0), (left.shape[0], right.shape[1])
    node.ignore(2)  # It counts for nothing if beta is 0.
    addend = combine(builder, "MUL", node.operand(2), beta) if node.has(2) and beta else np.zeros(())
    expect(
        broadcast_shape(addend.shape, shape) == shape,
        f"its bias of shape {addend.shape} does not fit shape {shape}",
    )
    if isinstance(left, Value) and not isinstance(right, Value):
        if not isinstance(addend, Value) and ((rows := np.broadcast_to(addend, shape)) == rows[0]).all():
            return dense(builder, left, alpha * right.T, rows[0], node.weight_scales)
        return combine(builder, "ADD", dense(builder, left, alpha * right.T, 0, node.weight_scales), addend)
    result = (
        multiply(builder, left, right)
        if isinstance(left, Value) or isinstance(right, Value)
        else left @ right
    )
    return combine(builder, "ADD", combine(builder, "MUL", result, alpha), addend)


@converts("Einsum")
def einstein_sum(node: Node, builder: Builder) -> Operand:
    """The axes of two operands are sorted into those of a stack, of rows or columns, and of the sum."""
    operands = node.all_operands()
    node.ignore("equation")
    *terms, result = _letters(node.attributes["equation"], [operand.ndim for operand in operands])
    sizes = {
        (a, size)
        for term, each in zip(terms, operands, strict=True)
        for a, size in zip(term, each.shape, strict=True)
    }
    size, letters = dict(sizes), "".join((*terms, result))
    is_plain = (
        all(len(set(term)) == len(term) for term in (*terms, result))
        and min(map(letters.count, letters), default=2) > 1
    )
    if len(terms) > 2 or len(size) < len(sizes) or not is_plain or not size.keys() >= set(result):
        raise Unfit(
            f"has the equation {node.attributes['equation']!r}, which is no transposition or product of two",
            "write it with MatMul and ReduceSum",
        )

    def arranged(position: int, *groups: list[str]) -> Operand:
        order = [terms[position].index(letter) for group in groups for letter in group]
        shape = tuple(math.prod(size[letter] for letter in group) for group in groups)
        return builder.permute(operands[position], order).reshape(shape)

    if len(terms) == 1:
        return arranged(0, *map(list, result))
    left, right = terms
    stack, inner = ([a for a in left if a in right and (a in result) == kept] for kept in (True, False))
    rows, columns = [a for a in left if a not in right], [a for a in right if a not in left]
    product = multiply(builder, arranged(0, stack, rows, inner), arranged(1, stack, inner, columns))
    axes = [*stack, *rows, *columns]
    return builder.permute(product.reshape(tuple(size[a] for a in axes)), [axes.index(a) for a in result])


def _letters(equation: str, ranks: list[int]) -> list[str]:
    """One letter for each axis of each operand, and of the result. An ellipsis becomes digits."""
    term = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    is_sound = len(terms) == len(ranks) and all(re.fullmatch(term, each) for each in (*terms, result))
    expect(is_sound, f"its equation {equation!r} does not fit its operands")
    counts = [max(0, rank - len(each.replace("...", ""))) for each, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        result = "..." + "".join(sorted(a for a in given if a.isalpha() and given.count(a) == 1))
    pairs = zip((*terms, result), (*counts, max(counts)), strict=True)
    spelt = [each.replace("...", "76543210"[8 - count :]) for each, count in pairs]
    expect(list(map(len, spelt[:-1])) == ranks, f"its equation {equation!r} does not fit its operands")
    return spelt
