"""ONNX Runtime's QOperator format and its dynamic quantisation, against ONNX Runtime."""

import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic

import litenpu
from litenpu.models import read_model
from tests.sw.onnx.kit import assert_close, random_samples, runtime
from tests.sw.onnx.test_exporters import EXPORTED
from tests.sw.onnx.test_qdq import quantised

STYLES = {
    "int8": {"per_channel": True},
    "uint8": {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
}


def assert_runs_alike(path, samples, **options):
    reference = runtime(path)
    with litenpu.connect("emulator") as npu:
        model = npu.load(path, **options)
        for sample in samples[:3]:
            assert_close(model.run(sample).outputs, reference(sample), 0.08)


def node_kinds(path):
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", ["classic_script", "mobile_dynamo", "dense_dynamo", "classifier_keras"])
def test_static_quantisation(name, style, tmp_path):
    path = tmp_path / "net.onnx"
    samples = quantised(EXPORTED / f"{name}.onnx", path, quant_format=QuantFormat.QOperator, **STYLES[style])
    assert "QLinearConv" in node_kinds(path)
    has_open_range = name == "mobile_dynamo"  # Its batch normalisation and PRelu stay in float.
    assert_runs_alike(path, samples, calibrate=samples if has_open_range else None)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("classic_script", "ConvInteger"),
        ("transformer_script", "MatMulInteger"),
        pytest.param("recurrent_script", "DynamicQuantizeLSTM", marks=pytest.mark.full),
    ],
)
def test_a_dynamically_quantised_model_is_a_float_one(name, kind, tmp_path):
    path = tmp_path / "net.onnx"
    quantize_dynamic(EXPORTED / f"{name}.onnx", path, weight_type=QuantType.QUInt8)
    assert kind in node_kinds(path)
    [samples] = random_samples(read_model(path).graph)
    assert_runs_alike(path, samples, calibrate=samples)


@pytest.mark.full
@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize("name", ["transformer_dynamo", "segmenter_dynamo", "recurrent_script"])
def test_layers_that_stay_in_float_are_calibrated(name, form, tmp_path):
    path = tmp_path / "net.onnx"
    samples = quantised(EXPORTED / f"{name}.onnx", path, quant_format=form)
    assert_runs_alike(path, samples, calibrate=samples)
