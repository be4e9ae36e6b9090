"""What the commands read out of an inference: its class, its scores and its cost."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.cli.console import log
from litenpu.client.session import Result
from litenpu.graph import Graph, Operator
from litenpu.image import Image
from litenpu.inputs.fitting import squeezed
from litenpu.inputs.names import read_names
from litenpu.inputs.ranges import range_warning

_KEEP_MEANING = ("QUANTIZE", "DEQUANTIZE", "CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def _last_operator(graph: Graph, kind: str) -> Operator | None:
    """The operator that computes the first output, if it is of this kind."""
    tensor = graph.outputs[0]
    for operator in reversed(graph.operators):
        if tensor in operator.outputs and operator.inputs:
            if operator.kind not in _KEEP_MEANING:
                return operator if operator.kind == kind else None
            tensor = operator.inputs[0] or tensor
    return None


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


def class_of(result: Result, image: Image) -> int:
    if has_one_score(image.graph):
        return int(real_values(result, image).item() > 0.5)
    output = result.outputs[0]
    return int(output.item() if gives_class(image.graph) else output.argmax())


def class_scores(result: Result, image: Image) -> list[float]:
    """A score for each class, or none if the model is no classifier. A sigmoid's stands for two."""
    values = real_values(result, image)
    if values.size == 1 and _last_operator(image.graph, "LOGISTIC"):
        return [1 - values.item(), values.item()]
    return values.ravel().astype(float).tolist() if len(squeezed(values.shape)) == 1 else []


def real_values(result: Result, image: Image, index: int = 0) -> NDArray[Any]:
    """An output, dequantised if it is quantised."""
    output, port = result.outputs[index], image.outputs[index]
    return output if output.dtype.kind == "f" or port.quantisation is None else port.dequantise(output)


def class_names(path: Path | None, graph: Graph) -> list[str]:
    return read_names(path, class_count(graph)) if path else []


def describe_cycles(result: Result, megahertz: float) -> str:
    if result.cycles is None:
        return "the emulator counts no cycles"
    milliseconds = result.cycles / megahertz / 1000
    state = "warm" if result.warm else "cold"
    return f"{result.cycles:,} cycles, {state} ({milliseconds:.3g} ms at {megahertz:g} MHz)"


def warn_of_range(name: object, arrays: Sequence[NDArray[Any]], image: Image) -> bool:
    """Warn if real values do not suit their input's range, and say whether they did not."""
    warnings = list(filter(None, map(range_warning, map(np.asarray, arrays), image.inputs)))
    for warning in warnings:
        log.warning("%s: %s", name, warning)
    return bool(warnings)
