"""Seeded random layers and graphs against TFLite Micro, as lowered and as compiled."""

import pytest

from tests.kit.compare import assert_exact, assert_lowering_exact
from tests.kit.random_graphs import LAYERS, random_graph, random_layer

pytestmark = pytest.mark.parametrize("dtype", ["int8", "int16"])


@pytest.mark.parametrize("kind", LAYERS)
def test_layers(kind, dtype):
    for seed in range(12):
        assert_lowering_exact(random_layer(seed, kind, dtype=dtype))


@pytest.mark.parametrize("fuse", [True, False])
def test_graphs(fuse, dtype):
    for seed in range(60):
        assert_lowering_exact(random_graph(seed, layers=5, dtype=dtype), fuse=fuse)


@pytest.mark.parametrize(
    "seeds", [range(100, 125), pytest.param(range(125, 500), marks=pytest.mark.full)], ids=str
)
def test_compiled_graphs(seeds, dtype):
    for seed in seeds:
        assert_exact(random_graph(seed, dtype=dtype))
