"""Turns what a model keeps in place between steps into `State`s, so that each tensor has one value.

TFLite has two means. A resource variable is read and assigned through handles. A variable tensor is an
operand that its operator changes.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.operators.circular_buffer import CIRCULAR_BUFFER
from litenpu.compiler.operators.validation import sound_record
from litenpu.compiler.reals import to_reals
from litenpu.errors import InputError
from litenpu.graph import Graph, Operator, State, Tensor

_CHANGE_THEIR_VARIABLES = ("LSTM", "RNN", "SVDF")


class Variables:
    """Follows a step through its operators. A variable's key is its tensor, or its container and name."""

    def __init__(self) -> None:
        self._before: dict[Hashable, Tensor] = {}
        self._now: dict[Hashable, Tensor] = {}
        self._initial: dict[Hashable, NDArray[Any]] = {}
        self._first_assigned: dict[Hashable, Tensor] = {}
        self._same: dict[Tensor, Tensor] = {}

    def declare(self, stored: Tensor) -> Tensor:
        """A variable tensor. TFLite Micro starts an int8 one at its zero point, and any other at 0."""
        tensor = replace(stored, data=None)
        initial = _filled(tensor, tensor.zero_point if tensor.dtype == np.int8 else 0)
        if stored.data is not None and stored.data.any() and (stored.data != initial).any():
            raise InputError(
                f"The file holds values for the variable {tensor.name!r}, which TFLite Micro would ignore; "
                "convert the model again."
            )
        self._before[tensor], self._now[tensor], self._initial[tensor] = tensor, tensor, initial
        return tensor

    def value(self, tensor: Tensor) -> Tensor:
        """What stands for a tensor of the file at this point of the step."""
        return self._now.get(tensor) or self._same.get(tensor, tensor)

    def follow(self, operator: Operator) -> Operator:
        """The operator on the variables' present values, with one more output for each that it changes."""
        inputs = tuple(tensor and self.value(tensor) for tensor in operator.inputs)
        if operator.kind == CIRCULAR_BUFFER:
            inputs += tuple(self._now[tensor] for tensor in operator.outputs if tensor in self._now)
        changes = operator.kind.endswith(_CHANGE_THEIR_VARIABLES)
        changed = [tensor for tensor in operator.inputs if changes and tensor and tensor in self._now]
        outputs = []
        for tensor in (*operator.outputs, *changed):
            if tensor in self._now:
                self._now[tensor] = replace(tensor, name=f"{self._now[tensor].name} (next)")
            outputs.append(self._now.get(tensor, tensor))
        return replace(operator, inputs=inputs, outputs=tuple(outputs))

    def precompute(self, operator: Operator) -> None:
        """Before the first step, converters may widen a constant that they have stored in fewer bits."""
        source = operator.optional(0)
        if operator.kind != "DEQUANTIZE" or not sound_record(operator) or not source or source.data is None:
            raise InputError(
                f"The model's variables start from what {operator.kind} computes; "
                "convert the model again with constant initial values."
            )
        self._same[operator.output] = replace(operator.output, data=to_reals(source, source.data))

    def initialise(self, key: Hashable, value: Tensor, owner: str) -> None:
        value = self.value(value)
        if key in self._now or value.data is None:
            raise InputError(
                f"{owner} starts a variable late, or from what is no constant; "
                "convert the model again with constant initial values."
            )
        self._initial[key] = value.data

    def assign(self, key: Hashable, value: Tensor, owner: str) -> Operator:
        _check_alike(self._now.get(key, value), value, owner)
        self._now[key] = self.value(value)
        self._first_assigned.setdefault(key, value)
        return Operator("ASSIGN_VARIABLE", (), ())

    def read(self, key: Hashable, result: Tensor, owner: str) -> Operator:
        """A read copies bytes, so it may give them another shape or scale."""
        if key not in self._now:
            self._before[key] = self._now[key] = result
        held = self._now[key]
        _check_alike(held, result, owner)
        if (held.shape, held.quantisation) != (result.shape, result.quantisation):
            shape = np.array(result.shape, np.int32)
            sizes = Tensor(f"{result.name} (shape)", shape.shape, shape.dtype, data=shape)
            return Operator("RESHAPE", (held, sizes), (result,))
        self._same[result] = held
        return Operator("READ_VARIABLE", (), ())

    def close(self, graph: Graph) -> Graph:
        """`graph`, which has been followed to its end, with its states. What never changes is a constant."""
        states, constants = [], {}
        for key, before in self._before.items():
            initial = self._start(key, before)
            if self._now[key] is before:
                constants[before] = replace(before, data=initial)
            else:
                states.append(State(before, self._now[key], initial))
        outputs = tuple(map(self.value, graph.outputs))
        return replace(graph, outputs=outputs, states=tuple(states)).with_tensors(constants)

    def _start(self, key: Hashable, before: Tensor) -> NDArray[Any]:
        """With no initial value, TFLite Micro sets each byte to the zero point of what is first assigned."""
        if key in self._initial:
            initial = self._initial[key]
            _check_alike(Tensor("its start", initial.shape, initial.dtype), before, "A variable")
            return initial.reshape(before.shape)
        if key not in self._first_assigned:
            raise InputError(
                f"The variable behind {before.name!r} is never given a value; convert the model again."
            )
        return _filled(before, self._first_assigned[key].zero_point)


def _filled(tensor: Tensor, byte: int) -> NDArray[Any]:
    return np.full(tensor.nbytes, byte & 0xFF, np.uint8).view(tensor.dtype).reshape(tensor.shape)


def _check_alike(held: Tensor, other: Tensor, owner: str) -> None:
    if (held.dtype, held.size) != (other.dtype, other.size):
        raise InputError(
            f"{owner} has {held.dtype}{list(held.shape)} and {other.dtype}{list(other.shape)} in one place; "
            "convert the model with a fixed type and shape for each variable."
        )
