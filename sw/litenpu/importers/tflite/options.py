"""An operator's options, under the schema's names."""

import re
import struct
from functools import cache
from typing import Any

import tflite

from litenpu.errors import InputError
from litenpu.importers.tflite.tables import Table, names_of, text, unknown

_TABLES = names_of(tflite.BuiltinOptions)
_SECOND_TABLES = names_of(tflite.BuiltinOptions2)
_BY_SPELLING = {name.upper(): name for name in (*_TABLES.values(), *_SECOND_TABLES.values())}
_NAMED_OTHERWISE = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), "POOL_2D"),
    **dict.fromkeys(("MEAN", "SUM"), "REDUCER"),
    **dict.fromkeys((f"REDUCE_{name}" for name in ("MAX", "MIN", "PROD", "ANY", "ALL")), "REDUCER"),
    **dict.fromkeys(("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"), "RANDOM"),
    "L2_NORMALIZATION": "L2_NORM",
    "CONV_3D_TRANSPOSE": "CONV_3D",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SEQUENCE_RNN",
}
_ENUMERATIONS = {
    "padding": names_of(tflite.Padding),
    "fused_activation_function": names_of(tflite.ActivationFunctionType),
    "weights_format": names_of(tflite.FullyConnectedOptionsWeightsFormat),
    "mode": names_of(tflite.MirrorPadMode),
    **dict.fromkeys(("output_type", "out_type", "quantized_bias_type"), names_of(tflite.TensorType)),
}
_EMPTY_TABLE = struct.pack("<HHi", 4, 4, 4), 4


def read_options(operator: Table, kind: str, owner: str) -> dict[str, Any]:
    """The options of a builtin operator, which has the schema's defaults where the file gives none."""
    own = _BY_SPELLING.get(f"{_NAMED_OTHERWISE.get(kind, kind).replace('_', '')}OPTIONS", "NONE")
    _check_type(operator["BuiltinOptionsType"], _TABLES, own, owner)
    _check_type(operator["BuiltinOptions2Type"], _SECOND_TABLES, own, owner)
    if operator["CustomOptionsLength"] or operator["LargeCustomOptionsSize"]:
        raise unknown(owner, "custom options")
    if own == "NONE" or own not in _TABLES.values():  # The second kind is StableHLO's, of which none runs.
        return {}

    source = operator["BuiltinOptions"] if operator["BuiltinOptionsType"] else None
    table = Table.at(own, *((source.Bytes, source.Pos) if source else _EMPTY_TABLE))
    table.refuse_newer_fields(owner)
    return {name: _value(table, name, accessor, owner) for name, accessor in _fields(own).items()}


def _check_type(number: int, tables: dict[int, str], own: str, owner: str) -> None:
    """Tables without fields say nothing, so one may stand for another."""
    if number not in tables:
        raise unknown(owner, f"options of type {number}")
    given = tables[number]
    if given not in ("NONE", own) and (_fields(given) or _fields(own)):
        raise InputError(f"{owner} has {given}, which belong to another operator; convert the model again.")


def _value(table: Table, name: str, accessor: str, owner: str) -> Any:
    if hasattr(table.generated, f"{accessor}AsNumpy"):
        return tuple(table.indices(accessor))
    value = table[accessor]
    if name not in _ENUMERATIONS:
        return text(value) if isinstance(value, bytes) else value
    if value not in _ENUMERATIONS[name]:
        raise unknown(owner, f"{name} {value}")
    return _ENUMERATIONS[name][value]


@cache
def _fields(table_name: str) -> dict[str, str]:
    """The schema's name of each field of a table, with the name of its accessor."""
    helpers = re.compile(r"_.*|Init|GetRootAs.*|.*(BufferHasIdentifier|AsNumpy|Length|IsNone)")
    members = () if table_name == "NONE" else vars(getattr(tflite, table_name))
    accessors = [name for name in members if not helpers.fullmatch(name)]
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): name for name in accessors}
