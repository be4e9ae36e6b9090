"""Computes a graph's operators in floating point, with numpy."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler import geometry
from litenpu.compiler.lowering.scales import ACTIVATIONS, activation_of
from litenpu.errors import InputError
from litenpu.graph import Graph, Operator, Tensor

Array = NDArray[Any]
Function = Callable[..., Any]
"""Takes the operator and its operands' values, of which those left out are None."""


def evaluate(graph: Graph, inputs: Sequence[Array]) -> dict[Tensor, Array]:
    """The value of every tensor that is not a constant."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    for operator in graph.operators:
        operands = [values.get(tensor, tensor.data) if tensor else None for tensor in operator.inputs]
        values.update(zip(operator.outputs, compute(operator, operands), strict=True))
    return values


def compute(operator: Operator, operands: Sequence[Array | None]) -> list[Array]:
    """The operator's outputs."""
    if operator.kind not in _FUNCTIONS:
        raise InputError(
            f"A float {operator.kind} cannot be calibrated; quantise the model with its converter."
        )
    with np.errstate(all="ignore"):
        result = _FUNCTIONS[operator.kind](operator, *operands)
    if activation_of(operator) != "NONE":
        result = np.clip(result, *ACTIVATIONS[activation_of(operator)])
    results = result if isinstance(result, list) else [result]
    pairs = zip(results, operator.outputs, strict=True)
    return [np.asarray(array, np.float32).reshape(tensor.shape) for array, tensor in pairs]


def _taps(operator: Operator, maps: Array, fill: float) -> Iterator[tuple[int, int, Array]]:
    """For each place in the kernel, the input that every output sees there."""
    padding = geometry.padding(operator, maps.shape[1:3])
    padded = np.pad(maps, ((0, 0), *np.maximum(padding, 0), (0, 0)), constant_values=fill)
    (stride_y, stride_x), (gap_y, gap_x) = geometry.stride(operator), geometry.dilation(operator)
    _, height, width, _ = operator.output.shape
    for y, x in np.ndindex(geometry.kernel(operator)):
        yield y, x, padded[:, y * gap_y :: stride_y, x * gap_x :: stride_x][:, :height, :width]


def _biased(sums: Any, bias: Array | None) -> Any:
    return sums if bias is None else sums + bias


def _convolution(operator: Operator, maps: Array, weights: Array, bias: Array | None = None) -> Any:
    depth = weights.shape[3]
    groups = maps.shape[3] // depth
    sums: Any = sum(
        tap.reshape(-1, groups, depth).transpose(1, 0, 2)
        @ weights[:, y, x].reshape(groups, -1, depth).transpose(0, 2, 1)
        for y, x, tap in _taps(operator, maps, 0)
    )
    return _biased(np.moveaxis(sums, 0, 1).reshape(operator.output.shape), bias)


def _depthwise(operator: Operator, maps: Array, weights: Array, bias: Array | None = None) -> Any:
    repeated = maps.repeat(weights.shape[3] // maps.shape[3], axis=3)
    return _biased(sum(tap * weights[0, y, x] for y, x, tap in _taps(operator, repeated, 0)), bias)


def _transposed(operator: Operator, _: Array, weights: Array, maps: Array, bias: Array | None = None) -> Any:
    batch, height, width, channels = operator.output.shape
    (top, _bottom), (left, _right) = geometry.padding(operator, (height, width))
    (stride_y, stride_x), (rows, columns) = geometry.stride(operator), maps.shape[1:3]
    room = (rows + 1) * stride_y + weights.shape[1], (columns + 1) * stride_x + weights.shape[2]
    sums = np.zeros((batch, *room, channels), np.float32)
    for y, x in np.ndindex(geometry.kernel(operator)):
        sums[:, y::stride_y, x::stride_x][:, :rows, :columns] += maps @ weights[:, y, x].T
    return _biased(sums[:, top : top + height, left : left + width], bias)


def _fully_connected(_: Operator, values: Array, weights: Array, bias: Array | None = None) -> Any:
    return _biased(values.reshape(-1, weights.shape[1]) @ weights.T, bias)


def _max_pool(operator: Operator, maps: Array) -> Any:
    return functools.reduce(np.maximum, (tap for _, _, tap in _taps(operator, maps, -np.inf)))


def _average_pool(operator: Operator, maps: Array) -> Any:
    sums, counts = (sum(tap for _, _, tap in _taps(operator, each, 0)) for each in (maps, np.ones_like(maps)))
    return sums / counts


def _log_softmax(logits: Array) -> Any:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _split(operator: Operator, values: Array, axis: int) -> list[Array]:
    depth = values.size // values.shape[axis]
    return np.split(values, np.cumsum([tensor.size // depth for tensor in operator.outputs[:-1]]), axis)


def _resize(operator: Operator, maps: Array, size: Array) -> Any:
    rows, columns = (geometry.nearest(operator, maps.shape[1 + axis], size[axis]) for axis in (0, 1))
    return maps[:, rows][:, :, columns]


def _shuffle_blocks(operator: Operator, maps: Array) -> Any:
    block, is_deep = operator.options["block_size"], operator.kind == "DEPTH_TO_SPACE"
    batch, height, width, _ = maps.shape if is_deep else operator.output.shape
    return maps.reshape(batch, height, *((width, block) if is_deep else (block, width)), -1).swapaxes(2, 3)


def _mirror_pad(operator: Operator, values: Array, amounts: Array) -> Any:
    return np.pad(values, amounts, "symmetric" if operator.options.get("mode") == "SYMMETRIC" else "reflect")


def _pad(_: Operator, values: Array, sides: Array, fill: Array | None = None) -> Any:
    """Converters pad a max pool with minus infinity, which is no overflow."""
    return np.pad(values, sides, constant_values=0 if fill is None else np.nan_to_num(fill, nan=np.nan))


def _round(operator: Operator, values: Array) -> Any:
    """A QUANTIZE to floats is a QDQ model's. The rounding of one to integers is left to the caller."""
    output = operator.output
    if output.dtype.kind != "f" or output.quantisation is None:
        return values
    scale, zero_point = np.float32(output.scale), output.zero_point
    return np.rint(values / scale).clip(-128 - zero_point, 127 - zero_point) * scale


def _plain(function: Function) -> Function:
    return lambda _, *operands: function(*operands)


def _reduction(function: Function) -> Function:
    return lambda _, values, axes: function(values, tuple({int(axis) % values.ndim for axis in axes.flat}))


def _axis(operator: Operator) -> int:
    return int(operator.options.get("axis", 0))


_FUNCTIONS: dict[str, Function] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "TRANSPOSE_CONV": _transposed,
    "FULLY_CONNECTED": _fully_connected,
    "MAX_POOL_2D": _max_pool,
    "AVERAGE_POOL_2D": _average_pool,
    "MEAN": _reduction(np.mean),
    "SUM": _reduction(np.sum),
    "REDUCE_MAX": _reduction(np.max),
    "REDUCE_MIN": _reduction(np.min),
    "ADD": _plain(np.add),
    "SUB": _plain(np.subtract),
    "MUL": _plain(np.multiply),
    "NEG": _plain(np.negative),
    "MAXIMUM": _plain(np.maximum),
    "MINIMUM": _plain(np.minimum),
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1"), lambda op, x: np.clip(x, *ACTIVATIONS[op.kind])),
    "LEAKY_RELU": lambda op, x: np.where(x < 0, x * op.options.get("alpha", 0.0), x),
    "PRELU": lambda _, x, slopes: np.where(x < 0, x * slopes, x),
    "TANH": _plain(np.tanh),
    "LOGISTIC": lambda _, x: (1 + np.tanh(x / 2)) / 2,
    "HARD_SWISH": lambda _, x: x * np.clip(x + 3, 0, 6) / 6,
    "SOFTMAX": lambda op, x: np.exp(_log_softmax(x * op.options.get("beta", 1.0))),
    "LOG_SOFTMAX": _plain(_log_softmax),
    "ARG_MAX": lambda _, x, axis: x.argmax(axis.item()),
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "DEQUANTIZE"), lambda _, x, *__: x),
    "QUANTIZE": _round,
    **dict.fromkeys(("SLICE", "STRIDED_SLICE"), lambda op, x, *_: x[np.ix_(*geometry.slice_ranges(op))]),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _shuffle_blocks),
    **dict.fromkeys(("PAD", "PADV2"), _pad),
    "MIRROR_PAD": _mirror_pad,
    "TRANSPOSE": _plain(np.transpose),
    "TILE": _plain(np.tile),
    "BROADCAST_TO": lambda op, x, _: np.broadcast_to(x, op.output.shape),
    "GATHER": lambda op, x, indices: x.take(indices, _axis(op)),
    "RESIZE_NEAREST_NEIGHBOR": _resize,
    "CONCATENATION": lambda op, *parts: np.concatenate(parts, _axis(op)),
    "PACK": lambda op, *parts: np.stack(parts, _axis(op)),
    "SPLIT": lambda op, axis, x: _split(op, x, axis.item()),
    "SPLIT_V": lambda op, x, _, axis: _split(op, x, axis.item()),
    "UNPACK": lambda op, x: _split(op, x, _axis(op)),
}
