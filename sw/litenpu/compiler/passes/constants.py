"""Computes what does not depend on the input: mostly the shape arithmetic of an open batch dimension."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from litenpu.compiler.geometry import slice_index
from litenpu.compiler.passes.shapes import output_shapes
from litenpu.graph import Graph, Operator, Tensor

Fold = Callable[[Operator, list[NDArray[Any]]], ArrayLike]
_MAX_SHAPE_VALUES = 256

_REARRANGEMENTS: dict[str, Fold] = {
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), lambda _, values: values[0]),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE"), lambda op, values: values[0][slice_index(op)]),
    "TRANSPOSE": lambda _, values: values[0].transpose(values[1]),
}
_SHAPE_ARITHMETIC: dict[str, Fold] = {
    "ADD": lambda _, values: values[0] + values[1],
    "SUB": lambda _, values: values[0] - values[1],
    "MUL": lambda _, values: values[0] * values[1],
    "FLOOR_DIV": lambda _, values: values[0] // values[1],
    "FLOOR_MOD": lambda _, values: values[0] % values[1],
    "CAST": lambda _, values: values[0],
    "PACK": lambda op, values: np.stack(values, op.options.get("axis", 0)),
    "CONCATENATION": lambda op, values: np.concatenate(values, op.options.get("axis", 0)),
    "GATHER": lambda op, values: values[0].take(values[1], op.options.get("axis", 0)),
    "REDUCE_PROD": lambda _, values: values[0].prod(tuple(values[1].flat)),
}
SHAPE_KINDS = ("SHAPE", *_SHAPE_ARITHMETIC, *_REARRANGEMENTS)


def fold_constants(graph: Graph) -> Graph:
    """Replace the results of such operators by constants, and correct the shapes that follow from them."""
    known, kept = _propagate(graph)
    return Graph(graph.inputs, tuple(known.get(tensor, tensor) for tensor in graph.outputs), tuple(kept))


def settle_shapes(graph: Graph) -> Graph:
    """Correct those shapes, but keep every operator. The graph must be one that `simplify` accepts."""
    known, _ = _propagate(graph)
    new = {
        old: replace(old, shape=tensor.shape) for old, tensor in known.items() if old.shape != tensor.shape
    }
    operators = (
        replace(
            op,
            inputs=tuple(t and new.get(t, t) for t in op.inputs),
            outputs=tuple(new.get(t, t) for t in op.outputs),
        )
        for op in graph.operators
    )
    return Graph(graph.inputs, tuple(new.get(t, t) for t in graph.outputs), tuple(operators))


def _propagate(graph: Graph) -> tuple[dict[Tensor, Tensor], list[Operator]]:
    """What is learnt of each tensor, and the operators that are left to run."""
    known: dict[Tensor, Tensor] = {}
    kept = []
    for stored in graph.operators:
        operator = replace(stored, inputs=tuple(t and known.get(t, t) for t in stored.inputs))
        if operator.inputs != stored.inputs:
            for tensor, shape in zip(stored.outputs, output_shapes(operator, stored), strict=True):
                if shape != tensor.shape:
                    known[tensor] = replace(tensor, shape=shape)
            operator = replace(operator, outputs=tuple(known.get(t, t) for t in stored.outputs))
        value = _value(operator)
        if value is None:
            kept.append(operator)
        else:
            result = operator.output
            data = np.asarray(value).astype(result.dtype).reshape(result.shape)
            known[stored.output] = replace(result, data=data)
    return known, kept


def _is_plain(operator: Operator) -> bool:
    """Whether the options that the folds leave out are at rest. If not, the operator's own rules decide."""
    at_rest = {"fused_activation_function": "NONE", "batch_dims": 0, "offset": False}
    return all(operator.options.get(name, value) == value for name, value in at_rest.items())


def _value(operator: Operator) -> ArrayLike | None:
    if operator.kind == "SHAPE":
        return operator.input(0).shape
    values = [tensor.data for tensor in operator.inputs if tensor and tensor.data is not None]
    if len(values) < len(operator.inputs) or not _is_plain(operator):
        return None
    if operator.kind in _REARRANGEMENTS:
        return _REARRANGEMENTS[operator.kind](operator, values)
    are_shapes = all(v.dtype in (np.int32, np.int64) and v.size <= _MAX_SHAPE_VALUES for v in values)
    if are_shapes and operator.kind in _SHAPE_ARITHMETIC:
        return _SHAPE_ARITHMETIC[operator.kind](operator, values)
    return None
