"""What stays on chip, what is fetched ahead, which steps are skipped, and that the race checker bites."""

import dataclasses
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

from litenpu.analysis.estimate import estimate
from litenpu.compiler.emission.residency import Memory, Needs, residencies
from litenpu.compiler.layers import Window
from litenpu.compiler.planning.pools import reciprocal
from litenpu.errors import DeviceError
from litenpu.formats.commands import Opcode, Pool, Region, Target
from litenpu.formats.image import HEADER, LINE_BYTES
from litenpu.formats.program import read_commands, read_steps
from tests.kit.evaluator import Evaluation
from tests.sw.planning.networks import (
    ULX3S,
    Sketch,
    assert_exact,
    board_with,
    commands,
    compiled,
    random_inputs,
)
from tests.sw.planning.races import CheckedCore, checked_emulator

CROWDED = board_with(rows=8, cols=8, lanes=2, weight_bytes=16384, map_bytes=4096)

C3_TABLE = ("012", "123", "234", "345", "450", "501", "0123", "1234", "2345", "3450", "4501", "5012")
C3_TABLE += ("0134", "1245", "0235", "012345")


def chain(layers, shape=(6, 6, 32), window=None):
    sketch = Sketch()
    view = sketch.input(*shape)
    for _ in range(layers):
        view = sketch.convolution(view, shape[2], window)
    return sketch.network(view)


def test_weights_and_maps_that_fit_stay_on_chip():
    image = assert_exact(chain(5), ULX3S)
    assert [load.region for load in commands(image, Opcode.LOAD)] == [Region.INPUT]
    assert [command.to_dram for command in commands(image)] == [0, 0, 0, 0, 1]
    assert HEADER.unpack(image.device).scratch_bytes == 0


def test_only_the_weights_that_do_not_fit_are_fetched_and_ahead_of_their_use():
    image = assert_exact(chain(20), CROWDED)
    streamed = [load for load in commands(image, Opcode.LOAD) if load.target == Target.WEIGHTS]
    assert 20 * 1024 - 16384 < sum(load.length for load in streamed) <= 10 * 1024
    assert not any(load.barrier or load.address % LINE_BYTES for load in streamed)


def test_weights_are_fetched_in_the_background_and_past_rings():
    image = assert_exact(chain(8, (6, 40, 16), Window((3, 3), padding=(1, 1))), CROWDED)
    assert all(load.background == (load.region == Region.IMAGE) for load in commands(image, Opcode.LOAD))
    assert any(command.span and command.backlog for command in commands(image))


def refills(sizes, order):
    """For each way to divide 16 KiB among data of so many KiB, the KiB and `after` of each refill."""
    blobs = [
        {Target.WEIGHTS: SimpleNamespace(data=bytes([at]) * 1024 * size)} for at, size in enumerate(sizes)
    ]
    drafts = [SimpleNamespace(blobs=blobs[at], cost=SimpleNamespace(cycles=1)) for at in order]
    memory = Memory(Target.WEIGHTS, 64, 16 * 1024)
    return [
        [(len(refill.part) // 1024, refill.after) for own in each.refills.values() for refill in own]
        for (each,) in residencies(memory, [Needs(memory, drafts, [])])
    ]


def test_what_does_not_overlap_the_data_in_use_comes_early():
    assert [(10, -1), (4, 0), (6, -1)] in refills([10, 10], [0, 1])


def test_data_that_goes_back_and_forth_replaces_the_longest_unused():
    assert [*[(4, -1)] * 4, (4, 0), (4, 4)] in refills([4] * 5, [0, 1, 2, 3, 4, 3, 2, 1, 0])


def test_small_data_can_take_turns_with_the_end_of_large_data():
    assert [(1, -1), (1, 0), (1, 1)] in refills([1, 1, 8, 8], [0, 1, 2, 3])


def test_a_constant_map_is_checked_even_where_weights_stream():
    sketch = Sketch()
    constant = sketch.constant(4, 5, 31)
    view = sketch.elementwise(sketch.input(4, 5, 31), constant)
    for _ in range(20):
        view = sketch.convolution(view, 32)
    image = assert_exact(sketch.network(view), CROWDED)
    device, damaged = checked_emulator(CROWDED), bytearray(image.device)
    damaged[image.device.index(constant.buffer.data) + constant.buffer.size - 1] ^= 1
    with pytest.raises(DeviceError, match="CRC"):
        device.run(device.load(bytes(damaged)), b"")


def test_scratch_is_used_again():
    image = compiled(chain(10, (2, 512, 8)), CROWDED)
    assert HEADER.unpack(image.device).scratch_bytes == 2 * 32 * 32 * 8


def test_each_layer_can_be_read_where_the_image_says():
    sketch = Sketch()
    view = sketch.input(1, 64, 32)
    for channels in (16, 16, 80, 80, 16, 80, 16, 80, 16):
        view = sketch.convolution(view, channels)
    network = sketch.network(view)
    image, device = compiled(network, CROWDED), checked_emulator(CROWDED)
    handle, inputs = device.load(image.device), random_inputs(image)
    expected = Evaluation(network, inputs).memory
    assert {layer.output.region for layer in image.layers} == {None, Region.SCRATCH, Region.OUTPUT}
    for layer, source in zip(image.layers, network.layers, strict=True):
        device.run(handle, image.pack_inputs(inputs), stop=(layer.step, layer.end))
        place = layer.output
        if place.region is None:
            data = device.read_map(place.offset, place.size)
        else:
            data = device.read_region(handle, place.region, place.offset, place.size)
        found, whole = place.select(data), expected[source.output.buffer].tobytes()
        assert found and whole.endswith(found), "inside a cascade, the last rows are left"


@pytest.mark.parametrize("array", [(1, 4), (2, 2)])
def test_a_connection_table_saves_a_tenth_of_the_cycles(array):
    board = ULX3S.with_array(*array)

    def cycles(mask):
        sketch = Sketch()
        c3 = sketch.convolution(sketch.convolution(sketch.input(14, 14, 1), 6), 16, Window((5, 5)), mask=mask)
        s4 = sketch.convolution(sketch.pool(c3, Pool.AVERAGE, Window((2, 2), (2, 2))), 16, groups=16)
        image = assert_exact(sketch.network(sketch.convolution(s4, 8, Window((5, 5)))), board)
        return estimate(image, board).layers[1].cycles

    table = np.array([[str(channel) in row for channel in range(6)] for row in C3_TABLE])
    assert cycles(table[:, None, None]) < 0.9 * cycles(1)


def test_channels_that_the_user_sees_keep_their_order():
    sketch = Sketch()
    mask = np.arange(8)[:, None, None, None] % 2 == np.arange(16) // 8
    assert_exact(
        sketch.network(sketch.convolution(sketch.input(5, 5, 16), 8, mask=mask)), ULX3S.with_array(1, 4)
    )


@pytest.mark.parametrize("count", range(1, 65))
def test_the_reciprocal_equals_tflites_division_for_every_int8_total(count):
    multiplier, shift = reciprocal(count, -128, 127)
    totals = np.arange(-128 * count, 127 * count + 1)
    expected = np.trunc(np.where(totals > 0, totals + count // 2, totals - count // 2) / count)
    assert multiplier < 1 << 17
    np.testing.assert_array_equal(totals * multiplier + (1 << shift - 1) >> shift, expected)


def test_a_total_too_wide_for_the_pool_has_no_reciprocal():
    assert reciprocal(9, -32768, 32767) is None


@pytest.mark.parametrize(
    ("opcode", "change", "complaint"),
    [
        (Opcode.COMPUTE, lambda c: {"backlog": c.backlog + 1}, "does not wait for"),
        (Opcode.LOAD, lambda c: {"checked": True}, "the data CRC"),
        (Opcode.LOAD, lambda c: {"barrier": 0}, "races with the COMPUTE before it"),
        (Opcode.COMPUTE, lambda c: {"span": max(0, c.span - 1)}, None),
    ],
)
def test_the_checker_finds_planted_races(opcode, change, complaint):
    board = dataclasses.replace(CROWDED, config=dataclasses.replace(CROWDED.config, weight_bytes=1024))
    image = compiled(chain(3, (40, 16, 8), Window((3, 3), padding=(1, 1))), board)
    step = read_steps(image.device)[-1]
    program = b"".join(
        dataclasses.replace(c, **change(c) if c.opcode == opcode else {}).pack(board.config)
        for c in read_commands(image.device[step.offset :][: step.size], board.config)
    )
    assert zlib.crc32(program) != step.command_crc
    regions = {region: bytearray(1 << 16) for region in Region}
    regions[Region.IMAGE] = bytearray(image.device + program)
    core = CheckedCore(board.config)
    setup = read_steps(image.device)[0]
    core.run(regions, setup.offset, setup.size)
    with pytest.raises(AssertionError, match=complaint):
        core.run(regions, len(image.device), step.size)
