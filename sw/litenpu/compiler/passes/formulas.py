"""Merges the float operators that together are one function of one tensor, such as x * sigmoid(x)."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from litenpu.compiler.building.scales import activation_of
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.formula import MOST_STEPS, STEPS, Step
from litenpu.compiler.operators.ranges import variables
from litenpu.compiler.operators.record import Values
from litenpu.compiler.operators.validation import sound_record
from litenpu.graph import Graph, Operator, Tensor


def merge_functions(graph: Graph) -> Graph:
    """Each such group becomes one FORMULA. Mere scales, offsets and clamps stay, as they fold into layers."""
    readers, places = graph.readers(), {operator: place for place, operator in enumerate(graph.operators)}
    producers = {operator.output: operator for operator in graph.operators if _is_step(operator)}
    operators, merged = [], set[Operator]()
    for operator in reversed(graph.operators):
        if operator in merged:
            continue
        group = _group(operator, producers, readers, places) if _is_step(operator) else []
        if len(group) > 1 and any(map(_is_curved, group)) and len(steps := _steps(group)) <= MOST_STEPS:
            merged.update(group)
            source = variables(group[0])[0]
            operators.append(replace(operator, kind="FORMULA", inputs=(source,), options={"steps": steps}))
        else:
            operators.append(operator)
    return replace(graph, operators=tuple(reversed(operators)))


def _is_step(operator: Operator) -> bool:
    if operator.kind not in (*STEPS, "FORMULA") or not sound_record(operator) or not variables(operator):
        return False
    return operator.output.dtype.kind == "f" and all(
        tensor.shape == operator.output.shape if tensor.data is None else tensor.size == 1
        for tensor in filter(None, operator.inputs)
    )


def _is_curved(operator: Operator) -> bool:
    record = OPERATORS[operator.kind]
    return (
        record.values is Values.NEW
        and operator.kind not in ("ADD", "SUB", "LEAKY_RELU")
        and not record.affine(operator)
    )


def _group(
    last: Operator,
    producers: Mapping[Tensor, Operator],
    readers: Counter[Tensor],
    places: Mapping[Operator, int],
) -> list[Operator]:
    """The most operators up to `last` that read one tensor from outside, and keep their results inside."""
    group, closed = [last], 0
    reads = Counter[Tensor]()
    while len(group) <= MOST_STEPS:
        reads.update(tensor for tensor in group[-1].inputs if tensor and tensor.data is None)
        closed = len(group) if len(reads) == 1 else closed
        inner = [
            producers[tensor]
            for tensor, count in reads.items()
            if tensor in producers and count == readers[tensor]
        ]
        if not inner:
            break
        group.append(max(inner, key=places.__getitem__))
        del reads[group[-1].output]
    return group[:closed][::-1]


def _steps(group: Sequence[Operator]) -> tuple[Step, ...]:
    steps: list[Step] = []
    numbers = {variables(group[0])[0]: 0}
    for operator in group:
        operands = [
            numbers[t] if t.data is None else float(t.data.item()) for t in filter(None, operator.inputs)
        ]
        if operator.kind == "FORMULA":
            inner = [operands[0], *range(len(steps) + 1, len(steps) + MOST_STEPS)]
            steps += [
                tuple(inner[each] if type(each) is int else each for each in step)
                for step in operator.options["steps"]
            ]
        else:
            options = OPERATORS[operator.kind].complete(operator).options
            steps.append(
                (operator.kind, *operands, *(options[name] for name in STEPS[operator.kind].options))
            )
            if activation_of(operator) != "NONE":
                steps.append((activation_of(operator), len(steps)))
        numbers[operator.output] = len(steps)
    return tuple(steps)
