"""The schema as Markdown, for the page on the image's format."""

import inspect
from typing import Any

from msgspec import inspect as types

from litenpu.formats.markdown import table
from litenpu.image import schema

_PLAIN: dict[type, str] = {
    types.IntType: "integer",
    types.FloatType: "float",
    types.StrType: "text",
    types.BytesType: "bytes",
    types.NoneType: "nil",
}


def schema_tables() -> str:
    return "\n\n".join(map(_section, schema.RECORDS))


def _section(record: type) -> str:
    described: Any = types.type_info(record)
    rows = (
        (f"`{field.encode_name}`", _name(field.type.type), field.type.extra_json_schema["description"])
        for field in described.fields
    )
    heading = f"### {record.__name__} record"
    return f"{heading}\n\n{inspect.getdoc(record)}\n\n{table(('key', 'type', 'meaning'), rows)}"


def _name(kind: types.Type) -> str:
    match kind:
        case types.StructType():
            return kind.cls.__name__
        case types.VarTupleType():
            return f"list of {_name(kind.item_type)}"
        case types.DictType():
            return "map"
        case types.UnionType():
            return " or ".join(map(_name, kind.types))
        case types.LiteralType():
            return ", ".join(f"`{value}`" for value in kind.values)
    return _PLAIN[type(kind)]
