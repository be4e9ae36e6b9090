"""Weights that a model computes from constants, against ONNX Runtime."""

import numpy as np
import pytest

from litenpu.models import read_model
from tests.sw.onnx.kit import Net, assert_like_runtime, kinds


def spectral_norm(n, w):
    matrix = n.Flatten(w)
    right = n.LpNormalization(n.MatMul(n.normal(6), matrix))
    return n.Div(w, n.Einsum(n.normal(6), matrix, right, equation="i,ij,j->"))


def standardised(n, w):
    ones, zeros = np.ones(6), np.zeros(6)
    rows = n.Reshape(w, [1, 6, -1])
    normal, _, _ = n.BatchNormalization(rows, ones, zeros, zeros, ones, training_mode=1, outputs=3)
    return n.Reshape(normal, n.Shape(w))


WEIGHTS = {
    "weight_norm": (17, lambda n, w: n.Mul(n.Div(w, n.ReduceL2(w, axes=[1, 2, 3])), n.normal(6, 1, 1, 1))),
    "spectral_norm": (18, spectral_norm),
    "standardised": (15, standardised),
    "old_batch_norm": (11, lambda n, w: n.BatchNormalization(w, *(n.normal(4) + 2 for _ in range(4)))),
    "old_softmax": (11, lambda n, w: n.Softmax(w, axis=2)),
    "binary": (18, lambda n, w: n.Mul(n.Sign(w), n.ReduceMean(n.Abs(w), [1, 2, 3]))),
    "pruned": (13, lambda n, w: n.Where(n.Greater(n.Abs(w), 0.3), w, 0.0)),
    "merged_branches": (13, lambda n, w: n.Add(w, n.Pad(n.normal(6, 4, 1, 1), [0, 0, 1, 1] * 2))),
    "merged_layers": (13, lambda n, w: n.Conv(w, n.normal(4, 4, 1, 1))),
    "pooled": (13, lambda n, w: n.AveragePool(w, kernel_shape=[2, 2])),
    "half_of_a_split": (18, lambda n, w: n.Split(w, num_outputs=2, outputs=2)[1]),
    "signed_remainders": (13, lambda n, w: n.Mod(w, 0.3, fmod=1)),
    "literals": (13, lambda n, w: n.Mul(w, n.Constant(value_floats=[1.0, 2.0, 3.0]))),
    "from_the_inputs_shape": (13, lambda n, w: n.Mul(w, n.Exp(n.Neg(n.Cast(n.Size(n.Shape("x0")), to=1))))),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_computed_weights(name, tmp_path):
    opset, weights = WEIGHTS[name]
    net = Net((1, 4, 7, 6), opset=opset)
    path = net.save(net.Conv("x0", weights(net, net.Identity(net.normal(6, 4, 3, 3)))), tmp_path / "net.onnx")
    assert set(kinds(assert_like_runtime(path))) <= {"CONV_2D", "RESHAPE", "TRANSPOSE"}


def test_large_integers_divide_exactly(tmp_path):
    net = Net((1, 8))
    index = net.Sub(net.Div(2**62 + 6, 2), 2**61)
    graph = read_model(net.save(net.Gather("x0", index, axis=1), tmp_path / "net.onnx")).graph
    assert graph.operators[0].input(1).values.tolist() == [3]
