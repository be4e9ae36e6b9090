"""Real models: every tensor that the lowered network keeps equals TFLite Micro's."""

from pathlib import Path

import numpy as np
import pytest

from litenpu.compiler.lowering import lower, needs_calibration
from litenpu.errors import InputError
from litenpu.importers import read_tflite
from tests.kit.compare import assert_lowering_exact, assert_outputs
from tests.kit.oracle import sample_inputs
from tests.kit.shared import shared_model

MODELS = (
    *("kws_ref_model", "pretrainedResnet_quant", "vww_96_int8", "ad01_int8", "str_ww_ref_model"),
    *("person_detect", "micro_speech_quantized", "hello_world_int8"),
    *("lenet5_int8", "lenet5_16x8", "squeeze_excite_int8"),
    *("trained_lstm_int8", "dtln_noise_suppression"),
)
LARGE_MODELS = ("detector_int8", "yolov3_layer1_int8", "mobilenet_v2_quantized_1x3x224x224")


def load(name):
    return shared_model(f"{name}.tflite").read_bytes()


@pytest.mark.parametrize("name", MODELS)
def test_model_is_exact(name):
    assert_lowering_exact(load(name))


@pytest.mark.parametrize("fuse", [True, pytest.param(False, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", LARGE_MODELS)
def test_large_model_is_exact(name, fuse):
    model = load(name)
    assert_lowering_exact(model, sample_inputs(read_tflite(model), count=1), fuse=fuse)


@pytest.mark.parametrize(("name", "count"), [("pretrainedResnet_quant", 3), (LARGE_MODELS[2], 10)])
def test_each_residual_add_is_one_pass(name, count):
    layers = lower(read_tflite(load(name))).layers
    assert [len(layer.inputs) for layer in layers if layer.kind == "elementwise"] == [2] * count


@pytest.mark.parametrize("name", ["lenet5_float", "pretrainedResnet"])
def test_float_model_imports_and_asks_for_calibration(name):
    graph = read_tflite(load(name))
    assert needs_calibration(graph)
    with pytest.raises(InputError, match="--calibrate"):
        lower(graph)


@pytest.mark.parametrize("name", ["segmenter", "sequence", "wide"])
def test_keras_models_with_an_open_batch(name):
    path = Path(__file__).with_name("converted") / f"{name}.tflite"
    with np.load(path.with_suffix(".npz")) as recorded:
        assert_outputs(read_tflite(path.read_bytes()), [[recorded["input"]]], [[recorded["output"]]])
