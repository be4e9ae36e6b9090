"""The LSTM, unrolled into layers. Its gates and its cell are int16, whatever its input is."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from litenpu.compiler.building import arrays, overlay, scales
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.layers import Layer, View, Window
from litenpu.compiler.operators import form, sigmoids
from litenpu.compiler.operators.form import Operand, Option, Shape
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import Record
from litenpu.compiler.operators.sigmoids import OUTPUT_SCALE, SIGMOIDS, Gain
from litenpu.compiler.rules import Refusal, Rule, expect
from litenpu.formats.fixed_point import Integers, integers
from litenpu.graph import Operator, Quantisation, Tensor

KIND = "UNIDIRECTIONAL_SEQUENCE_LSTM"
FROM_INPUT, FROM_HIDDEN, BIASES, HIDDEN, CELL = 1, 5, 12, 18, 19
"""Positions among the operands. The first three each begin one for every gate."""

_GATES = (0, 1, 3, 2)
"""Input, forget and output, which take LOGISTIC, and then the candidate, which takes TANH."""
_GATE_POWER = -12
_SUMS = Tensor("gates", (), np.dtype(np.int16), Quantisation((2.0**_GATE_POWER,), (0,)))
_BLOCK = 6
"""Steps whose maps are short-lived enough to stay on chip."""

_VARIANTS: dict[str, Callable[[Operator], object]] = {
    "a coupled input and forget gate": lambda operator: operator.optional(FROM_INPUT) is None,
    "peepholes": lambda operator: any(operator.inputs[9:12]),
    "a projection": lambda operator: any(operator.inputs[16:18]),
    "layer normalisation": lambda operator: any(operator.inputs[20:]),
    "diagonal recurrent weights": lambda operator: operator.options["diagonal_recurrent_tensors"],
    "an activation other than TANH": lambda operator: scales.activation_of(operator) != "TANH",
}
STANDARD = Rule(
    "it must be a standard LSTM with four gates and TANH, the only kind that TFLite Micro has",
    "use Keras's `LSTM` with its default activations, or convert it unrolled",
)


def gates(operator: Operator, first: int) -> list[Tensor]:
    """One operand of each gate, in the order in which they are computed."""
    return [operator.input(first + gate) for gate in _GATES]


def has_one_scale(weights: Tensor, *types: str) -> bool:
    return weights.dtype.name in types and scales.is_quantised(weights) and weights.zero_point == 0


def _is_quantised(operator: Operator) -> bool:
    source, hidden, cell = (operator.input(position) for position in (0, HIDDEN, CELL))
    weights = *gates(operator, FROM_INPUT), *gates(operator, FROM_HIDDEN)
    biases = {bias.dtype.name for bias in gates(operator, BIASES)}
    return (
        all(has_one_scale(each, "int8") for each in weights)
        and biases == {"int32" if source.dtype == np.int8 else "int64"}
        and scales.is_quantised(hidden)
        and has_one_scale(cell, "int16")
        and 2**-30 < cell.scale <= 2
    )


QUANTISED = Rule(
    "its weights must be int8 with one scale each, its biases int32, or int64 with int16 activations, "
    "and its cell int16 with a scale between 2^-30 and 2",
    "convert the model with the converter's default quantisation",
    _is_quantised,
)


def _shape(operator: Operator) -> list[Shape]:
    for name, has in _VARIANTS.items():
        if has(operator):
            raise Refusal(STANDARD, f"it has {name}")
    expect(all(map(operator.optional, (FROM_HIDDEN, BIASES))), "its input gate lacks an operand")
    source, hidden, cell = (operator.input(position) for position in (0, HIDDEN, CELL))
    batch, units = source.shape[int(operator.options["time_major"])], operator.input(FROM_INPUT).shape[0]
    wanted = {FROM_INPUT: (units, source.shape[2]), FROM_HIDDEN: (units, units), BIASES: (units,)}
    for first, shape in wanted.items():
        for each in gates(operator, first):
            expect(each.shape == shape, f"{each.name!r} has shape {each.shape} in place of {shape}")
    expect(hidden.size == cell.size == batch * units, f"its states are not {units} for each of {batch}")
    types = [tensor.dtype for tensor in (hidden, *operator.outputs)]
    expect(types == [source.dtype] * 3 + [cell.dtype], "its input, its states and its output differ in type")
    return [(*source.shape[:2], units), hidden.shape, cell.shape]


def _compute(operator: Operator, *operands: Array) -> Any:
    axis, clip = 1 - operator.options["time_major"], operator.options["cell_clip"]
    from_input, from_hidden, bias = (
        np.concatenate([operands[first + gate] for gate in _GATES])
        for first in (FROM_INPUT, FROM_HIDDEN, BIASES)
    )
    hidden, cell = (operands[position].reshape(-1, from_hidden.shape[1]) for position in (HIDDEN, CELL))
    outputs = []
    for sums in np.moveaxis(operands[0] @ from_input.T + bias, axis, 0):
        *opened, candidate = np.split(sums + hidden @ from_hidden.T, 4, axis=1)
        enter, keep, show = (1 + np.tanh(np.array(opened) / 2)) / 2
        cell = keep * cell + enter * np.tanh(candidate)
        cell = cell.clip(-clip, clip) if clip > 0 else cell
        outputs.append(hidden := show * np.tanh(cell))
    return [np.stack(outputs, axis), hidden, cell]


class _Dense:
    """The share of one operand in all four gates."""

    def __init__(
        self, builder: Builder, source: Tensor, weights: list[Tensor], bias: Integers, once: bool
    ) -> None:
        """`once` says that it has only one vector to multiply."""
        self._builder, self._zero_point, self._bias = builder, source.zero_point, bias
        self._weights, (units, depth) = np.concatenate([each.values for each in weights]), weights[0].shape
        gains = np.repeat([source.scale * each.scale / _SUMS.scale for each in weights], units)
        offsets = bias - source.zero_point * self._weights.sum(axis=1, dtype=np.int64)
        self._scale = scales.output_scale(_SUMS, gains, offsets, wide=source.dtype == np.int16)
        self._sharing, constants = 1, (tensor for tensor in builder.readers if tensor.data is not None)
        if (
            once
            and source.dtype == np.int8
            and sum(t.nbytes for t in constants) > builder.config.weight_bytes
        ):
            extra = overlay.bias_inputs(bias)
            self._sharing = overlay.best_sharing(units, depth, extra, builder.config)

    def emit(self, source: View, output: View) -> None:
        builder, zero_point, units = self._builder, self._zero_point, len(self._weights) // 4
        if self._sharing == 1:
            kernels = self._weights[:, np.newaxis, np.newaxis]
            builder.emit(Layer.convolution(builder.name, source, output, self._scale, Window(), kernels))
            return
        source = overlay.with_bias_inputs(builder, source, zero_point, overlay.bias_inputs(self._bias))
        results = arrays.Array.dense(output.buffer, 2, (4, 1, self._sharing, units // self._sharing))
        for rows, place in zip(np.arange(4 * units).reshape(4, -1), results.maps(), strict=True):
            scale = self._scale.pick(rows[:1])
            overlay.overlay(builder, source, zero_point, self._weights[rows], self._bias[rows], scale, place)


def _flat(array: arrays.Array) -> View:
    """A dense array as one pixel."""
    size, itemsize = math.prod(array.shape), array.itemsize
    return View(array.buffer, 1, 1, size, itemsize, size * itemsize, size * itemsize, array.offset)


class _Cell:
    """Emits one step after another. `hidden` and `cell` are where the last one left its states."""

    def __init__(self, operator: Operator, builder: Builder) -> None:
        hidden, cell = operator.input(HIDDEN), operator.input(CELL)
        self._builder, self._units = builder, operator.input(FROM_INPUT).shape[0]
        self._batch = hidden.size // self._units
        self.hidden = builder.array(hidden, (1, self._batch, self._units))
        self.cell = _flat(builder.array(cell))
        none, once = np.zeros(4 * self._units, np.int64), operator.output.size == self._units
        self._recurrent = _Dense(builder, hidden, gates(operator, FROM_HIDDEN), none, once)
        self._keeping = scales.output_scale(cell, OUTPUT_SCALE, 0)
        self._entering = scales.output_scale(cell, OUTPUT_SCALE**2 / cell.scale, 0)
        self._showing = scales.output_scale(hidden, OUTPUT_SCALE**2 / hidden.scale, 0)
        bounds, clip = scales.limits(2), operator.options["cell_clip"]
        limit = int(min(clip / cell.scale, bounds[1]))
        self._clipping = scales.unit_scale((-limit, limit) if clip > 0 else bounds)
        self._cell_gain = Gain.of_power(round(sigmoids.logarithm(cell.scale)))

    def step(self, from_input: arrays.Array, hidden: arrays.Array) -> None:
        """The arrays are (1, batch, channels). The new hidden state goes to `hidden`."""
        builder, size, gain = self._builder, self._batch * self._units, Gain.of_power(_GATE_POWER)
        from_hidden = builder.temporary(2, from_input.shape)
        self._recurrent.emit(self.hidden.view(), from_hidden.view())

        # With each gate's values side by side for the whole batch, all that follows is on plain runs.
        totals = builder.temporary(2, (1, 4, self._batch, self._units))
        (place,) = totals.transpose((0, 2, 1, 3)).maps()
        terms = [(each.blocks(self._units).maps()[0], 1) for each in (from_input, from_hidden)]
        builder.combine(terms, scales.unit_scale(scales.limits(2)), place)
        opened = self._curve("LOGISTIC", gain, _flat(totals).slice_channels(0, 3 * size))
        enter, keep, show = (opened.slice_channels(at, at + size) for at in range(0, 3 * size, size))
        candidate = self._curve("TANH", gain, _flat(totals).slice_channels(3 * size, 4 * size))

        kept = builder.combine([(keep, 0), (self.cell, 0)], self._keeping, product=True)
        new = builder.combine([(enter, 0), (candidate, 0)], self._entering, product=True)
        self.cell = builder.combine([(kept, 1), (new, 1)], self._clipping)
        shown = self._curve("TANH", self._cell_gain, self.cell)
        builder.combine([(show, 0), (shown, 0)], self._showing, _flat(hidden), product=True)
        self.hidden = hidden

    def _curve(self, kind: str, gain: Gain, source: View) -> View:
        result = _flat(self._builder.temporary(2, (source.channels,)))
        sigmoids.apply(self._builder, SIGMOIDS[kind], gain, source, result)
        return result


def lstm(operator: Operator, builder: Builder) -> None:
    """The input's share in the gates is worked out for a block of steps at a time."""
    source, (output, last_hidden, last_cell) = operator.input(0), operator.outputs
    by_step = (0, 1, 2) if operator.options["time_major"] else (1, 0, 2)
    inputs, outputs = (builder.array(tensor).transpose(by_step) for tensor in (source, output))
    steps, batch, units = outputs.shape
    bias, cell = integers([each.values for each in gates(operator, BIASES)]).ravel(), _Cell(operator, builder)
    dense = _Dense(builder, source, gates(operator, FROM_INPUT), bias, steps * batch == 1)
    for start in range(0, steps, _BLOCK):
        block = range(start, min(start + _BLOCK, steps))
        shares = builder.temporary(2, (len(block), batch, 4 * units))
        hidden = builder.temporary(outputs.itemsize, (len(block), batch, units))
        dense.emit(*(_map(each.transpose(by_step)) for each in (inputs.take(0, block), shares)))
        for step in range(len(block)):
            one = range(step, step + 1)
            cell.step(shares.take(0, one), hidden.take(0, one))
        builder.copy(hidden, outputs.take(0, block))
    builder.copy(cell.hidden, builder.array(last_hidden, cell.hidden.shape))
    builder.combine([(cell.cell, 1)], scales.unit_scale(scales.limits(2)), _flat(builder.array(last_cell)))


def _map(array: arrays.Array) -> View:
    (height, width, channels), (row_pitch, pixel_pitch, _) = array.shape, array.strides
    return View(array.buffer, height, width, channels, array.itemsize, row_pitch, pixel_pitch, array.offset)


_MATRIX, _VECTOR = Operand("value", [2]), Operand("value", [1])
_VARIANT = Operand("value", optional=True)
RECORDS = {
    KIND: Record(
        operands=(
            Operand("map", [3]),
            *(_VARIANT, _MATRIX, _MATRIX, _MATRIX),
            *(_VARIANT,) * 7,
            *(_VARIANT, _VECTOR, _VECTOR, _VECTOR),
            *(_VARIANT,) * 2,
            *(form.STATE,) * 2,
            *(_VARIANT,) * 4,
        ),
        options={
            "fused_activation_function": Option(str, "TANH"),
            "cell_clip": Option(float, 0.0, lambda clip: clip >= 0),
            "proj_clip": Option(float, 0.0),
            **dict.fromkeys(("time_major", "asymmetric_quantize_inputs"), form.FLAG),
            "diagonal_recurrent_tensors": form.FLAG,
        },
        results=3,
        shape=_shape,
        converts=True,
        compute=_compute,
        rules=(STANDARD, QUANTISED),
        lower=lstm,
        note="Its hidden state and its cell last from one inference to the next.",
    )
}
