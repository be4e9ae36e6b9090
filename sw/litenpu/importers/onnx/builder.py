"""Collects the float graph that an ONNX model's nodes turn into."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.validation import output_shapes
from litenpu.compiler.rules import expect
from litenpu.errors import InputError
from litenpu.graph import MAX_OPERATORS, MAX_RANK, MAX_TENSOR_BYTES, Operator, Quantisation, Tensor
from litenpu.importers.onnx.values import Value, inverse

FLOAT = np.dtype(np.float32)

Operand = Value | NDArray[Any]
"""What a node reads: a value that is computed at run time, or a constant."""


def dtype_of(operand: Operand) -> np.dtype[Any]:
    return operand.tensor.dtype if isinstance(operand, Value) else operand.dtype


def check_shape(name: str, shape: Sequence[int]) -> None:
    if len(shape) > MAX_RANK or math.prod(shape) > MAX_TENSOR_BYTES:
        raise InputError(
            f"{name!r} has shape {tuple(shape)}, past the limit of {MAX_TENSOR_BYTES:,} elements "
            f"in {MAX_RANK} dimensions; use a smaller model or input."
        )
    expect(min(shape, default=1) > 0, f"{name!r} would be empty, with shape {tuple(shape)}")


class Builder:
    """`name` is what the next tensor is called.

    The graph holds only floats where the model holds quantised integers or truth values. A tensor of the
    model's type then stands for the floats, and `reals` leads from one to the other.
    """

    def __init__(self) -> None:
        self.name = ""
        self.operators: list[Operator] = []
        self.reals: dict[Tensor, Tensor] = {}
        self._stored: dict[Value, Tensor] = {}
        self._weights: dict[object, Tensor] = {}

    def add(self, kind: str, inputs: Sequence[Tensor], output: Tensor, **options: Any) -> Tensor:
        """Add an operator. Its record checks it, and gives `output` its shape."""
        operator = Operator(kind, tuple(inputs), (replace(output, shape=(0,)),), options)
        [shape] = output_shapes(operator)
        check_shape(output.name, shape)
        if len(self.operators) >= MAX_OPERATORS:
            raise InputError(f"The model has more than {MAX_OPERATORS:,} operators; use a smaller one.")
        output = replace(output, shape=shape)
        self.operators.append(OPERATORS[kind].complete(replace(operator, outputs=(output,))))
        return output

    def compute(self, kind: str, inputs: Sequence[Tensor], dtype: DTypeLike, **options: Any) -> Tensor:
        return self.add(kind, inputs, Tensor(self.name, (), np.dtype(dtype)), **options)

    def emit(self, kind: str, inputs: Sequence[Tensor], **options: Any) -> Value:
        """Add an operator that computes in floats."""
        for source in inputs:
            is_float = source.data is not None or source.dtype == FLOAT
            expect(is_float, f"it computes with the {source.dtype} values of {source.name!r}")
        return Value.of(self.compute(kind, inputs, FLOAT, **options))

    def map(self, kind: str, value: Value, *constants: Tensor, **options: Any) -> Value:
        """Add an operator that treats all elements alike, and so keeps whatever order they have."""
        result = self.emit(kind, [value.tensor, *constants], **options)
        return replace(value, tensor=result.tensor)

    def disguise(self, value: Value, dtype: DTypeLike, quantisation: Quantisation | None = None) -> Value:
        """The floats of `value` as the model's values of another type."""
        tensor = Tensor(self.name, value.tensor.shape, np.dtype(dtype), quantisation)
        self.reals[tensor] = value.tensor
        return replace(value, tensor=tensor)

    def reveal(self, value: Value) -> Value:
        return replace(value, tensor=self.reals.get(value.tensor, value.tensor))

    def floats(self, data: ArrayLike, role: str, quantisation: Quantisation | None = None) -> Tensor:
        array = np.array(data, FLOAT, order="C")
        expect(np.isfinite(array).all(), f"its {role} must be finite")
        return Tensor(f"{self.name}/{role}", array.shape, FLOAT, quantisation, array)

    def weights(self, data: NDArray[Any], quantisation: Quantisation | None) -> Tensor:
        """Equal weights are one tensor, so that the steps of a recurrent layer share theirs."""
        tensor = self.floats(data, "weights", quantisation)
        key = hashlib.sha256(tensor.values.data).digest(), tensor.shape, quantisation
        return self._weights.setdefault(key, tensor)

    def integers(self, data: ArrayLike) -> Tensor:
        return self.exact(np.array(np.clip(data, -(2**31), 2**31 - 1), np.int32))

    def exact(self, array: NDArray[Any]) -> Tensor:
        return Tensor(f"{self.name}/operand", array.shape, array.dtype, None, array)

    def transpose(self, value: Value, order: tuple[int, ...]) -> Value:
        return value.try_transpose(order) or self.transpose(Value.of(self.store(value)), order)

    def permute(self, operand: Operand, order: Sequence[int]) -> Operand:
        return (
            self.transpose(operand, tuple(order)) if isinstance(operand, Value) else operand.transpose(order)
        )

    def restore(self, value: Value, order: tuple[int, ...]) -> Value:
        """Undo `transpose(..., order)` for an operator's result."""
        return self.transpose(value, inverse(order))

    def arrange(self, operand: Operand, order: tuple[int, ...]) -> Tensor:
        """A tensor that holds `operand` with its axes in `order`."""
        if isinstance(operand, Value):
            return self.store(self.transpose(operand, order))
        return self.floats(operand.transpose(order), "constant")

    def store(self, value: Value) -> Tensor:
        """A tensor that holds `value` in its own shape and order."""
        if value not in self._stored:
            tensor = value.tensor if value.is_in_order else self._reorder(value)
            self._stored[value] = self._reshape(tensor, value.shape)
        return self._stored[value]

    def copy(self, tensor: Tensor) -> Tensor:
        return self._move("RESHAPE", tensor, tensor.shape)

    def _reorder(self, value: Value) -> Tensor:
        stored = sorted(value.runs, key=lambda run: -run[1])
        source = self._reshape(value.tensor, (1, *(count for count, _ in stored)))
        order = [0, *(1 + stored.index(run) for run in value.runs)]
        return self._move("TRANSPOSE", source, order)

    def _reshape(self, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        return tensor if tensor.shape == shape else self._move("RESHAPE", tensor, shape)

    def _move(self, kind: str, source: Tensor, operand: Sequence[int]) -> Tensor:
        output = Tensor(f"{source.name}/{kind.lower()}", (), source.dtype)
        return self.add(kind, [source, self.integers(operand)], output)
