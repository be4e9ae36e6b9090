"""Typed records whose bits depend on the core: declare a dataclass with `bits`, and get its `Layout`."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any, ClassVar, Self

from litenpu.formats.config import Config
from litenpu.formats.layout import Field, Layout

Size = int | Callable[[Config], int]
"""A number, or how it follows from the configuration."""


def bits(
    width: Size, doc: str, *, default: int = 0, signed: bool = False, least: int = 0, most: Size | None = None
) -> Any:
    """A field of a `Record`. `least` and `most` rule out values that its bits could hold."""
    metadata = {"width": width, "doc": doc, "signed": signed, "least": least, "most": most}
    return dataclasses.field(default=max(default, least), metadata=metadata)


def flag(doc: str) -> Any:
    return bits(1, doc, default=False)


def choice(default: IntEnum, doc: str, most: IntEnum | None = None) -> Any:
    """A field that holds a member of `default`'s enumeration, up to `most`."""
    most = max(type(default)) if most is None else most
    return bits(most.bit_length(), doc, default=default, most=most)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Record:
    SIZE: ClassVar[int]
    """Its bytes, which are the same for every core."""

    @classmethod
    @functools.cache
    def layout(cls, config: Config) -> Layout:
        fields = (
            Field(
                each.name,
                _size(each.metadata["width"], config),
                each.metadata["doc"],
                each.metadata["signed"],
            )
            for each in dataclasses.fields(cls)
        )
        return Layout(cls.__name__.lower(), cls.SIZE, tuple(fields))

    @classmethod
    @functools.cache
    def _ranges(cls, config: Config) -> list[tuple[str, range]]:
        return [(field.name, field.range) for field in cls.layout(config).fields]

    @classmethod
    @functools.cache
    def _bounds(cls, config: Config) -> list[tuple[str, int, int | None]]:
        """The limits that the fields' widths do not already keep."""
        bounds = []
        for each, (name, allowed) in zip(dataclasses.fields(cls), cls._ranges(config), strict=True):
            least, most = each.metadata["least"], each.metadata["most"]
            most = None if most is None or _size(most, config) >= allowed[-1] else _size(most, config)
            if least or most is not None:
                bounds.append((name, least, most))
        return bounds

    @classmethod
    def variable_fields(cls) -> set[str]:
        """The names of the fields whose width follows from the configuration."""
        return {field.name for field in dataclasses.fields(cls) if callable(field.metadata["width"])}

    @classmethod
    def faults(cls, values: Any, config: Config) -> Iterator[tuple[Any, str]]:
        """The validity rule: each condition that makes a record bad, and what is then wrong.

        `values` has the fields as numbers or as Migen signals, so the core itself checks by this rule.
        """
        for name, least, most in cls._bounds(config):
            value = getattr(values, name)
            if least:
                yield value == 0 if least == 1 else value < least, f"{name} is below {least}"
            if most is not None:
                yield value > most, f"{name} is above {most}"

    def problem(self, config: Config) -> str | None:
        """Why this cannot be packed for `config`, or why the core would stop at it."""
        for name, allowed in self._ranges(config):
            if not allowed.start <= (value := getattr(self, name)) < allowed.stop:
                return f"{name} is {value:,}, and must be from {allowed[0]:,} to {allowed[-1]:,}"
        return next((text for broken, text in self.faults(self, config) if broken), None)

    def pack(self, config: Config) -> bytes:
        return self.layout(config).pack(**vars(self))

    @classmethod
    def unpack(cls, config: Config, data: bytes, offset: int = 0) -> Self:
        values = vars(cls.layout(config).unpack(data, offset))
        return cls(**{field.name: _typed(field, values[field.name]) for field in dataclasses.fields(cls)})

    def __repr__(self) -> str:
        """The record as text, without the fields that have their default."""
        words = [type(self).__name__.upper()]
        for field in dataclasses.fields(self):
            if (value := _typed(field, getattr(self, field.name))) != field.default:
                text = value.name if isinstance(value, IntEnum) else value
                words.append(field.name if value is True else f"{field.name}={text}")
        return " ".join(words)


def _typed(field: dataclasses.Field[Any], value: int) -> Any:
    """`value` as the flag or the member of an enumeration that it stands for, if there is one."""
    kind: Any = type(field.default)
    try:
        return kind(value)
    except ValueError:
        return int(value)


def _size(size: Size, config: Config) -> int:
    return size(config) if callable(size) else size
