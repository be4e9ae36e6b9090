"""Bit layouts as values, from which packing, Migen records, C structs and the docs are derived."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace


@dataclass(frozen=True)
class Field:
    name: str
    bits: int
    doc: str
    signed: bool = False

    @property
    def range(self) -> range:
        low = -(1 << self.bits - 1) if self.signed else 0
        return range(low, low + (1 << self.bits))


@dataclass(frozen=True)
class Layout:
    """Fields packed from bit 0 upwards into `size` little-endian bytes."""

    name: str
    size: int
    fields: tuple[Field, ...]

    def __post_init__(self) -> None:
        if self.bits > 8 * self.size:
            raise ValueError(f"{self.name} has {self.bits} bits, which do not fit {self.size} bytes")

    @property
    def bits(self) -> int:
        return sum(field.bits for field in self.fields)

    def __getitem__(self, name: str) -> Field:
        return {field.name: field for field in self.fields}[name]

    def before(self, name: str) -> tuple[Field, ...]:
        return self.fields[: self.fields.index(self[name])]

    def positions(self) -> Iterator[tuple[Field, int]]:
        """Each field with the position of its lowest bit."""
        position = 0
        for field in self.fields:
            yield field, position
            position += field.bits

    def pack(self, **values: int) -> bytes:
        """Encode `values`; fields left out are zero."""
        word = 0
        for field, position in self.positions():
            value = int(values.pop(field.name, 0))
            if value not in field.range:
                raise ValueError(f"{self.name}.{field.name} takes {field.range}, not {value}")
            word |= value % (1 << field.bits) << position
        if values:
            raise ValueError(f"{self.name} has no field {', '.join(values)}")
        return word.to_bytes(self.size, "little")

    def unpack(self, data: bytes, offset: int = 0) -> SimpleNamespace:
        if offset + self.size > len(data):
            raise ValueError(f"{self.name} takes {self.size} bytes, but {len(data) - offset} are left")
        word = int.from_bytes(data[offset : offset + self.size], "little")
        values = {}
        for field, position in self.positions():
            low = field.range.start
            values[field.name] = ((word >> position) - low) % (1 << field.bits) + low
        return SimpleNamespace(**values)
