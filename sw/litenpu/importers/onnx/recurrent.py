"""LSTM, GRU and RNN, unrolled over their time steps. One product serves the inputs of all steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.rules import expect
from litenpu.importers.onnx.activations import hard_sigmoid
from litenpu.importers.onnx.arithmetic import FUNCTIONS, clamp, combine, product
from litenpu.importers.onnx.builder import Builder, Operand
from litenpu.importers.onnx.movement import cut, join, part_of
from litenpu.importers.onnx.node import SEE_DOCS, Node, Unfit, converts
from litenpu.importers.onnx.products import dense
from litenpu.importers.onnx.values import Value

Activation = Callable[[Value], Value]

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True)
class _Cell:
    """One direction. Each step takes its inputs' share of the gates and the states, and gives new states."""

    builder: Builder
    weights: NDArray[Any]
    """Those of the hidden state."""
    activations: Sequence[Activation]
    limit: float

    @property
    def size(self) -> int:
        return int(self.weights.shape[1])

    def gates(self, value: Value, start: int, stop: int) -> Value:
        return cut(self.builder, value, [slice(None), slice(start * self.size, stop * self.size)])

    def recur(self, hidden: Operand, start: int, stop: int, bias: NDArray[Any] | float = 0) -> Operand:
        weights = self.weights[start * self.size : stop * self.size]
        return (
            dense(self.builder, hidden, weights, bias)
            if isinstance(hidden, Value)
            else hidden @ weights.T + bias
        )

    def activate(self, number: int, value: Value, addend: Operand | float = 0) -> Value:
        total = combine(self.builder, "ADD", value, addend)
        return self.activations[number](clamp(self.builder, total, -self.limit, self.limit))

    def rnn(self, inputs: Value, hidden: Operand) -> list[Value]:
        return [self.activate(0, inputs, self.recur(hidden, 0, 1))]

    def gru(self, late_bias: NDArray[Any] | None, inputs: Value, hidden: Operand) -> list[Value]:
        """With `late_bias` the reset gate applies behind the product, as in PyTorch."""
        builder = self.builder
        opened = self.activate(0, self.gates(inputs, 0, 2), self.recur(hidden, 0, 2))
        update, reset = self.gates(opened, 0, 1), self.gates(opened, 1, 2)
        if late_bias is None:
            recalled = self.recur(product(builder, reset, hidden), 2, 3)
        else:
            recalled = product(builder, reset, self.recur(hidden, 2, 3, late_bias))
        fresh = self.activate(1, self.gates(inputs, 2, 3), recalled)
        change = combine(builder, "MUL", update, combine(builder, "SUB", fresh, hidden))
        return [combine(builder, "SUB", fresh, change)]

    def lstm(self, peepholes: NDArray[Any], inputs: Value, hidden: Operand, cell: Operand) -> list[Value]:
        builder = self.builder
        sums = combine(builder, "ADD", inputs, self.recur(hidden, 0, 4))
        opened = None if peepholes.any() else self.activate(0, self.gates(sums, 0, 3))

        def gate(number: int, seen: Operand) -> Value:
            if opened:
                return self.gates(opened, number, number + 1)
            return self.activate(
                0, self.gates(sums, number, number + 1), product(builder, peepholes[number], seen)
            )

        fresh = combine(builder, "MUL", gate(0, cell), self.activate(1, self.gates(sums, 3, 4)))
        kept = combine(builder, "ADD", fresh, product(builder, gate(2, cell), cell))
        return [combine(builder, "MUL", gate(1, kept), self.activations[2](kept)), kept]


@converts(*_GATES)
def recurrent(node: Node, builder: Builder) -> list[Operand]:
    source, is_batch_first = node.value(), node.flag("layout")
    backwards = _BACKWARDS[node.choice("direction", _BACKWARDS, "forward")]
    weights, recurrence = node.constant(1), node.constant(2)
    expect(source.ndim == weights.ndim == recurrence.ndim == 3, "its input and weights must have three axes")
    source = builder.transpose(source, (1, 0, 2)) if is_batch_first else source
    (steps, batch, depth), count, size = (
        source.shape,
        len(backwards),
        node.get("hidden_size", recurrence.shape[2]),
    )
    rows = _GATES[node.kind] * size
    fit = size > 0 and (weights.shape, recurrence.shape) == ((count, rows, depth), (count, rows, size))
    expect(fit, "its weights do not fit its input, its direction and its hidden_size")
    if any(length != steps for length in node.integers(4)):
        raise Unfit("has sequence_lens other than its input's length", "cut the input to that length")
    biases = _parameter(node, 3, (count, 2 * rows)).reshape(count, 2, rows)
    initials = [
        _initial(node, builder, at, (count, batch, size)) for at in range(5, 6 + (node.kind == "LSTM"))
    ]
    activations = _activations(node, builder, count)

    sequences, finals = [], []
    for number, is_backward in enumerate(backwards):
        cell = _Cell(builder, recurrence[number], activations[number], node.get("clip", np.inf))
        step, bias = _step(node, cell, number, count, biases[number])
        inputs = dense(builder, source, weights[number], bias)
        states: Sequence[Operand] = [
            part_of(builder, each, {0: slice(number, number + 1)}).reshape((batch, size)) for each in initials
        ]
        hidden = {}
        for time in range(steps)[:: -1 if is_backward else 1]:
            own = cut(builder, inputs, [slice(time, time + 1), slice(None), slice(None)])
            states = step(own.reshape((batch, rows)), *states)
            hidden[time] = states[0].reshape((1, batch, size))
        sequences.append(join(builder, [hidden[time] for time in range(steps)], 0))
        finals.append(states)

    # The directions lie side by side in each row, which is how the next layer reads them.
    every = join(builder, sequences, 2).reshape((steps, batch, count, size))
    lasts = [join(builder, each, 1).reshape((batch, count, size)) for each in zip(*finals, strict=True)]
    if is_batch_first:
        return [builder.transpose(every, (1, 0, 2, 3)), *lasts]
    return [builder.transpose(every, (0, 2, 1, 3)), *(builder.transpose(each, (1, 0, 2)) for each in lasts)]


def _step(
    node: Node, cell: _Cell, number: int, count: int, biases: NDArray[Any]
) -> tuple[Callable[..., list[Value]], NDArray[Any]]:
    """One direction's step, and the bias that can join its inputs' product."""
    bias, late = biases.sum(axis=0), slice(2 * cell.size, None)
    if node.kind == "LSTM":
        return partial(cell.lstm, _parameter(node, 7, (count, 3 * cell.size))[number].reshape(3, -1)), bias
    if node.kind == "RNN":
        return cell.rnn, bias
    if not node.flag("linear_before_reset"):
        return partial(cell.gru, None), bias
    bias[late] = biases[0, late]
    return partial(cell.gru, biases[1, late]), bias


def _parameter(node: Node, position: int, shape: tuple[int, ...]) -> NDArray[Any]:
    array = node.constant(position) if node.has(position) else np.zeros(shape, np.float32)
    expect(array.shape == shape, f"operand {position} has shape {array.shape}, not {shape}")
    return array


def _initial(node: Node, builder: Builder, position: int, shape: tuple[int, ...]) -> Operand:
    if not node.has(position):
        return np.zeros(shape, np.float32)
    state = node.operand(position)
    expect(state.ndim == 3, f"operand {position} has shape {state.shape}")
    state = builder.permute(state, (1, 0, 2)) if node.flag("layout") else state
    expect(state.shape == shape, f"operand {position} has shape {node.operand(position).shape}")
    return state


def _activations(node: Node, builder: Builder, count: int) -> list[list[Activation]]:
    """Those of each direction. The lists of parameters hold only what the activations take, in order."""
    usual = _ACTIVATIONS[node.kind]
    names = [each.decode(errors="replace").lower() for each in node.get("activations", [])] or [
        each.lower() for each in usual * count
    ]
    expect(len(names) >= len(usual) * count, f"it has {len(names)} activations")
    alphas, betas = iter(node.get("activation_alpha", [])), iter(node.get("activation_beta", []))
    found: list[Activation] = []
    for name in names:
        if name == "hardsigmoid":
            found.append(partial(hard_sigmoid, builder, slope=next(alphas, 0.2), offset=next(betas, 0.5)))
        elif name in ("sigmoid", "tanh", "relu"):
            found.append(partial(builder.map, FUNCTIONS[name.title()]))
        else:
            raise Unfit(f"has the activation {name!r}", SEE_DOCS)
    return [found[number * len(usual) :][: len(usual)] for number in range(count)]
