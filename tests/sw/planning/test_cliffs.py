"""No step of a tenth in the size of a layer doubles its cycles, and no layer takes long to compile."""

import itertools

import pytest

from litenpu.formats.boards import BOARDS
from tests.sw.planning.sweeps import KINDS, Sweep

MOST_SECONDS = 20


def assert_smooth(sweep, sizes):
    assert [cliff for low, high in itertools.pairwise(sizes) for cliff in sweep.cliffs(low, high)] == []
    assert sweep.points
    assert all(point.seconds < MOST_SECONDS for point in sweep.points.values())


def image(side, inputs=0, **others):
    return {"batch": 1, "height": side, "width": side, "inputs": inputs, "kernel": 3, "stride": 1, **others}


THRESHOLDS = {
    "one group's weights": ("conv", "inputs", "ulx3s", (1700, 1870), image(8, outputs=8)),
    "one group's weights, 25F": ("conv", "inputs", "ulx3s-25f", (850, 935), image(13, outputs=8)),
    "one group's weights, dense": ("dense", "features", "ulx3s", (16000, 17600), {"rows": 64, "outputs": 8}),
    "one group's weights, dilated": (
        "dilated",
        "inputs",
        "ecpix5",
        (1700, 1870),
        image(6, outputs=24, dilation=2),
    ),
    "the weights of pixels as one": ("conv", "inputs", "ulx3s", (880, 968), image(20, outputs=2)),
    "all weights, by inputs": ("dense", "features", "ulx3s", (2000, 2200), {"rows": 200, "outputs": 128}),
    "all weights, by outputs": ("dense", "outputs", "ulx3s", (243, 267), {"rows": 200, "features": 1000}),
    "the constants": ("conv", "outputs", "ulx3s-25f", (500, 550), image(20, 24, kernel=1)),
    "an input that stays": ("conv", "height", "ecpix5", (15, 18), image(16, 256, outputs=256)),
    "one pixel": ("swap_sides", "inputs", "ulx3s-25f", (16000, 17600), image(7)),
    "the ring": ("depthwise", "inputs", "ulx3s", (380, 600), image(40)),
    "a window of everything": ("mean", "inputs", "ulx3s-25f", (30, 110), image(20)),
    "a window of everything, picked": ("global_max", "height", "ulx3s", (50, 130), image(40, 24)),
    "a batch that stays": ("conv", "batch", "ulx3s", (14, 18), image(4, 256, outputs=160)),
    "a batch of pixels to spread": ("mul_channels", "batch", "ecpix5", (38, 45), image(4, 96)),
    "rows that a batch skips": (
        "conv",
        "stride",
        "ulx3s",
        (10, 11),
        image(40, 40, batch=4, width=7, kernel=1, outputs=4),
    ),
    "pixels that are no whole words": ("conv", "outputs", "colorlight-i9", (20, 22), image(40, 3)),
    "a batch of matrices": ("to_planes", "batch", "ulx3s", (22, 27), image(7, 24)),
}


@pytest.mark.parametrize("name", THRESHOLDS)
def test_across_the_size_of_a_memory(name):
    kind, dimension, board, sizes, fixed = THRESHOLDS[name]
    assert_smooth(Sweep(kind, dimension, board, **fixed), sizes)


KNOWN = {
    "parts of words reach a DRAM without byte masks": """
        transposed-outputs-colorlight-i9-int8 dense-features-colorlight-i9-int16
        average_pool-inputs-colorlight-i9-int8 average_pool-inputs-colorlight-i9-int16
        to_planes-height-colorlight-i9-int8 to_planes-width-colorlight-i9-int8
        swap_sides-inputs-colorlight-i9-int8 swap_sides-inputs-colorlight-i9-int16
    """,
    "long rows or deep pixels take 2 to 2.6 times the cycles": """
        max_pool-width-ulx3s-int16 add-width-ulx3s-int16 add_channels-inputs-colorlight-i9-int8
        mul_channels-inputs-colorlight-i9-int8 mul_channels-inputs-colorlight-i9-int16
        mul_pixels-width-ulx3s-25f-int16 mul_pixels-width-colorlight-i9-int8
        depthwise-inputs-colorlight-i9-int16 max_pool-inputs-colorlight-i9-int16
    """,
    "a second group of channels overfills the weight memory": "dense-outputs-ecpix5-int8",
    "lines of over 32 KiB go to the CPU": "softmax-inputs-ecpix5-int16 arg_max-inputs-colorlight-i9-int16",
}
"""The sweeps that still have such a step. One that loses it has to leave this list."""


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize(("kind", "dimension"), [(kind, each) for kind in KINDS for each in KINDS[kind][1]])
def test_each_dimension_of_each_kind_of_layer(kind, dimension, board, dtype, request):
    for step, sweeps in KNOWN.items():
        if f"{kind}-{dimension}-{board}-{dtype}" in sweeps.split():
            request.applymarker(pytest.mark.xfail(reason=step, raises=AssertionError, strict=True))
    sweep = Sweep(kind, dimension, board, dtype)
    assert_smooth(sweep, sweep.coarse_sizes())
