"""A float head and tail are part of the model, to the commands and to Python alike."""

import numpy as np
import pytest

import litenpu
from tests.kit.graphs import GraphBuilder
from tests.kit.litert import run_litert
from tests.sw.answers.ssd import UNFUSED, real
from tests.sw.cli.kit import save, save_model

SAMPLES = np.random.default_rng(0).uniform(-900, 900, (6, 1, 20)).astype(np.float32)
"""Far outside the range of the device's input, which the head brings them into."""


@pytest.fixture
def model(tmp_path):
    g = GraphBuilder()

    def scaled(x, factor):
        factors = g.constant(*x.shape, values=g.rng.uniform(0.5, 1, x.shape) * factor, dtype="float32")
        return g.operator("MUL", (x, factors), g.tensor(x.shape, dtype="float32"), **UNFUSED)

    head = g.quantize(scaled(g.input(1, 20, dtype="float32"), 1e-3), scale=1 / 128, zero_point=0)
    graph = g.graph(scaled(real(g, g.dense(head, 4, per_channel=False)), 50))
    return save_model(tmp_path / "model.tflite", graph)


def expected(model):
    return np.array([run_litert(model.read_bytes(), [sample])[0] for sample in SAMPLES])


def test_run_and_eval(cli, tmp_path, model):
    options = ("--target", "emulator", "--json")
    outcome = cli("run", model, save(tmp_path / "x.npy", SAMPLES[0]), *options)
    scores = [each["score"] for each in outcome.json["results"][0]["top"]]
    np.testing.assert_allclose(scores, sorted(expected(model)[0, 0], reverse=True), atol=0.5)
    assert "computes MUL before" in outcome.err and "computes MUL after" in outcome.err
    assert "saturate" not in outcome.err

    images, labels = (
        save(tmp_path / "all.npy", SAMPLES),
        save(tmp_path / "y.npy", expected(model).argmax(2)[:, 0]),
    )
    outcome = cli("eval", model, "--images", images, "--labels", labels, *options)
    assert outcome.json["accuracy"] == 1 and "saturate" not in outcome.err


def test_check_names_them(cli, model):
    operators = cli("check", model, "--json").json["operators"]
    assert [each["place"] for each in operators if each["kind"] == "MUL"] == ["host", "host"]


def test_python_describes_the_files_own_tensors(model):
    with litenpu.connect("emulator") as npu:
        loaded = npu.load(model)
        ports = [(each.shape, each.dtype, each.scale) for each in (*loaded.inputs, *loaded.outputs)]
        assert ports == [((1, 20), np.float32, None), ((1, 4), np.float32, None)]
        np.testing.assert_allclose(loaded.answer(SAMPLES[1]).scores, expected(model)[1, 0], atol=0.5)
