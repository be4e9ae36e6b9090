"""What a model's outputs mean as real values, and as a class."""

from collections.abc import Container, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from litenpu.compiler.reals import to_reals
from litenpu.graph import Graph, Operator, Tensor
from litenpu.inputs.fitting import squeezed

Outputs = Sequence[NDArray[Any]]

KEEP_MEANING = ("QUANTIZE", "DEQUANTIZE", "CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def makers(graph: Graph, tensor: Tensor, through: Container[str] = KEEP_MEANING) -> Iterator[Operator]:
    """The operator that gives `tensor`, and those before it as far as the first not in `through`."""
    for operator in reversed(graph.operators):
        if tensor in operator.outputs and operator.inputs:
            yield operator
            if operator.kind not in through:
                return
            tensor = operator.inputs[0] or tensor


def _last_operator(graph: Graph, kind: str) -> Operator | None:
    """The operator that computes the first output, if it is of this kind."""
    return next((each for each in makers(graph, graph.outputs[0]) if each.kind == kind), None)


def gives_class(graph: Graph) -> bool:
    """Whether the first output is a class number, as after ARG_MAX, and not scores."""
    return graph.outputs[0].size == 1 and _last_operator(graph, "ARG_MAX") is not None


def has_one_score(graph: Graph) -> bool:
    """Whether the first output is a single score, which stands for class 1 of two."""
    return graph.outputs[0].size == 1 and not gives_class(graph)


def class_count(graph: Graph) -> int:
    choice = _last_operator(graph, "ARG_MAX")
    scores = choice.inputs[0] if choice and gives_class(graph) else None
    return max(2, (scores or graph.outputs[0]).size)


def class_of(outputs: Outputs, graph: Graph) -> int:
    if has_one_score(graph):
        return int(real_values(outputs, graph).item() > 0.5)
    return int(outputs[0].item() if gives_class(graph) else outputs[0].argmax())


def class_scores(outputs: Outputs, graph: Graph) -> list[float]:
    """A score for each class, or none if the model is no classifier. A sigmoid's stands for two."""
    values = real_values(outputs, graph)
    if values.size == 1 and _last_operator(graph, "LOGISTIC"):
        return [1 - values.item(), values.item()]
    return values.ravel().astype(float).tolist() if len(squeezed(values.shape)) == 1 else []


def real_values(outputs: Outputs, graph: Graph, index: int = 0) -> NDArray[Any]:
    """An output, dequantised if it is quantised."""
    return to_reals(graph.outputs[index], outputs[index])
