"""On a DRAM without byte masks, results that are no whole words are gathered on chip."""

from dataclasses import replace

import pytest

from litenpu.analysis.estimate import estimate
from litenpu.compiler import compile_forms, compile_graph
from litenpu.formats.boards import BOARDS
from tests.kit.graphs import GraphBuilder
from tests.sw.planning.networks import CORES, assert_exact, random_network
from tests.sw.planning.test_random import assert_matches_oracle, random_model, seeds

COLORLIGHT = BOARDS["colorlight-i9"]

LAYERS = {
    "bands of rows": lambda g: g.conv(g.input(1, 61, 37, 3), 21, kernel=3),
    "parts of a row": lambda g: g.conv(g.input(1, 3, 301, 2), 255, kernel=3),
    "several images at a time": lambda g: g.depthwise(g.input(30, 9, 9, 19), kernel=3),
    "bands of each image": lambda g: g.conv(g.input(2, 41, 41, 3), 21, kernel=3),
    "behind a pool": lambda g: g.max_pool(g.conv(g.input(1, 90, 90, 2), 19, kernel=1), 2),
    "a softmax": lambda g: g.softmax(g.input(1, 41, 41, 24)),
    "after a cascade": lambda g: g.conv(g.conv(g.conv(g.input(1, 64, 64, 3), 24, 3), 24, 3), 21, kernel=1),
}


@pytest.mark.parametrize("name", LAYERS)
def test_it_is_exact_and_takes_under_twice_the_cycles_with_masks(name):
    g = GraphBuilder(seed=1)
    graph = g.graph(LAYERS[name](g))
    _, image, *_ = assert_matches_oracle(graph, COLORLIGHT, count=1)
    masked = replace(COLORLIGHT, byte_masks=True)
    assert estimate(image, COLORLIGHT).warm < 2 * estimate(compile_graph(graph, masked), masked).warm
    assert "gathered into whole words" in str(compile_forms(graph, COLORLIGHT).plan)


@pytest.mark.parametrize("seed", seeds(12, 150))
def test_random_models(seed):
    board = replace(list(CORES.values())[seed % len(CORES)], byte_masks=False, port_bits=32)
    assert_exact(random_network(seed), board)
    assert_matches_oracle(random_model(seed), board, count=1)
