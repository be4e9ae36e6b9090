"""The model's main graph: its operators and tensors."""

import logging
import math
import re
from functools import cache, partial
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from litenpu.errors import InputError
from litenpu.graph import (
    BOOKKEEPING,
    Graph,
    Operator,
    Quantisation,
    Tensor,
    check_operator_count,
    check_tensor_size,
)
from litenpu.importers.tflite.control import is_control, without_control_flow
from litenpu.importers.tflite.custom import read_custom_options, with_detection_shapes
from litenpu.importers.tflite.options import read_options
from litenpu.importers.tflite.tables import Table, damaged, names_of, text, unknown, unpack
from litenpu.importers.tflite.variables import Variables

log = logging.getLogger(__name__)

_VERSION = 3
_DEEPEST = 4
"""Loops and branches within each other."""
_BUILTIN_CODE = 3
"""The number of that field. The package's accessor returns the older field for any code below 127."""
_KINDS = names_of(tflite.BuiltinOperator)
_TYPES = names_of(tflite.TensorType) | {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
_DETAILS = {1: "custom quantisation", 2: "blockwise quantisation", 3: "multi-axis quantisation"}
_COMPILED_FOR = {
    "CUSTOM 'ethos-u'": "by Vela for an Ethos-U",
    "CUSTOM 'edgetpu-custom-op'": "for an Edge TPU",
    "CUSTOM 'NeutronGraph'": "for a Neutron NPU",
}


def read_tflite(data: bytes) -> Graph:
    """The main graph of the model in `data`."""
    if data[4:8] != b"TFL3":
        raise InputError("This is not a TFLite model; pass the .tflite file that the converter wrote.")
    graph = with_detection_shapes(_Reader(data, Variables()).graph())
    return without_control_flow(graph, cache(partial(_subgraph, data, ())))


def _subgraph(data: bytes, callers: tuple[int, ...], number: int) -> Graph:
    """One that an operator calls. Those that it calls in turn must not lead back to it."""
    if number in (0, *callers) or len(callers) > _DEEPEST:
        raise damaged()
    reader = _Reader(data, Variables(), number)
    graph = reader.step(kinds := reader.kinds())
    if graph.states or set(kinds).intersection(BOOKKEEPING):
        raise InputError("A loop or a branch of the model keeps state; convert it with its steps unrolled.")
    for called in {n for operator in filter(is_control, graph.operators) for n in operator.options.values()}:
        _subgraph(data, (*callers, number), called)
    return graph


class _Reader:
    def __init__(self, data: bytes, variables: Variables, number: int | None = None) -> None:
        self.data, self.variables, self.is_main = data, variables, number is None
        self.model = Table.at("Model", data, unpack("I", data, 0)[0])
        self.subgraph = self.model.item("Subgraphs", number or 0)
        self.tensors: dict[int, Tensor] = {}
        self.names: set[str] = set()
        self.handles: dict[int, tuple[str, str]] = {}

    def graph(self) -> Graph:
        kinds = self.kinds()
        self.check_model(kinds)
        return self.step(kinds)

    def step(self, kinds: list[str]) -> Graph:
        step = Graph(
            tuple(map(self.input if self.is_main else self.tensor, self.subgraph.indices("Inputs"))),
            tuple(map(self.tensor, self.subgraph.indices("Outputs"))),
            tuple(self.operator(index, kind) for index, kind in enumerate(kinds)),
        )
        return self.variables.close(step)

    def kinds(self) -> list[str]:
        count = self.subgraph["OperatorsLength"]
        if count > len(self.data):
            raise damaged()
        check_operator_count(count)
        return [self.kind(index) for index in range(count)]

    def check_model(self, kinds: list[str]) -> None:
        """What is said of the model as a whole, which explains more than any of its tensors."""
        for kind in kinds:
            if kind in _COMPILED_FOR:
                raise InputError(
                    f"The model was compiled {_COMPILED_FOR[kind]} and holds that chip's commands ({kind}); "
                    "use the original .tflite file, from before that step."
                )
        if self.model["Version"] > _VERSION:
            raise unknown("The model", f"version {self.model['Version']} of the format")
        if any(entry["Name"] == b"COMPRESSION_METADATA" for entry in self.model.items("Metadata")):
            raise InputError(
                "The model's weights are compressed for TFLite Micro; "
                "use the original .tflite file, from before that step."
            )
        others = [
            text(each["SignatureKey"]) for each in self.model.items("SignatureDefs") if each["SubgraphIndex"]
        ]
        if others:
            log.warning("As in TFLite Micro, only the model's first graph runs, and not %s.", others)

    def kind(self, index: int) -> str:
        """Writers fill in either of two fields, or both, and the larger counts."""
        code = self.model.item("OperatorCodes", self.subgraph.item("Operators", index)["OpcodeIndex"])
        code.refuse_newer_fields(f"Operator {index}")
        position = code.stored_fields().get(_BUILTIN_CODE)
        newer = unpack("i", self.data, position)[0] if position else 0
        number = max(newer, code["DeprecatedBuiltinCode"])
        kind = _KINDS.get(number, f"BUILTIN_{number}")
        return f"CUSTOM {text(code['CustomCode'])!r}" if kind == "CUSTOM" else kind

    def operator(self, index: int, kind: str) -> Operator:
        table, owner = self.subgraph.item("Operators", index), f"Operator {index} ({kind})"
        table.refuse_newer_fields(owner)
        inputs, outputs = table.indices("Inputs"), table.indices("Outputs")
        options = (
            read_options(table, kind, owner) if kind in _KINDS.values() else read_custom_options(table, kind)
        )
        match kind, inputs, outputs:
            case "CALL_ONCE", [], [] if self.is_main:
                _Reader(self.data, self.variables, options["init_subgraph_index"]).initialise()
            case "VAR_HANDLE", [], [handle]:
                self.handles[handle] = options["container"] or "", options["shared_name"] or ""
            case "READ_VARIABLE", [handle], [result] if handle in self.handles and self.is_main:
                return self.variables.read(self.handles[handle], self.tensor(result), owner)
            case "ASSIGN_VARIABLE", [handle, value], [] if handle in self.handles and self.is_main:
                return self.variables.assign(self.handles[handle], self.tensor(value), owner)
            case "ASSIGN_VARIABLE", [handle, value], [] if handle in self.handles:
                self.variables.initialise(self.handles[handle], self.tensor(value), "CALL_ONCE")
            case _ if kind in BOOKKEEPING:
                raise InputError(f"{owner} is not used as converters use it; convert the model again.")
            case _:
                operands = tuple(None if number == -1 else self.tensor(number) for number in inputs)
                return self.variables.follow(
                    Operator(kind, operands, tuple(map(self.tensor, outputs)), options)
                )
        return Operator(kind, (), ())

    def initialise(self) -> None:
        """Follow the graph that runs once, before the first step."""
        for index, kind in enumerate(self.kinds()):
            operator = self.operator(index, kind)
            if kind not in BOOKKEEPING:
                self.variables.precompute(operator)

    def input(self, index: int) -> Tensor:
        """An open axis is stored as 1, which is what is wanted of the batch alone."""
        tensor, table = self.tensor(index), self.subgraph.item("Tensors", index)
        if table["IsVariable"]:
            raise InputError(
                f"Input {tensor.name!r} is also a variable; convert the model with it as either."
            )
        signature = table.indices("ShapeSignature")
        if (-1, 1) in zip(signature[1:], tensor.shape[1:], strict=False):
            raise InputError(
                f"The size of input {tensor.name!r} is open; convert the model with a fixed input shape."
            )
        return tensor

    def tensor(self, index: int) -> Tensor:
        if index not in self.tensors:
            table = self.subgraph.item("Tensors", index)
            name = text(table["Name"]) or f"tensor_{index}"
            while name in self.names:
                name += f"_{index}"
            self.names.add(name)
            owner = f"Tensor {name!r}"
            table.refuse_newer_fields(owner)
            shape = tuple(table.indices("Shape"))
            if min(shape, default=0) < 0:
                raise damaged()
            buffer = self.model.item("Buffers", table["Buffer"])
            dtype = _dtype(table, bool(buffer["DataLength"] or buffer["Offset"] > 1), owner)
            check_tensor_size(Tensor(name, shape, dtype))
            data = self.constant(table, shape, dtype, owner)
            self.tensors[index] = Tensor(name, shape, dtype, _quantisation(table, shape, owner), data)
            if table["IsVariable"]:
                self.tensors[index] = self.variables.declare(self.tensors[index])
        return self.tensors[index]

    def constant(
        self, table: Table, shape: tuple[int, ...], dtype: np.dtype[Any], owner: str
    ) -> NDArray[Any] | None:
        buffer = self.model.item("Buffers", table["Buffer"])
        buffer.refuse_newer_fields(owner)
        raw = buffer.vector("Data")
        if buffer["Offset"] > 1:
            raw = np.frombuffer(self.data, np.uint8)[buffer["Offset"] :][: buffer["Size"]]
        count = math.prod(shape)
        if count == 0:
            return np.zeros(shape, dtype)
        if raw.size == 0 and buffer["Offset"] <= 1:
            return None
        if _TYPES.get(table["Type"]) == "INT4":  # Two to a byte, the first in its low half.
            raw = np.column_stack([raw << 4, raw]).view(np.int8).ravel() >> 4
        if raw.size < count * dtype.itemsize:
            raise damaged()
        return np.frombuffer(raw, dtype, count).reshape(shape)


def _dtype(table: Table, is_constant: bool, owner: str) -> np.dtype[Any]:
    kind = _TYPES.get(table["Type"], str(table["Type"])).lower()
    kind = "int8" if kind == "int4" and is_constant else kind
    is_sparse = table["Sparsity"] is not None
    if is_sparse or not re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex\d+", kind):
        raise InputError(
            f"{owner} is {'sparse' if is_sparse else f'of type {kind}'}, which LiteNPU cannot hold; "
            "convert the model to dense int8 weights and int8 or int16 activations."
        )
    return np.dtype(kind)


def _quantisation(table: Table, shape: tuple[int, ...], owner: str) -> Quantisation | None:
    parameters = table["Quantization"]
    if parameters is None:
        return None
    parameters.refuse_newer_fields(owner)
    if details := parameters["DetailsType"]:
        raise unknown(owner, _DETAILS.get(details, f"quantisation details of type {details}"))
    if not parameters["ScaleLength"]:
        return None
    scales, zero_points = parameters.vector("Scale"), parameters.vector("ZeroPoint")
    # Old converters gave a bias the axis of its weights.
    axis = parameters["QuantizedDimension"] if scales.size > 1 and len(shape) > 1 else 0
    if zero_points.size not in (0, 1, scales.size) or (zero_points != zero_points.astype(np.int32)).any():
        raise damaged()
    zero_points = np.broadcast_to(zero_points if zero_points.size else 0, scales.shape)
    return Quantisation(tuple(scales.tolist()), tuple(zero_points.tolist()), axis)
