import random
from dataclasses import replace

import numpy as np
import pytest
from migen import C

from litenpu.cores.control.regions import Span
from litenpu.cores.output.packer import Packer
from litenpu.cores.output.writer import Writer
from litenpu.formats.commands import Region
from tests.cores.kit import TINY, Stage, command, idle, numbered, pulse, until

SPANS = {region: Span(C(100 * region, 29), C(20, 29)) for region in Region}


def piece_bytes(pieces):
    return [(p["address"] + i, p["data"] >> 8 * i & 0xFF) for p in pieces for i in range(p["size"])]


def masked_bytes(words, scale):
    return [
        (scale * w["address"] + i, w["data"] >> 8 * i & 0xFF)
        for w in words
        for i in range(8)
        if w["mask"] >> i & 1
    ]


@pytest.mark.parametrize(("lanes", "wide"), [(1, 0), (2, 1), (4, 0), (4, 1), (8, 0), (8, 1)])
def test_results_get_their_addresses(lanes, wide):
    steps = dict(address=5, out_row_step=1000, out_group_step=70, out_pixel_step=100)
    dut = Packer(
        replace(TINY, cols=32, lanes=lanes), command(groups=2, out_pixels=2, wide_output=wide, **steps)
    )
    stage, rng = Stage(dut), np.random.default_rng(lanes)
    pieces = stage.receive(dut.source, handshake=False)
    beats, expected = [], []
    for y, group, x in np.ndindex(2, 2, 2):
        values = rng.integers(-32768, 32768, (32, 3)[group])
        for at in range(0, len(values), lanes):
            part = values[at : at + lanes]
            beats.append(numbered("value", part) | dict(count=len(part), last=at + lanes >= len(values)))
        expected += enumerate(
            values.astype("<i2" if wide else "i1").tobytes(), 5 + 1000 * y + 70 * group + 100 * x
        )

    def drive():
        yield from pulse(dut.start)
        yield from stage.send(dut.sink, beats, handshake=False)
        yield from idle(3)

    stage.run(drive())
    assert piece_bytes(pieces) == expected


def write(pieces, to_dram, region, lanes=1):
    dut = Writer(replace(TINY, cols=8, lanes=lanes), SPANS)
    stage, seen = Stage(dut, stalls=0.5), {}
    words = stage.receive(dut.dram if to_dram else dut.fill)

    def drive():
        yield [dut.to_dram.eq(to_dram), dut.region.eq(region)]
        yield from stage.send(dut.sink, pieces, handshake=False)
        yield
        yield from until((dut.busy == 0) | dut.fault)
        yield from idle(20)
        seen["fault"] = yield dut.fault

    stage.run(drive())
    return masked_bytes(words, 8 if to_dram else 1), seen["fault"]


@pytest.mark.parametrize(("lanes", "most"), [(4, 8), (8, 16)])
@pytest.mark.parametrize("to_dram", [0, 1])
def test_pieces_arrive_at_any_alignment(to_dram, lanes, most):
    rng = random.Random(0)
    pieces = [
        dict(address=rng.randrange(161 - most), data=rng.getrandbits(8 * most), size=rng.randint(1, most))
        for _ in range(40)
    ]
    pieces.append(dict(address=153, data=2**64 - 1, size=7))
    base = 8 * 100 * Region.OUTPUT * to_dram
    assert write(pieces, to_dram, Region.OUTPUT, lanes) == (
        [(base + at, byte) for at, byte in piece_bytes(pieces)],
        0,
    )


@pytest.mark.parametrize(
    ("region", "address", "size"),
    [(Region.OUTPUT, 160, 1), (Region.SCRATCH, 159, 2), (Region.IMAGE, 0, 1), (Region.INPUT, 0, 1)],
)
def test_a_piece_outside_its_region_is_not_written(region, address, size):
    assert write([dict(address=address, data=1, size=size)], 1, region) == ([], 1)
