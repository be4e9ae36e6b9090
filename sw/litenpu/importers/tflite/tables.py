"""Checked access to the file's tables. The generated accessors check nothing, and skip what is newer."""

import struct
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.errors import InputError

_MAX_LIST = 4096
_MAX_NAME = 1024
_NEWER_FIELDS = {
    ("Tensor", 10): "an external buffer",
    ("FullyConnectedOptions", 5): "the option quant_spec",
}


def names_of(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


def item(table: Any, field: str, index: int) -> Any:
    if not 0 <= index < getattr(table, f"{field}Length")():
        raise IndexError(f"{field}[{index}]")
    return getattr(table, field)(index)


def vector(table: Any, field: str) -> NDArray[Any]:
    present = getattr(table, f"{field}Length")()
    return np.asarray(getattr(table, f"{field}AsNumpy")() if present else [])


def indices(table: Any, field: str) -> list[int]:
    values = vector(table, field)
    if values.size > _MAX_LIST:
        raise ValueError(f"{field} is too long")
    return list(values.tolist())


def text(raw: bytes | None) -> str:
    return (raw or b"")[:_MAX_NAME].decode(errors="replace")


def stored_fields(table: Any) -> dict[int, int]:
    """The position in the file of each field that is not left at its default, by its number in the schema."""
    data, start = table._tab.Bytes, table._tab.Pos
    layout = start - struct.unpack_from("<i", data, start)[0]
    count = struct.unpack_from("<H", data, layout)[0] // 2 - 2
    offsets = struct.unpack_from(f"<{count}H", data, layout + 4)
    return {number: start + offset for number, offset in enumerate(offsets) if offset}


def unknown(owner: str, feature: str) -> InputError:
    return InputError(
        f"{owner} has {feature}, which LiteNPU does not understand; "
        "convert the model again with the converter's default full-integer quantisation."
    )


def refuse_newer_fields(table: Any, owner: str) -> None:
    kind = type(table).__name__
    for number in stored_fields(table):
        if number >= _field_count(kind):
            raise unknown(owner, _NEWER_FIELDS.get((kind, number), f"field {number} of a newer {kind}"))


@cache
def _field_count(kind: str) -> int:
    """The generated code tells it only to a builder. Deprecated fields count, and have no accessor."""
    counts: list[int] = []
    import_module(f"tflite.{kind}").Start(SimpleNamespace(StartObject=counts.append))
    return counts[0]
