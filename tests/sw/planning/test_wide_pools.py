"""Maxima that the pooling unit cannot take in one go: overlapping ones of int16 values, and tall ones."""

import numpy as np
import pytest

from litenpu.analysis.estimate import estimate
from litenpu.compiler import compile_graph
from tests.kit.graphs import GraphBuilder
from tests.sw.planning.networks import ULX3S
from tests.sw.planning.test_random import assert_matches_oracle, core_for, seeds


def max_pool(shape, kernel, stride, padding="SAME", dtype="int16"):
    g = GraphBuilder(1, dtype)
    return g.graph(g.pool("MAX_POOL_2D", g.input(*shape), kernel, stride, padding))


@pytest.mark.parametrize("seed", seeds(18, 200))
def test_any_window(seed):
    rng = np.random.default_rng(seed)
    kernel, stride = (tuple(map(int, rng.integers(1, most + 1, 2))) for most in (6, 3))
    sides = (int(side + rng.integers(9)) for side in kernel)
    shape = int(rng.choice([1, 1, 3])), *sides, int(rng.choice([1, 5, 24, 70]))
    assert_matches_oracle(max_pool(shape, kernel, stride, ("SAME", "VALID")[seed // 6 % 2]), core_for(seed))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(
    ("batch", "height", "kernel"), [(1, 280, 280), (4, 280, 280), (3, 1100, 1100), (3, 7, 5)]
)
def test_one_tall_window_an_image(batch, height, kernel, dtype):
    graph = max_pool((batch, height, 20, 3), (kernel, 20), 3, "VALID", dtype)
    _, image, *_ = assert_matches_oracle(graph, ULX3S, count=1)
    assert estimate(image, ULX3S).warm < 3000 + 6 * batch * height * 20


@pytest.mark.parametrize(
    ("shape", "kernel", "stride"),
    [((1, 112, 112, 64), 3, 2), ((1, 20, 20, 256), 5, 1), ((1, 40, 7, 96), 14, 1)],
)
def test_it_takes_at_most_four_times_the_cycles_of_int8(shape, kernel, stride):
    narrow, wide = (
        estimate(compile_graph(max_pool(shape, kernel, stride, dtype=dtype), ULX3S), ULX3S).warm
        for dtype in ("int8", "int16")
    )
    assert wide < 4 * narrow
