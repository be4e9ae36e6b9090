"""Functions from graph to graph that keep every result. They work on float and integer graphs alike."""

from dataclasses import replace

from litenpu.compiler.operators.validation import validate_graph
from litenpu.compiler.passes.casts import tabulate_casts
from litenpu.compiler.passes.compressed import expand_constants
from litenpu.compiler.passes.constants import fold_constants, settle_shapes
from litenpu.compiler.passes.dilation import restore_dilation
from litenpu.compiler.passes.islands import close_islands
from litenpu.compiler.passes.negation import find_min_pools
from litenpu.compiler.passes.padding import fold_padding
from litenpu.compiler.passes.products import restore_products
from litenpu.compiler.passes.states import quantise_states
from litenpu.compiler.passes.structure import prune
from litenpu.compiler.passes.unsigned import make_signed
from litenpu.graph import Graph

__all__ = ["settle_shapes", "simplify"]


def simplify(graph: Graph, *, fuse: bool = True) -> Graph:
    """Undo what converters add. With `fuse`, also merge operators that could run on their own.

    Each valid operator gets all its options, and any other is left as it is, for the lowering to refuse.
    The passes bring in what TFLite lacks: tables, and with `fuse` MIN_POOL_2D and the option `pad_value`.
    """
    validate_graph(graph)
    numbered = (replace(operator, index=index) for index, operator in enumerate(graph.operators))
    graph = replace(graph, operators=tuple(numbered))
    merges = (find_min_pools, fold_padding) if fuse else ()
    to_int8 = (expand_constants, fold_constants, make_signed, quantise_states, close_islands, tabulate_casts)
    for rewrite in (*to_int8, restore_products, fold_constants, restore_dilation, *merges):
        graph = prune(rewrite(graph))
    validate_graph(graph)
    return graph
