"""From an ONNX file to a graph: its inputs, its outputs and their names."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from litenpu.compiler.passes.formulas import merge_functions
from litenpu.compiler.passes.structure import prune
from litenpu.errors import InputError
from litenpu.graph import Graph, Tensor
from litenpu.importers.onnx.builder import FLOAT, check_shape
from litenpu.importers.onnx.file import OnnxFile, decoding
from litenpu.importers.onnx.support import check_support
from litenpu.importers.onnx.values import Value
from litenpu.importers.onnx.walk import Walk
from litenpu.importers.refusals import RefusedNodes
from litenpu.quantiser import quantise_annotated

_INPUT_TYPES: dict[int, str] = {
    onnx.TensorProto.FLOAT: "float32",
    onnx.TensorProto.FLOAT16: "float32",
    onnx.TensorProto.INT32: "int32",
    onnx.TensorProto.INT64: "int64",
}


@np.errstate(all="ignore")
def read_onnx(data: bytes, folder: Path) -> Graph:
    """The graph of the model whose file holds `data` and lies in `folder`. An open batch size becomes 1."""
    file = OnnxFile(data, folder)
    check_support(file)
    walk, constants = Walk(file), {each.name for each in file.graph.initializer}
    inputs = {each.name: _input(each) for each in file.graph.input if each.name not in constants}
    walk.operands.update((name, Value.of(tensor)) for name, tensor in inputs.items())
    walk.visit(file.graph)
    if walk.refused:
        raise RefusedNodes(walk.refused, _rest(walk))
    outputs: dict[Tensor, str] = {}
    for each in file.graph.output:
        tensor = _output(walk, each.name)
        is_taken = tensor in outputs or tensor in inputs.values()
        outputs[walk.builder.copy(tensor) if is_taken else tensor] = str(each.name)
    if not outputs or len(set(outputs.values())) < len(outputs):
        raise InputError("The model lists no output, or one twice; export it with each output once.")
    return _finish(Graph(tuple(inputs.values()), tuple(outputs), tuple(walk.builder.operators)), outputs)


def _input(info: onnx.ValueInfoProto) -> Tensor:
    name, kind = str(info.name), info.type.tensor_type
    if kind.elem_type not in _INPUT_TYPES:
        raise InputError(f"Input {name!r} holds neither floats nor indices; export it as float32.")
    shape = tuple(
        size.dim_value if size.dim_value > 0 else int(axis == 0) for axis, size in enumerate(kind.shape.dim)
    )
    if not shape and kind.HasField("shape"):
        raise InputError(f"Input {name!r} is a scalar; export it with shape (1,).")
    if not shape or 0 in shape:
        raise InputError(f"Input {name!r} has open or empty sizes; export it with only the batch size open.")
    check_shape(name, shape)
    return Tensor(name, shape, np.dtype(_INPUT_TYPES[kind.elem_type]))


def _output(walk: Walk, name: str) -> Tensor:
    with decoding(name):
        value = walk.operand(name)
    if not isinstance(value, Value):
        raise InputError(f"Output {name!r} does not depend on any input; leave it out of the model.")
    if value.tensor in walk.builder.reals:
        raise InputError(
            f"Output {name!r} holds {value.tensor.dtype} values; put a DequantizeLinear or a Cast after it."
        )
    return walk.builder.store(value)


def _rest(walk: Walk) -> Graph | None:
    """All that was converted around the refused nodes, for the compiler to judge."""
    whole = Graph((), (), tuple(walk.builder.operators))
    results, read = {operator.output: operator for operator in whole.operators}, whole.readers()
    ends = tuple(tensor for tensor in results if tensor.dtype == FLOAT and not read[tensor])
    graph = prune(replace(whole, outputs=ends))
    inputs = tuple(tensor for tensor in graph.readers() if tensor.data is None and tensor not in results)
    return _finish(replace(graph, inputs=inputs), {}) if ends else None


def _finish(graph: Graph, outputs: dict[Tensor, str]) -> Graph:
    graph = _named(merge_functions(prune(graph)), outputs)
    is_annotated = any(operator.kind == "QUANTIZE" for operator in graph.operators)
    return quantise_annotated(graph) if is_annotated else graph


def _named(graph: Graph, outputs: dict[Tensor, str]) -> Graph:
    """The graph with its outputs under their ONNX names, and no name used twice."""
    renamed: dict[Tensor, Tensor] = {}
    taken = {*outputs.values(), *(tensor.name for tensor in graph.inputs)}
    for number, operator in reversed(list(enumerate(graph.operators))):
        tensor = operator.output
        name = outputs.get(tensor) or (f"{tensor.name}/{number}" if tensor.name in taken else tensor.name)
        taken.add(name)
        renamed[tensor] = replace(tensor, name=name)
    return graph.with_tensors(renamed)
