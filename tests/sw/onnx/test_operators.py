"""Each ONNX operator and its awkward attributes, against ONNX Runtime."""

import itertools
import re

import numpy as np
import pytest

import litenpu
from litenpu import InputError
from litenpu.importers.onnx.constants import EVALUATED
from litenpu.importers.onnx.expansions import EXPANDERS
from litenpu.importers.onnx.node import CONVERTERS
from litenpu.models import read_model
from litenpu.quantiser.floats import evaluate
from tests.kit import ROOT
from tests.sw.onnx.kit import Net, assert_close, assert_like_runtime, kinds, random_samples, runtime

MAP = ("batch", 4, 7, 6)
NOTHING = ""

CASES = {
    "conv_asymmetric": lambda n, x: n.Conv(x, n.normal(5, 4, 3, 2), pads=[2, 0, 0, 1], strides=[2, 1]),
    "conv_same_lower": lambda n, x: n.Conv(x, n.normal(3, 4, 2, 4), n.normal(3), auto_pad="SAME_LOWER"),
    "conv_same_upper": lambda n, x: n.Conv(x, n.normal(3, 4, 4, 3), auto_pad="SAME_UPPER", strides=[2, 2]),
    "conv_groups": lambda n, x: n.Conv(x, n.normal(6, 2, 3, 3), group=2, dilations=[2, 1]),
    "conv_depthwise": lambda n, x: n.Conv(x, n.normal(8, 1, 3, 3), n.normal(8), group=4),
    "conv_transpose": lambda n, x: n.ConvTranspose(
        x, n.normal(4, 3, 4, 3), strides=[2, 3], pads=[1, 0, 2, 1]
    ),
    "conv_transpose_extra": lambda n, x: n.ConvTranspose(
        x, n.normal(4, 2, 2, 2), n.normal(2), strides=[3, 2], output_padding=[2, 1]
    ),
    "average_counts_padding": lambda n, x: n.AveragePool(
        x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], count_include_pad=1, ceil_mode=1
    ),
    "average_skips_padding": lambda n, x: n.AveragePool(x, kernel_shape=[3, 2], pads=[2, 0, 1, 1]),
    "max_ceil": lambda n, x: n.MaxPool(x, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    "global_average": lambda n, x: n.GlobalAveragePool(x),
    "global_max": lambda n, x: n.Flatten(n.GlobalMaxPool(x)),
    "min_over_width": lambda n, x: n.ReduceMin(x, [-1], keepdims=0),
    "mean_over_channels": lambda n, x: n.ReduceMean(x, [1]),
    "sum_over_height": lambda n, x: n.ReduceSum(x, [2]),
    "min_pool": lambda n, x: n.Neg(n.MaxPool(n.Neg(n.Relu(x)), kernel_shape=[2, 2])),
    "batch_norm": lambda n, x: n.BatchNormalization(n.Relu(x), *(n.normal(4) + 1.5 for _ in range(4))),
    "gemm": lambda n, x: n.Gemm(n.Flatten(x), n.normal(168, 5), n.normal(1, 5), alpha=0.5, beta=2.0),
    "gemm_matrix_bias": lambda n, x: n.Gemm(n.Flatten(x, axis=2), n.normal(42, 5), n.normal(4, 5), beta=-2.0),
    "gemm_column_bias": lambda n, x: n.Gemm(n.Flatten(x, axis=2), n.normal(4, 3), n.normal(42, 1), transA=1),
    "gemm_computed_bias": lambda n, x: n.Gemm(
        n.Flatten(x, axis=3), n.normal(6, 6), n.Flatten(n.Relu(x), axis=3), beta=0.5
    ),
    "matmul_vector": lambda n, x: n.MatMul(x, n.normal(6)),
    "matmul_stack_of_one": lambda n, x: n.MatMul(n.Flatten(x), n.normal(1, 168, 3)),
    "sum_constants_first": lambda n, x: n.Sum(n.normal(6), n.normal(4, 1, 1), x),
    "scalars": lambda n, x: n.Sum(*[n.ReduceMax(x, keepdims=0)] * 2, 0.5),
    "limits_that_add_an_axis": lambda n, x: n.Max(-0.1, x, np.zeros((1, 1, 1, 1, 1))),
    "cast_like": lambda n, x: n.Mul(n.CastLike(x, 1.0), n.CastLike(n.Size(x), x)),
    "dropout_at_rest": lambda n, x: n.Dropout(n.Relu(x), 0.5, False, seed=3, outputs=2)[0],
    "unused_indices": lambda n, x: n.MaxPool(x, kernel_shape=[2, 2], storage_order=1, outputs=2)[0],
    "one_result_twice": lambda n, x: [n.Identity(x), n.Identity(x)],
    "slice_back_from_before": lambda n, x: n.Slice(x, [-99], [-99], [3], [-1]),
    "slice_to_nothing": lambda n, x: n.Concat(n.Slice(x, [7], [9], [2]), n.Relu(x), axis=2),
    "matmul": lambda n, x: n.Add(n.MatMul(x, n.normal(6, 3)), n.normal(3)),
    "shape_arithmetic": lambda n, x: n.Reshape(
        x, n.Concat(n.Unsqueeze(n.Gather(n.Shape(x), 0), [0]), [0, -1], axis=0)
    ),
    "squeeze": lambda n, x: n.Squeeze(n.Unsqueeze(n.Dropout(n.Cast(x, to=1)), [-1, 1]), [0]),
    "relu6": lambda n, x: n.Clip(n.Mul(x, 8.0), 0.0, 6.0),
    "clip_above": lambda n, x: n.Clip(x, NOTHING, 0.2),
    "clip_away_from_zero": lambda n, x: n.Min(n.Max(0.1, x), 0.5),
    "constant_first": lambda n, x: n.Sub(n.normal(4, 1, 1), n.Relu(x)),
    "constant_map": lambda n, x: n.Mul(n.Div(x, 3.0), n.normal(1, 1, 7, 6)),
    "constant_row": lambda n, x: n.Add(x, n.normal(6)),
    "spatial_gate": lambda n, x: n.Mul(x, n.Sigmoid(n.Conv(x, n.normal(1, 4, 1, 1)))),
    "abs": lambda n, x: n.Abs(x),
    "sum": lambda n, x: n.Sum(x, n.Tanh(x), n.HardSwish(x)),
    "hard_sigmoid": lambda n, x: n.HardSigmoid(n.Mul(x, 4.0)),
    "prelu": lambda n, x: n.PRelu(x, n.normal(4, 1, 1)),
    "prelu_shared": lambda n, x: n.PRelu(x, [0.25]),
    "softmax_over_channels": lambda n, x: n.Softmax(x, axis=1),
    "softmax_over_the_height": lambda n, x: n.Softmax(x, axis=2),
    "log_softmax": lambda n, x: n.LogSoftmax(x),
    "concat": lambda n, x: n.Concat(n.Relu(x), "x0", n.normal(1, 4, 1, 6), axis=-2),
    "split": lambda n, x: n.Split(x, [1, 3], axis=1, outputs=2),
    "split_unevenly": lambda n, x: n.Split(x, axis=2, num_outputs=3, outputs=3),
    "slice": lambda n, x: n.Slice(x, [1, -5], [2**62, -1], [1, 3], [2, 1]),
    "slice_backwards": lambda n, x: n.Slice(x, [-1], [-(2**62)], [1], [-1]),
    "gather": lambda n, x: n.Gather(n.Gather(x, [2, 0, -1], axis=1), 3, axis=2),
    "gather_points": lambda n, x: n.GatherND(x, [[[0, 3, -1]], [[0, 1, 2]]]),
    "pad": lambda n, x: n.Pad(x, [0, 1, 2, -1, 0, 0, 0, 3]),
    "pad_value": lambda n, x: n.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], 1.5),
    "pad_edge": lambda n, x: n.Pad(x, [0, 0, 1, 2, 0, 0, 2, 0], mode="edge"),
    "resize_by_scales": lambda n, x: n.Resize(x, NOTHING, [1.0, 1.0, 2.0, 3.0]),
    "resize_by_sizes": lambda n, x: n.Resize(
        x, NOTHING, NOTHING, [1, 4, 10, 4], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    ),
    "tile": lambda n, x: n.Tile(x, [1, 1, 2, 1]),
    "expand": lambda n, x: n.Expand(n.GlobalMaxPool(x), [1, 4, 2, 3]),
    "pixel_shuffle": lambda n, x: n.DepthToSpace(n.Concat(x, n.Relu(x), axis=1), blocksize=2, mode="CRD"),
    "depth_round_trip": lambda n, x: n.SpaceToDepth(n.Relu(n.DepthToSpace(x, blocksize=2)), blocksize=2),
    "transpose_across_runs": lambda n, x: n.Transpose(n.Reshape(x, [1, 7, 24]), perm=[0, 2, 1]),
}


def behind_a_convolution(case, path):
    """So the case's operand is stored channels last, as it is inside real models."""
    net = Net(MAP)
    return net.save(case(net, net.Conv("x0", net.normal(4, 4, 1, 1))), path)


@pytest.mark.parametrize("name", CASES)
def test_inside_a_model(name, tmp_path):
    assert_like_runtime(behind_a_convolution(CASES[name], tmp_path / "net.onnx"))


@pytest.mark.parametrize("name", CASES)
def test_on_the_input(name, tmp_path):
    net = Net(MAP)
    assert_like_runtime(net.save(CASES[name](net, "x0"), tmp_path / "net.onnx"))


def test_pool_sizes(tmp_path):
    for size, kernel, stride, pad, ceil in itertools.product((5, 6), (2, 3), (1, 2, 3), (0, 1), (0, 1)):
        net = Net((1, 2, size), opset=19)
        window = {"kernel_shape": [kernel], "strides": [stride], "pads": [pad, pad], "ceil_mode": ceil}
        pools = [net.MaxPool("x0", **window), net.AveragePool("x0", count_include_pad=1, **window)]
        path = net.save(pools, tmp_path / "net.onnx")
        graph = read_model(path).graph
        sample = random_samples(graph)[0][0]
        values = evaluate(graph, [sample])
        assert_close([values[tensor] for tensor in graph.outputs], runtime(path)(sample), 1e-5)


def test_arg_max(tmp_path):
    net = Net((1, 3, 2, 2))
    assert_like_runtime(net.save(net.ArgMax("x0", axis=1, keepdims=0), tmp_path / "net.onnx"), share=0)


@pytest.mark.parametrize("axis", range(4))
def test_arg_max_over_any_axis_of_a_map(axis, tmp_path):
    path = behind_a_convolution(lambda n, x: n.ArgMax(x, axis=axis), tmp_path / "net.onnx")
    samples = random_samples(read_model(path).graph)
    with litenpu.connect("emulator") as npu:
        [found] = npu.load(path, calibrate=samples, bits=16).run(samples[0][0]).outputs
    [wanted] = runtime(path)(samples[0][0])
    assert found.shape == wanted.shape
    assert np.count_nonzero(found != wanted) <= 1, "rounded weights may turn one close call, but no more"


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_space_to_depth_undoes_depth_to_space(mode, tmp_path):
    net = Net((1, 8, 2, 3), opset=28)
    spread = net.DepthToSpace("x0", blocksize=2, mode=mode)
    path = net.save(net.SpaceToDepth(spread, blocksize=2, mode=mode), tmp_path / "net.onnx")
    graph, sample = read_model(path).graph, net.normal(1, 8, 2, 3)
    np.testing.assert_array_equal(evaluate(graph, [sample])[graph.outputs[0]], sample)


def test_two_inputs(tmp_path):
    net = Net(MAP, (1, 4))
    gated = net.Mul(net.Conv("x0", net.normal(4, 4, 3, 3)), net.Unsqueeze("x1", [2, 3]))
    assert_like_runtime(net.save(gated, tmp_path / "net.onnx"))


def test_older_opsets_have_attributes_for_operands(tmp_path):
    net = Net(MAP, opset=11)
    first, _ = net.Split(net.ReduceMean("x0", axes=[3]), axis=1, split=[3, 1], outputs=2)
    assert_like_runtime(net.save(net.Softmax(net.Squeeze(first, axes=[3])), tmp_path / "net.onnx"))


def test_flattening_reorders_the_weights_and_not_the_map(tmp_path):
    graph = read_model(behind_a_convolution(CASES["gemm"], tmp_path / "net.onnx")).graph
    assert "TRANSPOSE" not in kinds(graph)[kinds(graph).index("CONV_2D") :]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (lambda n, x: n.Tan(n.Acos(x)), r"Acos .* works on computed values.* 1 more that cannot run \(Tan\)"),
        (lambda n, x: n.Pow(x, x), "neither one constant exponent"),
        (lambda n, x: n.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2]), "is dilated"),
        (lambda n, x: n.Cast(x, to=7), "turns float32 into int64"),
        (lambda n, x: n.Conv(x, n.normal(2, 3, 1, 1)), "do not fit 4 channels"),
        (lambda n, x: n.Conv(x, np.full((2, 4, 1, 1), np.nan)), "weights must be finite"),
        (lambda n, x: n.Tile(x, [1, 1, 10**5, 10**5]), "past the limit"),
        (lambda n, x: n.Add(x, n.ConstantOfShape([10**6, 10**6])), "past the limit"),
    ],
)
def test_refusals(case, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read_model(behind_a_convolution(case, tmp_path / "net.onnx"))


def test_only_the_batch_size_may_be_open(tmp_path):
    net = Net(("batch", 3, "height", "width"))
    with pytest.raises(InputError, match="only the batch size open"):
        read_model(net.save(net.Relu("x0"), tmp_path / "net.onnx"))


def test_the_docs_list_every_operator():
    page = (ROOT / "docs" / "onnx.md").read_text()
    assert EVALUATED | CONVERTERS.keys() | {kind.rpartition(".")[2] for kind in EXPANDERS} <= set(
        re.findall(r"\w+", page)
    )
