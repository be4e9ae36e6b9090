"""Operators that only rename the axes of a tensor."""

from litenpu.compiler.lowering.builder import Builder
from litenpu.compiler.lowering.registry import lowers
from litenpu.graph import Operator


@lowers(
    "RESHAPE", "SQUEEZE", "EXPAND_DIMS", types=("int8", "int16", "uint8", "int32", "int64"), place="folded"
)
def reshape(operator: Operator, builder: Builder) -> None:
    builder.alias(operator.input(0), operator.output)
