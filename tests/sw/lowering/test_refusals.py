"""What cannot run is refused with its cause and a remedy, by `check` and by `lower` alike."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler.lowering import check, lower, needs_calibration
from litenpu.compiler.lowering.reference import operators_page
from litenpu.errors import InputError
from litenpu.graph import MAX_OPERATORS, Quantisation
from litenpu.importers import read_tflite
from tests.kit import ROOT
from tests.kit.compare import assert_exact
from tests.kit.graphs import GraphBuilder
from tests.kit.writer import pack, schema, write_tflite


def changed(g, output, position, **changes):
    """`output`, after a change to one operand of the last operator."""
    operands = list(g.operators[-1].inputs)
    operands[position] = replace(operands[position], **changes)
    g.operators[-1] = replace(g.operators[-1], inputs=tuple(operands))
    return output


def clamped_shape_arithmetic(g):
    shape = g.tensor((1,), dtype="int32")
    g.operator("ADD", (g.indices([-5]), g.indices([4])), shape, fused_activation_function="RELU")
    return g.operator("RESHAPE", (x := g.input(1, 4), shape), g.like(x, (4,)))


def heavy_dense(g, features, dtype="int8", bias="default"):
    """A layer with every weight at -128."""
    g.dtype = np.dtype(dtype)
    y = g.dense(g.input(1, features, zero_point=0), 2, bias=bias)
    return changed(g, y, 1, data=np.full((2, features), -128, np.int8))


CASES = {
    "TANH.*runs on int8 or int16, not int32": lambda g: g.operator(
        "TANH", (g.quantize(g.input(1, 4), dtype="int32", scale=1),), g.tensor((1, 4), dtype="int32")
    ),
    "which for int16 is 0": lambda g: g.max_pool(g.input(1, 2, 2, 1, dtype="int16", zero_point=5), 2),
    "one positive scale": lambda g: g.max_pool(g.input(1, 2, 2, 1, scale=0), 2),
    "at most 8,192 taps": lambda g: g.conv(g.input(1, 99, 99, 1), 1, 91),
    "a stride and the padding": lambda g: g.max_pool(g.input(1, 9000, 1, 1), 1, 8193),
    "must each span at most": lambda g: g.conv(g.input(1, 4, 4, 1), 1, 3, dilation=4100),
    "a fused activation must be": lambda g: g.dense(g.input(1, 4), 2, "SIGN_BIT"),
    "one scale and zero point in all": lambda g: changed(
        g, g.dense(g.input(1, 4), 2), 1, quantisation=Quantisation((1.0,), (300,))
    ),
    "must be constants": lambda g: changed(g, g.dense(g.input(1, 4), 2), 1, data=None),
    "must agree with each other": lambda g: g.reshape(g.input(1, 4), 1, 5),
    "average in two steps": lambda g: g.average_pool(g.input(1, 256, 256, 1, dtype="int16"), 256),
    "span 0 to 1": lambda g: g.operator("SOFTMAX", (g.input(1, 4),), g.tensor((1, 4)), beta=1.0),
    "`beta` must be above 0": lambda g: g.operator(
        "SOFTMAX", (g.input(1, 4),), g.tensor((1, 4), 1 / 256, -128)
    ),
    "its input's zero point": lambda g: changed(
        g, g.max_pool(g.input(1, 4, 4, 2), 2), 0, quantisation=Quantisation((1.0,), (3,))
    ),
    "bias's scale must be": lambda g: changed(
        g, g.dense(g.input(1, 4), 2, per_channel=False), 2, quantisation=Quantisation((1.0,), (0,))
    ),
    "pads with must be quantised like": lambda g: g.operator(
        "PADV2", (x := g.input(4), g.indices([[1, 1]]), g.constant(1)), g.like(x, (6,))
    ),
    "an index is not within": lambda g: g.move("GATHER", g.input(2, 5), (2, 1), [5], axis=1),
    "RESHAPE.*must be constants": clamped_shape_arithmetic,
    "it must compute a shape": lambda g: g.operator(
        "BROADCAST_ARGS", (g.input(2, dtype="int32"), g.indices([1, 3])), g.tensor((2,), dtype="int32")
    ),
    "millions of times finer": lambda g: g.quantize(g.input(1, 4), scale=1e-12),
    "regular pieces": lambda g: g.move("GATHER", g.input(9000, 2), (9000, 2), g.rng.permutation(9000)),
    "FULLY_CONNECTED.*sums must fit 32 bits": lambda g: heavy_dense(g, 140_000),
    "sums must fit 32 bits": lambda g: heavy_dense(g, 520, "int16", "int32"),
    "or 40 bits": lambda g: heavy_dense(g, 140_000, "int16"),
    "oversized bias": lambda g: changed(
        g, g.dense(g.input(1, 4, zero_point=0), 2), 2, data=np.full(2, 2**31 - 1)
    ),
}


@pytest.mark.parametrize("message", CASES)
def test_refusal(message):
    g = GraphBuilder()
    graph = read_tflite(write_tflite(g.graph(CASES[message](g))))
    with pytest.raises(InputError, match=message) as refusal:
        lower(graph)
    assert str(refusal.value) in [verdict.message for verdict in check(graph) if verdict.place is None]
    assert not needs_calibration(graph)


@pytest.mark.parametrize(
    ("features", "dtype", "bias"),
    [(130_000, "int8", "int32"), (500, "int16", "int32"), (130_000, "int16", "int64")],
)
def test_the_largest_sums_that_pass_are_exact(features, dtype, bias):
    g = GraphBuilder(0, dtype)
    y = heavy_dense(g, features, dtype, bias)
    scale = y.scale / g.inputs[0].scale / features / 200
    changed(g, y, 1, quantisation=Quantisation((scale,), (0,)))
    changed(g, y, 2, quantisation=Quantisation((scale * g.inputs[0].scale,), (0,)))
    ends = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert_exact(g.graph(y), [[np.full((1, features), value, dtype)] for value in ends])


def test_a_dead_channel_may_have_any_bias():
    g = GraphBuilder()
    y = g.conv(g.input(1, 3, 3, 4), 2)
    weights = g.operators[-1].input(1)
    changed(g, y, 1, quantisation=Quantisation((weights.scale, 1e-14), (0, 0)))
    assert_exact(g.graph(changed(g, y, 2, data=np.array([50, 2**31 - 1], np.int32))))


def test_check_goes_on_after_a_refusal():
    g = GraphBuilder()
    x = g.unary("REAL", g.conv(g.input(1, 4, 4, 2), 3))
    verdicts = check(g.graph(g.softmax(g.unary("IMAG", g.reshape(x, 1, 48)))))
    assert [verdict.place for verdict in verdicts] == ["core", None, "folded", None, "core"]


def test_a_name_stays_on_one_line():
    g = GraphBuilder()
    y = g.operator("REAL", (g.input(1, 4),), replace(g.tensor((1, 4)), name="a\n\x1b[31m"))
    assert check(g.graph(y))[0].message.isprintable()


def test_stated_limits():
    g = GraphBuilder()
    graph = g.graph(g.unary("RELU", g.input(1, 1 << 20, 1 << 20, 3)))
    for attempt in (lambda: lower(graph), lambda: read_tflite(write_tflite(graph))):
        with pytest.raises(InputError, match="past the limit of 128 MiB"):
            attempt()
    with pytest.raises(InputError, match="10,001 operators"):
        read_tflite(write_tflite(replace(graph, operators=graph.operators * (MAX_OPERATORS + 1))))


def test_the_operator_page_is_current():
    page = ROOT / "docs" / "operators.md"
    assert page.read_text() == operators_page(), "run: python -m litenpu.compiler.lowering.reference"


def test_an_input_of_open_size():
    g = GraphBuilder()
    model = schema.ModelT.InitFromPackedBuf(write_tflite(g.graph(g.conv(g.input(1, 1, 1, 3), 2))))
    model.subgraphs[0].tensors[0].shapeSignature = [-1, -1, -1, 3]
    with pytest.raises(InputError, match="is open; convert the model with a fixed input shape"):
        read_tflite(pack(model))
