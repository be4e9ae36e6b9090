"""Dataclasses and arrays as checksummed JSON and raw bytes. Loading builds only the classes it is given.

An archive is a `PREFIX`, a JSON list of objects, and the arrays' bytes. An object may refer to earlier ones
by index, which keeps the identity of tensors that several operators share.
"""

import dataclasses
import functools
import json
import math
import types
import typing
import zlib
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from litenpu.formats.layout import Field, Layout

T = TypeVar("T")

PREFIX = Layout(
    "archive",
    8,
    (
        Field("crc", 32, "CRC-32 of the rest of the file."),
        Field("text_bytes", 32, "Size of the JSON text, after which the arrays follow."),
    ),
)

_DTYPES = {np.dtype(code).name: np.dtype(code) for code in "?bBhHiIqQefd"}


def dump(root: Mapping[str, Any], classes: Sequence[type]) -> bytes:
    """Encode `root`, whose values are numbers, text, tuples, mappings, arrays and instances of `classes`."""
    objects: list[Any] = []
    indices: dict[int, int] = {}
    arrays = bytearray()

    def encode(value: Any) -> Any:
        if type(value) in classes:
            if id(value) not in indices:
                state = int(value) if isinstance(value, IntEnum) else encode(_fields(value))
                indices[id(value)] = len(objects)
                objects.append([type(value).__name__, state])
            return {"object": indices[id(value)]}
        if isinstance(value, np.ndarray):
            offset = len(arrays)
            arrays.extend(value.astype(_DTYPES[value.dtype.name]).tobytes())
            return {"array": [value.dtype.name, value.shape, offset]}
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        if isinstance(value, Mapping):
            return {"mapping": {key: encode(item) for key, item in value.items()}}
        if isinstance(value, tuple | list):
            return [encode(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    encoded = encode(root)
    text = json.dumps([objects, encoded], separators=(",", ":")).encode()
    return PREFIX.pack(crc=zlib.crc32(text + arrays), text_bytes=len(text)) + text + arrays


def load(data: bytes, classes: Sequence[type]) -> dict[str, Any]:
    """Decode what `dump` wrote, or raise ValueError."""
    prefix = PREFIX.unpack(data)
    body = memoryview(data)[PREFIX.size :]
    if zlib.crc32(body) != prefix.crc:
        raise ValueError("its CRC is wrong")
    arrays = body[prefix.text_bytes :]
    by_name = {cls.__name__: cls for cls in classes}
    objects: list[Any] = []

    def decode(value: Any) -> Any:
        match value:
            case {"object": int(index)}:
                return objects[index]
            case {"array": [str(name), list(shape), int(offset)]}:
                return np.frombuffer(arrays, _DTYPES[name], math.prod(map(int, shape)), offset).reshape(shape)
            case {"dtype": str(name)}:
                return _DTYPES[name]
            case {"mapping": dict(items)}:
                return {key: decode(item) for key, item in items.items()}
            case list():
                return tuple(decode(item) for item in value)
            case dict():
                raise ValueError("it holds an unknown kind of value")
        return value

    try:
        states, root = json.loads(bytes(body[: prefix.text_bytes]))
        for name, state in states:
            cls = by_name[name]
            objects.append(cls(state) if issubclass(cls, IntEnum) else build(cls, decode(state)))
        return dict(decode(root))
    except (LookupError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError("its description is malformed") from error


def build(cls: type[T], values: Mapping[str, Any]) -> T:
    """Make a dataclass from untrusted `values`, which must have the types of its fields."""
    hints = _hints(cls)
    if not isinstance(values, dict) or values.keys() != hints.keys():
        raise ValueError(f"a {cls.__name__} has the wrong fields")
    for name, hint in hints.items():
        if not _conforms(values[name], hint):
            raise ValueError(f"{cls.__name__}.{name} has the wrong type")
    return cls(**values)


_hints: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _conforms(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return any(_conforms(value, argument) for argument in arguments)
    if origin is tuple:
        return isinstance(value, tuple) and all(_conforms(item, arguments[0]) for item in value)
    if hint in (int, float):
        return isinstance(value, int | hint) and not isinstance(value, bool)
    if origin is not None and not isinstance(origin, type):  # numpy's NDArray alias
        return isinstance(value, np.ndarray)
    return isinstance(value, origin or hint)
