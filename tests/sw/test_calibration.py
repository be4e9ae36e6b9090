"""Calibration: the integer graph that it gives, its report and its warnings."""

import re

import numpy as np
import pytest
from PIL import Image

import litenpu
from litenpu.cli.demo import DIGITS
from litenpu.models import prepare_model, read_model
from litenpu.quantiser.floats import real, simulate
from tests.kit.compare import run_graph
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.random_graphs import LAYERS, random_layer
from tests.sw.cli.kit import FLOAT_LENET, digits, save, save_model
from tests.sw.onnx.kit import Net, assert_close, assert_like_runtime, kinds, random_samples, runtime


@pytest.mark.parametrize("kind", LAYERS)
def test_float_operators_agree_with_the_integer_ones(kind):
    for seed in range(4):
        graph = random_layer(seed, kind, size=7, channels=5)
        samples = sample_inputs(graph, seed, count=1)
        values = {tensor: real(tensor, array) for tensor, array in zip(graph.inputs, samples[0], strict=True)}
        for operator in graph.operators:
            values.update(zip(operator.outputs, simulate(operator, values), strict=True))
        for tensor, expected in zip(graph.outputs, run_graph(graph, samples)[0], strict=True):
            np.testing.assert_allclose(values[tensor], real(tensor, expected), atol=2.1 * tensor.scale)


@pytest.mark.parametrize("bits", [8, 16])
def test_tflite_micro_runs_the_result_alike(bits):
    sample = (digits()[:1, :, :, None] / 255).astype(np.float32)
    graph = prepare_model(FLOAT_LENET, DIGITS, bits).graph
    assert {operator.output.dtype.name for operator in graph.operators[:-1]} == {f"int{bits}"}
    assert [
        len(operator.input(1).quantisation.scales) for operator in graph.operators if operator.optional(2)
    ] == [*(6, 16, 120, 84, 10)]
    with litenpu.connect("emulator") as npu:
        outputs = npu.load(FLOAT_LENET, calibrate=DIGITS, bits=bits).run(sample).outputs
    np.testing.assert_array_equal(outputs, Oracle(graph).run([sample]))
    assert_close(outputs, runtime(FLOAT_LENET)(sample), 0.005)


def test_the_report_names_the_worst_layer(cli, tmp_path):
    """The second layer's one large weight meets an input that is always 0, and rounds the others away."""
    net = Net((1, 16))
    first, second = net.normal(16, 16), net.normal(16, 16)
    first[:, 0], second[0] = 0, 100
    worst = net.MatMul(net.MatMul("x0", first), second)
    model = net.save(net.MatMul(worst, net.normal(16, 4)), tmp_path / "net.onnx")
    samples = save(tmp_path / "samples.npy", random_samples(read_model(model).graph)[0])
    report = cli("compile", model, "--calibrate", samples, "-o", tmp_path / "net.lnpu").err
    assert f"The worst layer is {worst!r}" in report
    rows = re.findall(r"FULLY_CONNECTED +([\d.]+)% +([\d.]+)%", report)
    assert [[float(share) > 10 for share in row] for row in rows] == [
        [False, False],
        [True, True],
        [False, True],
    ]


def test_blank_pictures_are_named(cli, tmp_path):
    for number, pixels in enumerate([*digits(), np.full((32, 32), 255, np.uint8)]):
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    outcome = cli("check", FLOAT_LENET, "--calibrate", tmp_path)
    assert f"Warning: 1 of 6 calibration samples are blank ({tmp_path / '5.png'})" in outcome.err


def test_only_blank_samples_still_give_a_model(cli, tmp_path):
    outcome = cli("check", FLOAT_LENET, "--calibrate", save(tmp_path / "zeros.npy", np.zeros((20, 32, 32))))
    assert outcome.status == 0
    assert "20 of 20 calibration samples are blank" in outcome.err


@pytest.mark.parametrize("bits", [8, 16])
def test_a_channel_without_weights_keeps_its_bias(bits, tmp_path):
    net = Net((1, 2, 4, 4))
    weights = net.normal(3, 2, 3, 3) * np.float32([0, 1e-12, 1])[:, None, None, None]
    assert_like_runtime(
        net.save(net.Conv("x0", weights, [1.0, -1.0, 0.0]), tmp_path / "net.onnx"), bits, 0.01
    )


def test_concatenated_layers_share_a_range(tmp_path):
    net = Net((1, 1, 4, 4))
    small, large = (net.Conv("x0", net.normal(2, 1, 1, 1) * gain) for gain in (1, 3))
    path = net.save(net.Concat(net.MaxPool(small, kernel_shape=[1, 1]), large, axis=1), tmp_path / "net.onnx")
    graph = prepare_model(path, random_samples(read_model(path).graph)).graph
    assert kinds(graph).count("QUANTIZE") == 1


@pytest.mark.parametrize("command", ["run", "run --calibrate", "check", "check --calibrate"])
def test_a_float_part_that_cannot_run_is_not_told_to_calibrate(command, cli, tmp_path):
    g = GraphBuilder()
    floats = g.operator("DEQUANTIZE", (g.input(1, 8),), g.tensor((1, 8), dtype="float32"))
    result = g.quantize(g.operator("IMAG", (floats,), g.tensor((1, 8), dtype="float32")))
    model = save_model(tmp_path / "net.tflite", g.graph(result))
    sample = save(tmp_path / "x.npy", np.zeros((1, 8), np.int8))
    name, *flag = command.split()
    arguments = [sample, "--target", "emulator"] if name == "run" else []
    outcome = cli(name, model, *arguments, *flag, *[sample for _ in flag])
    assert outcome.status == 2
    assert re.search("IMAG.*not have this", outcome.out + outcome.err)
    assert "pass --calibrate" not in outcome.out + outcome.err


def test_a_float_model_that_cannot_run_is_not_told_to_calibrate(cli, tmp_path):
    g = GraphBuilder(dtype="float32")
    model = save_model(
        tmp_path / "net.tflite", g.graph(g.operator("IMAG", (g.input(1, 8),), g.tensor((1, 8))))
    )
    outcome = cli("compile", model, "-o", tmp_path / "net.lnpu")
    assert "IMAG" in outcome.err
    assert "--calibrate" not in outcome.err
