"""ONNX files: external weights, limits and damage."""

import random
import sys

import numpy as np
import onnx
import pytest

import litenpu
from litenpu import InputError
from litenpu.importers.onnx.support import MAX_NODES
from litenpu.models import read_model
from tests.sw.damage import damaged
from tests.sw.onnx.kit import Net, assert_like_runtime, random_samples
from tests.sw.onnx.test_exporters import EXPORTED, MODELS
from tests.sw.onnx.test_qdq import quantised


@pytest.fixture
def external(tmp_path):
    """A model whose weights are in weights.bin beside it."""
    path = tmp_path / "model" / "net.onnx"
    path.parent.mkdir()
    model = onnx.load(EXPORTED / "classic_dynamo.onnx")
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=100)
    return path


def test_external_weights(external):
    assert external.with_name("weights.bin").stat().st_size > 1000
    assert_like_runtime(external, share=0.06)


def test_external_constant_nodes(tmp_path):
    net = Net((1, 40))
    model = net.model(net.Add("x0", net.Constant(value=onnx.numpy_helper.from_array(net.normal(40)))))
    path = tmp_path / "net.onnx"
    onnx.save(model, path, save_as_external_data=True, location="w", size_threshold=0, convert_attribute=True)
    assert path.with_name("w").stat().st_size == 160
    assert_like_runtime(path)


def test_external_weights_that_are_missing_or_short(external):
    weights = external.with_name("weights.bin")
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(InputError, match="malformed"):
        read_model(external)
    weights.unlink()
    with pytest.raises(InputError, match=r"'weights.bin', which is missing"):
        read_model(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_weights_stay_inside_the_folder(external, tmp_path, way):
    outside = external.with_name("weights.bin").rename(tmp_path / "weights.bin")
    external.with_name("link.bin").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = {"relative": "../weights.bin", "absolute": str(outside), "link": "link.bin"}[
                    way
                ]
    external.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside its folder"):
        read_model(external)


def test_without_the_onnx_package(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("litenpu.importers.onnx")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match="pip install onnx"):
        read_model(MODELS[0])


def test_limits(tmp_path):
    net = Net((1, 4))
    model = net.model(net.Relu("x0"))
    model.graph.node.extend(net.nodes * MAX_NODES)
    onnx.save(model, tmp_path / "long.onnx")
    with pytest.raises(InputError, match=f"more than {MAX_NODES:,} nodes"):
        read_model(tmp_path / "long.onnx")
    net = Net((1, 3, 10**5, 10**5))
    with pytest.raises(InputError, match="past the limit"):
        read_model(net.save(net.Relu("x0"), tmp_path / "large.onnx"))


def altered(data, count, seed=0):
    """Models that still parse, each with one operator, operand or number changed."""
    rng = random.Random(seed)
    for _ in range(count):
        model = onnx.ModelProto.FromString(data)
        nodes, odd = model.graph.node, rng.choice((-2, -1, 0, 1, 2, 3, 5, 1 << 31, 1 << 62))
        node, constant = rng.choice(nodes), rng.choice(model.graph.initializer)
        match rng.randrange(5):
            case 0:
                node.op_type = rng.choice(nodes).op_type
            case 1 if node.input:
                node.input[rng.randrange(len(node.input))] = rng.choice(nodes).output[0]
            case 2 if constant.dims:
                constant.dims[:] = rng.sample([*constant.dims, 1], len(constant.dims) + rng.randrange(2))
            case 3 if constant.data_type == onnx.TensorProto.INT64:
                constant.raw_data = constant.raw_data[:-8] + np.int64(odd).tobytes()
            case _ if node.attribute:
                attribute = rng.choice(node.attribute)
                attribute.i = odd
                attribute.ints[-1:] = [odd]
        yield model.SerializeToString()


def count_refusals(files, path):
    refusals = 0
    for data in files:
        path.write_bytes(data)
        try:
            samples = random_samples(read_model(path).graph, count=1)
            with litenpu.connect("emulator") as npu:
                model = npu.load(path, calibrate=samples)
                outputs = model.run(*samples).outputs
            assert [each.shape for each in outputs] == [each.shape for each in model.outputs]
        except InputError:
            refusals += 1
    return refusals


@pytest.mark.parametrize(("count", "seed"), [(12, 0), pytest.param(200, 1, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", ["classic_script", "dense_dynamo", "mobile_dynamo", "qdq"])
def test_damaged_models_run_or_are_refused(name, count, seed, tmp_path):
    source = EXPORTED / f"{name}.onnx"
    if name == "qdq":
        source = tmp_path / "qdq.onnx"
        quantised(EXPORTED / "sound_dynamo.onnx", source)
    data = source.read_bytes()
    assert (
        count_refusals([*damaged(data, count, seed), *altered(data, count, seed)], tmp_path / "x.onnx")
        > count / 4
    )


@pytest.mark.parametrize(("count", "seed"), [(30, 0), pytest.param(400, 1, marks=pytest.mark.full)])
def test_damaged_float_tflite_runs_or_is_refused(count, seed, tmp_path):
    data = (EXPORTED / "segmenter_keras.tflite").read_bytes()
    assert count_refusals(damaged(data, count, seed), tmp_path / "x.tflite") > count / 8
