"""Operators with weights: convolutions of every sort, and fully connected layers."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from litenpu.compiler.building.arrays import MAX_PIECES, crop
from litenpu.compiler.building.batches import emit_batch, first_image
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.scales import (
    FUSED_ACTIVATION,
    activation_of,
    fixed_gain,
    is_scale,
    output_scale,
    saturate,
)
from litenpu.compiler.layers import Layer, Scale, Window
from litenpu.compiler.layers.layer import Weights
from litenpu.compiler.operators import form, windows
from litenpu.compiler.operators.form import Operand, Option, Shape
from litenpu.compiler.operators.ranges import Array, Range, before_affine
from litenpu.compiler.operators.record import Record
from litenpu.compiler.operators.windows import (
    MAX_TAPS,
    WINDOW_RULES,
    taps,
    window_of,
    window_shape,
)
from litenpu.compiler.rules import Rule, expect
from litenpu.formats.commands import Rounding
from litenpu.graph import Operator, Tensor


def _has_plain_weights(operator: Operator) -> bool:
    weights = operator.input(1)
    parameters = weights.quantisation
    return (
        weights.dtype in (np.int8, np.uint8)
        and parameters is not None
        and np.array_equal(saturate(parameters.zero_points, weights), parameters.zero_points)
        and all(scale == 0 or is_scale(scale) for scale in parameters.scales)
        and (len(parameters.scales) == 1 or parameters.axis == RECORDS[operator.kind].channel_axis)
        and operator.options.get("weights_format", "DEFAULT") == "DEFAULT"
    )


PLAIN_WEIGHTS = Rule(
    "its weights must have 4 or 8 bits, and one scale and zero point in all or for each output channel",
    "convert the model with the converter's default quantisation",
    _has_plain_weights,
)
BIAS_TYPE = Rule(
    "its bias must be int32, or int64 with int16 activations",
    "convert the model with the converter's default quantisation",
)


def _has_matching_bias(operator: Operator) -> bool:
    """The one case in which TFLite looks at a bias's scale, and with its tolerance."""
    weights, bias = operator.input(1).quantisation, operator.optional(2)
    if weights is None or len(weights.scales) > 1 or bias is None or bias.quantisation is None:
        return True
    return abs(operator.input(0).scale * weights.scale - bias.scale) <= 0.02 * operator.output.scale


BIAS_SCALE = Rule(
    "its bias's scale must be its input's times its weights'",
    "convert the model with the converter's default quantisation",
    _has_matching_bias,
)
SMALL_UPSAMPLING = Rule(
    f"its kernel must have at most {MAX_TAPS:,} taps, and its strides' product be at most {MAX_PIECES:,}",
    "enlarge the map in two steps",
    lambda operator: (
        math.prod(windows.kernel(operator)) <= MAX_TAPS and math.prod(windows.stride(operator)) <= MAX_PIECES
    ),
)
_NARROW_BIAS = "With int16, TFLite Micro misreads an int32 bias; here it rounds as in `CONV_2D`."
_RULES = (PLAIN_WEIGHTS, BIAS_TYPE, FUSED_ACTIVATION)


def _bias(operator: Operator) -> Tensor | None:
    return operator.optional(RECORDS[operator.kind].position("bias"))


def _weights(operator: Operator) -> Weights:
    """The weights less their zero points."""
    weights, axis = operator.input(1), RECORDS[operator.kind].channel_axis
    assert weights.quantisation is not None
    zero_points = np.array(weights.quantisation.zero_points, np.int16)
    if weights.dtype == np.int8 and not zero_points.any():
        return weights.values
    return np.asarray(weights.values - zero_points.reshape(-1, *(1 for _ in weights.shape[axis + 1 :])))


def _channels(operator: Operator) -> int:
    """The number of output channels, on which the weights and the bias agree."""
    weights, bias, record = operator.input(1), _bias(operator), RECORDS[operator.kind]
    channels = weights.shape[record.channel_axis]
    expect(bias is None or bias.size == channels, f"its bias is not one for each of {channels} channels")
    if operator.output.dtype.kind == "f":
        expect(
            {weights.dtype, (bias or weights).dtype} == {operator.output.dtype}, "its constants are not float"
        )
    return channels


def _fit(operator: Operator, condition: bool, source: Tensor) -> None:
    expect(condition, f"weights of shape {operator.input(1).shape} do not fit shape {source.shape}")


def _biased(sums: Any, bias: Array | None) -> Any:
    return sums if bias is None else sums + bias.ravel()


def channel_rows(weights: Tensor, axis: int) -> Array:
    """The weights of each output channel."""
    return np.moveaxis(weights.values, axis, 0).reshape(weights.shape[axis], -1).astype(np.float64)


def _finest(operator: Operator, steps: int) -> float:
    """The largest sum must stay within 30 bits when it is scaled."""
    bias, rows = _bias(operator), channel_rows(operator.input(1), RECORDS[operator.kind].channel_axis)
    assert bias is not None and bias.quantisation is not None, "the quantiser always makes a bias"
    sums = steps * np.abs(rows).sum(axis=1) + np.abs(bias.values) + steps
    return float((sums * bias.quantisation.scales).max() / 2**29)


def _scale(operator: Operator, source: Tensor, weights: Weights) -> Scale:
    """The scale behind `weights`, whose first axis is the output channel."""
    parameters, output, bias = operator.input(1).quantisation, operator.output, _bias(operator)
    assert parameters is not None
    offsets = -source.zero_point * weights.reshape(len(weights), -1).sum(axis=1, dtype=np.int64)
    if bias is not None:
        BIAS_TYPE.require(bias.dtype == np.int32 or (source.dtype == np.int16 and bias.dtype == np.int64))
        offsets += bias.values.reshape(len(weights))
    gains = source.scale * np.array(parameters.scales) / output.scale
    offsets *= fixed_gain(gains)[0] > 0  # Converters give a dead channel a huge bias, and a gain of nothing.
    scale = output_scale(output, gains, offsets, activation_of(operator), wide=_is_wide(operator, bias))
    rounds_once = operator.kind == "FULLY_CONNECTED" and operator.input(1).dtype == np.uint8  # As in LiteRT.
    return replace(scale, rounding=Rounding.ONCE) if rounds_once and output.dtype == np.int8 else scale


def _is_wide(operator: Operator, bias: Tensor | None) -> bool:
    """Whether TFLite Micro sums in 64 bits. With no bias an option says so, but not to TRANSPOSE_CONV."""
    if bias is not None:
        return bool(bias.dtype == np.int64)
    is_narrow = operator.options.get("quantized_bias_type") == "INT32" and operator.kind != "TRANSPOSE_CONV"
    return operator.output.dtype == np.int16 and not is_narrow


def _convolution_shape(operator: Operator) -> Shape:
    source, channels = operator.input(0), _channels(operator)
    groups, rest = divmod(source.shape[3], operator.input(1).shape[3])
    _fit(operator, rest == 0 and channels % groups == 0, source)
    return window_shape(operator, channels)


def _convolve(operator: Operator, maps: Array, weights: Array, bias: Array | None = None) -> Any:
    depth = weights.shape[3]
    groups = maps.shape[3] // depth
    sums: Any = sum(
        tap.reshape(-1, groups, depth).transpose(1, 0, 2)
        @ weights[:, y, x].reshape(groups, -1, depth).transpose(0, 2, 1)
        for y, x, tap in taps(operator, maps, 0)
    )
    return _biased(np.moveaxis(sums, 0, 1).reshape(operator.output.shape), bias)


def _depthwise_shape(operator: Operator) -> Shape:
    source, channels = operator.input(0), _channels(operator)
    _fit(operator, operator.input(1).shape[0] == 1 and channels % source.shape[3] == 0, source)
    return window_shape(operator, channels)


def _convolve_depthwise(operator: Operator, maps: Array, weights: Array, bias: Array | None = None) -> Any:
    if (copies := weights.shape[3] // maps.shape[3]) > 1:
        maps = maps.repeat(copies, axis=3)
    return _biased(np.einsum("nhwyxc,yxc->nhwc", windows.patches(operator, maps, 0), weights[0]), bias)


def _depthwise_needs(operator: Operator, result: Range, values: Range) -> Range:
    """With a kernel of 1x1 it is a scale and an offset for each channel, as batch normalisation becomes."""
    if windows.kernel(operator) != (1, 1):
        return values
    offsets = bias.values.ravel() if (bias := _bias(operator)) else np.zeros(1)
    return values & before_affine(result, operator.input(1).values.ravel(), offsets)


def depthwise_convolution(operator: Operator, builder: Builder) -> None:
    _slide(operator, builder, np.ascontiguousarray(_weights(operator).transpose(3, 1, 2, 0)))


def _slide(operator: Operator, builder: Builder, weights: Weights) -> None:
    source = operator.input(0)
    window = window_of(operator, source.zero_point)
    groups = source.shape[3] // weights.shape[3]
    scale = _scale(operator, source, weights)
    arrays = builder.array(source), builder.array(operator.output)
    image, result = map(first_image, arrays)
    emit_batch(
        builder, Layer.convolution(builder.name, image, result, scale, window, weights, groups), *arrays
    )


def _dense_shape(operator: Operator) -> Shape:
    source, outputs, features = operator.input(0), _channels(operator), operator.input(1).shape[1]
    _fit(operator, source.size % features == 0, source)
    keeps = operator.options["keep_num_dims"] and source.shape[-1:] == (features,)
    shape = (*source.shape[:-1], outputs) if keeps else (source.size // features, outputs)
    return form.or_stored(operator, shape) if operator.output.shape[-1:] == (outputs,) else shape


def _multiply(_: Operator, values: Array, weights: Array, bias: Array | None = None) -> Any:
    return _biased(values.reshape(-1, weights.shape[1]) @ weights.T, bias)


def fully_connected(operator: Operator, builder: Builder) -> None:
    source = operator.input(0)
    outputs, features = operator.input(1).shape
    weights = _weights(operator).reshape(outputs, 1, 1, features)
    scale = _scale(operator, source, weights)
    vectors = builder.array(source, (source.size // features, features)).view()
    results = builder.array(operator.output, (vectors.width, outputs)).view()
    builder.emit(Layer.convolution(builder.name, vectors, results, scale, Window(), weights))


def _transposed_shape(operator: Operator) -> Shape:
    source, shape = operator.input(2), form.numbers(operator, 0)
    _fit(operator, operator.input(1).shape[3] == source.shape[3], source)
    expect(shape[3:] == [_channels(operator)], f"it cannot give shape {shape}")
    stride, padding = windows.stride(operator), windows.padding(operator, shape[1:3])
    for axis, span in enumerate(windows.span(operator)):
        reach = (source.shape[1 + axis] - 1) * stride[axis] + span - sum(padding[axis])
        fits = min(padding[axis]) >= 0 and 0 <= shape[1 + axis] - reach < stride[axis]
        expect(fits, f"its window does not lead from shape {source.shape} to {shape}")
    return source.shape[0], *shape[1:]


def _scatter(operator: Operator, _: Array, weights: Array, maps: Array, bias: Array | None = None) -> Any:
    batch, height, width, channels = operator.output.shape
    (top, _bottom), (left, _right) = windows.padding(operator, (height, width))
    (stride_y, stride_x), (rows, columns) = windows.stride(operator), maps.shape[1:3]
    room = (rows + 1) * stride_y + weights.shape[1], (columns + 1) * stride_x + weights.shape[2]
    sums = np.zeros((batch, *room, channels), np.float32)
    for y, x in np.ndindex(windows.kernel(operator)):
        sums[:, y::stride_y, x::stride_x][:, :rows, :columns] += maps @ weights[:, y, x].T
    return _biased(sums[:, top : top + height, left : left + width], bias)


def transposed_convolution(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(2), operator.output
    stride, padding = windows.stride(operator), windows.padding(operator, output.shape[1:3])
    arrays = builder.array(source), builder.array(output)
    image, result = map(first_image, arrays)
    kernels = _weights(operator)
    for phase in np.ndindex(min(stride[0], output.shape[1]), min(stride[1], output.shape[2])):
        weights, top = _phase_taps(kernels, 1, phase[0] + padding[0][0], stride[0])
        weights, left = _phase_taps(weights, 2, phase[1] + padding[1][0], stride[1])
        window = replace(Window(weights.shape[1:3]), padding=(top, left), pad_value=source.zero_point)
        scale = _scale(operator, source, weights)
        part = crop(
            result, range(phase[0], result.height, stride[0]), range(phase[1], result.width, stride[1])
        )
        emit_batch(builder, Layer.convolution(builder.name, image, part, scale, window, weights), *arrays)


def _phase_taps(weights: Weights, axis: int, start: int, stride: int) -> tuple[Weights, int]:
    """The kernel and leading padding along one axis, for the outputs at `start`, `start + stride`, ...

    Output `start + m * stride` takes input `m + offset` times tap `start - offset * stride`.
    """
    size = weights.shape[axis]
    first = min(0, -((size - 1 - start) // stride))
    used = [start - offset * stride for offset in range(first, start // stride + 1)]
    blank = np.zeros_like(weights.take([0], axis))
    return np.concatenate([weights, blank], axis).take(np.minimum(used, size), axis), -first


_KERNELS = Operand("weights", [4])
_BIAS_TYPE = {"quantized_bias_type": Option(str | None)}
_DILATION = replace(form.POSITIVE, default=1)
_DILATED = {**windows.SLIDING, "dilation_h_factor": _DILATION, "dilation_w_factor": _DILATION}
RECORDS: dict[str, Record] = {
    "CONV_2D": Record(
        operands=(form.IMAGE, _KERNELS, form.BIAS),
        options={**_DILATED, **form.OTHER_WIDTH, **_BIAS_TYPE},
        shape=_convolution_shape,
        compute=_convolve,
        finest=_finest,
        rules=(*WINDOW_RULES, *_RULES),
        lower=lambda operator, builder: _slide(operator, builder, _weights(operator)),
        note="With groups and dilation.",
    ),
    "DEPTHWISE_CONV_2D": Record(
        operands=(form.IMAGE, _KERNELS, form.BIAS),
        options={**_DILATED, **form.OTHER_WIDTH, "depth_multiplier": Option(int, 0)},
        shape=_depthwise_shape,
        compute=_convolve_depthwise,
        channel_axis=3,
        needs=_depthwise_needs,
        finest=_finest,
        rules=(*WINDOW_RULES, *_RULES),
        lower=depthwise_convolution,
        note="Any depth multiplier.",
        departure=f"{_NARROW_BIAS} It also crashes without a bias, and obeys a wrong `depth_multiplier`.",
    ),
    "FULLY_CONNECTED": Record(
        operands=(form.MAP, Operand("weights", [2]), form.BIAS),
        options={
            **form.FUSED,
            **form.OTHER_WIDTH,
            **_BIAS_TYPE,
            "weights_format": Option(str, "DEFAULT"),
            "keep_num_dims": form.FLAG,
            "asymmetric_quantize_inputs": form.FLAG,
        },
        shape=_dense_shape,
        compute=_multiply,
        finest=_finest,
        rules=(*_RULES, BIAS_SCALE),
        lower=fully_connected,
    ),
    "TRANSPOSE_CONV": Record(
        operands=(form.LIST, _KERNELS, form.IMAGE, form.BIAS),
        options={**windows.STRIDED, **form.OTHER_WIDTH, **_BIAS_TYPE},
        shape=_transposed_shape,
        compute=_scatter,
        finest=_finest,
        rules=(SMALL_UPSAMPLING, *_RULES),
        lower=transposed_convolution,
        note="One convolution for each phase of the output.",
        departure=_NARROW_BIAS,
    ),
}
