"""Layers that take turns give numpy's results without a race, and the maps between them stay on chip."""

from dataclasses import replace

import pytest

from litenpu.analysis.estimate import estimate
from litenpu.client.debug import verify
from litenpu.client.session import Session
from litenpu.compiler.emission import plan_cycles
from litenpu.compiler.layers import Window
from litenpu.compiler.lowering import lower
from litenpu.compiler.planning import make_plan
from litenpu.emulator import Emulator
from litenpu.errors import DeviceError
from litenpu.formats.boards import BOARDS
from litenpu.formats.commands import Pool, Region
from litenpu.formats.image import HEADER
from litenpu.models import read_model
from tests.kit.shared import shared_model
from tests.sw.planning.networks import (
    ULX3S,
    Sketch,
    assert_exact,
    board_with,
    commands,
    compiled,
    random_chain,
    random_inputs,
)
from tests.sw.planning.test_random import seeds

SMALL = board_with(rows=8, cols=8, lanes=2, weight_bytes=16384, map_bytes=8192)
SLOW_DRAM = replace(SMALL, port_bytes_per_cycle=0.1)


def inverted_residual(shape, expansion, stride=1, itemsize=1):
    sketch = Sketch(itemsize=itemsize)
    source, wide = sketch.input(*shape), shape[2] * expansion
    window = Window((3, 3), (stride, stride), padding=(1, 1), pad_value=7)
    filtered = sketch.convolution(sketch.convolution(source, wide), wide, window, wide)
    result = sketch.convolution(filtered, shape[2])
    return sketch.network(sketch.elementwise(result, source) if stride == 1 else result)


def sizes(plan):
    return [len(group.choices) for group in plan.groups]


@pytest.mark.parametrize(("stride", "itemsize"), [(1, 1), (2, 1), (1, 2)])
def test_an_inverted_residual_writes_only_its_result_to_dram(stride, itemsize):
    network = inverted_residual((41, 20 // itemsize, 8), 6, stride, itemsize)
    image = assert_exact(network, SMALL)
    assert HEADER.unpack(image.device).scratch_bytes == 0
    assert sum(layer.write_bytes for layer in estimate(image, SMALL).layers) == network.outputs[0].buffer.size
    assert any(command.ring_bytes and not command.span for command in commands(image))


def test_a_plan_is_costed_and_printed_without_an_image():
    network = inverted_residual((41, 20, 8), 6)
    together, apart = make_plan(network, SMALL), make_plan(network, SMALL, fuse=False)
    assert (sizes(together), sizes(apart)) == ([4], [1] * 4)
    assert plan_cycles(together) < 0.6 * plan_cycles(apart)
    assert str(together).count("in a cascade") == 4 and "of its 41 rows" in str(together)


@pytest.mark.parametrize(
    ("shape", "channels", "reason"),
    [
        ((3, 400, 8), 48, "bytes of the map memory, and 8,192 are free"),
        ((41, 2, 128), 128, "32,768 bytes of weights and one more pass do not fit together"),
    ],
)
def test_the_plan_says_why_there_is_no_cascade(shape, channels, reason):
    sketch = Sketch()
    network = sketch.network(sketch.convolution(sketch.convolution(sketch.input(*shape), channels), shape[2]))
    (line,) = (line for line in str(make_plan(network, SMALL)).splitlines() if "cascade" in line)
    assert line.startswith("  no cascade by rows") and line.endswith(reason)


def test_a_cascade_is_dropped_if_its_passes_turn_out_too_large():
    sketch = Sketch()
    wide = sketch.convolution(sketch.input(41, 12, 8), 64)
    network = sketch.network(sketch.convolution(wide, 24, Window((3, 3), padding=(1, 1))))
    assert "14,336 bytes of weights and one more pass do not fit" in str(make_plan(network, SLOW_DRAM))
    assert_exact(network, SLOW_DRAM)


def test_layers_whose_weights_do_not_fit_together_take_turns_on_channels():
    sketch = Sketch()
    wide = sketch.convolution(sketch.convolution(sketch.input(4, 4, 8), 48), 384)
    network = sketch.network(
        sketch.convolution(sketch.convolution(wide, 384, Window((3, 3), padding=(1, 1)), 384), 48)
    )
    assert "of its 384 channels at a time" in str(make_plan(network, SMALL))
    assert HEADER.unpack(assert_exact(network, SMALL).device).scratch_bytes == 0


def test_a_map_that_others_read_is_no_ring():
    sketch = Sketch()
    wide = sketch.convolution(sketch.input(41, 20, 8), 48)
    network = sketch.network(sketch.pool(wide, Pool.MAX, Window((3, 3))), wide)
    assert make_plan(network, SLOW_DRAM).locations[wide.buffer].region is Region.OUTPUT
    assert_exact(network, SLOW_DRAM)


def test_maps_that_fit_need_no_cascade():
    assert sizes(make_plan(inverted_residual((10, 10, 8), 6), ULX3S)) == [1] * 4


@pytest.mark.parametrize("seed", seeds(24, 600))
def test_random_chain(seed):
    assert_exact(random_chain(seed), SLOW_DRAM)


def test_most_random_chains_have_a_cascade():
    assert sum(max(sizes(make_plan(random_chain(seed), SLOW_DRAM))) > 1 for seed in range(12)) >= 8


def test_verify_names_the_layer_of_a_cascade_that_is_wrong():
    network, device = inverted_residual((41, 20, 8), 6), Emulator(SMALL)
    image = compiled(network, SMALL)
    network.layers[1].weights[3] ^= 0x40
    session, inputs = (
        Session(device, image, device.load(compiled(network, SMALL).device)),
        random_inputs(image),
    )
    result = session.run(inputs)
    with pytest.raises(DeviceError, match=r"Layer 2 of 4, .* unless one of its cascade from layer 1 on"):
        verify(session, [(inputs, result)])


@pytest.mark.parametrize("board", ["ulx3s", pytest.param("ecpix5", marks=pytest.mark.full)])
def test_no_expanded_map_of_mobilenet_v2_reaches_dram(board):
    graph = read_model(shared_model("mobilenet_v2_quantized_1x3x224x224.tflite")).graph
    plan = make_plan(lower(graph), BOARDS[board])
    wide = [b for layer in plan.layers if layer.kind == "depthwise" for b in (*layer.reads, layer.writes)]
    assert len(wide) == 2 * 17
    assert [buffer.name for buffer in wide if plan.locations[buffer].region is Region.SCRATCH] == []
