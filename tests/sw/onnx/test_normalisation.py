"""Normalisations, as one node or spelt out, against ONNX Runtime."""

import numpy as np
import pytest

import litenpu
from litenpu.models import read_model
from tests.sw.onnx.kit import Net, assert_close, assert_like_runtime, kinds, runtime


def centred(n, x, axes):
    return n.Sub(x, n.ReduceMean(x, axes))


def spelt_out(n, x, axes, epsilon=1e-5):
    offsets = centred(n, x, axes)
    return n.Div(offsets, n.Sqrt(n.Add(n.ReduceMean(n.Pow(offsets, 2.0), axes), epsilon)))


def as_keras_has_it(n, x):
    mean, offsets = n.ReduceMean(x, [3]), centred(n, x, [3])
    variance = n.ReduceMean(n.Mul(offsets, offsets), [3])
    factor = n.Mul(n.Reciprocal(n.Sqrt(n.Add(variance, 1e-3))), n.normal(5) + 1)
    return n.Add(n.Mul(x, factor), n.Sub(n.normal(5), n.Mul(mean, factor)))


def as_pytorch_has_groups(n, x):
    groups = n.InstanceNormalization(n.Reshape(x, [0, 3, -1]), np.ones(3), np.zeros(3))
    return n.Add(n.Mul(n.Reshape(groups, n.Shape(x)), n.normal(12, 1, 1)), n.normal(12, 1, 1))


CASES = {
    "layer": lambda n, x: n.LayerNormalization(x, n.normal(4, 5) + 1, n.normal(5), axis=2),
    "layer_of_all": lambda n, x: n.LayerNormalization(x, n.normal(12, 4, 5), axis=1, epsilon=0.5),
    "layer_of_channels": lambda n, x: n.LayerNormalization(n.Transpose(x, perm=[0, 2, 3, 1]), n.normal(12)),
    "instance": lambda n, x: n.InstanceNormalization(x, n.normal(12), n.normal(12)),
    "group": lambda n, x: n.GroupNormalization(x, n.normal(12), n.normal(12), num_groups=4),
    "group_by_instance": as_pytorch_has_groups,
    "rms": lambda n, x: n.RMSNormalization(x, n.normal(5)),
    "l2": lambda n, x: n.LpNormalization(x, axis=1),
    "spelt_layer": lambda n, x: n.Mul(spelt_out(n, x, [1]), n.normal(12, 1, 1)),
    "spelt_instance": lambda n, x: spelt_out(n, x, [2, 3], 0.1),
    "spelt_by_keras": as_keras_has_it,
    "spelt_rms": lambda n, x: n.Mul(x, n.Pow(n.Add(n.ReduceMean(n.Mul(x, x), [1]), 1e-6), -0.5)),
    "spelt_l2": lambda n, x: n.Div(x, n.Expand(n.Clip(n.ReduceL2(x, [1]), 1e-12), n.Shape(x))),
}


def behind_a_convolution(case, path):
    net = Net((1, 6, 4, 5), opset=23)
    return net.save(case(net, net.Conv("x0", net.normal(12, 6, 1, 1))), path)


@pytest.mark.parametrize(("bits", "share"), [(8, 0.05), pytest.param(16, 0.015, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", CASES)
def test_is_one_operator(name, bits, share, tmp_path):
    path = behind_a_convolution(CASES[name], tmp_path / "net.onnx")
    found = kinds(assert_like_runtime(path, bits, share, meaning=2e-4))
    assert found.count("NORMALISE") == 1
    assert "MEAN" not in found


@pytest.mark.parametrize(
    "case",
    [
        lambda n, x: n.Div(x, n.Clip(n.ReduceL2(x, [1]), 1.0)),
        lambda n, x: n.Div(x, n.Add(n.ReduceL2(x, [1]), 0.5)),
        lambda n, x: n.Div(centred(n, x, [2]), n.Sqrt(n.Add(n.ReduceMean(n.Mul(x, x), [2]), 0.2))),
        lambda n, x: n.Div(n.Relu(x), n.ReduceL2(x, [1])),
    ],
)
def test_what_only_resembles_one_keeps_its_meaning(case, tmp_path):
    path = behind_a_convolution(case, tmp_path / "net.onnx")
    assert "NORMALISE" not in kinds(assert_like_runtime(path, share=0.08))


@pytest.mark.parametrize(("bits", "quietest", "share"), [(8, 0.2, 0.04), (16, 0.005, 0.02)])
@pytest.mark.parametrize("board", ["ulx3s", "ulx3s-25f"])
def test_rows_of_very_different_spread(board, bits, quietest, share, tmp_path):
    net = Net((1, 9, 48))
    path = net.save(net.LayerNormalization("x0", np.ones(48), epsilon=1e-7), tmp_path / "net.onnx")
    spreads = np.append(np.geomspace(1, quietest, 8), 0)[:, np.newaxis]
    samples = (net.rng.uniform(-1, 1, (4, 1, 9, 48)) * spreads).astype(np.float32)
    with litenpu.connect("emulator", board=board) as npu:
        found = npu.load(path, calibrate=samples, bits=bits).run(samples[0]).outputs
    assert_close(found, runtime(path)(samples[0]), share)


@pytest.mark.parametrize(
    ("shape", "groups"),
    [((2, 6, 3, 5), 3), ((1, 7, 1, 1), 1), pytest.param((1, 16, 96, 101), 2, marks=pytest.mark.full)],
)
def test_sizes(shape, groups, tmp_path):
    net = Net(shape, opset=21)
    maps = net.Conv("x0", net.normal(shape[1], shape[1], 1, 1))
    result = net.GroupNormalization(maps, net.normal(shape[1]), net.normal(shape[1]), num_groups=groups)
    assert_like_runtime(net.save(result, tmp_path / "net.onnx"), meaning=1e-4)


def test_channels_stay_last(tmp_path):
    net = Net((1, 6, 4, 5))
    groups = as_pytorch_has_groups(net, net.Conv("x0", net.normal(12, 6, 1, 1)))
    path = net.save(net.Conv(groups, net.normal(2, 12, 1, 1)), tmp_path / "net.onnx")
    assert kinds(read_model(path).graph).count("TRANSPOSE") == 2
