"""Resize. Ties depend on rounding, so positions are float32, as in ONNX Runtime."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.rules import expect
from litenpu.importers.onnx.builder import Builder, check_shape
from litenpu.importers.onnx.movement import distinct_axes, spatial_order, take
from litenpu.importers.onnx.node import Node, converts
from litenpu.importers.onnx.products import dense
from litenpu.importers.onnx.values import Value

Positions = NDArray[Any]

_TIE = 1e-6
"""ONNX Runtime takes a position that is so near to a half for a half."""


def _symmetric(at: Positions, scale: np.float32, before: int) -> Positions:
    offset = np.float32(before / 2) * (1 - np.float32(len(at)) / (scale * np.float32(before)))
    return np.asarray(offset + (at.astype(np.float64) + 0.5) / scale - 0.5, np.float32)


_COORDINATES: dict[str, Callable[[Positions, np.float32, int], Positions]] = {
    "half_pixel": lambda at, scale, _: (at + 0.5) / scale - 0.5,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda at, scale, _: ((at + 0.5) / scale - 0.5) * (len(at) > 1),
    "tf_half_pixel_for_nn": lambda at, scale, _: (at + 0.5) / scale,
    "asymmetric": lambda at, scale, _: at / scale,
    "align_corners": lambda at, _, before: at * (before - 1) / max(1, len(at) - 1),
}
"""Where each output position lies in the input, given the scale and the input's length."""

_ROUNDINGS: dict[str, Callable[[Positions], Positions]] = {
    "round_prefer_floor": lambda exact: np.ceil(exact - 0.5 - _TIE),
    "round_prefer_ceil": lambda exact: np.floor(exact + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}

_RULES: tuple[dict[str, bool], ...] = ({"half_pixel_centers": True}, {"align_corners": True}, {})
"""RESIZE_BILINEAR's ways to place its results."""


@converts("Resize")
def resize(node: Node, builder: Builder) -> Value:
    value, mode = node.value(), node.choice("mode", ("nearest", "linear", "cubic"), "nearest")
    locate = _COORDINATES[node.choice("coordinate_transformation_mode", _COORDINATES, "half_pixel")]
    nearest = _ROUNDINGS[node.choice("nearest_mode", _ROUNDINGS, "round_prefer_floor")]
    node.ignore("antialias", "cubic_coeff_a", "exclude_outside")  # They serve interpolation alone.
    node.ignore(1, "extrapolation_value")  # They serve tf_crop_and_resize.
    targets = _targets(node, value.shape)
    shape = tuple(targets[axis][0] if axis in targets else size for axis, size in enumerate(value.shape))
    check_shape(builder.name, shape)
    if shape == value.shape:
        return value
    places = {
        axis: locate(np.arange(size, dtype=np.float32), scale, value.shape[axis]).astype(np.float64)
        for axis, (size, scale) in sorted(targets.items(), reverse=True)
        if scale != 1
    }
    if mode == "nearest":
        for axis, exact in places.items():
            sources = np.clip(nearest(exact), 0, value.shape[axis] - 1).astype(np.int64)
            value = take(builder, value, axis, sources, spatial_order(value, axis))
        return value
    spreads = {axis: max(1, 1 / float(targets[axis][1])) if node.flag("antialias") else 1 for axis in places}
    if mode == "linear" and max(spreads.values()) == 1 and len(places) <= 2:
        for rule in _RULES:
            if all(_follows(rule, exact, value.shape[axis]) for axis, exact in places.items()):
                return _bilinear(builder, value, {axis: shape[axis] for axis in places}, rule)
    for axis, exact in places.items():
        order = (*(other for other in value.stored_order() if other != axis), axis)
        weights = _weights(node, mode, exact, value.shape[axis], spreads[axis])
        value = builder.restore(dense(builder, builder.transpose(value, order), weights), order)
    return value


def _follows(rule: dict[str, bool], exact: Positions, before: int) -> bool:
    centre, ends = 0.5 * ("half_pixel_centers" in rule), int("align_corners" in rule and len(exact) > 1)
    own = (np.arange(len(exact)) + centre) * (before - ends) / (len(exact) - ends) - centre
    return bool(np.abs(own.clip(0, before - 1) - exact.clip(0, before - 1)).max() < 1e-3)


def _bilinear(builder: Builder, value: Value, sizes: dict[int, int], rule: dict[str, bool]) -> Value:
    """The axes to resize become a map's height and width, and all others its channels, but for a batch."""
    others = [axis for axis in range(value.ndim) if axis not in sizes]
    batch, axes = [0] * (0 in others), sorted(sizes)
    order = (*batch, *axes, *others[len(batch) :])
    before, after = ([1, *(each[axis] for axis in axes)][-2:] for each in (value.shape, sizes))
    count = value.shape[0] if batch else 1
    maps = builder.transpose(value, order).reshape((count, *before, value.size // count // math.prod(before)))
    result = builder.emit("RESIZE_BILINEAR", [builder.store(maps), builder.integers(after)], **rule)
    return builder.restore(result.reshape(tuple(sizes.get(axis, value.shape[axis]) for axis in order)), order)


def _weights(node: Node, mode: str, exact: Positions, before: int, spread: float) -> NDArray[Any]:
    """The share of each input in each output. Antialiasing widens the kernel by `spread`."""
    reach = math.ceil(2 * spread)
    check_shape(node.outputs[0], (len(exact), before + 2 * reach))
    taps = np.floor(exact).astype(np.int64)[:, np.newaxis] + np.arange(-reach, reach + 1)
    far, a = np.abs(taps - exact[:, np.newaxis]) / spread, node.get("cubic_coeff_a", -0.75)
    cubic = np.where(
        far < 1, ((a + 2) * far - a - 3) * far**2 + 1, a * (far - 1) * (far - 2) ** 2 * (far < 2)
    )
    shares = cubic if mode == "cubic" else np.maximum(1 - far, 0)
    if node.flag("exclude_outside"):
        shares *= (taps >= 0) & (taps < before)
    weights = np.zeros((len(exact), before))
    np.add.at(weights, (np.arange(len(exact))[:, np.newaxis], taps.clip(0, before - 1)), shares)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _targets(node: Node, shape: tuple[int, ...]) -> dict[int, tuple[int, np.float32]]:
    """The new size and the scale of each axis that the node names."""
    axes = distinct_axes(node.get("axes", range(len(shape))), len(shape))
    before = np.array([shape[axis] for axis in axes], np.float32)
    scales, sizes = np.asarray(node.setting(2, default=()), np.float32), node.integers(3)
    expect(
        sorted((scales.size, len(sizes))) == [0, len(axes)],
        f"it needs either scales or sizes, for {len(axes)} axes",
    )
    expect(((scales > 0) & (scales < 2**31)).all() and scales.ndim == 1, "its scales are impossible")
    policy = node.choice("keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"), "stretch")
    if not sizes:
        sizes = [int(size) for size in before * scales]
    else:
        scales = np.array(sizes, np.float32) / before
        if policy != "stretch":
            scales[:] = scales.min() if policy == "not_larger" else scales.max()
            sizes = [int(float(size) + 0.5) for size in before * scales]
    return dict(zip(axes, zip(sizes, scales, strict=True), strict=True))
