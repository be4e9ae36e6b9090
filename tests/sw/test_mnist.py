"""The LeNet-5 models that the project trains, and the accuracy of calibrated models on MNIST."""

from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import litenpu
from litenpu.cli.demo import MODEL
from litenpu.client.session import Session
from litenpu.compiler import compile_graph
from litenpu.graph import Graph
from litenpu.inputs.arrays import read_arrays
from litenpu.models import read_model
from tests.kit import ROOT
from tests.kit.compare import assert_exact
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.shared import shared_model, shared_path
from tests.sw.onnx.kit import kinds, runtime

EXAMPLES = ROOT / "examples" / "lenet5"
ORIGINAL = EXAMPLES / "original_int8.tflite"
SAMPLES = EXAMPLES / "samples.npy"
IMAGES, LABELS = "mnist/t10k-images-idx3-ubyte.gz", "mnist/t10k-labels-idx1-ubyte.gz"


@cache
def mnist(name):
    return read_arrays(shared_path(name).read_bytes())["arr_0"]


def classes(function, inputs):
    return np.array([function(array)[0].argmax() for array in inputs])


@pytest.mark.parametrize(
    ("name", "path"), [("modern", MODEL), pytest.param("original", ORIGINAL, marks=pytest.mark.full)]
)
def test_trained_models_are_accurate(name, path):
    padded = np.pad(mnist(IMAGES), ((0, 0), (2, 2), (2, 2)))[:, None, :, :, None]
    oracle = Oracle(path.read_bytes())
    assert (oracle.graph.inputs[0].scale, oracle.graph.inputs[0].zero_point) == (np.float32(1 / 255), -128)
    integers = classes(lambda digit: oracle.run([digit]), (padded ^ 128).view(np.int8))
    floats = classes(runtime(EXAMPLES / f"{name}_float.onnx"), padded / np.float32(255))
    accuracy, float_accuracy = (np.mean(found == mnist(LABELS)) for found in (integers, floats))
    print(f"\n{name}: int8 {accuracy:.2%}, float {float_accuracy:.2%}")
    assert accuracy >= 0.985
    assert accuracy == pytest.approx(float_accuracy, abs=0.005)


def c3_of(graph):
    return [operator for operator in graph.operators if operator.kind == "CONV_2D"][1]


def test_the_original_has_the_papers_layers_and_table():
    graph = read_model(ORIGINAL).graph
    assert kinds(graph)[:10] == ["CONV_2D", "TANH", "AVERAGE_POOL_2D", "DEPTHWISE_CONV_2D", "TANH"] * 2
    connected = c3_of(graph).input(1).values.any(axis=(1, 2)).T
    assert ["".join(".X"[int(each)] for each in row) for row in connected] == [
        "X...XXX..XXXX.XX",
        "XX...XXX..XXXX.X",
        "XXX...XXX..X.XXX",
        ".XXX..XXXX..X.XX",
        "..XXX..XXXX.XX.X",
        "...XXX..XXXX.XXX",
    ]
    assert_exact(ORIGINAL.read_bytes())


@pytest.mark.full
def test_the_original_on_four_macs(simulators):
    def warm_cycles(graph, oracle):
        [sample] = sample_inputs(graph, count=1)
        session = Session.load(device, compile_graph(graph, device.board))
        result = [session.run(sample) for _ in range(2)][1]
        np.testing.assert_array_equal(result.outputs, oracle.run(sample))
        return result.cycles

    def alone(operator):
        graph = Graph(operator.inputs[:1], operator.outputs, (operator,))
        return warm_cycles(graph, Oracle(graph))

    oracle, wide = Oracle(ORIGINAL.read_bytes()), Oracle(shared_model("lenet5_16x8.tflite").read_bytes())
    c3 = c3_of(oracle.graph)
    c3 = replace(
        c3, options={key: value for key, value in c3.options.items() if key != "quantized_bias_type"}
    )
    source, weights, bias = c3.inputs
    dense = replace(c3, inputs=(source, replace(weights, data=weights.values | 1), bias))
    with closing(simulators("ulx3s", "2x2").connect()) as device:
        cycles = warm_cycles(oracle.graph, oracle), alone(c3), alone(dense), warm_cycles(wide.graph, wide)
    print("\nwhole {:,}, C3 {:,}, dense C3 {:,}, lenet5_16x8 {:,}".format(*cycles))
    assert cycles[0] <= 120_000
    assert cycles[1] <= 0.9 * cycles[2]


def evaluation(cli, name, *options):
    files = ("--images", shared_path(IMAGES), "--labels", shared_path(LABELS))
    samples = ("--calibrate", SAMPLES) if "float" in name else ()
    return cli("eval", shared_model(name), *files, *samples, "--target", "emulator", "--json", *options).json


@pytest.mark.parametrize("name", ["lenet5_float.tflite", "mnist_cnn_float.onnx", "mnist_cnn_qdq.onnx"])
def test_the_first_digits(cli, name):
    report = evaluation(cli, name, "--limit", 200)
    assert report["count"] == 200
    assert report["accuracy"] >= 0.96


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "expected"), [("lenet5_float.tflite", 0.9870), ("mnist_cnn_float.onnx", 0.9677)]
)
def test_calibration_keeps_the_accuracy(cli, name, expected):
    report = evaluation(cli, name)
    print(f"\n{name}: {report}")
    assert report["accuracy"] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("count", [400, pytest.param(10_000, marks=pytest.mark.full)])
def test_a_qdq_model_agrees_with_onnx_runtime(count):
    path, digits = shared_model("mnist_cnn_qdq.onnx"), mnist(IMAGES)[:count, None, None] / np.float32(255)
    with litenpu.connect("emulator") as npu:
        model = npu.load(path)
        ours, theirs = classes(lambda digit: model.run(digit).outputs, digits), classes(runtime(path), digits)
    accuracy, expected = (np.mean(found == mnist(LABELS)[:count]) for found in (ours, theirs))
    print(f"\nagreement {np.mean(ours == theirs):.2%}, accuracy {accuracy:.2%} against {expected:.2%}")
    assert np.mean(ours == theirs) >= 0.995
    assert accuracy == pytest.approx(expected, abs=0.005)
