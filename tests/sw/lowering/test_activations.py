"""Functions of one input, over every input value."""

import numpy as np
import pytest

from litenpu.compiler.lowering import lower
from tests.kit.compare import assert_exact, assert_lowering_exact, assert_outputs
from tests.kit.graphs import GraphBuilder


def every_value(dtype):
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype).reshape(1, -1, 16, 16)


def options_of(g, kind):
    return {"alpha": g.rng.uniform(-0.5, 1.5)} if kind == "LEAKY_RELU" else {}


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [
        *(
            ("int8", kind)
            for kind in ("RELU", "RELU6", "LEAKY_RELU", "TANH", "LOGISTIC", "HARD_SWISH", "QUANTIZE", "ABS")
        ),
        *(("int16", kind) for kind in ("RELU", "RELU6", "LEAKY_RELU", "QUANTIZE", "ABS")),
    ],
)
def test_every_value(dtype, kind):
    values = every_value(dtype)
    for seed in range(60 if dtype == "int8" else 8):
        g = GraphBuilder(seed, dtype)
        x = g.input(*values.shape, scale=10 ** g.rng.uniform(-2, 3) / 256**g.dtype.itemsize)
        assert_lowering_exact(g.graph(g.unary(kind, x, **options_of(g, kind))), [[values]])


@pytest.mark.parametrize("kind", ["RELU", "LEAKY_RELU", "QUANTIZE", "PRELU", "ABS"])
def test_gains_next_to_a_tie(kind):
    """Whether the gain is worked out in single or double precision decides these."""
    values = every_value("int8")
    for seed in range(40):
        g = GraphBuilder(seed)
        x = g.input(*values.shape, zero_point=0)
        gain, alpha = (
            (g.between(64, 120) + 0.5) / g.between(65, 127),
            (g.between(64, 120) + 0.5) / g.between(65, 127),
        )
        output = g.tensor(x.shape, x.scale / gain, 0)
        slopes = [g.constant(16, values=1, scale=alpha / gain, zero_point=0)] if kind == "PRELU" else []
        options = {"alpha": alpha / gain} if kind == "LEAKY_RELU" else {}
        assert_lowering_exact(g.graph(g.operator(kind, [x, *slopes], output, **options)), [[values]])


@pytest.mark.parametrize(
    ("dtype", "kind"), [("int8", "LEAKY_RELU"), ("int16", "LEAKY_RELU"), ("int8", "PRELU")]
)
@pytest.mark.parametrize("alpha", [-0.25, -0.5, -0.75, -1, -1.5, -3, -(2**-10), -1e-12, -300, 0, 0.25, 1.5])
def test_ties_under_slopes_of_either_sign(dtype, kind, alpha):
    values = every_value(dtype)
    for gain in (1, 0.5, 2):
        g = GraphBuilder(1, dtype)
        x = g.input(*values.shape, scale=1 / 32)
        slopes = g.constant(16, values=np.sign(alpha) * 64, scale=abs(alpha) / 64 or 1, zero_point=0)
        operands, options = ([x, slopes], {}) if kind == "PRELU" else ([x], {"alpha": alpha})
        y = g.operator(kind, operands, g.tensor(x.shape, x.scale / gain), **options)
        assert_lowering_exact(g.graph(y), [[values]])


@pytest.mark.parametrize(("scale", "coarser"), [*((2**-9, 2**n) for n in range(6, 28, 3)), (2**-26, 1)])
def test_hard_swish_with_shifts_past_its_16_bits(scale, coarser):
    g, values = GraphBuilder(), every_value("int8")
    x = g.input(*values.shape, scale=scale)
    y = g.operator("HARD_SWISH", (x,), g.tensor(x.shape, scale * coarser))
    assert_lowering_exact(g.graph(y), [[values]])


@pytest.mark.parametrize("slopes", [(1,), (16,), (1, 1, 16), (1, 16, 16), (1, 16, 1)], ids=str)
def test_prelu(slopes):
    g = GraphBuilder(5)
    x = g.input(1, 1, 16, 16)
    y = g.operator("PRELU", (x, g.constant(*slopes, scale=0.01)), g.tensor(x.shape))
    assert_exact(g.graph(y), [[every_value("int8")]])


@pytest.mark.parametrize("slopes", [(1,), (1, 1, 16), (5, 1)], ids=str)
@pytest.mark.parametrize("make", [GraphBuilder.constant, GraphBuilder.input])
def test_int16_prelu(make, slopes):
    g = GraphBuilder(5, "int16")
    x = g.input(1, 3, 5, 16)
    assert_exact(g.graph(g.operator("PRELU", (x, make(g, *slopes, dtype="int8")), g.tensor(x.shape))))


@pytest.mark.parametrize(
    ("kind", "function"),
    [
        ("RELU6", lambda x: x.clip(0, 6)),
        ("RELU_N1_TO_1", lambda x: x.clip(-1, 1)),
        ("TANH", np.tanh),
        ("LOGISTIC", lambda x: 1 / (1 + np.exp(-x))),
        ("NEG", np.negative),
        ("RELU_0_TO_1", lambda x: x.clip(0, 1)),
        ("SIGN", np.sign),
    ],
)
def test_output_scales_that_tflite_micro_ignores(kind, function):
    g, values = GraphBuilder(), every_value("int8")
    x = g.input(*values.shape, scale=0.0713, zero_point=-9)
    y = g.operator(kind, (x,), g.tensor(x.shape, 0.0291, -100))
    expected = (np.rint(function((values + 9.0) * x.scale) / y.scale) - 100).clip(-128, 127).astype(np.int8)
    assert_outputs(g.graph(y), [[values]], [[expected]])


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_clipping_by_constants(dtype):
    g = GraphBuilder(0, dtype)
    x = g.input(1, 3, 5, 7)
    low, high = (g.constant(1, values=value, scale=x.scale, zero_point=x.zero_point) for value in (-20, 90))
    raised = g.operator("MAXIMUM", (low, x), g.like(x))
    assert_exact(g.graph(g.operator("MINIMUM", (raised, high), g.like(x))))


def test_tables_join_their_producer():
    g = GraphBuilder()
    x = g.unary("HARD_SWISH", g.reshape(g.unary("TANH", g.conv(g.input(1, 6, 6, 3), 8, 3)), 1, 288))
    graph = g.graph(g.binary("MUL", x, g.constant(1)))
    assert len(assert_lowering_exact(graph).layers) == 1
    assert len(lower(graph, fuse=False).layers) == 4


def test_a_result_with_another_reader_is_kept():
    g = GraphBuilder()
    x = g.conv(g.input(1, 6, 6, 3), 8, 3)
    assert len(assert_lowering_exact(g.graph(g.unary("TANH", x), x)).layers) == 2


def test_a_table_that_reorders_values_stays_behind_a_max_pool():
    g = GraphBuilder()
    x = g.max_pool(g.input(1, 8, 8, 5), 2)
    assert len(assert_lowering_exact(g.graph(g.unary("LEAKY_RELU", x, alpha=-0.5))).layers) == 2


def test_swish_is_one_table():
    g = GraphBuilder()
    x = g.conv(g.input(1, 16, 16, 3), 8, 3)
    graph = g.graph(g.binary("MUL", x, g.unary("LOGISTIC", x)))
    assert len(assert_lowering_exact(graph).layers) == 1
    assert_lowering_exact(graph, fuse=False)


@pytest.mark.parametrize("padding", ["VALID", "SAME"])
def test_a_rising_table_moves_before_a_max_pool(padding):
    g = GraphBuilder()
    x = g.max_pool(g.unary("HARD_SWISH", g.conv(g.input(1, 9, 9, 3), 8, 3)), 2, 2, padding, "RELU")
    graph = g.graph(g.unary("TANH", x))
    _, pool = assert_lowering_exact(graph).layers
    assert (pool.scale.table, pool.scale.low) == (None, -128)
    assert_exact(graph)
