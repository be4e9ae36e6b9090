"""The verdict is about the output, on samples that did not set the ranges."""

import json

import numpy as np
import pytest

import litenpu
from litenpu.models import prepare_model
from tests.sw.cli.kit import save
from tests.sw.onnx.kit import Net
from tests.sw.onnx.random_nets import expected, run
from tests.sw.quantiser.kit import block, decibels, pictures

KNOWN = pictures(30)
HELD_OUT = KNOWN[4::5]


@pytest.mark.parametrize("narrow", [1, 0.003], ids=["good", "noise"])
def test_the_verdict_is_what_a_user_would_measure(narrow, cli, tmp_path):
    path, known = block(tmp_path / "net.onnx", narrow), save(tmp_path / "known.npy", KNOWN)
    sample = save(tmp_path / "x.npy", KNOWN[0])
    outcome = cli("run", path, sample, "--calibrate", known, "--bits", "8", "--target", "emulator", "--json")
    verdict = json.loads(outcome.out)["quantisation"]
    [found], [true] = run(path, HELD_OUT, calibrate=KNOWN, bits=8), expected(path, HELD_OUT)
    assert (verdict["samples"], verdict["held_out"]) == (6, True)
    assert verdict["db"] == pytest.approx(decibels(found, true), abs=3)
    assert verdict["agreement"] == pytest.approx(np.mean(found.argmax(-1) == true.argmax(-1)), abs=0.2)
    if narrow == 1:
        assert verdict["warning"] is None
        assert "Warning" not in outcome.err
    else:
        assert "Leave --bits out" in verdict["warning"]
        assert f"Warning: {verdict['warning']}" in outcome.err


def test_held_out_samples_judge_before_they_extend_the_ranges(caplog, tmp_path):
    net = Net((1, 8))
    path, samples = net.save(net.Neg("x0"), tmp_path / "net.onnx"), KNOWN[:10, :, 0, 0].copy()
    samples[-1] *= 100
    with litenpu.connect("emulator") as npu:
        model = npu.load(path, calibrate=samples, bits=8)
        assert decibels(model.run(samples[-1]).outputs[0], -samples[-1]) > 30
    assert model.quantisation["db"] < 3
    assert "UNRELIABLE" in caplog.text


def test_progress_sees_every_sample(tmp_path):
    counts = {}

    def progress(items, description):
        counts[description] = len(items)
        return items

    prepare_model(block(tmp_path / "net.onnx", 1), KNOWN, progress=progress)
    assert (counts["Calibrating"], counts["Judging the result"]) == (24, 6)
