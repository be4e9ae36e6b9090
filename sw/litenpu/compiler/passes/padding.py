"""Folds a PAD into the window that reads it, so that the padding is never stored."""

from dataclasses import replace

from litenpu.compiler.operators import OPERATORS, windows
from litenpu.compiler.operators.record import keeps_numbers
from litenpu.compiler.passes.structure import Producers, rewrite
from litenpu.graph import Graph, Operator


def fold_padding(graph: Graph) -> Graph:
    return rewrite(graph, _fold)


def _fold(operator: Operator, producers: Producers) -> list[Operator] | None:
    record, pad = OPERATORS[operator.kind], producers.behind(operator, "PAD")
    if "pad_value" not in record.options or pad is None or pad.optional(2) or not keeps_numbers(pad):
        return None
    batch, rows, columns, channels = pad.input(1).values.tolist()
    own = windows.padding(operator, pad.output.shape[1:3])
    # A pool leaves its own padding out, but reads a PAD's as values.
    if any(batch + channels) or (not record.is_weighted and any(own[0] + own[1])):
        return None
    total = tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip((rows, columns), own, strict=True))
    if any(max(sides) >= span for sides, span in zip(total, windows.span(operator), strict=True)):
        return None
    options = {**operator.options, "padding": total, "pad_value": pad.output.zero_point}
    return [replace(operator, inputs=(pad.input(0), *operator.inputs[1:]), options=options)]
