"""The rules that every operator must pass before its own are asked."""

from litenpu.compiler.building.scales import QUANTISED
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.validation import CONSTANT_PARAMETERS, validate
from litenpu.compiler.rules import WELL_FORMED, Refusal, Rule, expect
from litenpu.graph import Operator

NO_FLOAT = Rule(
    "the core has no floating point",
    "pass --calibrate with sample inputs, so that the float operators can be quantised",
)
FIXED_LOOP = Rule(
    "constants alone must decide how often it runs", "convert the model with a fixed input shape"
)
NOT_FOLDED = Rule(
    "it must compute a shape, which the compiler can work out", "convert the model with a fixed input shape"
)
AT_THE_END = Rule(
    "it must belong to the model's float tail, which the host computes", "cut the model before it"
)
GENERAL_RULES = (NO_FLOAT, QUANTISED, CONSTANT_PARAMETERS, WELL_FORMED)

_RECURRENT = "convert it as UNIDIRECTIONAL_SEQUENCE_LSTM or with its steps unrolled, from a fixed input shape"
_REMEDIES = {
    "LSTM": _RECURRENT,
    "RNN": _RECURRENT,
    "CUSTOM": "cut the model before it, and do that step on the host",
}


def admit(operator: Operator) -> Operator:
    """The operator with all its options. Raises `Refusal` with the first rule that it breaks."""
    record = OPERATORS.get(operator.kind)
    FIXED_LOOP.require(operator.kind != "WHILE")
    if record and record.lower is None:
        validate(operator)
        NOT_FOLDED.require(not record.folds)
        AT_THE_END.require(record.place != "host")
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
            NO_FLOAT.require(tensor.dtype.kind != "f")
            allowed = " or ".join(record.types)
            raise Refusal(
                Rule(f"it runs on {allowed}, not {tensor.dtype}", f"quantise the model to {record.types[0]}")
            )
    QUANTISED.require(all(record.takes(tensor) for tensor in typed if tensor.dtype.itemsize <= 2))
    operator = validate(operator)
    expect(all(tensor.size for tensor in (*maps, *operator.outputs)), "one of its tensors is empty")
    for rule in record.rules:
        rule.require(rule.holds(operator))
    return operator
