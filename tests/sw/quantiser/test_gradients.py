"""Back-propagation against differences of the float results."""

import numpy as np
import pytest

from litenpu.models import read_model
from litenpu.quantiser.floats import evaluate
from litenpu.quantiser.gradients import gradients
from tests.sw.onnx.kit import Net

CASES = {
    "convolution": lambda n: n.Conv("x0", n.normal(6, 2, 3, 2), group=2, strides=[2, 1], pads=[1, 0, 0, 1]),
    "depthwise": lambda n: n.Conv("x0", n.normal(8, 1, 3, 3), group=4, dilations=[2, 1], pads=[2, 1, 2, 1]),
    "dense": lambda n: n.Relu(n.Gemm(n.Flatten("x0"), n.normal(144, 5))),
    "pools": lambda n: n.AveragePool(n.MaxPool("x0", kernel_shape=[2, 2]), kernel_shape=[2, 3]),
    "a gate": lambda n: n.Mul("x0", n.Sigmoid(n.ReduceMean("x0", [2, 3]))),
    "moves": lambda n: n.Concat(n.Slice("x0", [1], [3], [1]), n.Transpose("x0", perm=[0, 1, 3, 2]), axis=1),
    "softmax": lambda n: n.Softmax("x0"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_gradient_predicts_a_small_change(case, tmp_path):
    net = Net((1, 4, 6, 6))
    graph = read_model(net.save(CASES[case](net), tmp_path / "net.onnx")).graph
    [source], [result] = graph.inputs, graph.outputs
    x, weights = net.normal(*source.shape), net.normal(*result.shape)
    values = evaluate(graph, [x])
    slopes = dict(gradients(graph, values, {result: weights}, net.rng))[source]
    nudges = [net.normal(*source.shape) / 1000 for _ in range(8)]
    changes = [np.sum((evaluate(graph, [x + each])[result] - values[result]) * weights) for each in nudges]
    predicted = [np.sum(slopes * each) for each in nudges]
    np.testing.assert_allclose(predicted, changes, atol=0.05 * np.abs(changes).max())
