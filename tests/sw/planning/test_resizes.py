"""Bilinear resizes of every kind, alone and in cascades, against TFLite Micro or its formula in numpy."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.analysis.estimate import estimate
from litenpu.compiler import compile_graph
from litenpu.compiler.lowering import check, lower
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.planning import make_plan
from litenpu.formats.commands import Region
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs
from tests.sw.planning.networks import CORES, ULX3S
from tests.sw.planning.races import checked_emulator
from tests.sw.planning.test_on_rtl import BOARD, rtl_device
from tests.sw.planning.test_random import assert_matches_oracle, seeds

RULES = {"plain": {}, "corners": {"align_corners": True}, "centres": {"half_pixel_centers": True}}


def core_for(seed):
    """A tiny core takes thousands of commands for most of these."""
    return CORES[("default", "25f", "default", "16x16-tiny", "25f", "1x4")[seed % 6]]


def bilinear(g, x, height, width, rule="centres"):
    shape = (x.shape[0], height, width, x.shape[3])
    return g.move("RESIZE_BILINEAR", x, shape, (height, width), **RULES[rule])


def single(shape, size, rule="centres", dtype="int8"):
    g = GraphBuilder(0, dtype)
    return g.graph(bilinear(g, g.input(*shape), *size, rule))


def formula(maps, size, rule):
    """TFLite's integer kernel, which repeats the edge where that reads past it."""
    total = maps.astype(np.int64)
    for axis, after in zip((1, 2), size, strict=True):
        before, ends = maps.shape[axis], rule == "corners" and after > 1
        step = (1024 * (before - ends) + (after - ends) // 2) // (after - ends)
        places = np.arange(after) * step + (step // 2 - 512) * (rule == "centres")
        low, high = (total.take(n.clip(0, before - 1), axis) for n in (places // 1024, -(-places // 1024)))
        total = 1024 * low + (high - low) * (places % 1024).reshape(-1, *[1] * (3 - axis))
    return (np.sign(total) * ((abs(total) + 2**19) // 2**20)).astype(maps.dtype)


def assert_like_formula(shape, size, rule, dtype, board):
    """Values near zero have the most ties."""
    graph = single(shape, size, rule, dtype)
    image, device = compile_graph(graph, board), checked_emulator(board)
    handle, ((noise,), (extremes,)) = device.load(image.device), sample_inputs(graph, count=2)
    maps = np.choose(np.arange(shape[3]) % 3, [noise, noise % 4 - 2, extremes])
    (result,) = image.unpack_outputs(device.run(handle, image.pack_inputs([maps])).output)
    np.testing.assert_array_equal(result, formula(maps, size, rule), strict=True)
    if dtype == "int8" and max(size) < 45:
        np.testing.assert_array_equal(result, Oracle(graph).run([maps])[0])


@pytest.mark.parametrize("seed", seeds(24, 600))
def test_random_sizes(seed):
    g = GraphBuilder(seed)
    shape = (g.pick(1, 1, 3), g.between(1, 14), g.between(1, 14), g.pick(1, 3, 16, 21))
    size = [min(44, g.pick(2 * n, 4 * n, 8 * n - 7, g.between(1, 40), -(-n // 2), n)) for n in shape[1:3]]
    assert_like_formula(shape, size, g.pick(*RULES), g.pick("int8", "int8", "int16"), core_for(seed))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(
    ("shape", "size", "rule"),
    [
        ((1, 1, 1, 40), (9, 12), "centres"),
        ((1, 5, 5, 21), (33, 33), "corners"),
        ((1, 2, 3, 5), (128, 192), "centres"),
        ((1, 8, 8, 3), (11, 43), "centres"),
        ((1, 3, 1, 3), (4, 600), "plain"),
        ((1, 90, 120, 3), (7, 9), "centres"),
        ((1, 3, 3, 700), (5, 7), "plain"),
    ],
)
def test_edge_cases_on_the_smallest_board(shape, size, rule, dtype):
    assert_like_formula(shape, size, rule, dtype, CORES["25f"])


@pytest.mark.parametrize("rule", RULES)
def test_the_real_meaning_is_near_the_integer_one(rule):
    graph = single((2, 5, 9, 3), (13, 6), rule)
    (operator,), ((maps,),), record = (
        graph.operators,
        sample_inputs(graph, count=1),
        OPERATORS["RESIZE_BILINEAR"],
    )
    (real,) = record.apply(record.complete(operator), [maps.astype(np.float32), None])
    np.testing.assert_allclose(real, Oracle(graph).run([maps])[0], atol=2.5)


def test_both_corner_rules_at_once_are_refused():
    graph = single((1, 2, 2, 1), (4, 4))
    both = replace(graph.operators[0], options={"align_corners": True, "half_pixel_centers": True})
    assert "both align_corners and half_pixel_centers" in check(replace(graph, operators=(both,)))[0].reason


def decoder(seed):
    """A resize between other layers, perhaps with a table behind it and a skip connection beside it."""
    g = GraphBuilder(seed)
    height, width, factor = g.between(6, 11), g.between(4, 10), g.pick(2, 2, 4, 3)
    skip = g.input(1, height * factor, width * factor, 8)
    x = g.conv(g.conv(skip, 8, 3, stride=factor), g.pick(16, 21, 32))
    x = bilinear(g, x, height * factor, width * factor, g.pick("centres", "centres", *RULES))
    x = g.pick(lambda: x, lambda: g.unary("TANH", x), lambda: g.concatenate([x, skip]))()
    return g.graph(g.pick(lambda: g.conv(g.depthwise(x), 4), lambda: g.max_pool(x, 2), lambda: x)())


@pytest.mark.parametrize("seed", seeds(6, 200))
def test_among_other_layers(seed):
    assert_matches_oracle(decoder(seed), replace(core_for(seed), port_bytes_per_cycle=0.1), count=1)


def test_a_doubled_map_stays_in_a_ring():
    g = GraphBuilder()
    graph = g.graph(g.conv(bilinear(g, g.conv(g.input(1, 60, 40, 4), 32), 120, 80), 4, 3))
    plan = make_plan(lower(graph), ULX3S)
    assert len(plan.groups) == 1 and plan.sizes[Region.SCRATCH] == 0
    assert_matches_oracle(graph, ULX3S, count=1)


@pytest.mark.parametrize(
    ("before", "after", "rule", "most"),
    [(32, 64, "centres", 1.2), (9, 65, "corners", 1), (32, 64, "corners", 2.5), (23, 64, "plain", 2.5)],
)
def test_cycles_for_each_byte_of_the_result(before, after, rule, most):
    """Writing it to DRAM takes 0.8."""
    graph = single((1, before, before, 21), (after, after), rule)
    assert estimate(compile_graph(graph, ULX3S), ULX3S).warm < most * graph.outputs[0].size


def several_kinds():
    g = GraphBuilder()
    x = g.conv(g.input(1, 9, 9, 3), 21)
    pooled = bilinear(g, g.reduce("MEAN", x), 5, 6)
    doubled = g.depthwise(bilinear(g, x, 18, 18))
    return g.graph(pooled, bilinear(g, x, 33, 33, "corners"), bilinear(g, doubled, 41, 13), doubled)


def test_on_the_rtl():
    assert_matches_oracle(several_kinds(), BOARD, rtl_device(1), count=1)
