"""The graph that every importer produces. Operators have TFLite's names, operands and semantics."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.errors import InputError

MAX_OPERATORS = 10_000
MAX_TENSOR_BYTES = 128 << 20
MAX_RANK = 8
BOOKKEEPING = ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")
"""What these did is in `Graph.states`. They stay, with no operands, so that operators keep their numbers."""
_SHOWN_VALUES = 8


@dataclass(frozen=True)
class Quantisation:
    """real = scale * (value - zero_point), with one pair for the tensor or one for each index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value, compared by identity. A constant has `data`."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    quantisation: Quantisation | None = None
    data: NDArray[Any] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def scale(self) -> float:
        return self.quantisation.scale if self.quantisation else 1.0

    @property
    def zero_point(self) -> int:
        return self.quantisation.zero_point if self.quantisation else 0

    @property
    def values(self) -> NDArray[Any]:
        """The data of a tensor that has to be a constant."""
        if self.data is None:
            raise ValueError(f"{self.name!r} is not a constant")
        return self.data

    def __str__(self) -> str:
        """Such as `'x' int8[1, 8] (0.5, -3)`, with scale and zero point. A short constant is its values."""
        if self.data is not None and self.quantisation is None and self.size <= _SHOWN_VALUES:
            return str(self.data.tolist())
        text = f"{self.name!r} {self.dtype}{list(self.shape)}"
        if self.quantisation is None:
            return text
        count = len(self.quantisation.scales)
        return f"{text} ({self.scale:.4g}, {self.zero_point})" if count == 1 else f"{text} ({count} scales)"


@dataclass(frozen=True, eq=False)
class Operator:
    """`kind` is TFLite's name, such as "CONV_2D". An optional operand that is left out is None.

    `options` has the fields of TFLite's options table under their schema names (`stride_w`,
    `fused_activation_function`), with enumerations as strings ("SAME", "RELU6"). `padding` may also be
    explicit: ((top, bottom), (left, right)). Pools ignore padding, unless `pad_value` says what it holds.
    `index` is the operator's position in the imported graph, which the compiler's passes set and keep.
    """

    kind: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    index: int = 0

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def optional(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int) -> Tensor:
        """An operand that has to be there."""
        tensor = self.optional(position)
        if tensor is None:
            raise IndexError(f"{self.kind} has no operand {position}")
        return tensor

    def with_tensors(self, new: Mapping[Tensor, Tensor]) -> "Operator":
        inputs = tuple(tensor and new.get(tensor, tensor) for tensor in self.inputs)
        return replace(self, inputs=inputs, outputs=tuple(new.get(tensor, tensor) for tensor in self.outputs))

    def __str__(self) -> str:
        options = (f"{name}={value!r}" for name, value in self.options.items())
        text = f"{_listed(self.outputs)} = {self.kind}({_listed([*self.inputs, *options])})"
        return text if text.isprintable() else repr(text)[1:-1]


@dataclass(frozen=True, eq=False)
class State:
    """What one step leaves for the next.

    `before` is like an input, and holds `initial` at the first step. `after` is like an output, of the same
    type and size, and its elements are the next step's `before`.
    """

    before: Tensor
    after: Tensor
    initial: NDArray[Any]

    def with_tensors(self, new: Mapping[Tensor, Tensor]) -> "State":
        return State(new.get(self.before, self.before), new.get(self.after, self.after), self.initial)


@dataclass(frozen=True)
class Graph:
    """One step of a model. Operators are in an order in which they can run."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    states: tuple[State, ...] = ()

    @property
    def sources(self) -> tuple[Tensor, ...]:
        """What a step is given: the inputs, then each state's `before`."""
        return (*self.inputs, *(state.before for state in self.states))

    @property
    def results(self) -> tuple[Tensor, ...]:
        """What a step gives: the outputs, then each state's `after`."""
        return (*self.outputs, *(state.after for state in self.states))

    def with_tensors(self, new: Mapping[Tensor, Tensor]) -> "Graph":
        inputs, outputs = (tuple(new.get(t, t) for t in ports) for ports in (self.inputs, self.outputs))
        operators = tuple(operator.with_tensors(new) for operator in self.operators)
        return Graph(inputs, outputs, operators, tuple(state.with_tensors(new) for state in self.states))

    def readers(self) -> Counter[Tensor]:
        """How often each tensor is an operand or one of the `results`."""
        operands = (tensor for operator in self.operators for tensor in operator.inputs if tensor)
        return Counter((*operands, *self.results))

    def __str__(self) -> str:
        """One line for the inputs, one for each operator, one for the outputs and one for each state."""
        lines = (f"{index}: {operator}" for index, operator in enumerate(self.operators))
        kept = (f"state: {state.after} becomes {state.before}" for state in self.states)
        ends = f"inputs: {_listed(self.inputs)}", f"outputs: {_listed(self.outputs)}"
        return "\n".join([ends[0], *lines, ends[1], *kept])


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def check_operator_count(count: int) -> None:
    if count > MAX_OPERATORS:
        raise InputError(f"The model has {count:,} operators, over the limit of {MAX_OPERATORS:,}; split it.")


def check_tensor_size(tensor: Tensor) -> None:
    extent = math.prod(max(size, 1) for size in tensor.shape) * tensor.dtype.itemsize
    if extent > MAX_TENSOR_BYTES or len(tensor.shape) > MAX_RANK:
        raise InputError(
            f"Tensor {tensor.name!r} of shape {tensor.shape} is past the limit of "
            f"{MAX_TENSOR_BYTES >> 20} MiB and {MAX_RANK} dimensions; use a smaller input or layer."
        )
