"""Layouts and enumerations as Markdown, for the generated pages of the docs."""

import inspect
from collections.abc import Collection, Iterable, Sequence
from enum import IntEnum

from litenpu.formats.config import Config
from litenpu.formats.layout import Layout
from litenpu.formats.record import Record


def _prose(text: str) -> str:
    """Markdown would take a power's two stars for bold type."""
    return inspect.cleandoc(text).replace("**", "^")


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(str, cells)) + " |" for cells in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def layout_table(layout: Layout, marked: Collection[str] = ()) -> str:
    rows = (
        (
            f"`{field.name}`",
            position,
            f"{field.bits}{'†' * (field.name in marked)}{', signed' * field.signed}",
            _prose(field.doc),
        )
        for field, position in layout.positions()
    )
    return f"{layout.size} bytes.\n\n" + table(("field", "first bit", "bits", "meaning"), rows)


def record_table(kind: type[Record], config: Config) -> str:
    """A record as `config` lays it out, and its validity rule. A dagger marks the widths that vary."""
    rule = "; ".join(text for _, text in kind.faults(kind(), config))
    fields = layout_table(kind.layout(config), kind.variable_fields())
    return f"{_prose(kind.__doc__ or '')} {fields}\n\nIt is bad if: {rule}."


def enumeration(kind: type[IntEnum]) -> str:
    values = ", ".join(f"{member.value} `{member.name}`" for member in kind)
    return f"**{kind.__name__}**: {values}.\n{_prose(kind.__doc__ or '')}".strip()
