"""Reads a `.tflite` file, float or quantised, into a `Graph`. What can run is for the compiler to say."""

import math
import re
import struct
from functools import cache
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from litenpu.errors import InputError
from litenpu.graph import Graph, Operator, Quantisation, Tensor, check_operator_count, check_tensor_size

_MAX_LIST = 4096
_MAX_NAME = 1024


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


_KINDS = _names(tflite.BuiltinOperator)
_OPTION_TABLES = _names(tflite.BuiltinOptions)
_TYPES = _names(tflite.TensorType)
_ENUMERATIONS = {
    "padding": _names(tflite.Padding),
    "fused_activation_function": _names(tflite.ActivationFunctionType),
    "weights_format": _names(tflite.FullyConnectedOptionsWeightsFormat),
    "mode": _names(tflite.MirrorPadMode),
    **dict.fromkeys(("output_type", "out_type", "quantized_bias_type"), _TYPES),
}


def read_tflite(data: bytes) -> Graph:
    """The main graph of the model in `data`."""
    if data[4:8] != b"TFL3":
        raise InputError("This is not a TFLite model; pass the .tflite file that the converter wrote.")
    try:
        return _Reader(data).graph()
    except (struct.error, LookupError, TypeError, ValueError, OverflowError) as error:
        raise InputError("The TFLite model is damaged or cut short; copy or convert it again.") from error


class _Reader:
    """The flatbuffer accessors check nothing, so every index and count is checked before its use."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.model = tflite.Model.GetRootAs(data)
        self.subgraph = _item(self.model, "Subgraphs", 0)
        self.tensors: dict[int, Tensor] = {}
        self.names: set[str] = set()

    def graph(self) -> Graph:
        count = self.subgraph.OperatorsLength()
        if count > len(self.data):
            raise ValueError("more operators than bytes")
        check_operator_count(count)
        return Graph(
            tuple(map(self.input, _indices(self.subgraph, "Inputs"))),
            tuple(map(self.tensor, _indices(self.subgraph, "Outputs"))),
            tuple(self.operator(self.subgraph.Operators(index)) for index in range(count)),
        )

    def operator(self, table: Any) -> Operator:
        code = _item(self.model, "OperatorCodes", table.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        kind = _KINDS.get(number, f"BUILTIN_{number}")
        if kind == "CUSTOM":
            kind += f" {_text(code.CustomCode())!r}"
        return Operator(
            kind,
            tuple(None if index == -1 else self.tensor(index) for index in _indices(table, "Inputs")),
            tuple(map(self.tensor, _indices(table, "Outputs"))),
            _options(table),
        )

    def input(self, index: int) -> Tensor:
        """An open axis is stored as 1, which is what is wanted of the batch alone."""
        tensor = self.tensor(index)
        signature = _indices(self.subgraph.Tensors(index), "ShapeSignature")
        if (-1, 1) in zip(signature[1:], tensor.shape[1:], strict=False):
            raise InputError(
                f"The size of input {tensor.name!r} is open; convert the model with a fixed input shape."
            )
        return tensor

    def tensor(self, index: int) -> Tensor:
        if index not in self.tensors:
            table = _item(self.subgraph, "Tensors", index)
            name = _text(table.Name()) or f"tensor_{index}"
            while name in self.names:
                name += f"_{index}"
            self.names.add(name)
            shape = tuple(_indices(table, "Shape"))
            if min(shape, default=0) < 0:
                raise ValueError("negative dimension")
            dtype = _dtype(name, table)
            check_tensor_size(Tensor(name, shape, dtype))
            data = self.constant(table, shape, dtype)
            self.tensors[index] = Tensor(name, shape, dtype, _quantisation(table, shape), data)
        return self.tensors[index]

    def constant(self, table: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        buffer = _item(self.model, "Buffers", table.Buffer())
        raw = _vector(buffer, "Data")
        if buffer.Offset() > 1:
            raw = np.frombuffer(self.data, np.uint8, buffer.Size(), buffer.Offset())
        count = math.prod(shape)
        if count == 0:
            return np.zeros(shape, dtype)
        if raw.size == 0:
            return None
        return np.frombuffer(raw, dtype, count).reshape(shape)


def _item(table: Any, field: str, index: int) -> Any:
    if not 0 <= index < getattr(table, f"{field}Length")():
        raise IndexError(f"{field}[{index}]")
    return getattr(table, field)(index)


def _vector(table: Any, field: str) -> NDArray[Any]:
    present = getattr(table, f"{field}Length")()
    return np.asarray(getattr(table, f"{field}AsNumpy")() if present else [])


def _indices(table: Any, field: str) -> list[int]:
    values = _vector(table, field)
    if values.size > _MAX_LIST:
        raise ValueError(f"{field} is too long")
    return list(values.tolist())


def _text(raw: bytes | None) -> str:
    return (raw or b"")[:_MAX_NAME].decode(errors="replace")


def _dtype(name: str, table: Any) -> np.dtype[Any]:
    kind = _TYPES[table.Type()]
    if table.Sparsity() is not None or kind in ("INT4", "BFLOAT16", "STRING", "RESOURCE", "VARIANT"):
        form = "sparse" if table.Sparsity() is not None else f"of type {kind.lower()}"
        raise InputError(
            f"Tensor {name!r} is {form}, which LiteNPU cannot hold; "
            "convert a model without state to dense int8 weights and int8 or int16 activations."
        )
    return np.dtype(kind.lower())


def _quantisation(table: Any, shape: tuple[int, ...]) -> Quantisation | None:
    parameters = table.Quantization()
    if parameters is None or not parameters.ScaleLength():
        return None
    scales, zero_points = _vector(parameters, "Scale"), _vector(parameters, "ZeroPoint")
    # Old converters gave a bias the axis of its weights.
    axis = parameters.QuantizedDimension() if scales.size > 1 and len(shape) > 1 else 0
    if scales.size > 1 and (axis < 0 or scales.size != shape[axis]):
        raise ValueError("the scales do not match their axis")
    zero_points = np.broadcast_to(zero_points if zero_points.size else 0, scales.shape)
    return Quantisation(tuple(scales.tolist()), tuple(zero_points.tolist()), axis)


def _options(operator: Any) -> dict[str, Any]:
    source = operator.BuiltinOptions()
    table_type = getattr(tflite, _OPTION_TABLES.get(operator.BuiltinOptionsType(), "NONE"), None)
    if source is None or table_type is None:
        return {}
    table = table_type()
    table.Init(source.Bytes, source.Pos)
    options: dict[str, Any] = {}
    for name, accessor in _fields(table_type).items():
        if hasattr(table, f"{accessor}AsNumpy"):
            options[name] = tuple(_indices(table, accessor))
            continue
        value = getattr(table, accessor)()
        if name in _ENUMERATIONS:
            value = _ENUMERATIONS[name][value]
        options[name] = _text(value) if isinstance(value, bytes) else value
    return options


@cache
def _fields(table_type: type) -> dict[str, str]:
    """The schema's name of each field in a generated class, with the name of its accessor."""
    helpers = re.compile(r"_.*|Init|GetRootAs.*|.*(BufferHasIdentifier|AsNumpy|Length|IsNone)")
    accessors = [name for name in vars(table_type) if not helpers.fullmatch(name)]
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): name for name in accessors}
