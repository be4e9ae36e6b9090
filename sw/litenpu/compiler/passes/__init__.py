"""Functions from graph to graph that keep every result. They work on float and integer graphs alike."""

from dataclasses import replace

from litenpu.compiler.passes.constants import fold_constants, settle_shapes
from litenpu.compiler.passes.dilation import restore_dilation
from litenpu.compiler.passes.negation import find_min_pools, quantise_negations
from litenpu.compiler.passes.padding import fold_padding
from litenpu.compiler.passes.structure import prune, validate
from litenpu.compiler.rules import Refusal, well_formed
from litenpu.errors import InputError
from litenpu.graph import Graph

__all__ = ["settle_shapes", "simplify"]


def simplify(graph: Graph, *, fuse: bool = True) -> Graph:
    """Undo what converters add. With `fuse`, also merge operators that could run on their own.

    Only the passes of `fuse` bring in what TFLite lacks: MIN_POOL_2D, and the option `pad_value`.
    """
    validate(graph)
    numbered = (replace(operator, index=index) for index, operator in enumerate(graph.operators))
    graph = replace(graph, operators=tuple(numbered))
    merges = (find_min_pools, fold_padding) if fuse else ()
    try:
        with well_formed():
            for rewrite in (fold_constants, restore_dilation, quantise_negations, *merges):
                graph = prune(rewrite(graph))
    except Refusal as error:
        raise InputError(f"An operator of the model is damaged: {error}.") from error
    validate(graph)
    return graph
