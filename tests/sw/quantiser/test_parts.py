"""Graphs that are not float from end to end: integer models with float parts, and outputs made of parts."""

import numpy as np
import pytest

import litenpu
from litenpu.models import prepare_model
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.shared import shared_path
from tests.sw.cli.kit import save_model
from tests.sw.lowering.test_float_parts import number, real
from tests.sw.onnx.kit import Net, assert_close
from tests.sw.onnx.random_nets import SHAPE, exact_conv, expected, pixels, run


def mixed():
    """The first output comes before the float part, from a RELU that rescales."""
    g = GraphBuilder(7)
    first = g.operator("RELU", (g.dense(g.input(1, 24), 16),), g.tensor((1, 16), 0.03, -128))
    x = real(g, "MUL", real(g, "DEQUANTIZE", first), number(np.linspace(-1, 1, 16)))
    x = real(g, "ADD", real(g, "TANH", x), x)
    return g.graph(first, g.dense(g.quantize(x, scale=0.06, zero_point=0), 6))


@pytest.mark.parametrize("bits", [None, 16])
def test_a_float_part_is_quantised_between_the_files_own_integers(bits, tmp_path):
    graph = mixed()
    path, samples = save_model(tmp_path / "net.tflite", graph), [x for [x] in sample_inputs(graph, count=20)]
    true = [np.stack(each) for each in zip(*(Oracle(graph).run([x]) for x in samples), strict=True)]
    found = run(path, samples, calibrate=samples, bits=bits)
    np.testing.assert_array_equal(found[0], true[0], strict=True)
    assert np.abs(found[1].astype(int) - true[1]).max() <= 2


def test_a_float_part_asks_for_samples_by_name(tmp_path):
    with pytest.raises(litenpu.InputError, match=r"has a float part \(MUL, TANH, ADD\); pass --calibrate"):
        prepare_model(save_model(tmp_path / "net.tflite", mixed()))


@pytest.mark.parametrize("bits", [None, 8, 16])
def test_each_part_of_an_output_keeps_its_scale(bits, tmp_path):
    net = Net(SHAPE)
    boxes, scores = exact_conv(net, gains=[300] * 4), net.Sigmoid(exact_conv(net, gains=[2] * 4))
    rows = net.Reshape(net.Concat(boxes, scores, axis=1), [1, 8, 36])
    path, samples = net.save(net.Transpose(rows, perm=[0, 2, 1]), tmp_path / "net.onnx"), pixels()
    [found], [true] = run(path, samples, calibrate=samples, bits=bits), expected(path, samples)
    assert_close(np.split(found, 2, -1), np.split(true, 2, -1), 0.01)


def shared_fault(name):
    path = shared_path(f"faults/{name}")
    sample, true = np.load(path.with_suffix(".npy")), np.load(path.with_suffix(".expected.npy"))
    return run(path, [sample], calibrate=path.with_suffix(".calibration.npy"))[0][0], true


@pytest.mark.parametrize(("name", "steps"), [("float_island_sum", 2), ("float_island_elu", 0)])
def test_shared_models_with_float_parts(name, steps):
    found, true = shared_fault(f"{name}.tflite")
    assert np.abs(found.astype(int) - true).max() <= steps


def test_a_shared_detector_keeps_its_scores():
    found, true = shared_fault("yolo_tail.onnx")
    assert_close(np.split(found, [4], 1), np.split(true, [4], 1), 0.03)
