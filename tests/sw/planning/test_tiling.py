"""Each way of cutting a layer is taken where it should be, and gives numpy's results without a race."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler.layers import Window
from litenpu.compiler.planning import make_plan
from litenpu.errors import InputError
from litenpu.formats.commands import Opcode, Pool, Region, Target
from tests.sw.planning.networks import CORES, ULX3S, Sketch, assert_exact, board_with, commands, compiled

SAME_3X3 = Window((3, 3), padding=(1, 1), pad_value=-5)
SMALL = board_with(rows=8, cols=8, lanes=2, weight_bytes=4096, map_bytes=4096, pool_slots=32)


def one_convolution(shape, outputs, window=SAME_3X3, groups=1, itemsize=1):
    sketch = Sketch(itemsize=itemsize)
    return sketch.network(sketch.convolution(sketch.input(*shape), outputs, window, groups))


def input_bytes_read(image):
    return sum(
        load.rows * load.length for load in commands(image, Opcode.LOAD) if load.region == Region.INPUT
    )


def rings(image):
    return [load for load in commands(image, Opcode.LOAD) if load.target == Target.RING]


@pytest.mark.parametrize("spare_rows", [0, 1, 2])
@pytest.mark.parametrize("kernel", [3, 7])
def test_a_map_streams_once_through_kernel_height_plus_spare_rows(kernel, spare_rows):
    network = one_convolution((60, 30, 8), 8, Window((kernel, kernel), padding=(1, 1)))
    image = assert_exact(network, SMALL, spare_rows=spare_rows)
    assert [ring.ring_rows for ring in rings(image)] == [kernel + spare_rows]
    assert input_bytes_read(image) == 60 * 30 * 8


def test_wide_rows_go_in_strips_that_share_only_their_edges():
    image = assert_exact(one_convolution((12, 300, 8), 8), SMALL)
    strips = len(rings(image))
    assert strips == 3
    assert input_bytes_read(image) == 12 * (300 + 2 * (strips - 1)) * 8


def test_large_weights_go_in_passes_that_each_read_the_input_once():
    image = assert_exact(one_convolution((30, 10, 24), 32), SMALL)
    assert [command.groups for command in commands(image)] == [2, 2]
    assert input_bytes_read(image) == 2 * 30 * 10 * 24


def test_an_input_that_fits_is_read_once_for_all_passes():
    image = assert_exact(one_convolution((6, 6, 24), 32), SMALL)
    assert len(commands(image)) == 4
    assert input_bytes_read(image) == 6 * 6 * 24


@pytest.mark.parametrize("itemsize", [1, 2])
@pytest.mark.parametrize(
    ("shape", "outputs", "window", "groups"),
    [
        pytest.param((1, 1, 5000), 11, Window(), 1, id="weights"),
        pytest.param((3, 3, 100), 9, SAME_3X3, 1, id="weights with padding"),
        pytest.param((33, 33, 9), 9, Window((32, 32)), 9, id="depthwise window"),
        pytest.param((2, 2, 400), 20, Window((2, 2)), 2, id="groups"),
    ],
)
def test_a_sum_too_long_for_the_memories_is_split(shape, outputs, window, groups, itemsize):
    image = assert_exact(one_convolution(shape, outputs, window, groups, itemsize), SMALL)
    assert any(command.hold for command in commands(image))


def test_a_widely_dilated_window_needs_no_split_sums():
    window = Window((3, 3), dilation=(9, 9), padding=(9, 9))
    image = assert_exact(one_convolution((21, 21, 32), 8, window), SMALL)
    assert not any(command.hold for command in commands(image))


@pytest.mark.parametrize("core", ["default", "25f"])
@pytest.mark.parametrize(
    ("shape", "outputs", "window", "groups"),
    [
        pytest.param(
            (40, 50, 2), 3, Window((32, 17), (16, 13), padding=(9, 3)), 1, id="large kernel and stride"
        ),
        pytest.param((70_000, 1, 1), 2, Window((3, 1), padding=(1, 0)), 1, id="tall"),
        pytest.param((1, 70_000, 1), 2, Window((1, 3), padding=(0, 1)), 1, id="wide"),
        pytest.param((1, 1, 2), 20_000, Window(), 1, id="many outputs"),
        pytest.param((2, 2, 2100), 2100, Window((2, 2)), 2100, id="many depthwise channels"),
        pytest.param((1100, 2, 1), 2, Window((1100, 2)), 1, id="tall kernel"),
        pytest.param((3, 3, 4), 4, Window((2, 2), (3, 3), padding=(7, 7)), 1, id="windows of padding alone"),
    ],
)
def test_counts_past_the_fields_of_a_command(shape, outputs, window, groups, core):
    assert_exact(one_convolution(shape, outputs, window, groups), CORES[core])


@pytest.mark.parametrize(("stride", "steps"), [(1, 3), (2, 6)])
def test_depthwise_windows_stay_in_registers(stride, steps):
    network = one_convolution((20, 20, 32), 32, Window((3, 3), (stride, stride), padding=(1, 1)), groups=32)
    assert [command.delay for command in commands(assert_exact(network, ULX3S))] == [steps]


def test_few_channels_fill_the_array_with_neighbouring_pixels():
    (command,) = commands(assert_exact(one_convolution((32, 32, 1), 2), ULX3S))
    assert command.group_width > 2


@pytest.mark.parametrize("itemsize", [1, 2])
@pytest.mark.parametrize("product", [False, True])
def test_two_maps_from_dram_go_in_tiles(product, itemsize):
    sketch = Sketch(itemsize=itemsize)
    result = sketch.elementwise(sketch.input(31, 33, 7), sketch.input(31, 33, 7), product=product)
    image = assert_exact(sketch.network(result), replace(SMALL, port_bytes_per_cycle=12))
    assert input_bytes_read(image) == 2 * 31 * 33 * 7 * itemsize
    assert sum(load.barrier for load in commands(image, Opcode.LOAD)) <= 2, "tiles wait for the ones before"


def test_a_model_that_needs_too_many_commands_is_refused():
    with pytest.raises(InputError, match="more than 100,000 commands"):
        compiled(one_convolution((200, 200, 128), 64), CORES["2x2-tiny"])


@pytest.mark.parametrize(
    ("shape", "outputs", "reason"),
    [
        ((12, 300, 8), 8, "strips, because 4 whole rows exceed the 4,096 bytes that are free"),
        ((30, 10, 24), 32, "passes, because its 6,912 bytes of weights exceed their memory"),
        (
            (3, 3, 100),
            9,
            "rejected: along the rows (one sum has 7,296 bytes of weight words, with room for 4,096",
        ),
    ],
)
def test_the_plan_says_what_did_not_fit(shape, outputs, reason):
    assert reason in str(make_plan(one_convolution(shape, outputs), SMALL))


def test_a_model_larger_than_dram_is_refused():
    with pytest.raises(InputError, match="needs 64 MiB of DRAM and can have 32 MiB on ulx3s"):
        compiled(one_convolution((2048, 2048, 8), 8), ULX3S)


def pooled(mode, window, shape=(12, 12, 3), itemsize=1, behind=True):
    sketch = Sketch(itemsize=itemsize)
    source = sketch.input(*shape)
    return sketch.network(sketch.pool(sketch.convolution(source, 12) if behind else source, mode, window))


@pytest.mark.parametrize("mode", [Pool.MAX, Pool.MIN, Pool.AVERAGE])
class TestPoolModes:
    def test_on_the_fly(self, mode):
        image = assert_exact(pooled(mode, Window((2, 3), (2, 3))), ULX3S)
        assert [(c.pool, c.pool_height, c.pool_width) for c in commands(image)] == [(mode, 2, 3)]

    def test_on_the_fly_in_strips_that_fit_the_slots(self, mode):
        image = assert_exact(pooled(mode, Window((2, 2), (2, 2)), (4, 24, 3)), SMALL)
        assert [(c.pool, c.out_pixels) for c in commands(image)] == [(mode, 4)] * 3

    @pytest.mark.parametrize("itemsize", [1, 2])
    def test_from_memory_when_windows_overlap(self, mode, itemsize):
        image = assert_exact(pooled(mode, Window((3, 3), (2, 2), padding=(1, 1)), itemsize=itemsize), ULX3S)
        assert image.layers[0].kind == "convolution"

    def test_from_memory_in_strips(self, mode):
        image = assert_exact(pooled(mode, Window((8, 8), (3, 5)), (20, 200, 8), behind=False), SMALL)
        assert len(rings(image)) > 1

    @pytest.mark.parametrize("shape", [(70, 70, 9), (1, 9000, 1), (1200, 1, 2), (5, 5, 1000)])
    def test_global(self, mode, shape):
        assert_exact(pooled(mode, Window(shape[:2]), shape, behind=False), SMALL)


def test_pools_are_not_fused_on_request():
    image = assert_exact(pooled(Pool.MAX, Window((2, 2), (2, 2))), ULX3S, fuse=False)
    assert [layer.kind for layer in image.layers] == ["convolution", "pool"]
    assert np.all([command.to_dram for command in commands(image)])
