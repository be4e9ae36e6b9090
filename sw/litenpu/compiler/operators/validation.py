"""Checks a graph against the records, so that the code behind it may trust what it reads.

Every graph passes here on its way into the passes, whether an importer made it or an image held it.
"""

from numbers import Integral, Real
from typing import Any, get_args

import numpy as np

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.form import Operand, Option, Shape
from litenpu.compiler.operators.record import Record
from litenpu.compiler.rules import Refusal, Rule, expect
from litenpu.errors import InputError
from litenpu.graph import Graph, Operator, Tensor, check_operator_count, check_tensor_size

CONSTANT_PARAMETERS = Rule(
    "weights, biases, axes, shapes and paddings must be constants",
    "freeze them, and convert the model with a fixed input shape",
)
_NUMBERS: dict[object, type] = {int: Integral, float: Real}


def validate_graph(graph: Graph) -> None:
    """Refuse what is no single operator's fault: a limit, a damaged tensor, or one with two sources."""
    check_operator_count(len(graph.operators))
    sources = [*graph.sources, *(tensor for operator in graph.operators for tensor in operator.outputs)]
    for tensor in (*sources, *graph.readers()):
        check_tensor_size(tensor)
        if not _is_whole(tensor):
            raise InputError(f"The shape, values and scales of {tensor.name!r} disagree; convert it again.")
    computed = {tensor for tensor in sources if tensor.data is None or not tensor.size}
    if len(computed) < len(sources) or any(t.data is None and t not in computed for t in graph.results):
        raise InputError("The model is damaged, as a tensor has two sources or none; convert it again.")
    for state in graph.states:
        if len({(each.dtype, each.size) for each in (state.before, state.after, state.initial)}) > 1:
            raise InputError(f"The state {state.before.name!r} changes its type or size; convert it again.")
    if not graph.inputs or not graph.outputs or min(t.size for t in (*graph.inputs, *graph.outputs)) < 1:
        raise InputError("The model's inputs or outputs are empty; convert it with a fixed input shape.")


def validate(operator: Operator) -> Operator:
    """The operator with all its options. Raises `Refusal` unless it has its record's form."""
    shapes, stored = output_shapes(operator), [tensor.shape for tensor in operator.outputs]
    expect(shapes == stored, f"it gives {_listed(shapes)}, and its output has {_listed(stored)}")
    return OPERATORS[operator.kind].complete(operator)


def sound_record(operator: Operator) -> Record | None:
    """The operator's record, if it has one and is valid."""
    try:
        return OPERATORS[validate(operator).kind] if operator.kind in OPERATORS else None
    except Refusal:
        return None


def output_shapes(operator: Operator) -> list[Shape]:
    """What its operands and options say that the outputs' shapes are, whatever they are now."""
    record = OPERATORS[operator.kind]
    operator, form, count = record.complete(operator), record.operands_of(operator), len(operator.outputs)
    expect(count if record.results is None else count == record.results, f"it has {count} outputs")
    expect(len(operator.inputs) <= len(form), f"it has {len(operator.inputs)} operands")
    for position, operand in enumerate(form):
        _check_operand(operator.optional(position), operand, f"operand {position}", record)
    converts = record.converts or operator.options.get("other_width")
    alike = record.maps(operator) if converts else [*record.maps(operator), *operator.outputs]
    types = sorted({tensor.dtype.name for tensor in alike})
    expect(len(types) <= 1 or record.place == "host", f"it mixes {' and '.join(types)}")
    for name in dict.fromkeys((*operator.options, *record.options)):
        expect(name in record.options, f"it has the unknown option {name!r}")
        value = operator.options.get(name)
        expect(_is_allowed(value, record.options[name]), f"its option {name} is {value!r}")

    result = record.shape(operator)
    shapes = [tuple(map(int, shape)) for shape in (result if isinstance(result, list) else [result])]
    expect(len(shapes) == count, f"it has {count} outputs for {len(shapes)} results")
    expect(all(size >= 0 for shape in shapes for size in shape), f"it gives {_listed(shapes)}")
    return shapes


def _check_operand(tensor: Tensor | None, operand: Operand, name: str, record: Record) -> None:
    if tensor is None:
        expect(operand.optional, f"it lacks {name}")
        return
    CONSTANT_PARAMETERS.require(operand.role in ("map", "state") or operand.varies or tensor.data is not None)
    may_be_empty = operand.role == "indices" or record.folds is not None
    is_filled = tensor.size or may_be_empty
    expect(is_filled and len(tensor.shape) in operand.ranks, f"{name} has shape {tensor.shape}")
    kinds = operand.kinds or ("i" if operand.role == "indices" else "iufb")
    expect(tensor.dtype.kind in kinds, f"{name} is {tensor.dtype}")


def _is_allowed(value: Any, option: Option) -> bool:
    has_type = isinstance(value, _NUMBERS.get(option.type, option.type))
    if isinstance(value, bool):  # To Python it is an int, but not to numpy.
        has_type = bool in (option.type, *get_args(option.type))
    return has_type and _fits(value) and option.is_valid(value)


def _fits(value: Any) -> bool:
    """Whether a TFLite file could hold it."""
    if isinstance(value, tuple | list):
        return all(map(_fits, value))
    if isinstance(value, Integral):
        return -(2**31) <= int(value) < 2**31
    return abs(float(value)) < 2**128 if isinstance(value, Real) else isinstance(value, str | None)


def _is_whole(tensor: Tensor) -> bool:
    data, parameters = tensor.data, tensor.quantisation
    holds_data = data is None or (data.shape, data.dtype) == (tensor.shape, tensor.dtype)
    if min(tensor.shape, default=0) < 0 or not holds_data:
        return False
    if parameters is None:
        return True
    count, along = len(parameters.scales), dict(enumerate(tensor.shape)).get(parameters.axis)
    # Float weights keep the scales that a QDQ model gave them, which say no axis.
    return 0 < count == len(parameters.zero_points) and (count in (1, along) or tensor.dtype == np.float32)


def _listed(shapes: list[Shape]) -> str:
    return f"shape {' and '.join(map(str, shapes))}"
