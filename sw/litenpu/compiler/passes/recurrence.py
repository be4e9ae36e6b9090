"""Writes a float LSTM or SVDF as plain operators, whose every result the quantiser can then measure."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from litenpu.compiler.operators import lstm, svdf
from litenpu.compiler.operators.form import Shape, with_axis
from litenpu.compiler.passes.structure import Producers, rewrite
from litenpu.graph import Graph, Operator, Tensor, check_operator_count


def unroll_floats(graph: Graph) -> Graph:
    def rule(operator: Operator, _: Producers) -> list[Operator] | None:
        unroll = {lstm.KIND: _lstm, "SVDF": _svdf}.get(operator.kind)
        if unroll is None or any(tensor and tensor.dtype != np.float32 for tensor in operator.inputs):
            return None
        plain = _Plain(operator)
        for result, output in zip(unroll(operator, plain), operator.outputs, strict=True):
            plain.reshape(result, output.shape)
            plain.operators[-1] = replace(plain.operators[-1], outputs=(output,))
        return plain.operators

    return rewrite(graph, rule)


class _Plain:
    """Collects the operators that stand for one."""

    def __init__(self, operator: Operator) -> None:
        self._name, self._index, self.operators = operator.output.name, operator.index, list[Operator]()

    def many(self, kind: str, operands: list[Any], shapes: list[Shape], **options: Any) -> tuple[Tensor, ...]:
        """Operands that are no tensors become constants."""
        check_operator_count(len(self.operators))
        name = f"{self._name}/{len(self.operators)}"
        inputs = (
            each if isinstance(each, Tensor) else _constant(f"{name} operand", each) for each in operands
        )
        outputs = tuple(Tensor(f"{name}.{n}", shape, np.dtype(np.float32)) for n, shape in enumerate(shapes))
        self.operators.append(Operator(kind, tuple(inputs), outputs, options, self._index))
        return outputs

    def one(self, kind: str, *operands: Any, shape: Shape | None = None, **options: Any) -> Tensor:
        return self.many(kind, list(operands), [shape or operands[0].shape], **options)[0]

    def reshape(self, source: Tensor, shape: Shape) -> Tensor:
        return self.one("RESHAPE", source, shape, shape=shape)

    def dense(self, source: Tensor, weights: Tensor, *bias: Any) -> Tensor:
        shape = (*source.shape[:-1], weights.shape[0])
        return self.one("FULLY_CONNECTED", source, weights, *bias, shape=shape, keep_num_dims=True)

    def split(self, source: Tensor, axis: int, *sizes: int) -> tuple[Tensor, ...]:
        shapes = [with_axis(source.shape, axis, size) for size in sizes]
        return self.many("SPLIT_V", [source, sizes, axis], shapes, num_splits=len(sizes))


def _constant(name: str, values: ArrayLike) -> Tensor:
    data = np.asarray(values)
    data = data.astype(np.float32 if data.dtype.kind == "f" else np.int32)
    return Tensor(name, data.shape, data.dtype, data=data)


def _lstm(operator: Operator, plain: _Plain) -> list[Tensor]:
    axis, clip = 1 - operator.options["time_major"], operator.options["cell_clip"]
    from_input, from_hidden, bias = (
        _constant(operator.input(first).name, np.concatenate([t.values for t in lstm.gates(operator, first)]))
        for first in (lstm.FROM_INPUT, lstm.FROM_HIDDEN, lstm.BIASES)
    )
    steps, batch, units = (operator.output.shape[n] for n in (axis, 1 - axis, 2))
    hidden, cell = (plain.reshape(operator.input(n), (batch, units)) for n in (lstm.HIDDEN, lstm.CELL))
    shares, outputs = plain.dense(operator.input(0), from_input, bias), []
    for share in plain.many("UNPACK", [shares], [(batch, 4 * units)] * steps, num=steps, axis=axis):
        sums = plain.one("ADD", share, plain.dense(hidden, from_hidden))
        opening, candidate = plain.split(sums, 1, 3 * units, units)
        enter, keep, show = plain.split(plain.one("LOGISTIC", opening), 1, units, units, units)
        cell = plain.one(
            "ADD", plain.one("MUL", keep, cell), plain.one("MUL", enter, plain.one("TANH", candidate))
        )
        if clip > 0:
            cell = plain.one("MAXIMUM", plain.one("MINIMUM", cell, clip), -clip)
        outputs.append(hidden := plain.one("MUL", show, plain.one("TANH", cell)))
    return [
        plain.one("PACK", *outputs, shape=operator.output.shape, values_count=steps, axis=axis),
        hidden,
        cell,
    ]


def _svdf(operator: Operator, plain: _Plain) -> list[Tensor]:
    """Weighing over time is a convolution with one group for each unit."""
    time, bias = operator.input(svdf.TIME).values, operator.optional(svdf.BIAS)
    (batch, units), (filters, memory) = operator.output.shape, time.shape
    window = plain.reshape(plain.dense(operator.input(0), operator.input(svdf.FEATURES)), (batch, filters, 1))
    if memory > 1:
        _, kept = plain.split(
            plain.reshape(operator.input(svdf.STATE), (batch, filters, memory)), 2, 1, memory - 1
        )
        window = plain.one("CONCATENATION", kept, window, shape=(batch, filters, memory), axis=2)
    operands = (
        plain.reshape(window, (batch, 1, 1, time.size)),
        time.reshape(units, 1, 1, -1),
        bias or [0.0] * units,
    )
    options = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
    options["fused_activation_function"] = operator.options["fused_activation_function"]
    return [plain.one("CONV_2D", *operands, shape=(batch, 1, 1, units), **options), window]
