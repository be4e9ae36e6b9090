"""Pools and reductions."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler.building.averages import MAX_DIVISOR, division_scale
from litenpu.compiler.lowering import lower
from litenpu.formats.commands import Pool
from tests.kit.compare import assert_exact, assert_lowering_exact, assert_outputs
from tests.kit.evaluator import scaled
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import sample_inputs


def assert_divides(sums, divisor, itemsize=1):
    expected = np.sign(sums) * ((np.abs(sums) + divisor // 2) // divisor)
    assert np.array_equal(scaled(sums, division_scale(divisor, itemsize, (-32768, 32768))), expected), divisor


def test_the_reciprocal_divides_every_int8_sum_of_a_window():
    for divisor in range(1, 257):
        assert_divides(np.arange(-128 * divisor, 128 * divisor), divisor)


@pytest.mark.parametrize("itemsize", [1, 2])
def test_the_reciprocal_divides_up_to_the_limit(itemsize):
    """Both sides rise in steps and drift apart in proportion, so the outermost steps are the test."""
    top, rng = 1 << 8 * itemsize - 1, np.random.default_rng(0)
    for limit in MAX_DIVISOR[itemsize]:
        divisors = np.arange(limit, 0, -2)
        for divisor in map(int, (*divisors[:300], *divisors[-300:], *rng.choice(divisors, 1000))):
            edges = np.add.outer(np.array([0, top - 1]) * divisor + divisor // 2, [-1, 0, 1]).ravel()
            assert_divides(np.concatenate([edges, -edges]), divisor, itemsize)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("size", [(25, 5), (250, 254), (1, 3000), (1500, 1)], ids=str)
def test_global_pools(size, dtype):
    g = GraphBuilder(0, dtype)
    x = g.input(1, *size, 3)
    assert_exact(g.graph(g.average_pool(x, size), g.max_pool(x, size), g.reduce("MEAN", x, keep_dims=False)))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_mean_that_keeps_its_quantisation(dtype):
    g = GraphBuilder(0, dtype)
    x = g.input(1, 2, 3, 200)
    mean = g.operator("MEAN", (x, g.indices([1, 2])), g.like(x, (1, 1, 1, 200)), keep_dims=True)
    assert_lowering_exact(g.graph(mean))


def test_int16_extremes_and_sums():
    g = GraphBuilder(0, "int16")
    x = g.input(1, 5, 7, 9)
    samples = sample_inputs(g.graph(x))
    graph = g.graph(g.reduce("REDUCE_MAX", x), g.reduce("REDUCE_MIN", x))
    expected = [[a.max((1, 2), keepdims=True), a.min((1, 2), keepdims=True)] for (a,) in samples]
    assert_outputs(graph, samples, expected)
    g = GraphBuilder(0, "int16")
    assert_exact(g.graph(g.reduce("SUM", g.input(1, 5, 7, 9))))


def negate(g, x, form):
    if form == "NEG":
        real = g.operator("DEQUANTIZE", (x,), g.tensor(x.shape, dtype="float32"))
        negated = g.operator("NEG", (real,), g.tensor(x.shape, dtype="float32"))
        return g.operator("QUANTIZE", (negated,), g.tensor(x.shape))
    constant = g.constant(1, values=np.iinfo(g.dtype).min // 2, zero_point=0)
    return g.binary(form, constant, x)


@pytest.mark.parametrize(
    ("form", "dtype"), [("NEG", "int8"), ("MUL", "int8"), ("SUB", "int8"), ("MUL", "int16")]
)
def test_a_negated_max_pool_is_a_min_pool(form, dtype):
    g = GraphBuilder(1, dtype)
    pooled = g.max_pool(negate(g, g.input(1, 9, 11, 5), form), (3, 4), 2, "SAME")
    graph = g.graph(negate(g, pooled, form))
    layers = lower(graph).layers
    assert layers[0].pick is Pool.MIN
    assert len(layers) == (1 if dtype == "int8" else 3)
    assert_exact(graph)


@pytest.mark.parametrize("kind", ["AVERAGE_POOL_2D", "MAX_POOL_2D", "MIN_POOL_2D"])
def test_explicit_padding_is_left_out(kind):
    g = GraphBuilder()
    x = g.input(1, 6, 7, 2)
    g.pool(kind, x, 3, 2)
    pool, y = g.operators[0], g.like(x, (1, 4, 4, 2))
    g.operators[0] = replace(pool, outputs=(y,), options={**pool.options, "padding": ((2, 1), (0, 2))})
    samples = sample_inputs(g.graph(y), count=1)
    padded = np.pad(samples[0][0].astype(float), ((0, 0), (2, 1), (0, 2), (0, 0)), constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
    reals = {"AVE": np.nanmean, "MAX": np.nanmax, "MIN": np.nanmin}[kind[:3]](windows, axis=(4, 5))
    assert_outputs(g.graph(y), samples, [[np.trunc(reals + np.copysign(0.5, reals)).astype(np.int8)]])


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("kind", ["MEAN", "SUM"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1, 30, 70), (-1,)),
        ((13, 5, 7, 3), (1, 2)),
        ((2, 3, 4, 5), (1, 3)),
        ((3, 4, 1, 5), (0, 3)),
        ((2, 3, 4, 5, 6), (0, 2, 4)),
    ],
    ids=str,
)
def test_last_and_scattered_axes(shape, axes, kind, dtype):
    g = GraphBuilder(3, dtype)
    assert_exact(g.graph(g.reduce(kind, g.input(*shape), axes)))


def test_extremes_of_scattered_axes():
    g = GraphBuilder()
    x = g.input(3, 4, 5, 6)
    assert_exact(g.graph(g.reduce("REDUCE_MAX", x, (0, 2)), g.reduce("REDUCE_MIN", x, (1, 3), False)))


@pytest.mark.parametrize("scale", [1e-5, 8e-9, 1e-10])
def test_the_mean_of_centred_values(scale):
    """Keras's layer normalisation has it, and the converter gives it a scale of next to nothing."""
    g = GraphBuilder()
    x = g.input(9, 64, scale=0.2, zero_point=3)
    values = np.full(x.shape, 3, np.int8)
    values[:, 5] += np.arange(-4, 5, dtype=np.int8)
    assert_exact(g.graph(g.operator("MEAN", (x, g.indices([1])), g.tensor((9,), scale, -1))), [[values]])
