"""From a graph to the model that a file stores, and back."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from litenpu.graph import (
    Graph,
    Operator,
    Quantisation,
    State,
    Tensor,
    check_operator_count,
    check_tensor_size,
)
from litenpu.image import schema


def store_tensor(tensor: Tensor) -> schema.Tensor:
    return schema.Tensor(
        name=tensor.name,
        shape=tensor.shape,
        type=cast(schema.ElementType, tensor.dtype.name),
        quantisation=None if tensor.quantisation is None else _store_quantisation(tensor.quantisation),
        data=None if tensor.data is None else tensor.data.astype(tensor.dtype).tobytes(),
    )


def _store_quantisation(given: Quantisation) -> schema.Quantisation:
    return schema.Quantisation(scales=given.scales, zero_points=given.zero_points, axis=given.axis)


def load_tensor(stored: schema.Tensor) -> Tensor:
    given, dtype = stored.quantisation, np.dtype(stored.type)
    quantisation = None if given is None else Quantisation(given.scales, given.zero_points, given.axis)
    data = None if stored.data is None else np.frombuffer(stored.data, dtype).reshape(stored.shape)
    tensor = Tensor(stored.name, stored.shape, dtype, quantisation, data)
    check_tensor_size(tensor)
    return tensor


def number_tensors(graph: Graph, others: Sequence[Tensor | None]) -> dict[Tensor, int]:
    used = (tensor for each in graph.operators for tensor in (*each.inputs, *each.outputs))
    tensors = dict.fromkeys(filter(None, (*graph.sources, *used, *graph.results, *others)))
    return {tensor: number for number, tensor in enumerate(tensors)}


def store_graph(graph: Graph, numbers: Mapping[Tensor, int]) -> schema.Model:
    operators = (
        schema.Operator(
            kind=each.kind,
            inputs=tuple(None if tensor is None else numbers[tensor] for tensor in each.inputs),
            outputs=tuple(numbers[tensor] for tensor in each.outputs),
            options=dict(each.options),
            position=each.index,
        )
        for each in graph.operators
    )
    return schema.Model(
        tensors=tuple(map(store_tensor, numbers)),
        operators=tuple(operators),
        inputs=tuple(numbers[tensor] for tensor in graph.inputs),
        outputs=tuple(numbers[tensor] for tensor in graph.outputs),
        states=tuple(
            schema.State(
                before=numbers[each.before], after=numbers[each.after], initial=each.initial.tobytes()
            )
            for each in graph.states
        ),
    )


def load_graph(stored: schema.Model, tensors: Sequence[Tensor]) -> Graph:
    """`tensors` are the model's, loaded."""
    check_operator_count(len(stored.operators))

    def some(indices: Sequence[int]) -> tuple[Tensor, ...]:
        return tuple(tensor_at(tensors, index) for index in indices)

    def operator(each: schema.Operator) -> Operator:
        operands = tuple(None if index is None else tensor_at(tensors, index) for index in each.inputs)
        return Operator(each.kind, operands, some(each.outputs), each.options, each.position)

    def state(each: schema.State) -> State:
        before, after = some((each.before, each.after))
        return State(before, after, np.frombuffer(each.initial, before.dtype).reshape(before.shape))

    operators, states = tuple(map(operator, stored.operators)), tuple(map(state, stored.states))
    return Graph(some(stored.inputs), some(stored.outputs), operators, states)


def store_part(graph: Graph | None) -> schema.Model | None:
    return None if graph is None else store_graph(graph, number_tensors(graph, ()))


def load_part(stored: schema.Model | None) -> Graph | None:
    return None if stored is None else load_graph(stored, list(map(load_tensor, stored.tensors)))


def tensor_at(tensors: Sequence[Tensor], index: int) -> Tensor:
    if index >= len(tensors):
        raise ValueError(f"it has no tensor {index}")
    return tensors[index]
