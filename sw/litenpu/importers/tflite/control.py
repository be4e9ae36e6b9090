"""Puts the subgraphs of WHILE and IF in their place, since the core's program has no branches.

A loop is unrolled if constants alone decide how often it runs. Both branches of an IF are computed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from litenpu.compiler.operators.validation import validate_graph
from litenpu.compiler.passes.constants import fold_constants
from litenpu.errors import InputError
from litenpu.graph import MAX_OPERATORS, Graph, Operator, Tensor, check_operator_count


def without_control_flow(graph: Graph, subgraph: Callable[[int], Graph]) -> Graph:
    """What cannot be put in place is left, for `check` to refuse. `subgraph` reads one by its number."""
    while any(map(is_control, graph.operators)):
        validate_graph(graph)
        graph = fold_constants(graph)
        at, control = next((n, each) for n, each in enumerate(graph.operators) if is_control(each))
        inlining = _Inlining(control, subgraph)
        results = inlining.loop() if control.kind == "WHILE" else inlining.branches()
        if results is None:
            return graph
        inlining.agree(results, control.outputs)
        settled = {own: replace(own, shape=t.shape) for own, t in zip(control.outputs, results, strict=True)}
        inlining.operators += map(_renaming, results, settled.values())
        operators = (*graph.operators[:at], *inlining.operators, *graph.operators[at + 1 :])
        check_operator_count(len(operators))
        graph = fold_constants(replace(graph, operators=operators), settled)
    return graph


def is_control(operator: Operator) -> bool:
    return operator.kind in ("WHILE", "IF") and bool(operator.outputs)


def _renaming(source: Tensor, result: Tensor) -> Operator:
    return Operator("RESHAPE", (source,), (result,))


class _Inlining:
    def __init__(self, control: Operator, subgraph: Callable[[int], Graph]) -> None:
        self.operators: list[Operator] = []
        self._name, self._operands = control.output.name, [tensor for tensor in control.inputs if tensor]
        self._graphs = {name.split("_")[0]: subgraph(number) for name, number in control.options.items()}
        for graph in self._graphs.values():
            validate_graph(replace(graph, inputs=graph.inputs or (replace(control.output),)))

    def loop(self) -> Sequence[Tensor] | None:
        values: Sequence[Tensor] = self._operands
        for step in range(MAX_OPERATORS):
            kept = len(self.operators)
            truth = self._truth(self._call("cond", values, step))
            del self.operators[kept:]
            if truth.data is None or not truth.data.any():
                return None if truth.data is None else values
            values = self._call("body", values, step)
            check_operator_count(len(self.operators))
        return None

    def branches(self) -> Sequence[Tensor] | None:
        truth, operands = self._truth(self._operands[:1]), self._operands[1:]
        if truth.data is not None:
            return self._call("then" if truth.data.any() else "else", operands)
        firsts, seconds = self._call("then", operands), self._call("else", operands)
        if [tensor.shape for tensor in firsts] != [tensor.shape for tensor in seconds]:
            return None
        self.operators.append(_renaming(truth, scalar := Tensor(f"{self._name}/truth", (), truth.dtype)))
        results = [replace(tensor, name=f"{tensor.name}/chosen", data=None) for tensor in firsts]
        for first, second, result in zip(firsts, seconds, results, strict=True):
            self.operators.append(Operator("SELECT_V2", (scalar, first, second), (result,)))
        return results

    def agree(self, given: Sequence[Tensor], wanted: Sequence[Tensor]) -> None:
        if [tensor.dtype for tensor in given] != [tensor.dtype for tensor in wanted]:
            raise InputError(f"The subgraphs behind {self._name!r} do not fit it; convert the model again.")

    def _truth(self, tensors: Sequence[Tensor]) -> Tensor:
        self.agree([tensor for tensor in tensors if tensor.size == 1], [Tensor("", (), np.dtype(bool))])
        return tensors[0]

    def _call(self, name: str, operands: Sequence[Tensor], step: int = 0) -> Sequence[Tensor]:
        """Operands pass as bytes, so they take the subgraph's scales."""
        graph, given = self._graphs[name], {}
        self.agree(operands, graph.inputs)
        made = (*graph.inputs, *(tensor for operator in graph.operators for tensor in operator.outputs))
        graph = graph.with_tensors({t: replace(t, name=f"{self._name}/{name} {step}/{t.name}") for t in made})
        for own, operand in zip(graph.inputs, operands, strict=True):
            given[own] = operand
            if own.quantisation != operand.quantisation:
                given[own] = replace(own, shape=operand.shape, data=operand.data)
                self.operators += [_renaming(operand, given[own])] * (operand.data is None)
        graph = fold_constants(graph, given)
        self.operators += graph.operators
        return graph.outputs
