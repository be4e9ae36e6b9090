"""Parses an ONNX file, and reads its constants from it or from files in its folder."""

import copy
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import checker, helper, numpy_helper

from litenpu.compiler.rules import Malformed, expect
from litenpu.errors import InputError
from litenpu.files import MAX_MODEL_BYTES, read_file

DOMAINS = ("", "ai.onnx")


@contextmanager
def asking_onnx() -> Iterator[None]:
    """For calls into the package `onnx` alone, which answers a bad file with errors of any kind."""
    try:
        yield
    except Exception as error:
        summary = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise Malformed(summary or type(error).__name__) from error


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Only a file that breaks ONNX's own rules can fail in here."""
    try:
        yield
    except Malformed as error:
        raise InputError(
            f"The model is malformed at {name!r} ({error.fault}); export or copy it again."
        ) from None


def kind_of(node: onnx.NodeProto) -> str:
    return str(node.op_type) if node.domain in DOMAINS else f"{node.domain}.{node.op_type}"


class OnnxFile:
    def __init__(self, data: bytes, folder: Path) -> None:
        try:
            model = onnx.ModelProto.FromString(data)
        except DecodeError:
            model = onnx.ModelProto()
        if not model.opset_import:
            raise InputError("This is not a whole ONNX model; export or copy it again.")
        if model.ir_version > onnx.IR_VERSION:
            raise InputError(
                f"The model has IR version {model.ir_version}, and the package onnx reads up to "
                f"{onnx.IR_VERSION}; upgrade it, or export the model with an earlier opset."
            )
        self.opset: int = max(
            (each.version for each in model.opset_import if each.domain in DOMAINS), default=0
        )
        self.functions = {(each.domain, each.name) for each in model.functions}
        self.graph = model.graph
        self._folder = folder.resolve()
        self._external: dict[Path, bytes] = {}

    def array(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        tensor = self._whole(tensor)
        with asking_onnx():
            return numpy_helper.to_array(tensor)

    def checked(self, node: onnx.NodeProto, opset: int) -> onnx.NodeProto:
        """The node with its external data read in. Raises `Malformed` if its opset does not allow it."""
        node = copy.deepcopy(node)
        node.domain = ""
        for each in node.attribute:
            if each.t.data_location == onnx.TensorProto.EXTERNAL:
                each.t.CopyFrom(self._whole(each.t))
        context = checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
        with asking_onnx():
            checker.check_node(node, context)
        return node

    def attributes(self, node: onnx.NodeProto) -> dict[str, Any]:
        with asking_onnx():
            values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        return {name: self._plain(value) for name, value in values.items()}

    def _plain(self, value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return self.array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _whole(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return tensor
        place = {"offset": "0", **{entry.key: str(entry.value) for entry in tensor.external_data}}
        location, start, length = place.get("location", ""), place["offset"], place.get("length")
        is_place = location.isprintable() and re.fullmatch(r"\d{1,20} \d{1,20}", f"{start} {length or 0}")
        expect(location and is_place, "the place of its external data is impossible")
        part = memoryview(self._read_external(location))[int(start) :][: int(length) if length else None]
        return onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(part))

    def _read_external(self, location: str) -> bytes:
        path = Path(os.path.realpath(self._folder / location))
        if not path.is_relative_to(self._folder):
            raise InputError(
                f"The model's weights are in {location!r}, outside its folder; save them beside the model."
            )
        if not os.path.isfile(path):
            raise InputError(f"The model's weights are in {location!r}, which is missing; copy it beside it.")
        if path not in self._external:
            if path.stat().st_size + sum(map(len, self._external.values())) > MAX_MODEL_BYTES:
                raise InputError(
                    f"The weights pass the limit of {MAX_MODEL_BYTES >> 20} MiB; use a smaller model."
                )
            self._external[path] = read_file(path, MAX_MODEL_BYTES)
        return self._external[path]
