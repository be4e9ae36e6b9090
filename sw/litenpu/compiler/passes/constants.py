"""Computes what does not depend on the input: mostly the shape arithmetic of an open batch dimension."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.form import Shape
from litenpu.compiler.operators.validation import output_shapes, sound_record
from litenpu.compiler.rules import Refusal
from litenpu.errors import InputError
from litenpu.graph import Graph, Operator, Tensor, check_tensor_size


def fold_constants(graph: Graph, given: Mapping[Tensor, Tensor] = {}) -> Graph:
    """Replace the results of such operators by constants, and correct the shapes that follow from them.

    `given` has what is known of some tensors beforehand.
    """
    known, kept = _propagate(graph, given)
    return replace(replace(graph, operators=()).with_tensors(known), operators=tuple(kept))


def settle_shapes(graph: Graph) -> Graph:
    """Correct those shapes, but keep every operator. The graph must be one that `simplify` accepts."""
    known, _ = _propagate(graph, {})
    new = {
        old: replace(old, shape=tensor.shape) for old, tensor in known.items() if old.shape != tensor.shape
    }
    return graph.with_tensors(new)


def _propagate(graph: Graph, given: Mapping[Tensor, Tensor]) -> tuple[dict[Tensor, Tensor], list[Operator]]:
    """What is learnt of each tensor, and the operators that are left to run."""
    known, kept = dict(given), []
    for stored in graph.operators:
        operator = _without_empties(stored.with_tensors(known))
        for tensor, shape in zip(stored.outputs, _true_shapes(operator, stored), strict=True):
            is_open_batch = tensor.shape == (1, *shape[1:])
            if shape != tensor.shape and (is_open_batch or operator.inputs != stored.inputs):
                known[tensor] = replace(tensor, shape=shape)
                check_tensor_size(known[tensor])
        operator = _without_empties(stored.with_tensors(known))
        record = sound_record(operator)
        operator = record.complete(operator) if record else operator
        if record and record.folds and record.folds(operator):
            try:
                [value] = record.apply(operator, [each.data if each else None for each in operator.inputs])
            except ValueError as error:
                raise InputError(
                    f"The constants of the {operator.kind} that makes {stored.output.name!r} do not fit its "
                    f"shape ({error}); export the model again."
                ) from error
            known[stored.output] = replace(operator.output, data=value.astype(operator.output.dtype))
        else:
            kept.append(operator)
    return known, kept


def _without_empties(operator: Operator) -> Operator:
    """A list in a loop is joined from parts, of which the first or the last may have nothing."""
    if operator.kind != "CONCATENATION":
        return operator
    return replace(operator, inputs=tuple(t for t in operator.inputs if not t or t.size) or operator.inputs)


def _true_shapes(operator: Operator, stored: Operator) -> list[Shape]:
    """A converter stores 1 for a size that it cannot tell: a batch, or any axis behind shape arithmetic.

    `stored` is the operator as the file has it. Where nothing better is known, its shapes stand.
    """
    shapes = [tensor.shape for tensor in stored.outputs]
    if operator.kind in OPERATORS:
        with suppress(Refusal):  # The lowering will say so.
            return output_shapes(operator)
    elif stored.optional(0) and shapes == [stored.input(0).shape]:
        return [operator.input(0).shape]
    return shapes
