"""What a `.tflite` file says is understood, or refused by name."""

import logging

import numpy as np
import pytest

from litenpu.errors import InputError
from litenpu.importers import read_tflite
from tests.kit.compare import assert_exact
from tests.kit.graphs import GraphBuilder
from tests.kit.random_graphs import random_graph
from tests.kit.writer import pack, schema, write_tflite
from tests.sw.cli.kit import save

Options = schema.BuiltinOptions


def editable(graph):
    return schema.ModelT.InitFromPackedBuf(write_tflite(graph))


def dense_and_relu():
    g = GraphBuilder()
    return editable(g.graph(g.unary("RELU", g.dense(g.input(1, 8), 4))))


def change(table, **fields):
    for name, value in fields.items():
        assert hasattr(table, name)
        setattr(table, name, value)


def operator(model, index):
    return model.subgraphs[0].operators[index]


def weights(model):
    return model.subgraphs[0].tensors[1]


@pytest.mark.parametrize("unused", ["deprecatedBuiltinCode", "builtinCode"])
def test_an_operator_is_named_in_either_field(unused):
    for seed in range(10):
        graph = random_graph(seed, layers=3, size=5, channels=4)
        model = editable(graph)
        for code in model.operatorCodes:
            if code.builtinCode < 127:
                setattr(code, unused, 0)
        assert [op.kind for op in read_tflite(pack(model)).operators] == [op.kind for op in graph.operators]
    assert_exact(pack(model))


REFUSED = {
    r"0 \(FULLY_CONNECTED\) has MulOptions, which belong to another": lambda m: change(
        operator(m, 0), builtinOptionsType=Options.MulOptions, builtinOptions=schema.MulOptionsT(1)
    ),
    r"0 \(FULLY_CONNECTED\) has PadOptions": lambda m: change(
        operator(m, 0), builtinOptionsType=Options.PadOptions, builtinOptions=schema.PadOptionsT()
    ),
    r"1 \(RELU\) has LeakyReluOptions": lambda m: change(
        operator(m, 1),
        builtinOptionsType=Options.LeakyReluOptions,
        builtinOptions=schema.LeakyReluOptionsT(1),
    ),
    "has StablehloIotaOptions": lambda m: change(
        operator(m, 1), builtinOptions2Type=schema.BuiltinOptions2.StablehloIotaOptions
    ),
    "options of type 250": lambda m: change(operator(m, 1), builtinOptionsType=250),
    "custom options": lambda m: change(operator(m, 1), customOptions=[1]),
    "fused_activation_function 9": lambda m: change(operator(m, 0).builtinOptions, fusedActivationFunction=9),
    "the option quant_spec": lambda m: change(operator(m, 0).builtinOptions, quantSpec=[1]),
    "'t2' has an external buffer": lambda m: change(weights(m), externalBuffer=256),
    "'t2' is sparse": lambda m: change(weights(m), sparsity=schema.SparsityParametersT()),
    "'t1' is of type int4": lambda m: change(m.subgraphs[0].tensors[0], type=schema.TensorType.INT4),
    "'t2' is of type int2": lambda m: change(weights(m), type=schema.TensorType.INT2),
    "'t2' is of type 99": lambda m: change(weights(m), type=99),
    "the variable 't2'": lambda m: change(weights(m), isVariable=True),
    "'t2' has blockwise quantisation": lambda m: change(
        weights(m).quantization,
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(),
    ),
    "version 4 of the format": lambda m: change(m, version=4),
    "weights are compressed": lambda m: change(m, metadata=[schema.MetadataT("COMPRESSION_METADATA")]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusal(message):
    model = dense_and_relu()
    REFUSED[message](model)
    with pytest.raises(InputError, match=message):
        read_tflite(pack(model))


def test_what_cannot_change_a_result_is_accepted():
    model = dense_and_relu()
    change(operator(model, 0), builtinOptionsType=Options.NONE, builtinOptions=None, debugMetadataIndex=0)
    change(operator(model, 1), builtinOptionsType=Options.PadOptions, builtinOptions=schema.PadOptionsT())
    change(weights(model).quantization, min=[-1.0], max=[1.0])
    change(model, metadata=[schema.MetadataT("min_runtime_version")], description="a model")
    model.operatorCodes.append(schema.OperatorCodeT(schema.BuiltinOperator.CUSTOM, "ethos-u"))
    assert_exact(pack(model))


def test_weights_behind_the_flatbuffer():
    model = dense_and_relu()
    buffer = model.buffers[weights(model).buffer]
    values = bytes(buffer.data)
    change(buffer, data=None, offset=4096, size=len(values))
    graph = read_tflite(pack(model).ljust(4096, b"\0") + values)
    assert graph.operators[0].input(1).values.tobytes() == values


@pytest.mark.parametrize("kind", ["conv", "depthwise", "dense"])
def test_weights_of_four_bits(kind):
    g = GraphBuilder()
    options = {"per_channel": False, "bias": None} if kind == "dense" else {}
    model = editable(g.graph(getattr(g, kind)(g.input(1, 3, 3, 5), 3, **options)))
    buffer, parameters = model.buffers[weights(model).buffer], weights(model).quantization
    change(buffer, data=buffer.data[: (len(buffer.data) + 1) // 2])
    change(weights(model), type=schema.TensorType.INT4)
    change(parameters, scale=parameters.scale * 16)
    assert_exact(pack(model))


def test_a_signature_that_does_not_run_is_named(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("litenpu"), "propagate", True)
    model = dense_and_relu()
    model.subgraphs *= 2
    model.signatureDefs = [
        schema.SignatureDefT(signatureKey=key, subgraphIndex=index)
        for index, key in enumerate(["encode", "decode"])
    ]
    read_tflite(pack(model))
    assert "not ['decode']" in caplog.text


@pytest.mark.parametrize(
    "arguments",
    [
        "run MODEL x.npy",
        "eval MODEL --images x.npy --labels x.npy",
        "check MODEL",
        "check MODEL --calibrate x.npy",
        "compile MODEL --output x.lnpu",
        "profile MODEL",
        "estimate MODEL",
    ],
)
def test_a_model_that_vela_compiled(cli, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    model = dense_and_relu()
    model.operatorCodes[1] = schema.OperatorCodeT(schema.BuiltinOperator.CUSTOM, "ethos-u")
    (tmp_path / "MODEL").write_bytes(pack(model))
    save("x.npy", np.zeros(8, np.int8))
    assert "by Vela" in (message := cli(*arguments.split()).refusal())
    assert "use the original" in message
