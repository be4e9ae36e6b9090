"""Works out the shapes of an operator's outputs.

Behind shape arithmetic a converter often cannot tell the size of an axis, and stores 1 for it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler import geometry
from litenpu.graph import Operator

Shape = tuple[int, ...]


def _blank(operator: Operator, position: int = 0) -> NDArray[Any]:
    """An array with an operand's shape that takes no memory."""
    return np.broadcast_to(False, operator.input(position).shape)


def _list(operator: Operator, position: int) -> list[Any]:
    return list(np.atleast_1d(operator.input(position).values).tolist())


def _with(shape: Shape, axis: int, sizes: Iterable[int]) -> Shape:
    """`shape` with these in place of one axis."""
    axis = geometry.axis_of(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _reshape(operator: Operator) -> Iterable[int]:
    wanted = _list(operator, 1) if operator.optional(1) else operator.options["new_shape"]
    return tuple(_blank(operator).reshape(wanted).shape)


def _window(operator: Operator) -> Iterable[int]:
    operand, axis = {"CONV_2D": (1, 0), "DEPTHWISE_CONV_2D": (1, 3)}.get(operator.kind, (0, 3))
    return operator.input(0).shape[0], *geometry.window_counts(operator), operator.input(operand).shape[axis]


def _fully_connected(operator: Operator) -> Iterable[int]:
    source, (outputs, features) = operator.input(0), operator.input(1).shape
    return (
        (*source.shape[:-1], outputs)
        if operator.options.get("keep_num_dims")
        else (source.size // features, outputs)
    )


def _reduce(operator: Operator) -> Iterable[int]:
    shape = operator.input(0).shape
    axes = {geometry.axis_of(axis, len(shape)) for axis in _list(operator, 1)}
    if operator.options.get("keep_dims"):
        return [1 if axis in axes else size for axis, size in enumerate(shape)]
    return [size for axis, size in enumerate(shape) if axis not in axes]


def _concatenate(operator: Operator) -> Iterable[int]:
    axis = operator.options.get("axis", 0)
    return _with(operator.input(0).shape, axis, [sum(t.shape[axis] for t in operator.inputs if t)])


def _pack(operator: Operator) -> Iterable[int]:
    axis = operator.options.get("axis", 0)
    return _with(np.expand_dims(_blank(operator), axis).shape, axis, [len(operator.inputs)])


def _split(operator: Operator) -> Iterable[int]:
    return np.split(_blank(operator, 1), len(operator.outputs), *_list(operator, 0))[0].shape


def _blocks(operator: Operator) -> Iterable[int]:
    (batch, *rest), block, edges = (
        operator.input(0).shape,
        _list(operator, 1),
        operator.input(2).values.sum(axis=1),
    )
    space, depth, phases = np.array(rest[: len(block)]), rest[len(block) :], np.prod(block)
    if operator.kind == "SPACE_TO_BATCH_ND":
        return batch * phases, *(space + edges) // block, *depth
    return batch // phases, *(space * block - edges), *depth


def _depth(operator: Operator) -> Iterable[int]:
    (batch, height, width, channels), block = operator.input(0).shape, operator.options["block_size"]
    if operator.kind == "SPACE_TO_DEPTH":
        return batch, height // block, width // block, channels * block**2
    return batch, height * block, width * block, channels // block**2


_SHAPES: dict[str, Callable[[Operator], Iterable[int]]] = {
    **dict.fromkeys((*geometry.CONVOLUTIONS, *geometry.POOLS), _window),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "ARG_MAX"), _reduce),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE"), lambda op: _blank(op)[geometry.slice_index(op)].shape),
    **dict.fromkeys(
        ("PAD", "PADV2", "MIRROR_PAD"), lambda op: op.input(1).values.sum(axis=1) + op.input(0).shape
    ),
    **dict.fromkeys(("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"), _blocks),
    **dict.fromkeys(("SPACE_TO_DEPTH", "DEPTH_TO_SPACE"), _depth),
    "BROADCAST_TO": lambda op: _list(op, 1),
    "CONCATENATION": _concatenate,
    "EXPAND_DIMS": lambda op: np.expand_dims(_blank(op), _list(op, 1)).shape,
    "FULLY_CONNECTED": _fully_connected,
    "GATHER": lambda op: _with(op.input(0).shape, op.options.get("axis", 0), op.input(1).shape),
    "PACK": _pack,
    "RESHAPE": _reshape,
    "RESIZE_NEAREST_NEIGHBOR": lambda op: (op.input(0).shape[0], *_list(op, 1), op.input(0).shape[3]),
    "SHAPE": lambda op: [len(op.input(0).shape)],
    "SPLIT": _split,
    "SQUEEZE": lambda op: _blank(op).squeeze(tuple(op.options.get("squeeze_dims", ())) or None).shape,
    "TILE": lambda op: op.input(1).values * op.input(0).shape,
    "TRANSPOSE": lambda op: _blank(op).transpose(_list(op, 1)).shape,
    "TRANSPOSE_CONV": lambda op: _list(op, 0),
    "UNPACK": lambda op: _with(op.input(0).shape, op.options.get("axis", 0), ()),
}


def output_shapes(operator: Operator, stored: Operator) -> Sequence[Shape]:
    """`stored` is the operator as the file has it. Where nothing better is known, its shapes stand."""
    try:
        if operator.kind == "SPLIT_V":
            source, sizes, (axis,) = operator.input(0).shape, _list(operator, 1), _list(operator, 2)
            return [_with(source, axis, [source[axis] - sum(sizes) - 1 if n < 0 else n]) for n in sizes]
        if operator.kind in _SHAPES:
            return [tuple(map(int, _SHAPES[operator.kind](operator)))] * len(operator.outputs)
        if [_broadcast(stored)] == [tensor.shape for tensor in stored.outputs]:
            return [_broadcast(operator)]
    except ValueError:
        pass  # A parameter is not constant, or the shapes disagree. The operator's own rules will say so.
    return [tensor.shape for tensor in stored.outputs]


def _broadcast(operator: Operator) -> Shape:
    return np.broadcast_shapes(*(tensor.shape for tensor in operator.inputs if tensor))
