"""Without --bits, a model gets what its output needs within twice the cycles. ONNX Runtime is the judge."""

import json

import numpy as np
import pytest

from litenpu import InputError
from litenpu.analysis.estimate import estimate
from litenpu.compiler import compile_graph
from litenpu.formats.boards import BOARDS
from litenpu.models import prepare_model
from litenpu.quantiser import calibration, widening
from litenpu.quantiser.floats import evaluate
from tests.kit.compare import run_graph
from tests.sw.cli.kit import save
from tests.sw.onnx.kit import Net, assert_close, kinds, runtime
from tests.sw.onnx.random_nets import expected, run
from tests.sw.quantiser.kit import SHAPE, block, decibels, pictures, shared_map

KNOWN, FRESH, BOARD = pictures(20), pictures(4, seed=1), BOARDS["ulx3s"]
HARD = {"narrow channels": lambda path: block(path, 0.003), "a shared map": shared_map}


def quality(path, **options):
    return decibels(run(path, FRESH, calibrate=KNOWN, **options)[0], expected(path, FRESH)[0])


def cycles(source):
    return estimate(source.compile(BOARD), BOARD).as_json()["cycles"]


@pytest.mark.parametrize("model", HARD)
def test_noise_becomes_good_within_twice_the_cycles(model, tmp_path):
    path = HARD[model](tmp_path / "net.onnx")
    narrow, chosen = (prepare_model(path, KNOWN, bits) for bits in (8, None))
    [true] = expected(path, FRESH)
    found = [np.array(run_graph(each.graph, FRESH[:, None]))[:, 0] for each in (narrow, chosen)]
    assert decibels(found[0], true) < 12
    assert decibels(found[1], true) > 20
    assert chosen.report.cycles == (cycles(narrow), cycles(chosen))
    assert chosen.report.cycles[1] <= 2 * chosen.report.cycles[0]
    assert len(chosen.report.separated) == (model == "narrow channels")


def test_a_good_model_is_left_in_int8(tmp_path):
    path = block(tmp_path / "net.onnx", 1)
    narrow, chosen = (prepare_model(path, KNOWN, bits).compile(BOARD) for bits in (8, None))
    assert chosen.device == narrow.device


def test_a_cure_that_is_too_slow_is_not_taken(monkeypatch, tmp_path):
    """The rough prices say that it is nearly free, so only the compiled cycles can stop it."""
    monkeypatch.setattr(widening, "MOST_CYCLES", 1.01)
    monkeypatch.setattr(widening, "_price", lambda *_: 0)
    monkeypatch.setattr(widening, "_traffic", lambda *_: 1e-3)
    report = prepare_model(shared_map(tmp_path / "net.onnx"), KNOWN).report
    assert report.cycles is None or report.cycles[1] <= 1.01 * report.cycles[0]
    assert "--bits 16" in report.warning


def test_a_cure_that_cannot_run_leaves_the_int8_model(monkeypatch, tmp_path):
    def only_int8(graph, board):
        if any(operator.output.dtype == np.int16 for operator in graph.operators):
            raise InputError("It does not fit.")
        return compile_graph(graph, board)

    monkeypatch.setattr(calibration, "compile_graph", only_int8)
    report = prepare_model(shared_map(tmp_path / "net.onnx"), KNOWN[:5]).report
    assert (report.widened, report.cycles) == ((), None)


@pytest.mark.parametrize("curve", ["Relu", "HardSwish", "Mish"])
def test_separating_channels_keeps_the_float_results(curve, monkeypatch, tmp_path):
    path, separate, graphs = block(tmp_path / "net.onnx", 1e-4, curve), calibration.separate_channels, []
    monkeypatch.setattr(calibration, "separate_channels", lambda *a: graphs.append(separate(*a)) or graphs[0])
    prepare_model(path, KNOWN[:5], 16)
    [(graph, _)] = graphs
    assert kinds(graph).count("DEPTHWISE_CONV_2D") == 2
    assert_close([evaluate(graph, [FRESH[0]])[graph.outputs[0]]], runtime(path)(FRESH[0]), 1e-5)


@pytest.mark.parametrize("curve", ["HardSwish", "Sigmoid", "HardSigmoid", "Mish"])
def test_16_bits_are_16_bits_throughout(curve, tmp_path):
    net = Net(SHAPE)
    path = net.save(getattr(net, curve)(net.Mul("x0", 2.0)), tmp_path / "net.onnx")
    graph = prepare_model(path, KNOWN, 16).graph
    assert {operator.output.dtype.name for operator in graph.operators[:-1]} == {"int16"}
    assert quality(path, bits=16) > 60


def test_the_core_changes_widths_as_the_emulator_does(cli, sim_target, tmp_path):
    path, known = shared_map(tmp_path / "net.onnx"), save(tmp_path / "known.npy", KNOWN)
    operators = prepare_model(path, KNOWN).graph.operators
    assert {each.output.dtype.name for each in operators if each.options.get("other_width")} >= {"int16"}
    sample = save(tmp_path / "x.npy", FRESH[0])
    outcome = cli("run", path, sample, "--calibrate", known, "--target", sim_target, "--verify")
    assert outcome.status == 0
    assert "Widened to 16 bits: " in outcome.err
    assert "times those of --bits 8" in outcome.err


@pytest.mark.parametrize("bits", ["8", "16"])
def test_estimate_needs_no_samples(bits, cli, tmp_path):
    path = block(tmp_path / "net.onnx", 1)
    found = json.loads(cli("estimate", path, "--bits", bits, "--json").out)["cycles"]
    assert found == pytest.approx(cycles(prepare_model(path, KNOWN, int(bits))), rel=0.05)


def test_a_bias_makes_up_for_rounded_weights(tmp_path):
    """Beside one large weight the others round to 0, and their inputs are all near 1."""
    net = Net((1, 64))
    weights = np.full((64, 1), 0.003) + (np.arange(64) == 0)[:, None]
    path = net.save(net.MatMul("x0", weights), tmp_path / "net.onnx")
    samples = np.random.default_rng(0).normal(1, 0.1, (20, 1, 64)).astype(np.float32)
    assert np.abs(run(path, samples, calibrate=samples, bits=16)[0] - samples @ weights).max() < 0.02
