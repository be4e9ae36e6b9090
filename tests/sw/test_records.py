"""One record is all that an operator needs, and a fault in one is reported as ours."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import tflite

import litenpu
from litenpu import InputError
from litenpu.cli import execute
from litenpu.cli.demo import MODEL
from litenpu.compiler import compile_graph
from litenpu.compiler.lowering import check
from litenpu.compiler.lowering.reference import operators_page
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.activations import curve
from litenpu.compiler.operators.ranges import monotonic
from litenpu.formats.boards import BOARDS
from litenpu.image import Image
from litenpu.importers import read_tflite
from litenpu.importers.onnx import arithmetic, node
from litenpu.importers.tflite import reader
from litenpu.models import read_model
from tests.kit.compare import assert_outputs
from tests.kit.graphs import GraphBuilder
from tests.kit.writer import write_tflite
from tests.sw.cli.kit import FLOAT_LENET, save_model
from tests.sw.onnx.kit import Net, assert_close, assert_like_runtime, runtime


@pytest.fixture
def sine(monkeypatch):
    """A sine under the name of an operator that LiteNPU lacks, by a record and the ONNX importer's line."""
    monkeypatch.setitem(
        OPERATORS, "IMAG", curve(np.sin, bound=partial(monotonic, turns=[-np.pi / 2, np.pi / 2]))
    )
    monkeypatch.setitem(arithmetic.FUNCTIONS, "Sin", "IMAG")
    monkeypatch.setitem(node.CONVERTERS, "Sin", arithmetic.function)


def test_a_new_operator_is_checked_compiled_and_listed(request):
    g = GraphBuilder()
    x = g.input(1, 256, scale=1 / 32, zero_point=5)
    graph = read_tflite(write_tflite(g.graph(g.operator("IMAG", (x,), g.tensor(x.shape, 1 / 100, -7)))))
    assert check(graph)[0].place is None
    request.getfixturevalue("sine")
    assert check(graph)[0].place == "core"
    values = np.arange(-128, 128).reshape(x.shape)
    expected = np.rint(np.sin((values - 5) / 32) * 100) - 7
    assert_outputs(graph, [[values.astype(np.int8)]], [[expected.astype(np.int8)]])
    assert "| `IMAG` | core | int8, int16 |" in operators_page()


@pytest.mark.parametrize("bits", [8, 16])
def test_a_new_operator_is_calibrated(bits, sine, tmp_path):
    net = Net((1, 3, 6, 6))
    path = net.save(net.Sin(net.Conv("x0", net.normal(4, 3, 3, 3))), tmp_path / "net.onnx")
    assert "IMAG" in str(assert_like_runtime(path, bits))


def test_a_new_operator_is_bounded_without_samples(sine, tmp_path):
    net, step = Net((1, 200)), (np.float32(1 / 40), np.int8(0))
    path = net.save(
        net.Sin(net.DequantizeLinear(net.QuantizeLinear("x0", *step), *step)), tmp_path / "q.onnx"
    )
    values = np.linspace(-3, 3, 200, dtype=np.float32)[np.newaxis]
    with litenpu.connect("emulator") as npu:
        assert_close(npu.load(path).run(values).outputs, runtime(path)(values), 0.004)


@pytest.mark.parametrize("kind", [kind for kind in OPERATORS if hasattr(tflite.BuiltinOperator, kind)])
def test_a_record_knows_each_option_of_the_schema(kind):
    g = GraphBuilder()
    [operator] = read_tflite(write_tflite(g.graph(g.operator(kind, (g.input(4),), g.tensor((4,)))))).operators
    assert operator.options.keys() == OPERATORS[kind].options.keys() - {"pad_value", "other_width"}


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda op: replace(op, inputs=op.inputs[:1]), "it lacks operand 1"),
        (lambda op: replace(op, inputs=op.inputs * 2), "it has 6 operands"),
        (lambda op: replace(op, options={**op.options, "stride_h": 0}), "its option stride_h is 0"),
        (lambda op: replace(op, options={**op.options, "tilt": 1}), "it has the unknown option 'tilt'"),
        (lambda op: replace(op, options={**op.options, "padding": "VALID"}), "it gives shape (1, 2, 2, 3)"),
        (lambda op: replace(op, kind="DEPTHWISE_CONV_2D"), "its bias is not one for each of 2 channels"),
    ],
)
def test_a_stored_operator_at_odds_with_its_record(change, fault):
    """It alone is refused, by name, and the operators around it still get their verdicts."""
    g = GraphBuilder()
    graph = g.graph(g.softmax(g.conv(g.unary("RELU", g.input(1, 4, 4, 2)), 3, 3)))
    first, convolution, last = graph.operators
    image = compile_graph(graph, BOARDS["ulx3s"])
    image = replace(image, graph=replace(graph, operators=(first, change(convolution), last)))
    verdicts = check(Image.from_bytes(image.to_bytes()).graph)
    assert [verdict.place for verdict in verdicts] == ["core", None, "core"]
    assert f"but {fault}" in verdicts[1].reason


def test_a_float_operator_whose_integer_twin_is_valid(tmp_path):
    g = GraphBuilder(0, "float32")
    y = g.operator(
        "ADD", (g.input(1, 4), replace(g.tensor((4,), dtype="float64"), data=np.ones(4))), g.tensor((1, 4))
    )
    with litenpu.connect("emulator") as npu, pytest.raises(InputError, match="mixes float32 and float64"):
        npu.load(save_model(tmp_path / "mixed.tflite", g.graph(y)), calibrate=np.ones((1, 1, 4), np.float32))


def in_record(field):
    return lambda patch, bug: patch.setitem(
        OPERATORS, "CONV_2D", replace(OPERATORS["CONV_2D"], **{field: bug})
    )


@pytest.mark.parametrize(
    ("plant", "model", "error"),
    [
        (in_record("shape"), MODEL, IndexError),
        (in_record("lower"), MODEL, TypeError),
        (in_record("compute"), FLOAT_LENET, ValueError),
        (in_record("finest"), FLOAT_LENET, ZeroDivisionError),
        (lambda patch, bug: patch.setitem(node.CONVERTERS, "Conv", bug), FLOAT_LENET, KeyError),
        (lambda patch, bug: patch.setattr(reader, "read_options", bug), MODEL, TypeError),
    ],
    ids=["shape rule", "lowering", "float meaning", "quantiser", "ONNX importer", "TFLite importer"],
)
def test_a_bug_of_ours_is_reported_as_ours(plant, model, error, monkeypatch, capsys, tmp_path):
    def bug(*_):
        raise error("planted")

    samples = np.random.default_rng(0).random((10, *read_model(model).graph.inputs[0].shape), np.float32)
    np.save(tmp_path / "samples.npy", samples)
    plant(monkeypatch, bug)
    with litenpu.connect("emulator") as npu, pytest.raises(error, match="planted"):
        npu.load(model, calibrate=samples)
    assert execute(["check", str(model), "--calibrate", str(tmp_path / "samples.npy")]) == 1
    message = capsys.readouterr().err
    assert f"This is a bug in LiteNPU: {error.__name__}('planted') in bug, test_records.py" in message
    assert "please report it" in message
