"""Resize to the nearest neighbour. Ties depend on rounding, so positions are float32, as in ONNX Runtime."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.rules import expect
from litenpu.importers.onnx.builder import Builder, check_shape
from litenpu.importers.onnx.movement import distinct_axes, spatial_order, take
from litenpu.importers.onnx.node import Node, converts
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


@converts("Resize")
def resize(node: Node, builder: Builder) -> Value:
    value = node.value()
    if node.get("mode", "nearest") != "nearest":
        raise node.refuse(f"interpolates (mode {node.get('mode')!r})", "resize to the nearest neighbour")
    locate = _COORDINATES[node.choice("coordinate_transformation_mode", _COORDINATES, "half_pixel")]
    nearest = _ROUNDINGS[node.choice("nearest_mode", _ROUNDINGS, "round_prefer_floor")]
    node.ignore("antialias", "cubic_coeff_a", "exclude_outside")  # They serve interpolation.
    node.ignore(1, "extrapolation_value")  # They serve tf_crop_and_resize.
    targets = _targets(node, value.shape)
    shape = tuple(targets[axis][0] if axis in targets else size for axis, size in enumerate(value.shape))
    check_shape(builder.name, shape)
    if shape == value.shape:
        return value
    for axis, (size, scale) in sorted(targets.items(), reverse=True):
        if scale != 1:
            exact = locate(np.arange(size, dtype=np.float32), scale, value.shape[axis])
            sources = np.clip(nearest(exact.astype(np.float64)), 0, value.shape[axis] - 1).astype(np.int64)
            value = take(builder, value, axis, sources, spatial_order(value, axis))
    return value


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
