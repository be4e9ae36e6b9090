"""What the quantiser asks about a graph's shape."""

from collections.abc import Callable

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.ranges import variables
from litenpu.compiler.operators.record import Record
from litenpu.graph import Graph, Operator, Tensor


def is_function(operator: Operator) -> bool:
    """Whether it applies a function to each element of one float tensor."""
    return OPERATORS[operator.kind].elementwise and len(variables(operator)) == 1


def changes_width(record: Record) -> bool:
    """Whether its result may have other bits than its operands, at no cost."""
    return "other_width" in record.options


def is_quantised(operator: Operator) -> bool:
    """Whether it belongs to the integer part of a model, which stays as it is."""
    gives_floats = any(tensor.dtype.kind == "f" for tensor in operator.outputs)
    return not variables(operator) and (operator.kind == "DEQUANTIZE" or not gives_floats)


def floats_of(operator: Operator) -> list[Tensor]:
    return [*variables(operator), *(tensor for tensor in operator.outputs if tensor.dtype.kind == "f")]


def families(graph: Graph, joins: Callable[[Operator], bool]) -> list[list[Tensor]]:
    """The float tensors, in groups. Those of an operator that `joins` are together, and so are a state's."""
    links = [[state.before, state.after] for state in graph.states if state.before.dtype.kind == "f"]
    for operator in graph.operators:
        links += [floats_of(operator)] if joins(operator) else [[tensor] for tensor in floats_of(operator)]
    found: dict[Tensor, list[Tensor]] = {}
    for link in links:
        for tensor in link:
            first, second = (found.setdefault(each, [each]) for each in (link[0], tensor))
            if first is not second:
                first += second
                found |= dict.fromkeys(second, first)
    return list({id(family): family for family in found.values()}.values())
