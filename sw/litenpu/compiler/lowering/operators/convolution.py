"""Operators with weights: convolutions of every sort, and fully connected layers."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler import geometry
from litenpu.compiler.layers import Convolution, Scale, Window
from litenpu.compiler.lowering.arrays import crop
from litenpu.compiler.lowering.builder import Builder
from litenpu.compiler.lowering.registry import lowers
from litenpu.compiler.lowering.scales import FUSED_ACTIVATION, activation_of, output_scale
from litenpu.compiler.lowering.windows import MAX_KERNEL, MAX_STRIDE, WINDOW_RULES, window_of
from litenpu.compiler.rules import WELL_FORMED, Rule
from litenpu.graph import Operator, Tensor


def _has_plain_weights(operator: Operator) -> bool:
    weights = operator.input(1)
    parameters = weights.quantisation
    axis = 3 if operator.kind == "DEPTHWISE_CONV_2D" else 0
    return (
        weights.dtype == np.int8
        and parameters is not None
        and not any(parameters.zero_points)
        and all(0 <= scale < math.inf for scale in parameters.scales)
        and (len(parameters.scales) == 1 or parameters.axis == axis)
        and operator.options.get("weights_format", "DEFAULT") == "DEFAULT"
    )


PLAIN_WEIGHTS = Rule(
    "its weights must be int8 with a zero point of 0, and one scale in all or for each output channel",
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
    f"its kernel must be at most {MAX_KERNEL} a side, and its strides at most {MAX_STRIDE}",
    "enlarge the map in two steps",
    lambda operator: (
        max(geometry.kernel(operator)) <= MAX_KERNEL and max(geometry.stride(operator)) <= MAX_STRIDE
    ),
)
_NARROW_BIAS = "With int16, TFLite Micro misreads an int32 bias; here it rounds as in `CONV_2D`."
_RULES = (PLAIN_WEIGHTS, BIAS_TYPE, FUSED_ACTIVATION)


def _scale(operator: Operator, source: Tensor, weights: NDArray[np.int8], bias: Tensor | None) -> Scale:
    """The scale behind `weights`, whose first axis is the output channel."""
    parameters, output = operator.input(1).quantisation, operator.output
    assert parameters is not None
    WELL_FORMED.require(len(weights) == output.shape[-1] and weights.size)
    offsets = -source.zero_point * weights.reshape(len(weights), -1).sum(axis=1, dtype=np.int64)
    if bias is not None:
        BIAS_TYPE.require(bias.dtype == np.int32 or (source.dtype == np.int16 and bias.dtype == np.int64))
        offsets += bias.values.reshape(len(weights))
    gains = source.scale * np.array(parameters.scales) / output.scale
    return output_scale(output, gains, offsets, activation_of(operator), wide=_is_wide(operator, bias))


def _is_wide(operator: Operator, bias: Tensor | None) -> bool:
    """Whether TFLite Micro sums in 64 bits. With no bias an option says so, but not to TRANSPOSE_CONV."""
    if bias is not None:
        return bool(bias.dtype == np.int64)
    is_narrow = operator.options.get("quantized_bias_type") == "INT32" and operator.kind != "TRANSPOSE_CONV"
    return operator.output.dtype == np.int16 and not is_narrow


@lowers("CONV_2D", rules=(*WINDOW_RULES, *_RULES), note="With groups and dilation.")
def convolution(operator: Operator, builder: Builder) -> None:
    _slide(operator, builder, operator.input(1).values)


@lowers(
    "DEPTHWISE_CONV_2D",
    rules=(*WINDOW_RULES, *_RULES),
    note="Any depth multiplier.",
    departure=f"{_NARROW_BIAS} It also crashes without a bias, and obeys a wrong `depth_multiplier`.",
)
def depthwise_convolution(operator: Operator, builder: Builder) -> None:
    WELL_FORMED.require(operator.input(1).shape[0] == 1)
    _slide(operator, builder, np.ascontiguousarray(operator.input(1).values.transpose(3, 1, 2, 0)))


def _slide(operator: Operator, builder: Builder, weights: NDArray[np.int8]) -> None:
    source = operator.input(0)
    window = window_of(operator, source.zero_point)
    groups, rest = divmod(source.shape[3], weights.shape[3])
    WELL_FORMED.require(rest == 0 and len(weights) % groups == 0)
    scale = _scale(operator, source, weights, operator.optional(2))
    for image, result in zip(
        builder.array(source).maps(), builder.array(operator.output).maps(), strict=True
    ):
        builder.emit(Convolution(builder.name, image, result, scale, window, weights, groups))


@lowers("FULLY_CONNECTED", rules=(*_RULES, BIAS_SCALE))
def fully_connected(operator: Operator, builder: Builder) -> None:
    source = operator.input(0)
    outputs, features = operator.input(1).shape
    weights = operator.input(1).values.reshape(outputs, 1, 1, features)
    scale = _scale(operator, source, weights, operator.optional(2))
    vectors = builder.array(source, (source.size // features, features)).view()
    results = builder.array(operator.output, (vectors.width, outputs)).view()
    builder.emit(Convolution(builder.name, vectors, results, scale, Window(), weights))


@lowers(
    "TRANSPOSE_CONV",
    rules=(SMALL_UPSAMPLING, *_RULES),
    maps=slice(2, 3),
    note="One convolution for each phase of the output.",
    departure=_NARROW_BIAS,
)
def transposed_convolution(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(2), operator.output
    stride, padding = geometry.stride(operator), geometry.padding(operator, output.shape[1:3])
    WELL_FORMED.require(operator.input(1).shape[3] == source.shape[3] and min(stride) > 0)
    WELL_FORMED.require(operator.input(0).values.tolist()[1:] == list(output.shape[1:]))
    for axis, span in enumerate(geometry.span(operator)):
        reach = (source.shape[1 + axis] - 1) * stride[axis] + span - sum(padding[axis])
        WELL_FORMED.require(min(padding[axis]) >= 0 and 0 <= output.shape[1 + axis] - reach < stride[axis])

    images = list(zip(builder.array(source).maps(), builder.array(output).maps(), strict=True))
    for phase in np.ndindex(min(stride[0], output.shape[1]), min(stride[1], output.shape[2])):
        weights, top = _phase_taps(operator.input(1).values, 1, phase[0] + padding[0][0], stride[0])
        weights, left = _phase_taps(weights, 2, phase[1] + padding[1][0], stride[1])
        window = replace(Window(weights.shape[1:3]), padding=(top, left), pad_value=source.zero_point)
        scale = _scale(operator, source, weights, operator.optional(3))
        for image, result in images:
            part = crop(
                result, range(phase[0], result.height, stride[0]), range(phase[1], result.width, stride[1])
            )
            builder.emit(Convolution(builder.name, image, part, scale, window, weights))


def _phase_taps(
    weights: NDArray[np.int8], axis: int, start: int, stride: int
) -> tuple[NDArray[np.int8], int]:
    """The kernel and leading padding along one axis, for the outputs at `start`, `start + stride`, ...

    Output `start + m * stride` takes input `m + offset` times tap `start - offset * stride`.
    """
    size = weights.shape[axis]
    first = min(0, -((size - 1 - start) // stride))
    taps = [start - offset * stride for offset in range(first, start // stride + 1)]
    blank = np.zeros_like(weights.take([0], axis))
    return np.concatenate([weights, blank], axis).take(np.minimum(taps, size), axis), -first
