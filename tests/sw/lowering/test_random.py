"""Seeded random layers and graphs against TFLite Micro, as lowered and as compiled."""

import pytest

from tests.kit.compare import assert_exact, assert_lowering_exact
from tests.kit.oracle import sample_inputs
from tests.kit.random_graphs import LAYERS, STATEFUL, random_graph, random_layer

pytestmark = pytest.mark.parametrize("dtype", ["int8", "int16"])


@pytest.mark.parametrize("kind", LAYERS)
def test_layers(kind, dtype):
    for seed in range(8):
        assert_lowering_exact(random_layer(seed, kind, dtype=dtype))


@pytest.mark.parametrize("fuse", [True, False])
def test_graphs(fuse, dtype):
    for seed in range(60):
        assert_lowering_exact(random_graph(seed, layers=5, dtype=dtype), fuse=fuse)


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 200), marks=pytest.mark.full)], ids=str)
def test_graphs_with_state_over_several_steps(seeds, dtype):
    for seed in seeds:
        graph = random_graph(seed, (*LAYERS, *[*STATEFUL] * 8), dtype=dtype, size=8)
        assert_exact(graph, sample_inputs(graph, count=5))


@pytest.mark.parametrize(
    "seeds", [range(100, 125), pytest.param(range(125, 500), marks=pytest.mark.full)], ids=str
)
def test_compiled_graphs(seeds, dtype):
    for seed in seeds:
        assert_exact(random_graph(seed, dtype=dtype))
