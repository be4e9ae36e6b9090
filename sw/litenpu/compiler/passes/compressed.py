"""Float models whose constants are stored in fewer bits: float16, or the int8 of a dynamic-range model."""

from dataclasses import replace

import numpy as np

from litenpu.compiler.reals import to_reals
from litenpu.graph import Graph, Operator, Tensor


def expand_constants(graph: Graph) -> Graph:
    """The same operators, with float32 for each constant of a float operator, and for any float16 tensor."""
    new: dict[Tensor, Tensor] = {}
    operators = []
    for operator in graph.operators:
        tensors = filter(None, (*operator.inputs, *operator.outputs))
        new |= {t: _expanded(t) for t in tensors if t.dtype == np.float16 and t not in new}
        operator = operator.with_tensors(new)
        if _is_float(operator):
            stored = (t for t in operator.inputs if t and t.data is not None and _is_compressed(t))
            operator = operator.with_tensors({tensor: _expanded(tensor) for tensor in stored})
        operators.append(operator)
        source = operator.optional(0)
        is_constant = (
            source and source.data is not None and [source.shape] == [t.shape for t in operator.outputs]
        )
        if operator.kind == "DEQUANTIZE" and source and is_constant and source.dtype == np.float32:
            new[operator.output] = source
    return replace(graph.with_tensors(new), operators=tuple(operators))


def _is_float(operator: Operator) -> bool:
    return bool(operator.outputs) and operator.output.dtype == np.float32


def _is_compressed(tensor: Tensor) -> bool:
    return tensor.dtype in (np.int8, np.uint8, np.int16) and tensor.quantisation is not None


def _expanded(tensor: Tensor) -> Tensor:
    data = None if tensor.data is None else to_reals(tensor, tensor.data)
    return Tensor(tensor.name, tensor.shape, np.dtype(np.float32), data=data)
