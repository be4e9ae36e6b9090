"""What the commands read out of an inference: its class, its scores and its cost."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.cli.console import log
from litenpu.errors import InputError
from litenpu.graph import Graph
from litenpu.image import Image
from litenpu.inputs.names import read_names
from litenpu.inputs.ranges import range_warning
from litenpu.session import Result


def gives_class(graph: Graph) -> bool:
    """Whether the first output is a class number, as after ARG_MAX, and not scores."""
    output = graph.outputs[0]
    return output.size == 1 and output.dtype.kind == "i" and output.dtype.itemsize >= 4


def class_of(result: Result, graph: Graph) -> int:
    output = result.outputs[0]
    return int(output.item() if gives_class(graph) else output.argmax())


def real_values(result: Result, image: Image, index: int = 0) -> NDArray[Any]:
    """An output, dequantised if it is quantised."""
    output, port = result.outputs[index], image.outputs[index]
    return output if output.dtype.kind == "f" or port.quantisation is None else port.dequantise(output)


def class_names(path: Path | None, graph: Graph) -> list[str]:
    """The names in `path`, which must be one for each score."""
    if path is None:
        return []
    names = read_names(path)
    classes = graph.outputs[0].size
    if not gives_class(graph) and len(names) != classes:
        raise InputError(f"{path} has {len(names)} names for {classes} classes; give one a line, in order.")
    return names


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
