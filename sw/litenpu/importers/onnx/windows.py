"""Convolutions and pools, in one or two dimensions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.rules import Malformed, expect
from litenpu.graph import Tensor
from litenpu.importers.onnx.builder import Builder, check_shape
from litenpu.importers.onnx.movement import pad
from litenpu.importers.onnx.node import Node, Unfit, converts
from litenpu.importers.onnx.values import Value, channels_last

NHWC = channels_last(4)


@dataclass(frozen=True)
class _Axis:
    """How a window slides along the height or the width."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.size + self.before + self.after - self.reach) // self.stride + 1

    def padded(self, before: int, after: int) -> "_Axis":
        return _Axis(self.size, self.kernel, self.stride, self.dilation, before, after)

    def same(self, *, lower: bool = False) -> "_Axis":
        total = max(0, (self.size - 1) // self.stride * self.stride + self.reach - self.size)
        half = total // 2
        return self.padded(total - half, half) if lower else self.padded(half, total - half)

    def rounded_up(self) -> "_Axis":
        """With the further padding that lets a last window overhang, if it starts before the end padding."""
        start = self.outputs * self.stride
        overhang = start + self.reach - (self.size + self.before + self.after)
        if overhang == self.stride or start >= self.size + self.before:
            return self
        return self.padded(self.before, self.after + overhang)


def _as_2d(node: Node) -> Value:
    value = node.value()
    if value.ndim not in (3, 4):
        raise Unfit(f"works in {value.ndim - 2} dimensions", "use 1-D or 2-D layers")
    return value if value.ndim == 4 else value.reshape((*value.shape[:2], 1, value.shape[2]))


def _axes(node: Node, value: Value, kernel: tuple[int, ...]) -> list[_Axis]:
    count = len(kernel)
    strides, dilations = node.get("strides", [1] * count), node.get("dilations", [1] * count)
    pads = node.get("pads", [0] * 2 * count)
    expect(
        tuple(node.get("kernel_shape", kernel)) == kernel,
        f"its kernel_shape is not {kernel}, as its weights have it",
    )
    fits = node.value().ndim - 2 == count == len(strides) == len(dilations) == len(pads) / 2
    expect(fits and min(*kernel, *strides, *dilations) > 0 and min(pads) >= 0, "its window is impossible")
    columns = zip(value.shape[-count:], kernel, strides, dilations, pads[:count], pads[count:], strict=True)
    axes = [_Axis(1, 1, 1, 1)] * (2 - count) + [_Axis(*column) for column in columns]
    check_shape(node.outputs[0], [*value.shape[:2], *(axis.size + axis.before + axis.after for axis in axes)])
    return axes


def _auto_padded(node: Node, axes: list[_Axis]) -> list[_Axis]:
    """Some exporters write `pads` beside `auto_pad`. That is harmless if they are zeros, or say the same."""
    mode = node.choice("auto_pad", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "NOTSET")
    if mode == "NOTSET":
        return axes
    padded = [
        axis.padded(0, 0) if mode == "VALID" else axis.same(lower=mode == "SAME_LOWER") for axis in axes
    ]
    if any(node.get("pads", ())) and padded != axes:
        raise Unfit(f"has pads that contradict its auto_pad {mode!r}", "give it only one of them")
    return padded


def _options(axes: list[_Axis]) -> dict[str, Any]:
    """Strides and padding, by TFLite's names for the padding where one fits."""

    def acts_like(others: list[_Axis]) -> bool:
        return all((a.before, a.outputs) == (b.before, b.outputs) for a, b in zip(axes, others, strict=True))

    padding: Any = tuple((axis.before, axis.after) for axis in axes)
    if acts_like([axis.padded(0, 0) for axis in axes]):
        padding = "VALID"
    elif acts_like([axis.same() for axis in axes]):
        padding = "SAME"
    strides = {"stride_h": axes[0].stride, "stride_w": axes[1].stride}
    return {"padding": padding, **strides}


def _result(node: Node, builder: Builder, value: Value) -> Value:
    """An NHWC result in the node's own order and rank."""
    result = builder.restore(value, NHWC)
    return result if node.value().ndim == 4 else result.reshape((*result.shape[:2], result.shape[3]))


def _filters(node: Node) -> NDArray[Any]:
    weights = node.constant(1)
    expect(weights.ndim == node.value().ndim and weights.size, f"its weights have shape {weights.shape}")
    return weights if weights.ndim == 4 else weights[:, :, np.newaxis]


def _bias(node: Node, builder: Builder, channels: int) -> Tensor:
    return builder.floats(np.ravel(node.setting(2, default=np.zeros(channels))), "bias")


@converts("Conv")
def convolution(node: Node, builder: Builder) -> Value:
    value, weights, groups = _as_2d(node), _filters(node), node.get("group", 1)
    axes = _auto_padded(node, _axes(node, value, node.constant(1).shape[2:]))
    inputs, outputs = value.shape[1], len(weights)
    if weights.shape[1] * groups != inputs or outputs % groups:
        raise Malformed(f"weights of shape {weights.shape} do not fit {inputs} channels")
    options = _options(axes) | {"dilation_h_factor": axes[0].dilation, "dilation_w_factor": axes[1].dilation}
    if groups == inputs > 1:
        kind, weights = "DEPTHWISE_CONV_2D", weights.transpose(1, 2, 3, 0)
        options["depth_multiplier"] = outputs // inputs
    else:
        kind, weights = "CONV_2D", weights.transpose(NHWC)
    filters = builder.floats(weights, "weights", node.weight_scales)
    operands = [builder.arrange(value, NHWC), filters, _bias(node, builder, outputs)]
    return _result(node, builder, builder.emit(kind, operands, **options))


@converts("ConvTranspose")
def transposed_convolution(node: Node, builder: Builder) -> Value:
    value, weights = _as_2d(node), _filters(node)
    axes = _auto_padded(node, _axes(node, value, node.constant(1).shape[2:]))
    if node.get("group", 1) != 1 or any(axis.dilation != 1 for axis in axes):
        raise Unfit("has groups or dilation", "use an upsampling and a convolution")
    if node.get("auto_pad", "NOTSET").startswith("SAME") or node.get("output_shape"):
        raise Unfit("leaves its padding to auto_pad or output_shape", "export it with explicit pads")
    extras = [0, 0, *node.get("output_padding", [])][-2:]
    sizes = [
        (axis.size - 1) * axis.stride + axis.kernel - axis.before - axis.after + extra
        for axis, extra in zip(axes, extras, strict=True)
    ]
    shape = (value.shape[0], *sizes, weights.shape[1])
    filters = builder.floats(weights.transpose(1, 2, 3, 0), "weights", node.weight_scales)
    operands = [
        builder.integers(shape),
        filters,
        builder.arrange(value, NHWC),
        _bias(node, builder, shape[3]),
    ]
    options = _options(axes) | {"padding": tuple((axis.before, axis.after) for axis in axes)}
    return _result(node, builder, builder.emit("TRANSPOSE_CONV", operands, **options))


@converts("MaxPool", "AveragePool")
def pool(node: Node, builder: Builder) -> Value:
    value = _as_2d(node)
    declared = _auto_padded(node, _axes(node, value, tuple(node.get("kernel_shape"))))
    if any(axis.dilation != 1 for axis in declared):
        raise Unfit("is dilated", "pool without dilation")
    axes = [axis.rounded_up() for axis in declared] if node.flag("ceil_mode") else declared
    node.ignore("storage_order")  # It serves the output Indices.
    if node.flag("count_include_pad"):
        # The declared padding counts as zeros. What `ceil_mode` adds beyond it does not count.
        value = pad(builder, value, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in declared)], NHWC)
        axes = [
            _Axis(size, axis.kernel, axis.stride, 1, 0, axis.after - counted.after)
            for size, axis, counted in zip(value.shape[2:], axes, declared, strict=True)
        ]
    kind = "MAX_POOL_2D" if node.kind == "MaxPool" else "AVERAGE_POOL_2D"
    options = _options(axes) | {"filter_height": axes[0].kernel, "filter_width": axes[1].kernel}
    return _result(node, builder, builder.emit(kind, [builder.arrange(value, NHWC)], **options))
