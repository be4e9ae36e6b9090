"""The rules that every operator must pass before its own are asked."""

import numpy as np

from litenpu.compiler.building.scales import QUANTISED, is_quantised
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.validation import CONSTANT_PARAMETERS, validate
from litenpu.compiler.rules import WELL_FORMED, Refusal, Rule, expect
from litenpu.graph import Graph, Operator

NO_FLOAT16 = Rule("float16 models are not supported", QUANTISED.remedy)
NO_DYNAMIC_RANGE = Rule(
    "dynamic-range models, with int8 weights and float activations, are not supported", QUANTISED.remedy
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


def admit(operator: Operator, floats: Rule) -> Operator:
    """The operator with all its options. Raises `Refusal` with the first rule that it breaks."""
    record = OPERATORS.get(operator.kind)
    if record is None or record.lower is None:
        advice = (remedy for word, remedy in _REMEDIES.items() if word in operator.kind)
        remedy = next(
            advice, "build that layer from the operators in docs/operators.md, or cut the model before it"
        )
        raise Refusal(Rule("LiteNPU does not have this operator", remedy))

    maps = record.maps(operator)
    typed = maps if record.converts else [*maps, *operator.outputs]
    for tensor in typed:
        if tensor.dtype.name not in record.types:
            floats.require(tensor.dtype.kind != "f")
            NO_UINT8.require(tensor.dtype != np.uint8)
            allowed = " or ".join(record.types)
            raise Refusal(
                Rule(f"it runs on {allowed}, not {tensor.dtype}", f"quantise the model to {record.types[0]}")
            )
    QUANTISED.require(all(is_quantised(tensor) for tensor in typed if tensor.dtype.itemsize <= 2))
    operator = validate(operator)
    expect(all(tensor.size for tensor in (*maps, *operator.outputs)), "one of its tensors is empty")
    for rule in record.rules:
        rule.require(rule.holds(operator))
    return operator
