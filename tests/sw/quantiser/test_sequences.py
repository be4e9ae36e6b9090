"""Float models with state, recurrence, attention and resizing, on samples that calibration did not see."""

import numpy as np
import pytest

from tests.kit.oracle import Oracle
from tests.sw.cli.kit import save_model
from tests.sw.lowering.test_recurrent import one_lstm, one_svdf
from tests.sw.onnx.kit import Net
from tests.sw.onnx.random_nets import expected, run
from tests.sw.quantiser.kit import decibels

BITS = pytest.mark.parametrize(("bits", "least"), [(None, 22), pytest.param(16, 32, marks=pytest.mark.full)])


def noise(shape):
    samples = np.random.default_rng(0).uniform(-1.5, 1.5, (46, *shape)).astype(np.float32)
    return samples[:40], samples[40:]


@BITS
@pytest.mark.parametrize(
    "graph", [one_lstm(0, "float32"), one_svdf(2, "float32", rank=2)], ids=["LSTM", "SVDF"]
)
def test_a_float_state_is_carried_from_step_to_step(graph, bits, least, tmp_path):
    (known, fresh), oracle = noise(graph.inputs[0].shape), Oracle(graph)
    [found] = run(save_model(tmp_path / "net.tflite", graph), fresh, calibrate=known, bits=bits)
    assert decibels(found, np.stack([oracle.run([x])[0] for x in fresh])) > least


def attention(net):
    x = net.LayerNormalization("x0", 1 + net.normal(16) / 4, net.normal(16))
    query, key, value = (net.MatMul(x, net.normal(16, 16) / 2) for _ in range(3))
    scores = net.Mul(net.MatMul(query, net.Transpose(key, perm=[0, 1, 3, 2])), 0.25)
    shares = net.Softmax(net.Add(scores, np.triu(np.full((6, 6), -1e4), 1)))
    return net.Gelu(net.MatMul(net.Add(net.MatMul(shares, value), "x0"), net.normal(16, 16)))


def decoder(net):
    x = net.InstanceNormalization(net.Conv("x0", net.normal(4, 2, 3, 3)), 1 + net.normal(4), net.normal(4))
    x = net.Resize(net.Relu(x), "", "", [1, 4, 9, 21], mode="linear")
    return net.ConvTranspose(x, net.normal(4, 3, 2, 2), strides=[2, 2])


@BITS
@pytest.mark.parametrize("model", [attention, decoder])
def test_products_normalisations_and_resizes(model, bits, least, tmp_path):
    net, (known, fresh) = Net((1, 2, 6, 16), opset=20), noise((1, 2, 6, 16))
    path = net.save(model(net), tmp_path / "net.onnx")
    assert decibels(run(path, fresh[:3], calibrate=known, bits=bits)[0], expected(path, fresh[:3])[0]) > least
