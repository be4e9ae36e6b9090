"""Reads the host's part of a version 1 file into today's schema.

That part is a CRC, the size of a JSON text, the text, and the constants' bytes. The text is
`[objects, root]`, an object is `[class, fields]`, and a field refers to an object by its index.
"""

import json
import math
import struct
import zlib
from typing import Any

import msgspec
import numpy as np

from litenpu.image.schema import Host

_PREFIX = struct.Struct("<II")


def read(data: bytes) -> Host:
    """Raises ValueError for a damaged part."""
    try:
        (crc, text_bytes), body = _PREFIX.unpack_from(data), data[_PREFIX.size :]
        if zlib.crc32(body) != crc:
            raise ValueError("its CRC is wrong")
        objects, root = json.loads(body[:text_bytes])
        return msgspec.convert(_translate(objects, root["mapping"], body[text_bytes:]), Host)
    except (struct.error, LookupError, TypeError, OverflowError, RecursionError):
        raise ValueError("its description is malformed") from None


def _translate(objects: list[Any], root: dict[str, Any], constants: bytes) -> dict[str, Any]:
    tensors = [{"object": index} for index, (kind, _) in enumerate(objects) if kind == "Tensor"]
    numbers = {reference["object"]: number for number, reference in enumerate(tensors)}

    def fields(reference: Any) -> Any:
        return reference and objects[reference["object"]][1]["mapping"]

    def indices(references: list[Any]) -> list[int | None]:
        return [reference and numbers[reference["object"]] for reference in references]

    def elements(dtype: str, shape: list[int], offset: int) -> bytes:
        return np.frombuffer(constants, dtype, math.prod(map(int, shape)), offset).tobytes()

    def tensor(old: dict[str, Any]) -> dict[str, Any]:
        return {
            "name": old["name"],
            "shape": old["shape"],
            "type": old["dtype"]["dtype"],
            "quantisation": fields(old["quantisation"]),
            "data": old["data"] and elements(*old["data"]["array"]),
        }

    def operator(old: dict[str, Any]) -> dict[str, Any]:
        operands = {side: indices(old[side]) for side in ("inputs", "outputs")}
        return {
            "kind": old["kind"],
            "options": old["options"]["mapping"],
            "position": old["index"],
            **operands,
        }

    def port(old: dict[str, Any]) -> dict[str, Any]:
        region, (edge,) = objects[old["region"]["object"]][1], indices([old["outer"]])
        return {
            "tensor": tensor(old | {"data": None}),
            "region": region,
            "offset": old["offset"],
            "edge": edge,
        }

    def each(translate: Any, references: list[Any]) -> list[Any]:
        return [translate(fields(reference)) for reference in references]

    graph = fields(root["graph"])
    return {
        "core": fields(root["config"]),
        "model": {
            "tensors": each(tensor, tensors),
            "operators": each(operator, graph["operators"]),
            "inputs": indices(graph["inputs"]),
            "outputs": indices(graph["outputs"]),
        },
        "inputs": each(port, root["inputs"]),
        "outputs": each(port, root["outputs"]),
        "intermediates": each(port, root["tensors"]),
        "notes": b"",
    }
