"""Models that listen: the steps through a recording, and its peak."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr

import litenpu
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle
from tests.kit.shared import shared_model, shared_path
from tests.kit.streams import remember
from tests.sw.answers.kit import run, wake_word, write_burst
from tests.sw.cli.kit import save, save_model
from tests.sw.inputs.test_sound import pymicro_rows
from tests.sw.onnx.kit import Net

MICRO = ("--features", "micro")


def micro_steps(path):
    """For a model that takes three frames, quantised as microWakeWord's are."""
    rows = pymicro_rows(soundfile.read(path, dtype="int16")[0])
    steps = np.floor(rows[: len(rows) // 3 * 3] / np.float32(26 / 255) + 0.5) - 128
    return steps.clip(max=127).astype(np.int8).reshape(-1, 1, 3, 40)


def micro_scores(model, steps):
    oracle = Oracle(model.read_bytes())
    return np.array([oracle.run([step])[0] for step in steps])


@pytest.fixture
def model(tmp_path):
    return wake_word(tmp_path / "wake.tflite")


def test_each_recording_is_stepped_through_from_the_start(cli, tmp_path, model):
    paths = [write_burst(tmp_path / "late.wav", 0.4), write_burst(tmp_path / "none.wav", None)]
    options = ("--target", "emulator", "--json", "--verify", "-o", tmp_path / "out.npz")
    woken, quiet = cli("run", model, *paths, *MICRO, *options).json["results"]
    scores = [micro_scores(model, micro_steps(path)) for path in paths]
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["output_0"], np.concatenate(scores))
    assert [woken["peak"], quiet["peak"]] == [(int(each.max()) + 128) / 256 for each in scores]
    assert (woken["class"], quiet["class"], woken["steps"]) == (1, 0, 19)
    assert woken["peak_step"] == scores[0].argmax()
    assert 0.4 < woken["peak_seconds"] == pytest.approx(0.05 + 0.03 * scores[0].argmax())


def test_an_array_may_hold_the_steps(cli, tmp_path, model):
    path = write_burst(tmp_path / "a.wav", 0.2)
    steps = save(tmp_path / "steps.npy", micro_steps(path))
    assert run(cli, model, steps) == run(cli, model, path, *MICRO) | {
        "input": str(steps),
        "peak_seconds": None,
    }


def test_python_takes_a_file_or_samples(cli, tmp_path, model):
    path = write_burst(tmp_path / "a.wav", 0.2)
    result, samples = run(cli, model, path, *MICRO), soundfile.read(path, dtype="int16")[0]
    with litenpu.connect("emulator") as npu:
        loaded = npu.load(model, features="micro")
        stereo = np.column_stack([samples, samples]) / 32768
        for answer in (loaded.answer(path), *(loaded.answer(each, rate=16000) for each in (samples, stereo))):
            assert (answer.peak, answer.peak_seconds) == (result["peak"], result["peak_seconds"])
            assert len(answer.steps) == len(answer.seconds) == 19
    text = cli("run", model, path, *MICRO, "--target", "emulator").out
    assert f"class 1, peak {answer.peak:.3f} at {answer.peak_seconds:.2f} s (19 steps)" in text


def test_each_of_several_classes_shows_its_highest_score(cli, tmp_path):
    g, states = GraphBuilder(2), []
    window = remember(g, states, g.input(1, 3, 40, scale=26 / 255, zero_point=-128), 3)
    graph = replace(g.graph(g.softmax(g.dense(window, 4))), states=tuple(states))
    model, path = save_model(tmp_path / "m.tflite", graph), write_burst(tmp_path / "a.wav", 0.2)
    highest = (micro_scores(model, micro_steps(path)).max(axis=0)[0] + 128.0) / 256
    top = run(cli, model, path, *MICRO)["top"]
    assert {each["class"]: each["score"] for each in top} == dict(enumerate(highest))


def test_eval_judges_a_recording_by_its_peak(cli, tmp_path, model):
    for name, start in {"0/a": None, "1/b": 0.1, "1/c": 0.3, "1/d": None}.items():
        write_burst(tmp_path / f"test/{name}.wav", start)
    command = ("eval", model, "--images", tmp_path / "test", "--target", "emulator")
    assert cli(*command, *MICRO, "--json").json["accuracy"] == 0.75
    assert "pass --features" in cli(*command).refusal()


def test_recordings_calibrate_a_float_model(cli, tmp_path):
    net = Net((1, 20, 10))
    model = net.save(net.MatMul(net.Flatten("x0"), net.normal(200, 4)), tmp_path / "model.onnx")
    paths = [write_burst(tmp_path / f"train/{n}.wav", n / 30) for n in range(10)]
    outcome = cli(
        "run",
        model,
        paths[0],
        "--calibrate",
        tmp_path / "train",
        "--features",
        "mfcc",
        "--target",
        "emulator",
    )
    assert outcome.status == 0
    assert "Calibrating with 10 of 10 samples" in outcome.err


def test_each_step_calibrates_a_float_model_with_state(cli, tmp_path):
    paths = [write_burst(tmp_path / f"train/{n}.wav", start) for n, start in enumerate([0.1, None, 0.3])]
    model = wake_word(tmp_path / "float.tflite", "float32")
    outcome = cli(
        "run", model, *paths, "--calibrate", tmp_path / "train", *MICRO, "--target", "emulator", "--json"
    )
    assert "Calibrating with 57 of 57 samples" in outcome.err
    assert [each["class"] for each in outcome.json["results"]] == [1, 0, 1]


@pytest.mark.full
def test_okay_nabu(cli, tmp_path):
    model, path = shared_model("okay_nabu.tflite"), shared_path("audio/okay_nabu.wav")
    woken, other = (run(cli, model, each, *MICRO) for each in (path, path.with_stem("good_morning_everyone")))
    scores = micro_scores(model, np.load(path.with_suffix(".npy")))
    assert (woken["peak"], woken["peak_step"], other["peak"]) == (255 / 256, scores.argmax(), 11 / 256)

    samples = soxr.resample(*soundfile.read(path), 44100)
    soundfile.write(tmp_path / "a.wav", np.column_stack([samples, samples]), 44100, "PCM_24")
    converted = run(cli, model, tmp_path / "a.wav", *MICRO)
    assert converted["peak"] > 0.95
    assert converted["peak_seconds"] == pytest.approx(woken["peak_seconds"], abs=0.1)
