"""Adds an LSTM or an SVDF to a `GraphBuilder`, with scales that keep the states lively."""

import math
from dataclasses import replace

import numpy as np

from litenpu.graph import State


def with_states(g, *outputs):
    """The graph, with a state for each variable operand."""
    ends = {"UNIDIRECTIONAL_SEQUENCE_LSTM": slice(18, 20), "SVDF": slice(4, 5)}
    states = (
        State(before, after, np.full(before.shape, before.zero_point, before.dtype))
        for operator in g.operators
        if operator.kind in ends
        for before, after in zip(operator.inputs[ends[operator.kind]], operator.outputs[1:], strict=True)
    )
    return replace(g.graph(*outputs), states=tuple(states))


def _spread(tensor):
    """How far its real values typically lie from 0."""
    return 1.0 if tensor.dtype.kind == "f" else tensor.scale * 256**tensor.dtype.itemsize / 4


def _weights(g, source, shape, result, dtype="int8"):
    """Weights whose sums over the last axis are about as large as `result`."""
    size = result / _spread(source) / math.sqrt(shape[-1]) * g.rng.uniform(0.7, 1.4)
    if g.dtype.kind == "f":
        return replace(g.tensor(shape), data=g.rng.normal(0, size, shape).astype(g.dtype))
    return g.constant(*shape, scale=4 * size / 256 ** np.dtype(dtype).itemsize, zero_point=0, dtype=dtype)


def _bias(g, source, weights, count, dtype):
    values, scale = g.rng.normal(0, 0.5, count), source.scale * weights.scale
    if g.dtype.kind == "f":
        return replace(g.tensor((count,)), data=values.astype(g.dtype))
    quantisation = replace(weights.quantisation, scales=(float(np.float32(scale)),))
    return replace(g.constant(count, values=values / scale, dtype=dtype), quantisation=quantisation)


def lstm(g, source, units, time_major=False, cell_clip=10.0, cell_scale=2**-12, sums=1.5):
    """`sums` is the size of each operand's share in a gate, which saturates at 8."""
    shape, is_float = (source.shape[time_major], units), g.dtype.kind == "f"
    zero_point = g.between(-9, 9) if source.dtype == np.int8 else 0
    hidden = g.tensor(shape, g.rng.uniform(1.5, 2.2) / 256**source.dtype.itemsize, zero_point, source.dtype)
    cell = g.tensor(shape, cell_scale, 0, g.dtype if is_float else "int16")
    from_input, from_hidden = (
        [_weights(g, each, (units, each.shape[-1]), sums) for _ in range(4)] for each in (source, hidden)
    )
    biases = [_bias(g, source, w, units, "int32" if source.dtype == np.int8 else "int64") for w in from_input]
    operands = source, *from_input, *from_hidden, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4
    outputs = g.like(hidden, (*source.shape[:2], units)), g.like(hidden), g.like(cell)
    options = {"fused_activation_function": "TANH", "cell_clip": cell_clip, "time_major": time_major}
    return g.operator("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, outputs, **options)[0]


def svdf(g, source, units, rank=1, memory=4, state_type="int8", activation="NONE", fill=0.25):
    """`fill` is the share of its range that the state typically takes."""
    (batch, depth), filters = source.shape, units * rank
    state = g.tensor((batch, filters * memory), dtype=g.dtype if g.dtype.kind == "f" else state_type)
    output = g.tensor((batch, units), dtype=source.dtype)
    features = _weights(g, source, (filters, depth), _spread(state) * 4 * fill)
    time = _weights(g, state, (filters, memory), _spread(output) / (4 * fill) / math.sqrt(rank), state_type)
    operands = source, features, time, _bias(g, state, time, units, "int32"), state
    return g.operator(
        "SVDF", operands, (output, g.like(state)), rank=rank, fused_activation_function=activation
    )[0]
