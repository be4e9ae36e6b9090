"""Layouts and enumerations as Markdown, for the generated pages of the docs."""

import inspect
from collections.abc import Iterable, Sequence
from enum import IntEnum

from litenpu.formats.layout import Layout


def _prose(text: str) -> str:
    """Markdown would take a power's two stars for bold type."""
    return inspect.cleandoc(text).replace("**", "^")


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(str, cells)) + " |" for cells in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def layout_table(layout: Layout) -> str:
    rows = (
        (f"`{field.name}`", position, f"{field.bits}{', signed' * field.signed}", _prose(field.doc))
        for field, position in layout.positions()
    )
    return f"{layout.size} bytes.\n\n" + table(("field", "first bit", "bits", "meaning"), rows)


def enumeration(kind: type[IntEnum]) -> str:
    values = ", ".join(f"{member.value} `{member.name}`" for member in kind)
    return f"**{kind.__name__}**: {values}.\n{_prose(kind.__doc__ or '')}".strip()
