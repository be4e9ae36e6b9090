"""Attention as one node, which PyTorch writes from opset 23 on."""

import numpy as np

from litenpu.compiler.rules import expect
from litenpu.importers.onnx.arithmetic import MASKED, add_mask, combine
from litenpu.importers.onnx.builder import Builder, Operand, dtype_of
from litenpu.importers.onnx.node import Node, converts
from litenpu.importers.onnx.products import multiply
from litenpu.importers.onnx.reductions import along_lines
from litenpu.importers.onnx.values import Value

_SWAP = (0, 2, 1, 3)


def _heads(node: Node, builder: Builder, position: int, name: str) -> Operand:
    """The operand as (batch, heads, tokens, features)."""
    operand, count = node.operand(position), node.get(name, 0)
    if operand.ndim == 4:
        return operand
    expect(operand.ndim == 3 and count > 0 and operand.shape[2] % count == 0, f"its {name} does not fit")
    return builder.permute(operand.reshape((*operand.shape[:2], count, operand.shape[2] // count)), _SWAP)


def _masked(node: Node, builder: Builder, scores: Value) -> Value:
    given = node.operand(3) if node.has(3) else np.zeros(scores.shape[-1])
    expect(given.shape[-1:] == scores.shape[-1:], "its attn_mask is not as long as its keys")
    sizes = zip(reversed(given.shape), reversed(scores.shape), strict=False)
    expect(given.ndim <= 4 and all(own in (1, full) for own, full in sizes), "its attn_mask does not fit")
    if isinstance(given, Value):
        if dtype_of(given) == np.bool_:
            given = combine(builder, "MUL", combine(builder, "SUB", 1, builder.reveal(given)), MASKED)
        scores, given = combine(builder, "ADD", scores, given), np.zeros(())
    mask = np.where(given, 0, -np.inf) if given.dtype == np.bool_ else given
    if node.flag("is_causal"):
        mask = mask + np.triu(np.full(scores.shape[-2:], -np.inf), 1)
    return add_mask(builder, scores, mask)


@converts("Attention")
def attention(node: Node, builder: Builder) -> Operand:
    """The queries of the heads that share their keys go as the rows of one product."""
    node.value()
    node.ignore("softmax_precision", "qk_matmul_output_mode")  # The latter serves an output that is refused.
    queries = _heads(node, builder, 0, "q_num_heads")
    keys, values = (_heads(node, builder, position, "kv_num_heads") for position in (1, 2))
    (batch, heads, count, depth), (_, groups, length, _) = queries.shape, keys.shape
    fit = heads % groups == 0 and keys.shape[:3] == values.shape[:3] == (batch, groups, length)
    expect(fit, "its queries, keys and values do not fit")
    rows = (batch, groups, heads // groups * count)
    scores = multiply(builder, queries.reshape((*rows, depth)), builder.permute(keys, (0, 1, 3, 2)))
    assert isinstance(scores, Value)
    scores = combine(builder, "MUL", scores, node.get("scale", depth**-0.5))
    shares = along_lines(
        builder, "SOFTMAX", _masked(node, builder, scores.reshape((batch, heads, count, length))), 3
    )
    result = multiply(builder, shares.reshape((*rows, length)), values)
    result = result.reshape((batch, heads, count, values.shape[3]))
    if node.operand(0).ndim == 4:
        return result
    return builder.permute(result, _SWAP).reshape((batch, count, heads * values.shape[3]))
