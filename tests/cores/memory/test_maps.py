import random
from dataclasses import replace

import pytest

from litenpu.cores.memory.maps import MapMemory
from litenpu.cores.memory.ring import WaterLevel
from tests.cores.kit import TINY, Stage, command, idle, pulse


@pytest.mark.parametrize("rows", [4, 16, 32])
def test_any_bytes_can_be_written_and_read_at_any_address(rows):
    config = replace(TINY, rows=rows)
    dut, rng = MapMemory(config), random.Random(rows)
    stage, model = Stage(dut), bytearray(config.map_bytes)
    writes = [
        dict(address=rng.randrange(-30, 30) % len(model), data=rng.getrandbits(64), mask=rng.getrandbits(8))
        for _ in range(40)
    ]
    for write in writes:
        for index in range(8):
            if write["mask"] >> index & 1:
                model[(write["address"] + index) % len(model)] = write["data"] >> 8 * index & 0xFF

    def drive():
        yield from stage.send(dut.fill, writes, handshake=False)
        yield from idle(2)
        asked = [None if stage.stalled() else rng.randrange(-30, 30) % len(model) for _ in range(60)]
        for cycle, address in enumerate(asked):
            yield [dut.read.eq(address is not None), dut.address.eq(address or 0)]
            yield
            if cycle >= dut.LATENCY and (earlier := asked[cycle - dut.LATENCY]) is not None:
                assert bytes((yield dut.data)) == (model + model)[earlier : earlier + config.fetch_bytes]

    stage.run(drive())


def test_rows_are_freed_as_the_window_leaves_them():
    dut = WaterLevel(command(ring_bytes=8, top=-1, row_stride=2, rows=3))
    seen = []

    def drive():
        yield from pulse(dut.clear)
        for _ in range(4):
            yield from pulse(dut.row_written)
        for event in (dut.start, dut.row_read, dut.row_read, dut.row_read, dut.clear):
            yield from pulse(event)
            yield from idle(3)
            seen.append(tuple((yield [dut.written, dut.freed, dut.level])))

    Stage(dut).run(drive())
    assert seen == [(4, 0, 4), (4, 1, 3), (4, 3, 1), (4, 0xFFFF, 0), (0, 0, 0)]
