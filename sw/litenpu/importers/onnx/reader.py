"""Walks an ONNX graph, folding what is constant and converting the rest."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from litenpu.compiler.rules import Malformed, Refusal, expect
from litenpu.errors import InputError
from litenpu.files import MAX_MODEL_BYTES
from litenpu.graph import Graph, Quantisation, Tensor
from litenpu.importers.onnx.builder import FLOAT, Builder, Operand, check_shape, dtype_of
from litenpu.importers.onnx.constants import convert, fold
from litenpu.importers.onnx.file import OnnxFile, asking_onnx
from litenpu.importers.onnx.node import SEE_DOCS, Node
from litenpu.importers.onnx.support import check_support
from litenpu.importers.onnx.values import Value
from litenpu.quantiser import quantise_annotated

_MAX_SIZES = 1024
"""No longer operand is a list of sizes or axes, which shape inference would need to see."""

_VIEWS = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "DepthToSpace", "SpaceToDepth"),
)
"""They may stand between a QuantizeLinear and its DequantizeLinear."""


def read_onnx(data: bytes, folder: Path) -> Graph:
    """The graph of the model whose file holds `data` and lies in `folder`. An open batch size becomes 1."""
    file = OnnxFile(data, folder)
    check_support(file)
    walk = _Walk(file)
    with np.errstate(all="ignore"):
        graph = walk.run()
    return quantise_annotated(graph) if walk.builder.rounded else graph


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    """Only a file that breaks ONNX's own rules can fail in here."""
    try:
        yield
    except Malformed as error:
        raise InputError(
            f"The model is malformed at {name!r} ({error.fault}); export or copy it again."
        ) from None


def _validate(node: Node, proto: onnx.NodeProto) -> None:
    """Hold a node's types and shapes to ONNX's own rules, and its results to our limit of size."""
    operands = {name: each for name, each in zip(proto.input, node.operands, strict=True) if each is not None}
    dtypes = {name: dtype_of(each) for name, each in operands.items()}
    sizes = {
        name: each
        for name, each in operands.items()
        if not isinstance(each, Value) and each.size <= _MAX_SIZES
    }
    with asking_onnx():
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtypes[name]), each.shape)
            for name, each in operands.items()
        }
        data = {name: numpy_helper.from_array(each) for name, each in sizes.items()}
        opsets = [helper.make_opsetid("", node.opset)]
        inferred = shape_inference.infer_node_outputs(node.schema, proto, types, data, opset_imports=opsets)
    for name, kind in inferred.items():
        check_shape(name, [max(1, size.dim_value) for size in kind.tensor_type.shape.dim])


class _Walk:
    def __init__(self, file: OnnxFile) -> None:
        self.file = file
        self.builder = Builder()
        self.operands: dict[str, Operand] = {}
        self.weight_scales: dict[str, Quantisation] = {}
        self.constant_bytes = 0
        self.wanted = {name for node in file.graph.node for name in node.input if name}
        self.wanted.update(each.name for each in file.graph.output)
        self.codes: set[str] = set()
        """What the model holds as QuantizeLinear's integers, which only a DequantizeLinear may read."""

    def run(self) -> Graph:
        graph = self.file.graph
        for initialiser in graph.initializer:
            with _decoding(initialiser.name):
                self._define(initialiser.name, self.file.array(initialiser))
        inputs = [self._input(each) for each in graph.input if each.name not in self.operands]
        for node in graph.node:
            self._convert(node)
        outputs: dict[Tensor, str] = {}
        for each in graph.output:
            tensor = self._output(each.name)
            is_taken = tensor in outputs or tensor in inputs
            outputs[self.builder.copy(tensor) if is_taken else tensor] = str(each.name)
        if not outputs or len(set(outputs.values())) < len(outputs):
            raise InputError("The model lists no output, or one twice; export it with each output once.")
        return self._named(Graph(tuple(inputs), tuple(outputs), tuple(self.builder.operators)), outputs)

    def _input(self, info: onnx.ValueInfoProto) -> Tensor:
        name, kind = str(info.name), info.type.tensor_type
        if kind.elem_type != onnx.TensorProto.FLOAT:
            raise InputError(f"Input {name!r} is not float32; export the model with float32 inputs.")
        shape = tuple(
            size.dim_value if size.dim_value > 0 else int(axis == 0)
            for axis, size in enumerate(kind.shape.dim)
        )
        if not shape and kind.HasField("shape"):
            raise InputError(f"Input {name!r} is a scalar; export it with shape (1,).")
        if not shape or 0 in shape:
            raise InputError(
                f"Input {name!r} has open or empty sizes; export it with only the batch size open."
            )
        check_shape(name, shape)
        tensor = Tensor(name, shape, FLOAT)
        self.operands[info.name] = Value.of(tensor)
        return tensor

    def _operand(self, name: str) -> Operand:
        expect(name in self.operands, f"nothing before it makes {name!r}")
        return self.operands[name]

    def _output(self, name: str) -> Tensor:
        with _decoding(name):
            value = self._operand(name)
        if not isinstance(value, Value):
            raise InputError(f"Output {name!r} does not depend on any input; leave it out of the model.")
        if name in self.codes:
            raise InputError(
                f"Output {name!r} holds the integers of a QuantizeLinear; put a DequantizeLinear after it."
            )
        return self.builder.store(value)

    def _convert(self, proto: onnx.NodeProto) -> None:
        self.builder.name = str(next(iter(proto.output), proto.name))
        with _decoding(self.builder.name):
            proto = self.file.checked(proto)
            operands = tuple(self._operand(name) if name else None for name in proto.input)
            attributes = self.file.attributes(proto)
        scales = self.weight_scales.get(proto.input[1]) if len(operands) > 1 else None
        outputs = tuple(map(str, proto.output))
        node = Node(proto.op_type, self.file.opset, operands, outputs, attributes, scales)
        is_constant = not any(isinstance(operand, Value) for operand in operands)
        try:
            _validate(node, proto)
            results = fold(node, proto) if is_constant else convert(node, self.builder)
        except Refusal as error:
            raise node.refuse(f"cannot run ({error.fault})", SEE_DOCS) from None
        node.refuse_unread(len(results), self.wanted)
        for name, operand in zip(node.outputs, results, strict=False):
            self._define(name, operand)
        if is_constant and node.kind == "DequantizeLinear":
            steps = tuple(node.constant(1).ravel().tolist())
            self.weight_scales[node.outputs[0]] = Quantisation(steps, (0,) * len(steps))
        if not is_constant:
            self._follow_codes(node, reads_codes=not self.codes.isdisjoint(proto.input))

    def _follow_codes(self, node: Node, *, reads_codes: bool) -> None:
        if reads_codes and node.kind not in (*_VIEWS, "DequantizeLinear", "Shape", "Size"):
            raise node.refuse("works on the integers of a QuantizeLinear", "put a DequantizeLinear before it")
        if node.kind == "QuantizeLinear" or (reads_codes and node.kind in _VIEWS):
            self.codes.add(node.outputs[0])

    def _define(self, name: str, operand: Operand) -> None:
        self.operands[name] = operand
        if not isinstance(operand, Value):
            self.constant_bytes += operand.nbytes
            if self.constant_bytes > 2 * MAX_MODEL_BYTES:
                raise InputError(f"The constants pass {2 * MAX_MODEL_BYTES >> 20} MiB; use a smaller model.")

    def _named(self, graph: Graph, outputs: dict[Tensor, str]) -> Graph:
        """The graph with its outputs under their ONNX names, and no name used twice."""
        renamed: dict[Tensor, Tensor] = {}
        taken = {*outputs.values(), *(tensor.name for tensor in graph.inputs)}
        for number, operator in reversed(list(enumerate(graph.operators))):
            tensor = operator.output
            name = outputs.get(tensor) or (f"{tensor.name}/{number}" if tensor.name in taken else tensor.name)
            taken.add(name)
            renamed[tensor] = replace(tensor, name=name)
        return graph.with_tensors(renamed)
