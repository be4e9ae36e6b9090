"""Slices and concatenations are views, and blocks that branch run as cascades."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.analysis.estimate import estimate
from litenpu.client.debug import verify
from litenpu.client.session import Session
from litenpu.compiler.layers import Buffer, View
from litenpu.compiler.layers.moves import moved
from litenpu.compiler.lowering import lower
from litenpu.compiler.planning import make_plan
from litenpu.formats.commands import Opcode, Region
from litenpu.formats.image import HEADER
from tests.kit.compare import assert_lowering_exact
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import sample_inputs
from tests.sw.planning import blocks
from tests.sw.planning.networks import ULX3S, board_with, commands
from tests.sw.planning.test_random import assert_matches_oracle, seeds

BOARD = replace(board_with(weight_bytes=65536, map_bytes=8192), port_bytes_per_cycle=0.5)


def kinds(graph):
    return [layer.kind for layer in assert_lowering_exact(graph).layers]


def addresses(view):
    y, x, c = np.indices((*view.size, view.channels))
    return view.offset + y * view.row_pitch + x * view.pixel_pitch + c


def test_a_moved_view_has_the_elements_that_the_copy_put_there():
    rng, old, new, found = np.random.default_rng(0), Buffer("old", 999), Buffer("new", 999), 0

    def random_view(buffer, height, width, channels):
        pixel = channels + rng.choice([0, 0, 2])
        return View(buffer, height, width, channels, 1, width * pixel + rng.choice([0, 0, 3]), pixel, 2)

    for _ in range(2000):
        shape = rng.integers(1, 5, 3)
        source, destination = random_view(old, *shape), random_view(new, *shape)
        pitches = rng.choice([1, source.pixel_pitch, source.row_pitch, 2 * source.pixel_pitch], 2)
        view = View(old, *rng.integers(1, 3, 3), 1, *pitches, rng.integers(0, 8))
        if place := moved(view, source, destination):
            copied = dict(zip(addresses(source).flat, addresses(destination).flat, strict=True))
            assert [copied[at] for at in addresses(view).flat] == list(addresses(place).flat)
            found += 1
    assert found > 400


def test_a_cross_stage_block_copies_nothing():
    g = GraphBuilder()
    assert kinds(g.graph(blocks.cross_stage(g, g.input(1, 6, 5, 3), 16, 2))) == ["convolution"] * 6


def test_the_operand_of_a_shortcut_keeps_a_dense_copy():
    g = GraphBuilder()
    graph = g.graph(blocks.cross_stage(g, g.input(1, 6, 5, 3), 16, shortcut=True))
    assert kinds(graph).count("elementwise") == 2


def test_a_table_stays_apart_from_a_producer_with_another_reader():
    g = GraphBuilder()
    x = g.conv(g.input(1, 6, 5, 3), 16)
    graph = g.graph(g.conv(g.unary("TANH", x), 4), g.conv(x, 4))
    assert kinds(graph).count("elementwise") == 1


def test_a_resize_writes_each_result_once_and_takes_a_table_along():
    g = GraphBuilder()
    graph = g.graph(g.resize(g.quantize(g.input(1, 6, 5, 3)), 12, 10, half_pixel_centers=False))
    network = assert_lowering_exact(graph)
    assert [layer.writes for layer in network.layers] == [network.outputs[0].buffer] * 4


def test_a_large_max_pool_takes_two_passes():
    g = GraphBuilder()
    _, image, *_ = assert_matches_oracle(g.graph(g.max_pool(g.input(1, 9, 8, 16), 5, 1, "SAME")), ULX3S)
    assert sum(layer.steps for layer in estimate(image, ULX3S).layers) == 9 * 8 * (5 + 5)


@pytest.mark.parametrize(
    ("block", "arguments"),
    [
        (blocks.cross_stage, (16, 2, True)),
        (blocks.upsampling, (16,)),
        (blocks.padded_shortcut, (8, 1)),
        (blocks.padded_shortcut, (8, 2)),
        (blocks.projection, (32,)),
    ],
)
def test_a_block_loads_its_input_once_and_writes_only_its_result(block, arguments):
    g = GraphBuilder()
    graph = g.graph(block(g, g.input(1, 96, 8, 16), *arguments))
    _, image, *_ = assert_matches_oracle(graph, BOARD, count=1)
    assert HEADER.unpack(image.device).scratch_bytes == 0
    loads = (load for load in commands(image, Opcode.LOAD) if load.region == Region.INPUT)
    assert sum(load.length * load.rows for load in loads) == 96 * 8 * 16


def test_verify_passes_through_rings_with_several_writers():
    g = GraphBuilder()
    graph = g.graph(blocks.upsampling(g, g.input(1, 48, 8, 16), 16))
    _, image, device, handle = assert_matches_oracle(graph, BOARD, count=1)
    assert image.layers[-1].first < len(image.layers) - 5
    session, (inputs,) = Session(device, image, handle), sample_inputs(graph, count=1)[:1]
    verify(session, [(inputs, session.run(inputs))])


def test_a_shortcut_joins_a_cascade_by_channels():
    g, board = GraphBuilder(), replace(BOARD, config=replace(BOARD.config, weight_bytes=8192))
    x = g.input(1, 7, 6, 128)
    graph = g.graph(g.binary("ADD", g.conv(x, 128), x))
    assert "by channels" in str(make_plan(lower(graph), board))
    assert_matches_oracle(graph, board, count=1)


def test_a_layer_with_too_many_weights_leads_a_cascade_for_each_part_of_its_channels():
    g, board = GraphBuilder(), replace(BOARD, config=replace(BOARD.config, weight_bytes=32768))
    graph = g.graph(g.depthwise(g.conv(g.input(1, 80, 2, 256), 120), kernel=(3, 1)))
    _, image, *_ = assert_matches_oracle(graph, board, count=1)
    assert [layer.first for layer in image.layers] == [0, 0, 2, 2]
    assert HEADER.unpack(image.device).scratch_bytes == 0


def test_earlier_maps_move_to_make_room():
    """Three maps nearly fill the memory. Placed in turn, two would split the room for the third."""
    g = GraphBuilder()
    x = g.conv(g.conv(g.input(1, 1, 32, 4), 16), 64)
    y = g.conv(g.conv(x, 48), 64)
    graph = g.graph(g.conv(g.conv(g.binary("ADD", x, y), 176), 16))
    assert HEADER.unpack(assert_matches_oracle(graph, BOARD, count=1)[1].device).scratch_bytes == 0


@pytest.mark.parametrize("stride", [2, 5])
def test_rows_that_a_stride_skips_overwrite_nothing(stride):
    g = GraphBuilder()
    graph = g.graph(g.conv(g.conv(g.input(1, 90, 40, 8), 96, 1, stride), 8, 3))
    assert assert_matches_oracle(graph, BOARD, count=1)[1].layers[1].first == 0


def test_a_stride_needs_no_second_row_in_the_rings_before_it():
    g = GraphBuilder()
    x = g.conv(g.depthwise(g.conv(g.input(1, 32, 32, 4), 32), kernel=3), 32)
    graph = g.graph(g.depthwise(x, kernel=3, stride=2))
    assert HEADER.unpack(assert_matches_oracle(graph, BOARD, count=1)[1].device).scratch_bytes == 0


def test_layers_that_fit_on_chip_take_turns_while_their_input_arrives():
    g = GraphBuilder()
    graph = g.graph(g.reduce("MEAN", g.conv(g.conv(g.input(1, 64, 64, 4), 8, 3, 2), 16, 3)))
    assert len(make_plan(lower(graph), ULX3S).groups[0].choices) > 1


@pytest.mark.parametrize("seed", seeds(12, 400))
def test_random_blocks(seed):
    assert_matches_oracle(blocks.random_blocks(seed), BOARD, count=1)
