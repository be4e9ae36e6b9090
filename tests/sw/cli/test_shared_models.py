"""`litenpu run` on each board's simulated SoC equals TFLite Micro, for real models."""

import flatbuffers
import numpy as np
import pytest

from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.shared import shared_model, shared_path
from tests.kit.writer import schema
from tests.sw.cli.kit import save_samples

SMALL = ["kws_ref_model", "str_ww_ref_model", "lenet5_int8", "micro_speech_quantized", "hello_world_int8"]
MEDIUM = ["pretrainedResnet_quant", "vww_96_int8", "ad01_int8", "person_detect"]
FURTHER = ["lenet5_16x8", "squeeze_excite_int8"]
LARGE = ["yolov3_layer1_int8", "detector_int8", "mobilenet_v2_quantized_1x3x224x224"]


def cases(board, names, *marks):
    return [pytest.param(board, name, marks=marks) for name in names]


def assert_exact(cli, target, model, count, folder):
    oracle = Oracle(model.read_bytes())
    samples = sample_inputs(oracle.graph, count=count)
    report = cli(
        "run", model, *save_samples(folder, samples), "--target", target, "--json", "-o", folder / "out"
    ).json
    assert [each["warm"] for each in report["results"][1:]] == [True] * (count - 1)
    found = np.load(folder / "out")
    for number, sample in enumerate(samples):
        for position, expected in enumerate(oracle.run(sample)):
            np.testing.assert_array_equal(found[f"output_{position}"][number], expected, strict=True)


@pytest.mark.parametrize(
    ("board", "name"),
    [
        *cases("ulx3s", SMALL + MEDIUM + FURTHER),
        *cases("ulx3s", LARGE, pytest.mark.full),
        *cases("ulx3s-25f", ["kws_ref_model", "lenet5_int8"]),
        *cases(
            "ulx3s-25f",
            [name for name in SMALL if name not in ("kws_ref_model", "lenet5_int8")],
            pytest.mark.full,
        ),
        *cases("ulx3s-25f", MEDIUM + FURTHER + LARGE, pytest.mark.full),
        *cases("ecpix5", SMALL + MEDIUM, pytest.mark.full),
    ],
)
def test_outputs(cli, simulators, tmp_path, board, name):
    """The samples are noise, a mix of extremes, all lowest and all highest."""
    count = 4 if name in SMALL else 2 if name not in LARGE else 1
    assert_exact(cli, f"localhost:{simulators(board).port}", shared_model(f"{name}.tflite"), count, tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        *("kws_ref_model", "str_ww_ref_model", "micro_speech_quantized", "pretrainedResnet_quant"),
        *(pytest.param(name, marks=pytest.mark.full) for name in ("vww_96_int8", "person_detect")),
    ],
)
def test_logits(cli, sim_target, tmp_path, name):
    """A softmax saturates and would hide errors, so its input becomes a second output."""
    model = schema.ModelT.InitFromPackedBuf(shared_model(f"{name}.tflite").read_bytes())
    [graph] = model.subgraphs
    assert graph.operators[-1].builtinOptionsType == schema.BuiltinOptions.SoftmaxOptions
    graph.outputs = [*graph.outputs, graph.operators[-1].inputs[0]]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    (tmp_path / "logits.tflite").write_bytes(builder.Output())
    assert_exact(cli, sim_target, tmp_path / "logits.tflite", 2, tmp_path)


def test_person_detect_on_its_own_pictures(cli, tmp_path):
    folder = shared_path("models/tflite-micro")
    pictures = (folder / "person.npy", folder / "no_person.npy")
    cli("run", folder / "person_detect.tflite", *pictures, "--target", "emulator", "-o", tmp_path / "out")
    assert np.load(tmp_path / "out")["output_0"].tolist() == [[[-113, 113]], [[57, -57]]]
