"""Models as real exporters write them, against ONNX Runtime."""

from pathlib import Path

import pytest

import litenpu
from litenpu.models import prepare_model, read_model
from tests.sw.onnx.kit import (
    assert_close,
    assert_like_runtime,
    assert_same_meaning,
    kinds,
    random_samples,
    runtime,
)

EXPORTED = Path(__file__).with_name("exported")
MODELS = sorted(EXPORTED.glob("*.onnx"))
UNROLLED = ("recurrent", "sequence")
QUICK = [pytest.param(path, marks=[pytest.mark.full] * path.stem.startswith(UNROLLED)) for path in MODELS]


@pytest.mark.parametrize("path", QUICK, ids=lambda path: path.stem)
def test_int8(path):
    assert_like_runtime(path, share=0.06)


@pytest.mark.parametrize("path", QUICK, ids=lambda path: path.stem)
def test_int16(path):
    assert_like_runtime(path, bits=16, share=0.025)


@pytest.mark.parametrize("path", [path for path in MODELS if path.stem.startswith(UNROLLED)])
def test_the_meaning_of_unrolled_layers(path):
    assert_same_meaning(path)


@pytest.mark.parametrize(
    ("pattern", "norms", "tables"),
    [("transformer_*", 3, 1), ("segmenter_[sd]*", 3, 3), ("sequence_*", 1, 2), ("normalised_*", 2, 2)],
)
def test_each_normalisation_and_activation_is_one_operator(pattern, norms, tables):
    found = [kinds(read_model(path).graph) for path in EXPORTED.glob(pattern)]
    assert {(each.count("NORMALISE"), each.count("FORMULA")) for each in found} == {(norms, tables)}


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
def test_a_classifier_keeps_only_its_layers(exporter):
    path = EXPORTED / f"classic_{exporter}.onnx"
    graph = prepare_model(path, random_samples(read_model(path).graph)).graph
    assert [kind for kind in kinds(graph) if kind != "RESHAPE"] == [
        *("QUANTIZE", "CONV_2D", "MAX_POOL_2D", "RELU", "CONV_2D", "MAX_POOL_2D"),
        *("FULLY_CONNECTED", "FULLY_CONNECTED", "LOG_SOFTMAX", "DEQUANTIZE"),
    ]


@pytest.mark.parametrize(
    ("name", "transposes"),
    [("sound", 1), ("mobile", 2), ("dense", 3)],  # At the edges, and for the channel shuffle.
)
def test_data_is_transposed_only_where_it_must_be(name, transposes):
    for path in EXPORTED.glob(f"{name}_*.onnx"):
        assert kinds(read_model(path).graph).count("TRANSPOSE") == transposes


@pytest.mark.parametrize("name", ["classifier", "segmenter", "signal"])
def test_tf2onnx_transposes_cancel(name):
    assert "TRANSPOSE" not in kinds(read_model(EXPORTED / f"{name}_keras.onnx").graph)


@pytest.mark.parametrize(("bits", "share"), [(8, 0.06), (16, 0.025)])
@pytest.mark.parametrize("name", ["classifier", "segmenter", "signal"])
def test_float_tflite_equals_its_onnx_twin(name, bits, share):
    path, reference = EXPORTED / f"{name}_keras.tflite", runtime(EXPORTED / f"{name}_keras.onnx")
    [samples] = random_samples(read_model(path).graph)
    with litenpu.connect("emulator") as npu:
        model = npu.load(path, calibrate=samples, bits=bits)
        for sample in samples[:3]:
            assert_close(model.run(sample).outputs, reference(sample), share)
