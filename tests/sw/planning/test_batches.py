"""A batch is computed as one: exactly, with its weights loaded once, and in few commands."""

import pytest

from litenpu.compiler.lowering import lower
from litenpu.formats.commands import Opcode, Region, Target
from tests.kit.graphs import GraphBuilder
from tests.kit.random_graphs import random_graph
from tests.sw.planning.networks import CORES, ULX3S, commands
from tests.sw.planning.test_random import assert_matches_oracle, core_for, seeds

WINDOWS = ("conv", "grouped_conv", "depthwise", "max_pool", "average_pool", "transpose_conv")


def random_batch(seed):
    """Two seeds in three have only layers with a window."""
    kinds = {"kinds": WINDOWS} if seed % 3 else {}
    dtype = "int16" if seed % 5 == 4 else "int8"
    return random_graph(seed, **kinds, layers=3, dtype=dtype, size=9, channels=12, batch=2 + seed % 11)


@pytest.mark.parametrize("seed", seeds(12, 500))
def test_random_batch(seed):
    assert_matches_oracle(random_batch(seed), core_for(seed // 3), count=1)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_weights_are_loaded_once_for_all_images(padding):
    g = GraphBuilder()
    graph = g.graph(g.conv(g.input(6, 5, 5, 64), 128, 3, padding=padding))
    _, image, *_ = assert_matches_oracle(graph, CORES["25f"], count=1)
    loads = [load for load in commands(image, Opcode.LOAD) if load.target == Target.WEIGHTS]
    assert 0 < sum(load.length for load in loads) <= 128 * 9 * 64


@pytest.mark.parametrize(
    "layer",
    [
        lambda g, x: g.conv(x, 16, 3),
        lambda g, x: g.conv(x, 16, 1, stride=2),
        lambda g, x: g.depthwise(x, 3, stride=2),
        lambda g, x: g.max_pool(x, 2),
        lambda g, x: g.average_pool(x, 4),
    ],
)
def test_small_images_share_commands(layer):
    g = GraphBuilder()
    _, image, *_ = assert_matches_oracle(g.graph(layer(g, g.input(200, 4, 4, 8))), ULX3S, count=1)
    assert len(commands(image)) <= 20


def test_a_pool_runs_behind_the_convolution_of_a_batch():
    for side in (6, 7):
        g = GraphBuilder()
        graph = g.graph(g.max_pool(g.conv(g.input(5, side, side, 3), 8, 3), 2))
        _, image, *_ = assert_matches_oracle(graph, ULX3S, count=1)
        assert [layer.kind for layer in image.layers] == ["convolution + pool"]


def test_a_cascade_runs_through_a_batch():
    g = GraphBuilder()
    graph = g.graph(g.conv(g.depthwise(g.conv(g.input(3, 21, 20, 4), 48), 3, stride=2), 4))
    _, image, *_ = assert_matches_oracle(graph, CORES["25f"], count=1)
    assert not any(load.region == Region.SCRATCH for load in commands(image, Opcode.LOAD))


def test_the_layers_of_an_average_do_not_grow_with_the_batch():
    def layers(batch):
        g = GraphBuilder()
        return len(lower(g.graph(g.average_pool(g.input(batch, 32, 32, 2), 31, 1, "SAME"))).layers)

    assert layers(16) == layers(300) < 100


@pytest.mark.parametrize("kind", ["MUL", "ADD"])
@pytest.mark.parametrize(("core", "dtype"), [("default", "int8"), ("25f", "int8"), ("16x16-tiny", "int16")])
def test_a_pixel_for_each_image_is_not_spread_out(kind, core, dtype):
    g = GraphBuilder(0, dtype)
    x = g.conv(g.input(3, 18, 17, 3), 20, 3)
    y = g.binary(kind, *g.pick((x, mean := g.reduce("MEAN", x)), (mean, x)))
    _, image, *_ = assert_matches_oracle(g.graph(g.conv(y, 4)), CORES[core], count=1)
    assert len(image.layers) <= 5


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "dtype"),
    [
        ((6, 9, 5, 3), 3, 1, "int16"),
        ((5, 15, 11, 2), (7, 8), 1, "int8"),
        ((1, 13, 14, 200), (12, 13), 2, "int8"),
    ],
)
def test_averages_leave_out_the_padding_of_each_image(shape, kernel, stride, dtype):
    g = GraphBuilder(0, dtype)
    assert_matches_oracle(g.graph(g.average_pool(g.input(*shape), kernel, stride, "SAME")), ULX3S, count=1)


@pytest.mark.parametrize("shape", [(40, 5, 7, 9), (2, 10, 7, 5), (30, 3, 3, 35)])
@pytest.mark.parametrize("order", [(0, 3, 1, 2), (0, 2, 3, 1)])
def test_a_batch_is_transposed_in_few_layers(shape, order):
    g = GraphBuilder()
    _, image, *_ = assert_matches_oracle(g.graph(g.transpose(g.input(*shape), *order)), ULX3S, count=1)
    assert len(image.layers) <= 3


def test_a_batch_of_thousands():
    g = GraphBuilder()
    assert_matches_oracle(g.graph(g.conv(g.input(5000, 2, 2, 1), 2, 3)), ULX3S, count=1)
