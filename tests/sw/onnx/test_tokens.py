"""Models whose input is the numbers of tokens, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto

import litenpu
from tests.sw.onnx.kit import Net, assert_close, runtime


@pytest.mark.parametrize(("kind", "dtype"), [(TensorProto.INT64, np.int64), (TensorProto.INT32, np.int32)])
def test_an_embedding_and_attention_that_passes_over_padding(kind, dtype, tmp_path):
    net = Net(("batch", 7))
    net.inputs[0].type.tensor_type.elem_type = kind
    tokens = net.Gather(net.normal(300, 8), "x0")
    mask = net.Unsqueeze(net.Where(net.Equal("x0", dtype(0)), -np.inf, 0.0), [1])
    scores = net.Add(net.MatMul(tokens, net.Transpose(tokens, perm=[0, 2, 1])), mask)
    path = net.save(net.MatMul(net.Softmax(scores), tokens), tmp_path / "net.onnx")
    lengths = net.rng.integers(1, 8, (12, 1, 1))
    samples = (net.rng.integers(-300, 300, (12, 1, 7)) * (np.arange(7) < lengths)).astype(dtype)
    with litenpu.connect("emulator") as npu:
        model, reference = npu.load(path, calibrate=samples), runtime(path)
        for sample in samples[:4]:
            assert_close(model.run(sample).outputs, reference(sample), 0.04)
        with pytest.raises(litenpu.InputError, match="index outside its table of 300"):
            npu.load(path, calibrate=samples + 300)


def test_indices_into_a_computed_table(tmp_path):
    net = Net((5, 4), (3,))
    net.inputs[1].type.tensor_type.elem_type = TensorProto.INT64
    path = net.save(net.Gather(net.Tanh("x0"), "x1"), tmp_path / "net.onnx")
    tables, indices = net.normal(4, 5, 4), net.rng.integers(-5, 5, (4, 3))
    with litenpu.connect("emulator") as npu:
        found = npu.load(path, calibrate=(tables, indices)).run(tables[0], indices[0]).outputs
    assert_close(found, runtime(path)(tables[0], indices[0]), 0.04)
