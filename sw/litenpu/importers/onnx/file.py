"""Parses an ONNX file, and reads its constants from it or from files in its folder."""

from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from litenpu.errors import InputError
from litenpu.files import MAX_MODEL_BYTES, read_file

OLDEST_OPSET = 11
DOMAINS = ("", "ai.onnx")


class OnnxFile:
    def __init__(self, data: bytes, folder: Path) -> None:
        try:
            model = onnx.ModelProto.FromString(data)
            self.opset: int = next(each.version for each in model.opset_import if each.domain in DOMAINS)
        except (DecodeError, StopIteration):
            raise InputError("This is not a whole ONNX model; export or copy it again.") from None
        if self.opset < OLDEST_OPSET:
            raise InputError(f"The model has opset {self.opset}; export it with opset 13 or later.")
        self.graph = model.graph
        self._folder = folder.resolve()
        self._external: dict[Path, bytes] = {}

    def array(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            place = {entry.key: entry.value for entry in tensor.external_data}
            data, start = self._read_external(place["location"]), int(place.get("offset", 0))
            part = data[start : start + int(place.get("length", len(data)))]
            tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=part)
        return numpy_helper.to_array(tensor)

    def attributes(self, node: onnx.NodeProto) -> dict[str, Any]:
        return {each.name: self._plain(helper.get_attribute_value(each)) for each in node.attribute}

    def _plain(self, value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return self.array(value)
        return value.decode() if isinstance(value, bytes) else value

    def _read_external(self, location: str) -> bytes:
        path = (self._folder / location).resolve()
        if not path.is_relative_to(self._folder):
            raise InputError(
                f"The model's weights are in {location!r}, outside its folder; save them beside the model."
            )
        if not path.is_file():
            raise InputError(f"The model's weights are in {location!r}, which is missing; copy it beside it.")
        if path not in self._external:
            if path.stat().st_size + sum(map(len, self._external.values())) > MAX_MODEL_BYTES:
                raise InputError(
                    f"The weights pass the limit of {MAX_MODEL_BYTES >> 20} MiB; use a smaller model."
                )
            self._external[path] = read_file(path, MAX_MODEL_BYTES)
        return self._external[path]
