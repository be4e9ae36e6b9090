"""Keeps a float state as integers, where that changes no result. `islands` then does the rest.

It holds if all that is read from the state is quantised alike, or if all that enters it was. On the way,
values may be moved, and pass through other states.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.operators.validation import sound_record
from litenpu.compiler.passes.islands import is_integer_map, moves, quantised_like, value_operands
from litenpu.compiler.reals import to_reals, to_stored
from litenpu.graph import Graph, Operator, State, Tensor

_Edge = tuple[Tensor, int]
"""The integer side of a conversion, and its operator's index."""


def quantise_states(graph: Graph) -> Graph:
    if not any(state.before.dtype == np.float32 for state in graph.states):
        return graph
    flow, states, first, last = _Flow(graph), [], [], []
    for state in graph.states:
        if state.before.dtype == np.float32 and (edge := flow.way_out(state) or flow.way_in(state)):
            model, index = edge
            before, after = quantised_like(model, state.before), quantised_like(model, state.after)
            first.append(Operator("DEQUANTIZE", (before,), (state.before,), {}, index))
            last.append(Operator("QUANTIZE", (state.after,), (after,), {}, index))
            states.append(State(before, after, to_stored(model, state.initial)))
        else:
            states.append(state)
    return replace(graph, operators=(*first, *graph.operators, *last), states=tuple(states))


class _Flow:
    """Where the values of float tensors go unchanged, and where they start and end."""

    def __init__(self, graph: Graph) -> None:
        self._next, self._previous = (defaultdict[Tensor, list[Tensor]](list) for _ in range(2))
        self._ends, self._starts = (defaultdict[Tensor, list[_Edge | None]](list) for _ in range(2))
        """None stands for anything but a conversion."""
        self._initial = {state.before: state.initial for state in graph.states}
        for tensor in graph.outputs:
            self._ends[tensor].append(None)
        for tensor in graph.inputs:
            self._starts[tensor].append(None)
        for state in graph.states:
            self._join([state.after], [state.before])
        for operator in graph.operators:
            is_sound = bool(sound_record(operator))
            if is_sound and moves(operator):
                self._join(value_operands(operator), operator.outputs)
                continue
            kind = operator.kind if is_sound else ""
            for tensor in filter(None, operator.inputs):
                self._ends[tensor].append((operator.output, operator.index) if kind == "QUANTIZE" else None)
            for tensor in operator.outputs:
                edge = (operator.input(0), operator.index) if kind == "DEQUANTIZE" else None
                self._starts[tensor].append(edge)

    def way_out(self, state: State) -> _Edge | None:
        """The one quantisation in which its values are ever used."""
        reached = _closure(state.before, self._next.__getitem__)
        return _common([edge for tensor in reached for edge in self._ends[tensor]])

    def way_in(self, state: State) -> _Edge | None:
        """The one quantisation that all its values come from, or fit if they are constant."""
        reached = list(_closure(state.before, self._previous.__getitem__))
        edge = _common([edge for tensor in reached for edge in self._starts[tensor]])
        constants = (self._initial.get(tensor, tensor.data) for tensor in reached)
        return edge if edge and all(_fits(each, edge[0]) for each in constants if each is not None) else None

    def _join(self, sources: Iterable[Tensor], results: Iterable[Tensor]) -> None:
        for source in sources:
            for result in results:
                self._next[source].append(result)
                self._previous[result].append(source)


def _closure(start: Tensor, neighbours: Callable[[Tensor], list[Tensor]]) -> Iterator[Tensor]:
    seen, waiting = set(), [start]
    while waiting:
        if (tensor := waiting.pop()) not in seen:
            seen.add(tensor)
            waiting += neighbours(tensor)
            yield tensor


def _common(edges: list[_Edge | None]) -> _Edge | None:
    kinds = {edge and (edge[0].dtype, edge[0].quantisation) for edge in edges}
    return edges[0] if len(kinds) == 1 and edges[0] and is_integer_map(edges[0][0]) else None


def _fits(reals: NDArray[Any], model: Tensor) -> bool:
    return np.array_equal(to_reals(model, to_stored(model, reals)), reals)
