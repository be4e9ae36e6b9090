"""Turns SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND back into one dilated convolution."""

from dataclasses import replace

from litenpu.compiler.operators import OPERATORS, windows
from litenpu.compiler.operators.record import keeps_numbers
from litenpu.compiler.passes.structure import Producers, rewrite
from litenpu.graph import Graph, Operator

_RESHAPES = [kind for kind, record in OPERATORS.items() if record.place == "folded"]
_CONVOLUTIONS = [kind for kind, record in OPERATORS.items() if "dilation_h_factor" in record.options]


def restore_dilation(graph: Graph) -> Graph:
    return rewrite(graph, _restore)


def _restore(merge: Operator, producers: Producers) -> list[Operator] | None:
    if merge.kind != "BATCH_TO_SPACE_ND":
        return None
    # A 1-D convolution stands between two reshapes, which add and remove an axis of length 1.
    convolution = producers.behind(producers.behind(merge, *_RESHAPES) or merge, *_CONVOLUTIONS)
    if convolution is None:
        return None
    split = producers.behind(producers.behind(convolution, *_RESHAPES) or convolution, "SPACE_TO_BATCH_ND")
    if split is None or not _is_plain(split, convolution, merge):
        return None

    source = replace(convolution.input(0), shape=split.input(0).shape)
    result = replace(convolution.output, shape=merge.output.shape)
    dilation = split.input(1).values.tolist()
    padding = [tuple(sides) for sides in (split.input(2).values - merge.input(2).values).tolist()]
    if len(dilation) == 1:
        unit = convolution.input(0).shape.index(1, 1, 3)
        source, result = (replace(t, shape=(*t.shape[:unit], 1, *t.shape[unit:])) for t in (source, result))
        dilation.insert(unit - 1, 1)
        padding.insert(unit - 1, (0, 0))
    if min(before for before, _ in padding) < 0:
        return None
    options = {"padding": tuple(padding), "dilation_h_factor": dilation[0], "dilation_w_factor": dilation[1]}
    return [
        Operator("RESHAPE", (split.input(0),), (source,), index=split.index),
        replace(
            convolution,
            inputs=(source, *convolution.inputs[1:]),
            outputs=(result,),
            options={**convolution.options, **options},
        ),
        Operator("RESHAPE", (result,), merge.outputs, index=merge.index),
    ]


def _is_plain(split: Operator, convolution: Operator, merge: Operator) -> bool:
    """Whether the convolution only slides over the phases that the other two take apart and put together."""
    block = split.input(1).values.tolist()
    pairs = ((split.output, convolution.input(0)), (merge.input(0), convolution.output))
    if len(block) == 1:
        same_layout = all(1 in b.shape[1:3] and (a.shape[0], a.shape[-1]) == b.shape[::3] for a, b in pairs)
    else:
        same_layout = all(a.shape == b.shape for a, b in pairs)
    return (
        same_layout
        and block == merge.input(1).values.tolist()
        and keeps_numbers(split)
        and split.output.zero_point == convolution.input(0).zero_point
        and windows.stride(convolution) == windows.dilation(convolution) == (1, 1)
        and windows.padding(convolution, convolution.input(0).shape[1:3]) == ((0, 0), (0, 0))
    )
