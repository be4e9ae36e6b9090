"""Models that ONNX Runtime's quantiser has written, against ONNX Runtime."""

import numpy as np
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

import litenpu
from litenpu.models import read_model
from tests.sw.onnx.kit import Net, assert_close, kinds, random_samples, runtime
from tests.sw.onnx.test_exporters import EXPORTED

STYLES = {
    "int8": {},
    "per_channel": {"per_channel": True},
    "uint8": {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
    "float_weights": {"extra_options": {"AddQDQPairToWeight": True, "ActivationSymmetric": True}},
}


class Feed(CalibrationDataReader):
    def __init__(self, name, samples):
        self.rows = ({name: sample} for sample in samples)

    def get_next(self):
        return next(self.rows, None)


def quantised(source, path, **style):
    graph = read_model(source).graph
    [samples] = random_samples(graph)
    quantize_static(source, path, Feed(graph.inputs[0].name, samples), **style)
    return samples


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", ["classic_script", "mobile_dynamo", "dense_dynamo", "sound_dynamo"])
def test_runs_without_calibration(name, style, tmp_path):
    path = tmp_path / "qdq.onnx"
    samples = quantised(EXPORTED / f"{name}.onnx", path, **STYLES[style])
    reference = runtime(path)
    with litenpu.connect("emulator") as npu:
        model = npu.load(path)
        for sample in samples[:3]:
            assert_close(model.run(sample).outputs, reference(sample), 0.08)


@pytest.mark.parametrize("style", ["int8", "per_channel"])
def test_keeps_the_models_own_weights_and_ranges(style, tmp_path):
    net = Net((1, 3, 6, 6))
    source = net.save(net.Relu(net.Conv("x0", net.normal(4, 3, 3, 3), net.normal(4))), tmp_path / "net.onnx")
    path = tmp_path / "qdq.onnx"
    samples = quantised(source, path, **STYLES[style])
    with litenpu.connect("emulator") as npu:
        model, reference = npu.load(path), runtime(path)
        equal = [model.run(sample).outputs[0] == reference(sample)[0] for sample in samples]
    assert np.mean(equal) > 0.99


def test_a_second_range_for_one_tensor_clamps_it(tmp_path):
    net = Net((1, 8))
    value = "x0"
    for scale, zero_point in ((0.01, np.int8(0)), (0.002, np.int8(-128))):
        value = net.DequantizeLinear(net.QuantizeLinear(value, scale, zero_point), scale, zero_point)
    with litenpu.connect("emulator") as npu:
        model = npu.load(net.save(value, tmp_path / "net.onnx"))
        [found] = model.run(np.array([-1, -0.1, 0, 0.1, 0.2, 0.5, 0.6, 1])).outputs
    np.testing.assert_allclose(found[0], [0, 0, 0, 0.1, 0.2, 0.5, 0.51, 0.51], atol=1e-6)


def test_a_partly_quantised_model_stays_float(tmp_path):
    net = Net((1, 8))
    rounded = net.DequantizeLinear(net.QuantizeLinear("x0", 0.01, np.int8(0)), 0.01, np.int8(0))
    path = net.save(net.MatMul(rounded, net.normal(8, 2)), tmp_path / "net.onnx")
    assert kinds(read_model(path).graph) == ["FULLY_CONNECTED"]
    with litenpu.connect("emulator") as npu, pytest.raises(litenpu.InputError, match="--calibrate"):
        npu.load(path)
