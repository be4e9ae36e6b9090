"""What a model says and the importer does not follow is refused by name."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, defs, helper, inliner, numpy_helper

from litenpu import InputError
from litenpu.cli import execute
from litenpu.importers.onnx import support
from litenpu.importers.onnx.node import CONVERTERS
from litenpu.models import read_model
from tests.sw.onnx.kit import Net

MAP = (1, 4, 6, 6)
DOUBLE = [1.0, 1.0, 2.0, 2.0]
SPARSE = helper.make_sparse_tensor(
    numpy_helper.from_array(np.ones(1, np.float32), "few"), numpy_helper.from_array(np.array([2])), [6]
)


@pytest.fixture
def read(tmp_path):
    def read(model):
        onnx.save(model, tmp_path / "net.onnx")
        return read_model(tmp_path / "net.onnx")

    return read


@pytest.fixture
def refusal(read):
    def refusal(model):
        with pytest.raises(InputError) as caught:
            read(model)
        return str(caught.value).partition("net.onnx")[2]

    return refusal


def model_of(case, opset=19):
    net = Net(MAP, opset=opset)
    return net.model(case(net, "x0"))


def branch(x):
    output = helper.make_tensor_value_info("inner", TensorProto.FLOAT, MAP)
    return helper.make_graph([helper.make_node("Relu", [x], ["inner"])], "branch", [], [output])


def statistics():
    return [np.ones(4)] * 4


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (lambda n, x: n.Dropout(x, 0.5, True), "training_mode"),
        (lambda n, x: n.Add(x, n.Dropout(n.normal(6), 0.5, True)), "training_mode"),
        (lambda n, x: n.Dropout(x, outputs=2), "output 'mask'"),
        (lambda n, x: n.MaxPool(x, kernel_shape=[2, 2], outputs=2), "output 'Indices'"),
        (lambda n, x: n.BatchNormalization(x, *statistics(), training_mode=1, outputs=3)[0], "training_mode"),
        (lambda n, x: n.DepthToSpace(x, blocksize=2, mode="RDC"), "mode 'RDC'"),
        (lambda n, x: n.Pad(x, [0, 0, 1, 1] * 2, mode="symmetric"), "mode 'symmetric'"),
        (lambda n, x: n.Add(x, n.Pad(n.normal(4), [1, 1], mode="mean")), "mode 'mean'"),
        (lambda n, x: n.Conv(x, n.normal(2, 4, 3, 3), auto_pad="SAME"), "auto_pad 'SAME'"),
        (
            lambda n, x: n.Conv(x, n.normal(2, 4, 3, 3), auto_pad="VALID", pads=[1] * 4),
            "pads that contradict",
        ),
        (lambda n, x: n.Conv(x, n.normal(2, 4, 3, 3), kernel_shape=[2, 2]), "kernel_shape"),
        (lambda n, x: n.MaxPool(x, kernel_shape=[2, 2], ceil_mode=2), "ceil_mode 2"),
        (lambda n, x: n.Resize(x, "", DOUBLE, nearest_mode="even"), "nearest_mode 'even'"),
        (
            lambda n, x: n.Resize(x, [0.5] * 8, DOUBLE, coordinate_transformation_mode="tf_crop_and_resize"),
            "coordinate_transformation_mode 'tf_crop_and_resize'",
        ),
        (lambda n, x: n.Split(x, axis=1, num_outputs=4, outputs=2), "num_outputs"),
        (lambda n, x: n.Split(x, [1, 2], axis=1, outputs=2), "sum of 'split' (3)"),
        (lambda n, x: n.Squeeze(x, np.zeros(0, np.int64)), "empty list of axes"),
        (lambda n, x: n.Pad(x, [1] * 4, "", [3, -1]), "Axis 3"),
        (lambda n, x: n.Neg(n.ArgMax(x)), "int64 values"),
        (lambda n, x: n.Add(x, np.float32("-inf")), "must be finite"),
        (lambda n, x: n.Clip(x, np.nan), "not a number"),
        (lambda n, x: n.Add(x, n.Constant(sparse_value=SPARSE)), "sparse_value"),
        (lambda n, x: n.Add(x, n.RandomNormal(shape=[6])), "The RandomNormal that makes"),
        (lambda n, x: n.Scan(x, body=branch(x), num_scan_inputs=1), "The Scan that makes"),
        (lambda n, x: n.Relu(x, domain="com.example"), "The com.example.Relu that makes"),
        (lambda n, x: n.Add(x, n.MatMul(np.ones((10**5, 1)), np.ones((1, 10**5)))), "past the limit"),
    ],
)
def test_by_name(case, words, refusal):
    message = refusal(model_of(case))
    assert words in message
    assert "malformed" not in message


def test_old_batch_normalisation_trains_if_it_gives_statistics(refusal):
    model = model_of(lambda n, x: n.BatchNormalization(x, *statistics(), outputs=5)[0], opset=13)
    assert "training_mode" in refusal(model)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (lambda n, x: n.Relu(x, slope=0.5), "slope"),
        (lambda n, x: n.Relu(x, __private=1), "__private"),
        (lambda n, x: n.Add(x, n.Sqrt(2.0, degree=3)), "degree"),
        (lambda n, x: n.ReduceMean(x, axes=[1]), "axes"),
        (lambda n, x: n.SpaceToDepth(x, blocksize=2, mode="CRD"), "mode"),
        (lambda n, x: n.LeakyRelu(x, alpha="steep"), "alpha"),
        (lambda n, x: n.Relu(x, x), "input size 2"),
        (lambda n, x: n.Relu("nowhere"), "'nowhere'"),
    ],
)
def test_what_the_opset_does_not_have(case, words, refusal):
    assert words in refusal(model_of(case))


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (lambda n, x: n.LeakyRelu(x, alpha=0.5), "attribute 'alpha'"),
        (lambda n, x: n.Clip(x, "", 1.0), "input 'max'"),
        (lambda n, x: n.Sum(x, x, x), "input 'data_0'"),
        (lambda n, x: n.Dropout(x, outputs=2), "output 'mask'"),
        (lambda n, x: n.Resize(x, "", [1.0] * 4, mode="cubic"), "attribute 'mode'"),
    ],
)
def test_a_converter_cannot_overlook_anything(case, words, refusal, monkeypatch):
    def careless(node, builder):
        node.get("mode")
        return builder.map("RELU", node.value())

    model = model_of(case)
    monkeypatch.setitem(CONVERTERS, model.graph.node[0].op_type, careless)
    assert words in refusal(model)


def test_check_names_every_node_that_cannot_run(tmp_path, capsys):
    """The shape of the Blur's result is unknown."""
    net = Net(MAP)
    pooled = net.MaxPool(net.Relu(net.Tan("x0")), kernel_shape=[2, 2], dilations=[2, 2])
    foreign = net.Acos(net.Relu(net.Blur(pooled, domain="com.example")))
    steep = net.PRelu(net.Tanh(pooled), net.Sigmoid(pooled))
    path = net.save([foreign, steep, net.Tan(pooled)], tmp_path / "net.onnx")
    assert execute(["check", str(path), "--json"]) == 2
    verdicts = json.loads(capsys.readouterr().out)["operators"]
    refused = [each["kind"] for each in verdicts if each["place"] is None]
    assert refused == ["Tan", "MaxPool", "com.example.Blur", "Acos", "PRelu", "Tan"]
    assert {"RELU", "TANH"} <= {each["kind"] for each in verdicts if each["place"]}


def test_functions(refusal, read):
    model = model_of(lambda n, x: n.Block(x, domain="mine"))
    body = [helper.make_node("Relu", ["a"], ["b"])]
    model.functions.append(helper.make_function("mine", "Block", ["a"], ["b"], body, model.opset_import))
    model.opset_import.append(helper.make_opsetid("mine", 1))
    assert "functions (mine.Block)" in refusal(model)
    assert read(inliner.inline_local_functions(model)).graph.operators[0].kind == "RELU"


def test_a_model_of_another_domain_alone(refusal):
    model = model_of(lambda n, x: n.Scaler(x, domain="ai.onnx.ml"))
    model.opset_import[0].CopyFrom(helper.make_opsetid("ai.onnx.ml", 1))
    assert "The ai.onnx.ml.Scaler that makes" in refusal(model)


def test_sparse_initialisers(refusal):
    model = model_of(lambda n, x: n.Add(x, "few"))
    model.graph.sparse_initializer.append(SPARSE)
    assert "'few' is a sparse initialiser" in refusal(model)


def test_versions_that_onnx_does_not_describe(refusal):
    opset = defs.onnx_opset_version() + 1
    assert f"opset {opset}" in refusal(model_of(lambda n, x: n.Relu(x), opset))
    model = model_of(lambda n, x: n.Relu(x))
    model.ir_version = onnx.IR_VERSION + 1
    assert f"IR version {model.ir_version}" in refusal(model)


def test_a_later_opset_counts_only_for_the_operators_that_it_changed(refusal, read, monkeypatch):
    monkeypatch.setattr(support, "NEWEST_OPSET", 27)
    assert "SpaceToDepth-28" in refusal(model_of(lambda n, x: n.SpaceToDepth(x, blocksize=2), opset=29))
    assert read(model_of(lambda n, x: n.Relu(x), opset=29)).graph.operators[0].kind == "RELU"
