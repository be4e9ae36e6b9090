"""Refuses, before anything is converted, the models whose operators LiteNPU does not know."""

import onnx
from onnx import defs

from litenpu.errors import InputError
from litenpu.graph import MAX_OPERATORS
from litenpu.importers.onnx.constants import EVALUATED
from litenpu.importers.onnx.file import DOMAINS, OnnxFile
from litenpu.importers.onnx.node import CONVERTERS

MAX_NODES = 5 * MAX_OPERATORS
"""QDQ and shape arithmetic take several nodes an operator."""

OLDEST_OPSET = 11
NEWEST_OPSET = 29
"""Before raising this, compare each converter with what the new opset changed in its operator."""

_DATA_OPERANDS = {"Shape": 0, "Size": 0, "CastLike": 1}
"""How many operands give their values. The others give only their shape or type."""


def check_support(file: OnnxFile) -> None:
    if len(file.graph.node) > MAX_NODES:
        raise InputError(f"The model has more than {MAX_NODES:,} nodes; use a smaller one.")
    if file.graph.sparse_initializer:
        name = file.graph.sparse_initializer[0].values.name
        raise InputError(f"The constant {name!r} is a sparse initialiser; save it as a dense one.")
    _check_functions(file)
    _check_operators(file)
    _check_versions(file)


def _name(node: onnx.NodeProto) -> str:
    return str(node.op_type) if node.domain in DOMAINS else f"{node.domain}.{node.op_type}"


def _check_functions(file: OnnxFile) -> None:
    called = {_name(node) for node in file.graph.node if (node.domain, node.op_type) in file.functions}
    if called:
        raise InputError(
            f"The model calls its own functions ({', '.join(sorted(called))}); "
            "expand them with onnx.inliner.inline_local_functions."
        )


def _check_operators(file: OnnxFile) -> None:
    """Name every operator that can neither run nor be computed from constants."""
    computed = {each.name for each in file.graph.input} - {each.name for each in file.graph.initializer}
    unknown = []
    for node in file.graph.node:
        kind = _name(node)
        is_computed = not computed.isdisjoint(node.input[: _DATA_OPERANDS.get(kind)])
        if is_computed:
            computed.update(name for name in node.output if name)
        if kind not in CONVERTERS and (is_computed or kind not in EVALUATED):
            unknown.append(node)
    if not unknown:
        return
    kinds, first = sorted({_name(node) for node in unknown}), unknown[0]
    listed = ", ".join(kinds)
    if any("QLinear" in kind or "Integer" in kind for kind in kinds):
        raise InputError(
            f"The model is quantised but not as QDQ, and uses {listed}; "
            "use quantize_static with QuantFormat.QDQ."
        )
    place = f"the {_name(first)} that makes {next(iter(first.output), '')!r}"
    detail = f": {place} works on computed values" if _name(first) in EVALUATED else f", first in {place}"
    raise InputError(
        f"The model uses {listed}, which LiteNPU cannot run{detail}; "
        "replace that with operators from docs/onnx.md, or move it out of the model."
    )


def _check_versions(file: OnnxFile) -> None:
    """A later opset is as good as ours for the operators that it left unchanged, if `onnx` can tell which."""
    if file.opset < OLDEST_OPSET:
        raise InputError(f"The model has opset {file.opset}; export it with opset 13 or later.")
    described = defs.onnx_opset_version()
    if file.opset > described:
        remedy = "upgrade the package onnx, or export" if file.opset <= NEWEST_OPSET else "export"
        raise InputError(
            f"The model has opset {file.opset}, whose operators are newer than LiteNPU knows; "
            f"{remedy} it with opset {min(described, NEWEST_OPSET)} or earlier."
        )
    kinds = {node.op_type for node in file.graph.node}
    history = defs.get_all_schemas_with_history() if file.opset > NEWEST_OPSET else []
    newer = {
        f"{each.name}-{each.since_version}"
        for each in history
        if each.name in kinds and not each.domain and NEWEST_OPSET < each.since_version <= file.opset
    }
    if newer:
        raise InputError(
            f"The model's opset {file.opset} has {', '.join(sorted(newer))}, newer than LiteNPU knows; "
            f"export it with opset {NEWEST_OPSET} or earlier."
        )
