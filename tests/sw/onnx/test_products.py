"""Products of two computed values, and attention's masks, against ONNX Runtime."""

import numpy as np
import pytest

from tests.sw.onnx.kit import Net, assert_like_runtime

LATER = np.triu(np.ones((6, 6), bool), 1)


def scores(n):
    return n.Mul(n.MatMul("x0", n.Transpose("x1", perm=[0, 1, 3, 2])), 3.0)


CASES = {
    "transposed": scores,
    "first_transposed": lambda n: n.MatMul(n.Transpose("x0", perm=[0, 1, 3, 2]), "x1"),
    "broadcast": lambda n: n.MatMul(n.Reshape("x0", [2, 1, 6, 8]), n.Reshape("x1", [3, 8, 4])),
    "by_a_vector": lambda n: n.MatMul("x0", n.ReduceMax("x1", [0, 1, 2], keepdims=0)),
    "constant_first": lambda n: n.MatMul(n.normal(3, 6), "x0"),
    "stack_of_constants": lambda n: n.MatMul("x0", n.normal(2, 8, 3)),
    "gemm": lambda n: n.Gemm(
        n.Flatten("x0", axis=3), n.Flatten("x1", axis=3), n.normal(12), transB=1, alpha=0.5
    ),
    "einsum": lambda n: n.Einsum("x0", "x1", equation="bhid,bhjd->bijh"),
    "added_mask": lambda n: n.Softmax(n.Add(scores(n), np.where(LATER, -np.inf, n.normal(6, 6)))),
    "filled_mask": lambda n: n.Softmax(n.Where(LATER, np.float32(-1e9), scores(n))),
    "computed_mask": lambda n: n.Softmax(n.Where(n.Greater(n.Mul(scores(n), 0.0), 1.0), -np.inf, scores(n))),
}


@pytest.mark.parametrize("name", CASES)
def test_products(name, tmp_path):
    net = Net((1, 2, 6, 8), (1, 2, 6, 8))
    assert_like_runtime(net.save(CASES[name](net), tmp_path / "net.onnx"))
