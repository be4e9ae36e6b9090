"""How each kind of operator relates its output's values and quantisation to its inputs'."""

from litenpu.compiler.lowering.registry import OPERATORS
from litenpu.graph import Operator, Quantisation, Tensor

WEIGHTED = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
"""The axis of the weights, operand 1, that is the output channel."""

CLAMPS = frozenset({"RELU", "RELU6", "RELU_N1_TO_1"})

REARRANGING = frozenset(
    {
        *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
        *("PAD", "MIRROR_PAD", "TILE", "BROADCAST_TO"),
    }
)
"""The output has all of the input's values, and no others but 0."""

KEEPING = REARRANGING | {
    *("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "UNPACK", "GATHER", "RESIZE_NEAREST_NEIGHBOR"),
    *("MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN"),
}
"""The outputs have some of one input's values, and can take its quantisation."""

JOINING = frozenset({"CONCATENATION", "PACK", "PADV2", "MAXIMUM", "MINIMUM"})
"""The output has values of several operands, which all take its quantisation."""

SELECTING = KEEPING | JOINING | CLAMPS
"""Rounding and saturating before these operators is the same as after them."""

FIXED = {
    ("SOFTMAX", 8): Quantisation((1 / 256,), (-128,)),
    ("SOFTMAX", 16): Quantisation((1 / 32768,), (0,)),
    ("LOGISTIC", 8): Quantisation((1 / 256,), (-128,)),
    ("TANH", 8): Quantisation((1 / 128,), (0,)),
}
"""The output's quantisation that TFLite prescribes, for this many bits."""


def bias_position(operator: Operator) -> int:
    return 3 if operator.kind == "TRANSPOSE_CONV" else 2


def has_int16(operator: Operator) -> bool:
    return operator.kind not in OPERATORS or "int16" in OPERATORS[operator.kind].types


def variables(operator: Operator) -> list[Tensor]:
    """The float operands that are not constants, each once."""
    operands = dict.fromkeys(operator.inputs)
    return [tensor for tensor in operands if tensor and tensor.data is None and tensor.dtype.kind == "f"]
