"""Checked access to the file's tables. The generated accessors check nothing, and skip what is newer."""

import struct
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np
import tflite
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


def damaged() -> InputError:
    return InputError("The TFLite model is damaged or cut short; copy or convert it again.")


class Table:
    """One of the package's generated objects. Each read that leaves the file, or a list, is refused."""

    def __init__(self, generated: Any) -> None:
        self.generated = generated

    @classmethod
    def at(cls, kind: str, data: bytes, position: int) -> "Table":
        generated = getattr(tflite, kind)()
        _read(generated.Init, data, position)
        return cls(generated)

    def __getitem__(self, field: str) -> Any:
        """A number, bytes, a `Table` or None."""
        value = _read(getattr(self.generated, field))
        return Table(value) if hasattr(value, "Init") else value

    def item(self, field: str, index: int) -> "Table":
        if not 0 <= index < self[f"{field}Length"]:
            raise damaged()
        return Table(_read(getattr(self.generated, field), index))

    def items(self, field: str) -> list["Table"]:
        return [self.item(field, index) for index in range(self[f"{field}Length"])]

    def vector(self, field: str) -> NDArray[Any]:
        return np.asarray(self[f"{field}AsNumpy"] if self[f"{field}Length"] else [])

    def indices(self, field: str) -> list[int]:
        if self[f"{field}Length"] > _MAX_LIST:
            raise damaged()
        return list(self.vector(field).tolist())

    def stored_fields(self) -> dict[int, int]:
        """The position in the file of each field that is not left at its default, by its number."""
        data, start = self.generated._tab.Bytes, self.generated._tab.Pos
        layout = start - unpack("i", data, start)[0]
        offsets = unpack(f"{unpack('H', data, layout)[0] // 2 - 2}H", data, layout + 4)
        return {number: start + offset for number, offset in enumerate(offsets) if offset}

    def refuse_newer_fields(self, owner: str) -> None:
        kind = type(self.generated).__name__
        for number in self.stored_fields():
            if number >= _field_count(kind):
                raise unknown(owner, _NEWER_FIELDS.get((kind, number), f"field {number} of a newer {kind}"))


def _read(accessor: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return accessor(*arguments)
    except (struct.error, TypeError, ValueError) as error:  # How flatbuffers meets an impossible offset.
        raise damaged() from error


def unpack(layout: str, data: bytes, position: int) -> tuple[int, ...]:
    return tuple(_read(struct.unpack_from, f"<{layout}", data, position))


def text(raw: bytes | None) -> str:
    return (raw or b"")[:_MAX_NAME].decode(errors="replace")


def unknown(owner: str, feature: str) -> InputError:
    return InputError(
        f"{owner} has {feature}, which LiteNPU does not understand; "
        "convert the model again with the converter's default full-integer quantisation."
    )


@cache
def _field_count(kind: str) -> int:
    """The generated code tells it only to a builder. Deprecated fields count, and have no accessor."""
    counts: list[int] = []
    import_module(f"tflite.{kind}").Start(SimpleNamespace(StartObject=counts.append))
    return counts[0]
