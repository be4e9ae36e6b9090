"""The custom operators that LiteNPU knows: their options, and the shapes that converters leave out."""

from dataclasses import replace
from typing import Any

from flatbuffers import flexbuffers

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.detection import DETECTION, detection_shapes
from litenpu.graph import Graph
from litenpu.importers.tflite.tables import Table, damaged

_MAX_BYTES = 4096


def read_custom_options(operator: Table, kind: str) -> dict[str, Any]:
    """The numbers in its FlexBuffer. A key that starts with an underscore was a hint to the converter."""
    data = operator.vector("CustomOptions").tobytes()
    if kind not in OPERATORS or not data:
        return {}
    if len(data) > _MAX_BYTES:
        raise damaged()
    try:
        fields = flexbuffers.GetRoot(data).AsMap
        keys = [fields.Keys[index].AsKey for index in range(len(fields))]
        return {key: _number(kind, key, fields[key]) for key in keys if not key.startswith("_")}
    except Exception as error:  # The reader checks nothing, and lets errors of many kinds through.
        raise damaged() from error


def _number(kind: str, key: str, field: Any) -> float:
    """As the type that the kernel asks for, whichever the writer chose. The compiler refuses unknown keys."""
    option = OPERATORS[kind].options.get(key)
    convert: Any = option and option.type
    return convert(field.AsFloat if field.IsFloat else field.AsInt) if convert else 0


def with_detection_shapes(graph: Graph) -> Graph:
    """Converters leave this operator's outputs without a shape, for the interpreter to fill in."""
    sized = {
        tensor: replace(tensor, shape=shape)
        for operator in graph.operators
        if operator.kind == DETECTION
        for tensor, shape in zip(operator.outputs, detection_shapes(operator), strict=False)
        if not tensor.shape
    }
    return graph.with_tensors(sized) if sized else graph
