"""Resize in every coordinate mode and nearest mode, against ONNX Runtime."""

import numpy as np
import pytest

from litenpu.models import read_model
from litenpu.quantiser.floats import evaluate
from tests.sw.onnx.kit import Net, assert_like_runtime, kinds, runtime

OPSETS = {
    "half_pixel": 13,
    "half_pixel_symmetric": 19,
    "pytorch_half_pixel": 18,
    "tf_half_pixel_for_nn": 11,
    "asymmetric": 11,
    "align_corners": 19,
}
NONE = np.zeros(0, np.float32)
SCALES = (0.3, 1 / 3, 0.5, 0.6, 0.75, 1, 1.1, 1.5, 1.6, 2, 2.5, 3)


def assert_same_elements(net, outputs, path):
    graph = read_model(net.save(outputs, path)).graph
    sample = np.arange(graph.inputs[0].size, dtype=np.float32).reshape(graph.inputs[0].shape)
    values = evaluate(graph, [sample])
    for tensor, expected in zip(graph.outputs, runtime(path)(sample), strict=True):
        np.testing.assert_array_equal(values[tensor], expected, tensor.name, strict=True)


@pytest.mark.parametrize("nearest", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("coordinates", OPSETS)
@pytest.mark.parametrize(
    ("widths", "sizes"),
    [((7, 14), (1, 2, 4, 14, 19)), pytest.param(range(4, 28), range(1, 42), marks=pytest.mark.full)],
    ids=["few", "many"],
)
def test_modes(coordinates, nearest, widths, sizes, tmp_path):
    modes = {"coordinate_transformation_mode": coordinates, "nearest_mode": nearest}
    for width in widths:
        net = Net((1, 3, 4, width), opset=OPSETS[coordinates])
        outputs = [net.Resize("x0", NONE, [1.0, 1.0, 1.1, scale], **modes) for scale in SCALES]
        outputs += [net.Resize("x0", NONE, NONE, [1, 3, 4, size], **modes) for size in sizes]
        assert_same_elements(net, outputs, tmp_path / "net.onnx")


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_aspect_ratios(policy, tmp_path):
    net = Net((1, 2, 5, 7))
    options = {"axes": [3, 2], "keep_aspect_ratio_policy": policy}
    outputs = [net.Resize("x0", "", "", sizes, **options) for sizes in ([9, 9], [3, 4], [7, 12], [10, 5])]
    assert_same_elements(net, outputs, tmp_path / "net.onnx")


def test_options_of_other_modes_have_no_effect(tmp_path):
    net = Net((1, 3, 5, 5), opset=19)
    region = [0.0, 0.0, 0.2, 0.2, 1.0, 1.0, 0.6, 0.6]
    options = {"cubic_coeff_a": -0.5, "extrapolation_value": 2.0}
    resized = net.Resize("x0", region, [1.0, 1.0, 1.6, 1.6], **options)
    assert_like_runtime(net.save(resized, tmp_path / "net.onnx"))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("coordinates", sorted(OPSETS.keys() - {"tf_half_pixel_for_nn"}))
def test_interpolation(coordinates, mode, tmp_path):
    net = Net((1, 3, 5, 6), opset=OPSETS[coordinates])
    modes = {"coordinate_transformation_mode": coordinates, "mode": mode}
    outputs = [net.Resize("x0", NONE, [1.0, 1.0, *pair], **modes) for pair in ((2, 2), (1.5, 0.6), (1, 3))]
    outputs += [net.Resize("x0", NONE, NONE, [1, 3, *pair], **modes) for pair in ((13, 4), (1, 9))]
    assert_like_runtime(net.save(outputs, tmp_path / "net.onnx"))


@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
def test_the_usual_bilinear_forms_are_one_operator(coordinates, tmp_path):
    net = Net((1, 3, 5, 6))
    resized = net.Resize(
        "x0", "", "", [1, 3, 16, 12], mode="linear", coordinate_transformation_mode=coordinates
    )
    found = kinds(read_model(net.save(resized, tmp_path / "net.onnx")).graph)
    assert set(found) - {"RESHAPE", "TRANSPOSE"} == {"RESIZE_BILINEAR"}
