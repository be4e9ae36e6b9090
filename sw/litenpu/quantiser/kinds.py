"""How each kind of operator relates its output's quantisation to its inputs', as TFLite has it."""

from litenpu.graph import Operator, Quantisation

WEIGHTED = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
"""The axis of the weights, operand 1, that is the output channel."""

JOINING = frozenset({"CONCATENATION", "PACK"})
"""The inputs take the output's quantisation."""

KEEPING = frozenset(
    {
        *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
        *("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "UNPACK", "GATHER"),
        *("PAD", "PADV2", "MIRROR_PAD", "TILE", "BROADCAST_TO", "RESIZE_NEAREST_NEIGHBOR"),
        *("MAX_POOL_2D", "AVERAGE_POOL_2D", "REDUCE_MAX", "REDUCE_MIN", "MAXIMUM", "MINIMUM"),
    }
)
"""The outputs take the input's quantisation."""

FIXED = {
    ("SOFTMAX", 8): Quantisation((1 / 256,), (-128,)),
    ("SOFTMAX", 16): Quantisation((1 / 32768,), (0,)),
    ("LOGISTIC", 8): Quantisation((1 / 256,), (-128,)),
    ("TANH", 8): Quantisation((1 / 128,), (0,)),
}
"""The output's quantisation is prescribed, for this many bits."""


def bias_position(operator: Operator) -> int:
    return 3 if operator.kind == "TRANSPOSE_CONV" else 2
