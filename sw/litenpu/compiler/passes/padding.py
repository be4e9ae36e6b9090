"""Folds a PAD into the window that reads it, so that the padding is never stored."""

from dataclasses import replace

from litenpu.compiler import geometry
from litenpu.compiler.passes.structure import Producers, keeps_numbers, rewrite
from litenpu.graph import Graph, Operator


def fold_padding(graph: Graph) -> Graph:
    return rewrite(graph, _fold)


def _fold(operator: Operator, producers: Producers) -> list[Operator] | None:
    if operator.kind not in (*geometry.CONVOLUTIONS, *geometry.POOLS):
        return None
    pad = producers.behind(operator, "PAD")
    if pad is None or pad.input(1).data is None or pad.optional(2) or not keeps_numbers(pad):
        return None
    amounts = pad.input(1).values.tolist()
    if (
        tuple(size + sum(pair) for size, pair in zip(pad.input(0).shape, amounts, strict=True))
        != pad.output.shape
    ):
        return None
    batch, rows, columns, channels = amounts
    own = geometry.padding(operator, pad.output.shape[1:3])
    # A pool leaves its own padding out, but reads a PAD's as values.
    if (
        any(batch + channels)
        or min(rows + columns) < 0
        or (operator.kind in geometry.POOLS and any(own[0] + own[1]))
    ):
        return None
    total = tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip((rows, columns), own, strict=True))
    if any(max(sides) >= span for sides, span in zip(total, geometry.span(operator), strict=True)):
        return None
    options = {**operator.options, "padding": total, "pad_value": pad.output.zero_point}
    return [replace(operator, inputs=(pad.input(0), *operator.inputs[1:]), options=options)]
