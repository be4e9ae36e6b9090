"""Refuses, before anything is converted, the files that LiteNPU cannot read as a whole."""

from onnx import defs

from litenpu.errors import InputError
from litenpu.graph import MAX_OPERATORS
from litenpu.importers.onnx.file import DOMAINS, OnnxFile, kind_of

MAX_NODES = 5 * MAX_OPERATORS
"""QDQ and shape arithmetic take several nodes an operator."""

OLDEST_OPSET = 11
NEWEST_OPSET = 29
"""Before raising this, compare each converter with what the new opset changed in its operator."""


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise InputError(f"The model has more than {MAX_NODES:,} nodes; use a smaller one.")


def check_support(file: OnnxFile) -> None:
    check_node_count(len(file.graph.node))
    if file.graph.sparse_initializer:
        name = file.graph.sparse_initializer[0].values.name
        raise InputError(f"The constant {name!r} is a sparse initialiser; save it as a dense one.")
    _check_functions(file)
    if any(node.domain in DOMAINS for node in file.graph.node):
        _check_versions(file)


def _check_functions(file: OnnxFile) -> None:
    called = {kind_of(node) for node in file.graph.node if (node.domain, node.op_type) in file.functions}
    if called:
        raise InputError(
            f"The model calls its own functions ({', '.join(sorted(called))}); "
            "expand them with onnx.inliner.inline_local_functions."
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
