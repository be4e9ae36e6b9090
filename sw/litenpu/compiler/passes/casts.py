"""Integers that are cast to float and then quantised, as pixels and coordinates are, go through a table."""

import math

import numpy as np

from litenpu.compiler.building.numbers import type_bounds
from litenpu.compiler.building.scales import is_quantised
from litenpu.compiler.operators.tables import levels
from litenpu.compiler.passes.structure import Producers, rewrite
from litenpu.compiler.reals import to_stored
from litenpu.graph import Graph, Operator, Quantisation, Tensor


def tabulate_casts(graph: Graph) -> Graph:
    return rewrite(graph, _tabulate)


def _tabulate(operator: Operator, producers: Producers) -> list[Operator] | None:
    """The integers whose results differ are few enough to be told apart by their low 8 or 16 bits."""
    cast, result = operator.kind == "QUANTIZE" and producers.behind(operator, "CAST"), operator.output
    if not cast or cast.output.dtype != np.float32 or result.dtype not in (np.int8, np.int16):
        return None
    source = cast.input(0)
    if source.dtype.kind == "f" or not is_quantised(result):
        return None
    least, most = type_bounds(source.dtype)
    first, last = ((end - result.zero_point) * result.scale for end in type_bounds(result.dtype))
    low, high = max(least, math.floor(first)), min(most, math.ceil(last))
    if high - low >= 1 << 16:
        return None

    operators = []
    for kind, limit in ("MAXIMUM", low), ("MINIMUM", high):
        if source.dtype.itemsize > 1:
            bound = Tensor(f"{result.name}/limit", (), source.dtype, data=np.array(limit, source.dtype))
            held = Tensor(f"{result.name}/{kind.lower()}", source.shape, source.dtype)
            operators.append(Operator(kind, (source, bound), (held,), {}, cast.index))
            source = held
    if source.dtype.itemsize == 1:
        low, high = least, most
    narrow = np.dtype(np.int8 if high - low < 1 << 8 else np.int16)
    keys = Tensor(f"{result.name}/keys", source.shape, narrow, Quantisation((1.0,), (0,)))
    values = to_stored(result, ((levels(keys) - low) % 256**narrow.itemsize + low).astype(np.float32))
    table = Tensor(f"{result.name}/table", values.shape, result.dtype, data=values)
    return [
        *operators,
        Operator("CAST", (source,), (keys,), {}, cast.index),
        Operator("TABLE", (keys, table), (result,), {}, operator.index),
    ]
