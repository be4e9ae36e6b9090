"""Sums that are split over commands, against TFLite Micro."""

import pytest

from litenpu.formats.commands import Opcode, Region, Target
from tests.kit.graphs import GraphBuilder
from tests.sw.planning.networks import CORES, commands
from tests.sw.planning.test_random import assert_matches_oracle, seeds

TINY = [name for name in CORES if "tiny" in name]


def long_sums(seed, config):
    """One layer whose weights for a group of channels, or whose window, exceed their memory."""
    g = GraphBuilder(seed, "int16" if seed % 5 == 4 else "int8")
    batch, outputs = g.pick(1, 1, g.between(2, 7)), g.between(1, 3 * config.cols)
    longest = config.weight_bytes // config.cols
    window = {"stride": (g.pick(1, 1, 2), g.pick(1, 1, 3)), "padding": "SAME"}
    match g.between(0, 4):
        case 0:
            y = g.dense(g.input(g.between(1, 40), g.between(longest + 1, 3 * longest)), outputs)
        case 1:
            side = int((config.map_bytes / 2) ** 0.5) + g.between(1, 9)
            y = g.reduce("MEAN", g.input(batch, side, side, g.between(config.cols, 2 * config.cols)))
        case 2:
            channels = max(outputs, 2)  # One alone is a plain convolution, whose weights lie closer.
            x = g.input(batch, g.between(2, 5), g.between(2, 5), channels)
            y = g.depthwise(x, (g.between(17, 32), 16), **window)
        case _:
            kernel, groups = (g.between(1, 4), g.between(1, 4)), g.pick(1, 1, 2)
            depth = g.between(longest, 2 * longest) // (kernel[0] * kernel[1]) + 1
            x = g.input(batch, g.between(1, 4), g.between(1, 4), groups * depth)
            y = g.conv(x, groups * outputs, kernel, dilation=g.pick(1, 1, 2), groups=groups, **window)
    return g.graph(g.unary("TANH", y) if g.dtype == "int8" and g.pick(True, False) else y)


@pytest.mark.parametrize("seed", seeds(12, 300))
def test_random_long_sums(seed):
    board = CORES[TINY[seed % len(TINY)]]
    _, image, *_ = assert_matches_oracle(long_sums(seed, board.config), board, count=1)
    assert any(command.hold for command in commands(image))


def loaded(image, wanted):
    return sum(load.rows * load.length for load in commands(image, Opcode.LOAD) if wanted(load))


def test_weights_just_past_their_memory_are_mostly_kept_from_tile_to_tile():
    g, board = GraphBuilder(), CORES["25f"]
    _, image, *_ = assert_matches_oracle(g.graph(g.dense(g.input(256, 8400), 4)), board, count=1)
    tiles = sum(not command.hold for command in commands(image))
    assert loaded(image, lambda load: load.region == Region.INPUT) == 256 * 8400
    assert loaded(image, lambda load: load.target == Target.WEIGHTS) < tiles * board.config.weight_bytes / 2


def test_sums_that_would_fit_are_split_if_that_saves_reading_the_input_again():
    g = GraphBuilder()
    _, image, *_ = assert_matches_oracle(g.graph(g.dense(g.input(16, 8000), 32)), CORES["25f"], count=1)
    assert loaded(image, lambda load: load.region == Region.INPUT) == 16 * 8000


def test_a_tile_takes_all_passes_if_few_weights_then_come_again():
    g = GraphBuilder()
    _, image, *_ = assert_matches_oracle(g.graph(g.dense(g.input(100, 1000), 262)), CORES["default"], count=1)
    assert loaded(image, lambda load: load.region == Region.INPUT) == 100 * 1000
    assert loaded(image, lambda load: load.target == Target.WEIGHTS) < 262 * 1000 / 2
