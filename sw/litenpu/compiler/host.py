"""The float head and tail of an integer model, which the client computes before and after the device runs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.validation import sound_record
from litenpu.compiler.passes.structure import prune
from litenpu.compiler.reals import to_reals, to_stored
from litenpu.graph import Graph, Operator, Tensor


class Parts(NamedTuple):
    """The core keeps the QUANTIZE of an input and the DEQUANTIZE of an output, which become float ports."""

    head: Graph | None
    """From the model's inputs to the core's."""
    core: Graph
    tail: Graph | None
    """From the core's outputs, followed by the model's inputs, to the model's outputs."""


def divide(graph: Graph) -> Parts:
    """`graph` has been simplified. A float model is left whole, since its place is in the core."""
    if _is_float_model(graph):
        return Parts(None, graph, None)
    real = _real_operators(graph)
    late = _tail(graph, real)
    early = _head(graph, real, late)
    core = [operator for operator in graph.operators if operator not in late and operator not in early]

    made = {tensor for operator in core for tensor in operator.outputs}
    made |= {tensor for tensor in graph.inputs if tensor.dtype.kind != "f"}
    made |= {state.before for state in graph.states}
    outputs, tail = graph.outputs, None
    if late or any(tensor not in made and tensor.data is None for tensor in outputs):
        wanted = (*outputs, *_operands(each for each in graph.operators if each in late))
        outputs = tuple(tensor for tensor in dict.fromkeys(wanted) if tensor in made)
        ignored = (replace(tensor) if tensor in outputs else tensor for tensor in graph.inputs)
        tail = _part(graph, late | early, (*outputs, *ignored), graph.outputs)

    fed = dict.fromkeys(
        (*graph.inputs, *(t for each in graph.operators if each in early for t in each.outputs))
    )
    feeds = {t: t for t in fed if t.dtype.kind != "f" and (t in graph.inputs or t in _operands(core))}
    for position, operator in enumerate(core):
        for tensor in dict.fromkeys(_operands([operator])):
            if tensor in fed and tensor.dtype.kind == "f":
                own = replace(tensor) if tensor in feeds else tensor
                feeds[own], core[position] = tensor, core[position].with_tensors({tensor: own})
    inputs = tuple(sorted(feeds, key=lambda own: list(fed).index(feeds[own])))
    head = None if inputs == graph.inputs else _part(graph, early, graph.inputs, [feeds[t] for t in inputs])
    return Parts(head, replace(graph, inputs=inputs, outputs=outputs, operators=tuple(core)), tail)


def evaluate(part: Graph, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """A head's or a tail's outputs, in single precision."""
    values = {
        tensor: (to_stored(tensor, array) if array.dtype.kind == "f" else array).reshape(tensor.shape)
        for tensor, array in zip(part.inputs, arrays, strict=True)
    }

    def stored(tensor: Tensor) -> NDArray[Any]:
        return values[tensor] if tensor.data is None else tensor.data

    for operator in part.operators:
        operands = [to_reals(tensor, stored(tensor)) if tensor else None for tensor in operator.inputs]
        results = zip(operator.outputs, OPERATORS[operator.kind].apply(operator, operands), strict=True)
        values |= {tensor: to_stored(tensor, reals) for tensor, reals in results}
    return [stored(tensor) for tensor in part.outputs]


def float_operators(graph: Graph) -> list[Operator]:
    """Those that compute or move floats, and do not only convert them from or to integers."""
    return [
        operator
        for operator in graph.operators
        if any(tensor.dtype.kind == "f" for tensor in (*_operands([operator]), *operator.outputs))
        and not (operator.kind in ("QUANTIZE", "DEQUANTIZE") and _has_integers(operator))
    ]


def _has_integers(operator: Operator) -> bool:
    return any(t.dtype.kind in "iu" and t.quantisation for t in (*_operands([operator]), *operator.outputs))


def _is_float_model(graph: Graph) -> bool:
    """Whether no operator with weights runs on integers. If none has weights, every operator counts."""
    weighted = [
        each for each in graph.operators if each.kind in OPERATORS and OPERATORS[each.kind].is_weighted
    ]
    return not any(map(_has_integers, weighted or graph.operators))


def _operands(operators: Iterable[Operator]) -> list[Tensor]:
    return [tensor for each in operators for tensor in each.inputs if tensor and tensor.data is None]


def _part(
    graph: Graph, operators: set[Operator], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Graph:
    return prune(Graph(tuple(inputs), tuple(outputs), tuple(filter(operators.__contains__, graph.operators))))


def _real_operators(graph: Graph) -> set[Operator]:
    """Those that the host can compute, and the core cannot: on floats, or on indices that floats gave."""
    found: set[Operator] = set()
    indices: set[Tensor] = set()
    for operator in graph.operators:
        tensors = (*_operands([operator]), *operator.outputs)
        is_real = any(tensor.dtype.kind == "f" for tensor in tensors)
        is_real |= bool(indices.intersection(tensors)) and not any(tensor.quantisation for tensor in tensors)
        record = sound_record(operator)
        if record and record.compute and (is_real or record.place == "host"):
            found.add(operator)
            indices.update(tensor for tensor in operator.outputs if tensor.dtype.kind != "f")
    return found


def _tail(graph: Graph, real: set[Operator]) -> set[Operator]:
    late, needed = set(), {state.after for state in graph.states}
    for operator in reversed(graph.operators):
        if operator in real and not needed.intersection(operator.outputs):
            late.add(operator)
        else:
            needed.update(_operands([operator]))
    made = {tensor for operator in late for tensor in operator.outputs}
    return {each for each in late if each.kind != "DEQUANTIZE" or each.input(0) in made}


def _head(graph: Graph, real: set[Operator], late: set[Operator]) -> set[Operator]:
    early, known, free = set(), set(graph.inputs), real - late
    for operator in graph.operators:
        if operator in free and operator.kind != "QUANTIZE" and known.issuperset(_operands([operator])):
            early.add(operator)
            known.update(operator.outputs)
    wanted = _operands(
        operator for operator in graph.operators if operator not in early and operator not in late
    )
    return set(_part(graph, early, graph.inputs, wanted).operators)
