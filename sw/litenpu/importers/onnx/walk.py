"""Goes through an ONNX graph's nodes, folding what is constant and converting the rest.

A node that is refused does not end the walk. Its results get stand-ins, so that later nodes are judged too.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from litenpu.compiler.rules import Malformed, Refusal, expect
from litenpu.errors import InputError
from litenpu.files import MAX_MODEL_BYTES
from litenpu.graph import Quantisation, Tensor
from litenpu.importers.onnx.builder import FLOAT, Builder, Operand, check_shape, dtype_of
from litenpu.importers.onnx.constants import EVALUATED, fold
from litenpu.importers.onnx.control import CONTROLS
from litenpu.importers.onnx.expansions import EXPANDERS, expand
from litenpu.importers.onnx.file import DOMAINS, OnnxFile, asking_onnx, decoding, kind_of
from litenpu.importers.onnx.node import CONVERTERS, SEE_DOCS, Node, Unfit
from litenpu.importers.onnx.qdq import convert_coded
from litenpu.importers.onnx.recognition import Recogniser
from litenpu.importers.onnx.support import check_node_count
from litenpu.importers.onnx.values import Value
from litenpu.importers.refusals import RefusedNode

_MAX_SIZES = 1024
"""No longer operand is a list of sizes or axes, which shape inference would need to see."""

_REPLACE = "replace it with operators from docs/onnx.md, or move it out of the model"

_DATA_OPERANDS = {"Shape": 0, "Size": 0, "CastLike": 1}
"""How many operands give their values. The others give only their shape or type."""

_SEEN_THROUGH = ("Add", "Cast", "Expand", "Identity", "Reshape", "Unsqueeze")


class _Broken(Exception):
    """An inner graph has no results, because of nodes that have been refused."""


class Walk:
    def __init__(self, file: OnnxFile) -> None:
        self.file = file
        self.builder = Builder()
        self.operands: dict[str, Operand] = {}
        self.refused: list[RefusedNode] = []
        self._types = {each.name: each.type for each in (*file.graph.value_info, *file.graph.output)}
        self._lost: dict[str, bool] = {}
        """Results of refused nodes that have no stand-in, and whether each depends on an input."""
        self._feeds: dict[str, set[str]] = defaultdict(set)
        self._weight_scales: dict[str, Quantisation] = {}
        self._constant_bytes = self._node_count = 0
        self._recogniser = Recogniser(self.builder)
        self._note_readers(file.graph)

    def operand(self, name: str) -> Operand:
        expect(name in self.operands, f"nothing before it makes {name!r}")
        return self.operands[name]

    def visit(self, graph: onnx.GraphProto) -> None:
        self._node_count += len(graph.node)
        check_node_count(self._node_count)
        for initialiser in graph.initializer:
            with decoding(initialiser.name):
                self._define(initialiser.name, self.file.array(initialiser))
        for proto in graph.node:
            self.builder.name = name = str(next(filter(None, proto.output), proto.name))
            try:
                self._visit_node(proto)
            except Unfit as reason:
                self.refused.append(RefusedNode(kind_of(proto), name, str(reason)))
                self._stand_in(proto)
            except _Broken:
                self._stand_in(proto)

    def _note_readers(self, graph: onnx.GraphProto) -> None:
        for each in graph.output:
            self._feeds[each.name].add("output")
        for node in reversed(graph.node):
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self._note_readers(attribute.g)
            onward = self._feeds[node.output[0]] if node.op_type in _SEEN_THROUGH and node.output else None
            for name in filter(None, node.input):
                self._feeds[name] |= onward or {node.op_type}

    def _is_computed(self, proto: onnx.NodeProto) -> bool:
        names = proto.input[: _DATA_OPERANDS.get(proto.op_type)]
        return any(self._lost.get(name) or isinstance(self.operands.get(name), Value) for name in names)

    def _visit_node(self, proto: onnx.NodeProto) -> None:
        kind = kind_of(proto)
        if not any(kind in table for table in (CONVERTERS, EXPANDERS, CONTROLS)):
            if kind not in EVALUATED:
                raise Unfit("is not an operator that LiteNPU has", _REPLACE)
            if self._is_computed(proto):
                raise Unfit("works on computed values, and LiteNPU has it only for constants", _REPLACE)
        if not self._lost.keys().isdisjoint(proto.input):
            self._stand_in(proto)
        elif kind in EXPANDERS:
            for part, opset in expand(proto, self.file):
                self._convert(part, opset)
        else:
            self._convert(proto, self.file.opset)

    def _node(self, proto: onnx.NodeProto, opset: int) -> tuple[Node, onnx.NodeProto]:
        if proto.op_type not in CONTROLS:  # ONNX's checker would miss the outer names that their graphs read.
            proto = self.file.checked(proto, opset)
        operands = tuple(self.operand(name) if name else None for name in proto.input)
        scales = self._weight_scales.get(proto.input[1]) if len(operands) > 1 else None
        outputs = tuple(map(str, proto.output))
        feeds = tuple(frozenset(self._feeds[name]) for name in proto.output)
        return Node(
            proto.op_type, opset, operands, outputs, self.file.attributes(proto), feeds, scales
        ), proto

    def _convert(self, proto: onnx.NodeProto, opset: int) -> None:
        with decoding(self.builder.name):
            node, proto = self._node(proto, opset)
        is_constant = not any(isinstance(operand, Value) for operand in node.operands)
        try:
            if node.kind in CONTROLS:
                results = CONTROLS[node.kind](node, self.builder, partial(self._call, node))
                expect(len(results) == len(node.outputs), f"it gives {len(results)} results")
            else:
                self._types.update(_infer(node, proto))
                results = fold(node, proto) if is_constant else convert_coded(node, self.builder)
                if isinstance(results[0], Value):
                    results[0] = self._recogniser.follow(node, results[0])
        except Refusal as error:
            raise Unfit(f"cannot run ({error.fault})", SEE_DOCS) from None
        node.refuse_unread(len(results))
        for name, operand in zip(proto.output, results, strict=False):
            self._define(name, operand)
        if is_constant and node.kind == "DequantizeLinear":
            steps = tuple(node.constant(1).ravel().tolist())
            self._weight_scales[proto.output[0]] = Quantisation(steps, (0,) * len(steps))

    def _call(self, node: Node, attribute: str, operands: Sequence[Operand]) -> list[Operand]:
        graph, name, refusals = node.attributes.get(attribute), self.builder.name, len(self.refused)
        if not isinstance(graph, onnx.GraphProto) or len(graph.input) != len(operands):
            raise Malformed(f"its {attribute} is not a graph with {len(operands)} inputs")
        self.operands.update(
            (each.name, operand) for each, operand in zip(graph.input, operands, strict=True)
        )
        self.visit(graph)
        self.builder.name = name
        if len(self.refused) > refusals or any(each.name in self._lost for each in graph.output):
            raise _Broken
        return [self.operand(each.name) for each in graph.output]

    def _define(self, name: str, operand: Operand) -> None:
        """A float16 model is read as its float32 twin."""
        if not isinstance(operand, Value):
            operand = operand.astype(FLOAT) if operand.dtype == np.float16 else operand
            self._constant_bytes += operand.nbytes
            if self._constant_bytes > 2 * MAX_MODEL_BYTES:
                raise InputError(f"The constants pass {2 * MAX_MODEL_BYTES >> 20} MiB; use a smaller model.")
        self.operands[name] = operand

    def _stand_in(self, proto: onnx.NodeProto) -> None:
        """A float result whose shape ONNX can tell, or the file says, counts as one more input."""
        with suppress(Refusal):
            if proto.domain in DOMAINS and proto.op_type not in CONTROLS:
                self._types.update(_infer(*self._node(proto, self.file.opset)))
        is_computed = self._is_computed(proto)
        for name in filter(None, proto.output):
            kind = self._types.get(name, onnx.TypeProto()).tensor_type
            shape = tuple(size.dim_value for size in kind.shape.dim)
            if is_computed and kind.elem_type == onnx.TensorProto.FLOAT and min(shape, default=0) > 0:
                check_shape(name, shape)
                self.operands[name] = Value.of(Tensor(str(name), shape, FLOAT))
            else:
                self._lost[name] = is_computed


def _infer(node: Node, proto: onnx.NodeProto) -> dict[str, onnx.TypeProto]:
    """Hold a node's types and shapes to ONNX's own rules, and its results to our limit of size."""
    operands = {name: each for name, each in zip(proto.input, node.operands, strict=True) if each is not None}
    sizes = {
        name: each
        for name, each in operands.items()
        if not isinstance(each, Value) and each.size <= _MAX_SIZES
    }
    with asking_onnx():
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype_of(each)), each.shape)
            for name, each in operands.items()
        }
        data = {name: numpy_helper.from_array(each) for name, each in sizes.items()}
        opsets = [helper.make_opsetid("", node.opset)]
        inferred = shape_inference.infer_node_outputs(node.schema, proto, types, data, opset_imports=opsets)
    for name, kind in inferred.items():
        check_shape(name, [max(1, size.dim_value) for size in kind.tensor_type.shape.dim])
    return inferred
