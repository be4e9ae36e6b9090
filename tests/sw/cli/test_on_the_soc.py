"""The commands against the simulated SoC: right answers, layer-wise debugging, and nothing left running."""

import re
import signal
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from litenpu.cli.demo import MODEL
from litenpu.link import RemoteDevice
from litenpu.models import prepare_model, read_model
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.patience import PATIENCE_SECONDS
from tests.sw.cli.kit import (
    DIGIT_CLASSES,
    FLOAT_LENET,
    children,
    digits,
    is_running,
    save,
    save_samples,
    started,
    wait_until,
    with_tools,
)
from tests.sw.onnx.kit import random_samples
from tests.sw.onnx.test_exporters import EXPORTED


@pytest.fixture
def digit(tmp_path):
    return save(tmp_path / "digit.npy", digits()[0] / 255)


@pytest.mark.parametrize(
    "options", [(), pytest.param(("--array", "4x4", "--system-mhz", 50), marks=pytest.mark.full)], ids=str
)
def test_demo_starts_its_own_simulator(cli, options):
    shown = cli("demo", *options).out
    assert list(map(int, re.findall(r"class (\d)", shown))) == DIGIT_CLASSES
    assert re.findall(r"[\d,]+ cycles, (\w+)", shown) == ["cold", "warm", "warm", "warm", "warm"]


def test_sim_serves_run_and_litex_cli_until_ctrl_c(cli, digit):
    def restore_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with started("sim", "--port", 0, preexec_fn=restore_ctrl_c) as process:
        target = re.search(r"localhost:\d+", process.stdout.readline())[0]
        command = process.stdout.readline().partition("tools: ")[2]
        [result] = cli("run", FLOAT_LENET, digit, "--calibrate", digit, "--target", target, "--json").json[
            "results"
        ]
        assert result["class"] == 2
        assert result["cycles"] > 1000
        registers = subprocess.check_output(
            command, shell=True, env=with_tools(), text=True, timeout=PATIENCE_SECONDS
        )
        assert "0x12345678 ctrl_scratch" in registers
        helpers = children(process)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE_SECONDS) == 0
    assert len(helpers) == 2
    assert not any(map(is_running, helpers))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_leaves_nothing_running(simulator, digit, number, status):
    output = digit.with_name("out.npz")
    with started("run", MODEL, *[digit] * 2000, "--output", output) as process:
        wait_until(lambda: len(children(process)) == 2)
        helpers = children(process)
        process.send_signal(number)
        assert process.wait(PATIENCE_SECONDS) == status
        wait_until(lambda: not any(map(is_running, helpers)))
        assert "Traceback" not in process.stderr.read()
    assert not output.exists()


def test_dump_equals_tflite_micro(cli, sim_target, tmp_path):
    oracle = Oracle(MODEL.read_bytes())
    samples = sample_inputs(oracle.graph, count=2)
    cli(
        "run", MODEL, *save_samples(tmp_path, samples), "--target", sim_target, "--dump", tmp_path / "all.npz"
    )
    for number, sample in enumerate(samples):
        oracle.run(sample)
        for name, values in np.load(tmp_path / "all.npz").items():
            np.testing.assert_array_equal(values[number], oracle.tensor(name))


@pytest.mark.parametrize(
    ("name", "bits"), [("mobile_dynamo", 8), ("dense_script", 8), ("classic_script", 16)]
)
def test_calibrated_models_equal_the_emulator_in_every_layer(cli, sim_target, tmp_path, name, bits):
    model = EXPORTED / f"{name}.onnx"
    [samples] = random_samples(read_model(model).graph)
    files = (save(tmp_path / "x.npy", samples[0]), "--calibrate", save(tmp_path / "samples.npy", samples))
    outcome = cli("run", model, *files, "--bits", bits, "--target", sim_target, "--verify")
    assert outcome.status == 0, outcome.err
    assert "layers equal the emulator" in outcome.err


def test_verify_names_the_first_layer_that_differs(cli, sim_target, simulator, digit, monkeypatch):
    """The device is given the same model with another bias in its first fully connected layer."""
    source = prepare_model(MODEL)
    operators = list(source.graph.operators)
    index = [operator.kind for operator in operators].index("FULLY_CONNECTED")
    values, weights, bias = operators[index].inputs
    operators[index] = replace(
        operators[index], inputs=(values, weights, replace(bias, data=bias.data + 9000))
    )
    faulty = replace(source, graph=replace(source.graph, operators=tuple(operators))).compile(simulator.board)
    load = RemoteDevice.load
    monkeypatch.setattr(RemoteDevice, "load", lambda device, image: load(device, faulty.device))
    refusal = cli("run", MODEL, digit, "--target", sim_target, "--verify").refusal(1)
    assert f"'{index} FULLY_CONNECTED', is the first to differ" in refusal


@pytest.mark.full
def test_trace_is_a_waveform(cli, digit):
    trace = digit.with_name("run.vcd")
    assert cli("run", MODEL, digit, "--trace", trace).status == 0
    header, _, changes = trace.read_text().partition("$enddefinitions")
    assert "$var wire" in header
    assert changes.count("\n#") > 1000
