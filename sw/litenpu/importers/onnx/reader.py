"""Walks an ONNX graph, folding what is constant and converting the rest."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from litenpu.errors import InputError
from litenpu.files import MAX_MODEL_BYTES
from litenpu.graph import MAX_OPERATORS, Graph, Quantisation, Tensor
from litenpu.importers.onnx.builder import FLOAT, Builder, Operand, check_shape
from litenpu.importers.onnx.constants import FOLDERS
from litenpu.importers.onnx.file import DOMAINS, OnnxFile
from litenpu.importers.onnx.node import CONVERTERS, Node
from litenpu.importers.onnx.values import Value
from litenpu.quantiser import quantise_annotated

MAX_NODES = 5 * MAX_OPERATORS
"""QDQ and shape arithmetic take several nodes an operator."""

_MALFORMED = (ArithmeticError, AttributeError, LookupError, MemoryError, OSError, TypeError, ValueError)


def read_onnx(data: bytes, folder: Path) -> Graph:
    """The graph of the model whose file holds `data` and lies in `folder`. An open batch size becomes 1."""
    walk = _Walk(OnnxFile(data, folder))
    try:
        with np.errstate(all="ignore"):
            graph = walk.run()
    except _MALFORMED as error:
        raise InputError(
            f"The model is malformed at {walk.builder.name!r} ({error}); export or copy it again."
        ) from None
    return quantise_annotated(graph, walk.builder.quantisations) if walk.builder.quantisations else graph


class _Walk:
    def __init__(self, file: OnnxFile) -> None:
        self.file = file
        self.builder = Builder()
        self.operands: dict[str, Operand] = {}
        self.weight_scales: dict[str, Quantisation] = {}
        self.constant_bytes = 0

    def run(self) -> Graph:
        graph = self.file.graph
        self._check_nodes()
        for initialiser in graph.initializer:
            self.builder.name = str(initialiser.name)
            self._define(initialiser.name, self.file.array(initialiser))
        inputs = [self._input(each) for each in graph.input if each.name not in self.operands]
        for node in graph.node:
            self._convert(node)
        outputs = {self._output(each.name): str(each.name) for each in graph.output}
        if not inputs or len(outputs) != max(1, len(graph.output)):
            raise ValueError("it needs an input, and outputs that differ")
        return self._named(Graph(tuple(inputs), tuple(outputs), tuple(self.builder.operators)), outputs)

    def _check_nodes(self) -> None:
        nodes = self.file.graph.node
        if len(nodes) > MAX_NODES:
            raise InputError(f"The model has more than {MAX_NODES:,} nodes; use a smaller one.")
        known = CONVERTERS.keys() | FOLDERS.keys()
        unknown = {
            str(node.op_type) for node in nodes if node.op_type not in known or node.domain not in DOMAINS
        }
        if any(kind.startswith("QLinear") or "Integer" in kind for kind in unknown):
            raise InputError(
                "The model is quantised but not as QDQ; use quantize_static with QuantFormat.QDQ."
            )
        if unknown:
            raise InputError(
                f"The model uses {', '.join(sorted(unknown))}, which LiteNPU cannot run; "
                "replace that with operators from docs/onnx.md, or move it out of the model."
            )

    def _input(self, info: onnx.ValueInfoProto) -> Tensor:
        name, kind = str(info.name), info.type.tensor_type
        if kind.elem_type != onnx.TensorProto.FLOAT:
            raise InputError(f"Input {name!r} is not float32; export the model with float32 inputs.")
        shape = tuple(
            size.dim_value if size.dim_value > 0 else int(axis == 0)
            for axis, size in enumerate(kind.shape.dim)
        )
        if not shape or 0 in shape:
            raise InputError(f"Input {name!r} has open sizes; export it with only the batch size open.")
        check_shape(name, shape)
        tensor = Tensor(name, shape, FLOAT)
        self.operands[info.name] = Value.of(tensor)
        return tensor

    def _output(self, name: str) -> Tensor:
        self.builder.name = str(name)
        value = self.operands[name]
        if not isinstance(value, Value):
            raise InputError(f"Output {name!r} does not depend on any input; leave it out of the model.")
        return self.builder.store(value)

    def _convert(self, proto: onnx.NodeProto) -> None:
        self.builder.name = str(proto.output[0])
        operands = tuple(self.operands[name] if name else None for name in proto.input)
        scales = self.weight_scales.get(proto.input[1]) if len(operands) > 1 else None
        outputs = tuple(map(str, proto.output))
        node = Node(proto.op_type, self.file.opset, operands, outputs, self.file.attributes(proto), scales)
        is_constant = not any(isinstance(operand, Value) for operand in operands)
        if is_constant and node.kind in FOLDERS:
            self._define(outputs[0], np.asarray(FOLDERS[node.kind](node)))
            return
        if node.kind not in CONVERTERS:
            raise node.refuse("works on computed values", "replace it with operators from docs/onnx.md")
        result = CONVERTERS[node.kind](node, self.builder)
        for name, operand in zip(outputs, result if isinstance(result, list) else [result], strict=False):
            self._define(name, operand)
        if is_constant and node.kind == "DequantizeLinear":
            steps = tuple(node.constant(1).ravel().tolist())
            self.weight_scales[outputs[0]] = Quantisation(steps, (0,) * len(steps))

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
        quantisations = self.builder.quantisations
        quantisations.update(
            {new: quantisations.pop(old) for old, new in renamed.items() if old in quantisations}
        )
        operators = [
            replace(
                operator,
                inputs=tuple(tensor and renamed.get(tensor, tensor) for tensor in operator.inputs),
                outputs=(renamed[operator.output],),
            )
            for operator in graph.operators
        ]
        return Graph(graph.inputs, tuple(renamed.get(each, each) for each in graph.outputs), tuple(operators))
