"""Functions of one value, however they are spelt, and arithmetic on two maps, against ONNX Runtime."""

import numpy as np
import pytest

from tests.sw.onnx.kit import Net, assert_like_runtime, kinds

ONE_TABLE = {
    "gelu": lambda n, x: n.Gelu(x),
    "gelu_tanh": lambda n, x: n.Gelu(x, approximate="tanh"),
    "gelu_by_erf": lambda n, x: n.Mul(n.Mul(x, n.Add(n.Erf(n.Div(x, 2**0.5)), 1.0)), 0.5),
    "gelu_by_tanh": lambda n, x: n.Mul(
        n.Mul(0.5, x), n.Add(1.0, n.Tanh(n.Mul(0.7979, n.Add(x, n.Mul(0.044715, n.Pow(x, 3.0))))))
    ),
    "mish": lambda n, x: n.Mish(x),
    "mish_in_steps": lambda n, x: n.Mul(x, n.Tanh(n.Softplus(x))),
    "silu": lambda n, x: n.Mul(x, n.Sigmoid(x)),
    "elu": lambda n, x: n.Elu(x, alpha=1.7),
    "selu": lambda n, x: n.Selu(x),
    "softplus_with_threshold": lambda n, x: n.Where(n.Greater(x, 2.0), x, n.Softplus(x)),
    "bell": lambda n, x: n.Exp(n.Neg(n.Pow(x, 2.0))),
    "root": lambda n, x: n.Sqrt(n.Add(n.Abs(x), 0.1)),
    "quotient": lambda n, x: n.Div(x, n.Add(n.Mul(x, x), 1.0)),
    "constant_base": lambda n, x: n.Pow(1.2, x),
}


@pytest.mark.parametrize(("bits", "share"), [(8, 0.04), pytest.param(16, 0.002, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", ONE_TABLE)
def test_a_function_of_one_value_is_one_table(name, bits, share, tmp_path):
    net = Net((1, 200), opset=20)
    spread = net.Sub(net.Mul("x0", np.linspace(4, 8, 200)), np.linspace(0, 1, 200))
    path = net.save(ONE_TABLE[name](net, spread), tmp_path / "net.onnx")
    assert kinds(assert_like_runtime(path, bits, share)) == ["MUL", "SUB", "FORMULA"]


def test_a_step_that_something_else_reads_stays(tmp_path):
    net = Net((1, 50))
    gate = net.Sigmoid(net.Mul("x0", 5.0))
    graph = assert_like_runtime(net.save([gate, net.Mul("x0", gate)], tmp_path / "net.onnx"))
    assert kinds(graph) == ["FORMULA", "MUL"]


TWO_MAPS = {
    "max": lambda n, x, y: n.Max(x, y),
    "min_of_three": lambda n, x, y: n.Min(x, n.GlobalAveragePool(y), n.normal(5)),
    "div": lambda n, x, y: n.Div(x, n.Add(y, 1.0)),
    "div_by_a_sum": lambda n, x, y: n.Div(x, n.ReduceSum(n.Abs(y), [1])),
    "mean": lambda n, x, y: n.Mean(x, y),
    "where_by_comparison": lambda n, x, y: n.Where(n.And(n.Less(x, y), n.Greater(y, -9.0)), y, x),
    "where_by_constant": lambda n, x, y: n.Where(n.normal(4, 5) > 0, x, y),
}


@pytest.mark.parametrize("name", TWO_MAPS)
def test_two_maps(name, tmp_path):
    net = Net((1, 8, 4, 5), (1, 8, 4, 5))
    path = net.save(TWO_MAPS[name](net, net.Conv("x0", net.normal(8, 8, 1, 1)), "x1"), tmp_path / "net.onnx")
    assert_like_runtime(path)
