"""The rules that every operator must pass before its own are asked."""

import math

import numpy as np

from litenpu.compiler.lowering.registry import OPERATORS, Support
from litenpu.compiler.rules import WELL_FORMED, Refusal, Rule
from litenpu.graph import Graph, Operator, Tensor

_FULL_INTEGER = "convert it with full-integer quantisation, from a representative data set"
NO_FLOAT16 = Rule("float16 models are not supported", _FULL_INTEGER)
NO_DYNAMIC_RANGE = Rule(
    "dynamic-range models, with int8 weights and float activations, are not supported", _FULL_INTEGER
)
NO_FLOAT = Rule(
    "the core has no floating point",
    "pass --calibrate with sample inputs for a float model",
)
NO_FLOAT_PART = Rule(
    "a model that is quantised must have no float operators left",
    "convert it again with int8 operators alone, or with no quantisation, and let LiteNPU calibrate it",
)
NO_UINT8 = Rule(
    "old models that are uint8 inside are not supported", "convert it to int8 with a current converter"
)
QUANTISED = Rule(
    "each map must have one positive scale and a zero point in its range, which for int16 is 0",
    _FULL_INTEGER,
)
CONSTANT_PARAMETERS = Rule(
    "weights, biases, axes, shapes and paddings must be constants",
    "freeze them, and convert the model with a fixed input shape",
)
GENERAL_RULES = (
    NO_FLOAT,
    NO_FLOAT_PART,
    NO_FLOAT16,
    NO_DYNAMIC_RANGE,
    NO_UINT8,
    QUANTISED,
    CONSTANT_PARAMETERS,
    WELL_FORMED,
)

_RECURRENT = "replace the recurrent layer with 1-D convolutions, or run it outside the model"
_REMEDIES = {
    "LSTM": _RECURRENT,
    "RNN": _RECURRENT,
    "SVDF": _RECURRENT,
    "WHILE": _RECURRENT,
    "RESIZE_BILINEAR": "resize by nearest neighbour, or use a transposed convolution",
    "BATCH_TO_SPACE_ND": "keep it right behind the convolution that it dilates",
    "SPACE_TO_BATCH_ND": "keep it right before the convolution that it dilates",
    "CUSTOM": "cut the model before it, and do that step on the host",
}


def float_rule(graph: Graph) -> Rule:
    """What to say of float operators. `NO_FLOAT` means that calibration can make them integer."""
    for operator in graph.operators:
        types = {tensor.dtype.name for tensor in operator.inputs if tensor}
        weights = {tensor.dtype.name for tensor in operator.inputs if tensor and tensor.data is not None}
        if "float16" in types:
            return NO_FLOAT16
        if weights & {"int8", "uint8"} and any(tensor.dtype.kind == "f" for tensor in operator.outputs):
            return NO_DYNAMIC_RANGE
    results = (tensor for operator in graph.operators for tensor in operator.outputs)
    is_integer = any(tensor.dtype.name in ("int8", "uint8", "int16") for tensor in (*graph.inputs, *results))
    return NO_FLOAT_PART if is_integer else NO_FLOAT


def admit(operator: Operator, floats: Rule) -> Support:
    """How the operator runs. Raises `Refusal` with the first rule that it breaks."""
    support = OPERATORS.get(operator.kind)
    if support is None:
        advice = (remedy for word, remedy in _REMEDIES.items() if word in operator.kind)
        remedy = next(
            advice, "build that layer from the operators in docs/operators.md, or cut the model before it"
        )
        raise Refusal(Rule("LiteNPU does not have this operator", remedy))

    maps = support.map_operands(operator)
    parameters = [tensor for tensor in operator.inputs if tensor and tensor not in maps]
    WELL_FORMED.require(
        maps and operator.outputs and all(tensor.size for tensor in (*maps, *operator.outputs))
    )
    typed = maps if support.converts else [*maps, *operator.outputs]
    for tensor in typed:
        if tensor.dtype.name not in support.types:
            floats.require(tensor.dtype.kind != "f")
            NO_UINT8.require(tensor.dtype != np.uint8)
            allowed = " or ".join(support.types)
            raise Refusal(
                Rule(f"it runs on {allowed}, not {tensor.dtype}", f"quantise the model to {support.types[0]}")
            )
    WELL_FORMED.require(len({tensor.dtype for tensor in typed}) == 1)
    QUANTISED.require(all(is_quantised(tensor) for tensor in typed if tensor.dtype.itemsize <= 2))
    CONSTANT_PARAMETERS.require(all(tensor.data is not None for tensor in parameters))
    for rule in support.rules:
        rule.require(rule.holds(operator))
    return support


def is_quantised(tensor: Tensor) -> bool:
    if tensor.quantisation is None or len(tensor.quantisation.scales) != 1:
        return False
    low, high = (
        (0, 0) if tensor.dtype == np.int16 else (np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max)
    )
    return 0 < tensor.scale < math.inf and low <= tensor.zero_point <= high
