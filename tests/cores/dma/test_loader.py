import random
import zlib
from itertools import accumulate

import pytest
from migen import C

from litenpu.cores.control.regions import Span
from litenpu.cores.dma.loader import SETTLING, Loader
from litenpu.formats.commands import Region, Target
from tests.cores.kit import TINY, Stage, idle, pulse
from tests.cores.output.test_writer import masked_bytes

DRAM = random.Random(0).randbytes(4096)
SPANS = {region: Span(C(100 * region, 29), C(100, 29)) for region in Region}
INPUT = DRAM[800 * Region.INPUT :]


class Rig(Stage):
    def __init__(self, program_words=0):
        super().__init__(Loader(TINY, SPANS, C(3, 29), C(program_words, 29)))
        self.reads = self.receive(self.dut.dram_read)
        self.filled = self.receive(self.dut.fills[Target.MAP], handshake=False)
        self.weights = self.receive(self.dut.fills[Target.WEIGHTS], handshake=False)
        self.loads_done, self.background_done = [], []
        self.background(self.answer)
        self.background(self.count)

    def answer(self):
        answered = 0
        while True:
            for read in self.reads[answered:]:
                words = range(8 * read["address"], 8 * (read["address"] + read["words"]), 8)
                data = [{"data": int.from_bytes(DRAM[at : at + 8], "little")} for at in words]
                yield from self.send(self.dut.dram_data, data)
                answered += 1
            yield

    def count(self):
        while True:
            if (yield self.dut.load_done):
                self.loads_done.append(len(self.filled))
            if (yield self.dut.background_done):
                self.background_done.append(len(self.weights))
            yield


def test_rows_land_at_any_alignment_beside_the_program():
    rig, rng = Rig(program_words=70), random.Random(1)
    program = rig.receive(rig.dut.program)
    shapes = [(1, 1), (300, 1), (256, 1), (13, 4), (7, 3)]
    loads = [
        dict(length=length, rows=rows, address=rng.randrange(99), destination=rng.randrange(8, 99))
        | dict(
            target=Target.MAP, region=Region.INPUT, pitch=length + 3, destination_pitch=length + 6, checked=0
        )
        for length, rows in shapes
    ]
    checked = dict(target=Target.NONE, length=40, rows=1, address=16, checked=1)

    def drive():
        yield from pulse(rig.dut.start)
        yield from rig.send(rig.dut.sink, [*loads, checked])
        yield from rig.wait_for(rig.loads_done, len(loads) + 1)
        yield from rig.wait_for(program, 70)
        assert (yield rig.dut.command_crc) == zlib.crc32(DRAM[24 : 24 + 8 * 70])
        assert (yield rig.dut.data_crc) == zlib.crc32(INPUT[16:56])

    rig.run(drive())
    assert b"".join(word["data"].to_bytes(8, "little") for word in program) == DRAM[24 : 24 + 8 * 70]
    assert len(rig.loads_done) == len(loads) + 1
    assert rig.loads_done[-2] == len(rig.filled)
    assert masked_bytes(rig.filled, 1) == [
        (
            load["destination"] + y * load["destination_pitch"] + x,
            INPUT[load["address"] + y * load["pitch"] + x],
        )
        for load in loads
        for y in range(load["rows"])
        for x in range(load["length"])
    ]


def test_a_ring_is_filled_only_as_far_as_rows_are_freed():
    rig = Rig()
    ring = dict(
        target=Target.RING, length=8, rows=6, pitch=8, destination=64, destination_pitch=8, ring_rows=3
    )

    def drive():
        yield from rig.send(rig.dut.sink, [ring])
        for freed, rows in (0, 3), (1, 4), (0xFFFF, 6):
            yield rig.dut.splitter.rows_freed.eq(freed)
            yield from idle(45)
            assert len(rig.filled) == rows

    rig.run(drive())
    assert [word["address"] for word in rig.filled] == [64, 72, 80] * 2


def test_background_loads_pass_a_ring_that_waits_and_finish_in_order():
    rig, sizes = Rig(program_words=20), [1, 16, 17, 2, 32, 75, 1, 1]
    rig.receive(rig.dut.program)
    ring = dict(target=Target.RING, length=20, rows=4, pitch=20, destination_pitch=24, ring_rows=2)
    runs = [
        dict(target=Target.WEIGHTS, checked=1, region=Region.INPUT, word=at, words=size, destination=16 * at)
        for at, size in enumerate(sizes)
    ]
    data = b"".join(INPUT[8 * run["word"] :][: 8 * run["words"]] for run in runs)

    def drive():
        yield from pulse(rig.dut.start)
        yield from rig.send(rig.dut.sink, [ring])
        yield from rig.send(rig.dut.background, runs)
        yield from rig.wait_for(rig.background_done, len(runs))
        assert (rig.loads_done, (yield rig.dut.data_crc)) == ([], zlib.crc32(data))
        yield rig.dut.splitter.rows_freed.eq(2)
        yield from rig.wait_for(rig.loads_done, 1)

    rig.run(drive())
    assert all(
        0 <= seen - due <= SETTLING for seen, due in zip(rig.background_done, accumulate(sizes), strict=True)
    )
    places = [run["destination"] + at for run in runs for at in range(8 * run["words"])]
    assert masked_bytes(rig.weights, 1) == list(zip(places, data, strict=True))


@pytest.mark.parametrize(("target", "bursts"), [(Target.RING, 2), (Target.MAP, 0)])
def test_only_a_ring_is_read_while_loads_are_deferred(target, bursts):
    rig = Rig()

    def drive():
        yield rig.dut.defer.eq(1)
        yield from rig.send(rig.dut.sink, [dict(target=target, address=8, length=300, rows=1, ring_rows=1)])
        yield from idle(40)
        assert len(rig.reads) == bursts
        yield rig.dut.defer.eq(0)
        yield from idle(40)

    rig.run(drive())
    assert [read["words"] for read in rig.reads] == [31, 7]


def test_a_foreground_load_waits_behind_few_background_words():
    rig = Stage(Loader(TINY, SPANS, C(0, 29), C(0, 29)))
    reads = rig.receive(rig.dut.dram_read)

    def drive():
        yield rig.dut.defer.eq(1)
        yield from rig.send(rig.dut.background, [dict(words=100)])
        yield from idle(20)
        assert not reads
        yield rig.dut.defer.eq(0)
        yield from idle(50)
        yield from rig.send(rig.dut.sink, [dict(length=40, rows=1)])
        yield from idle(30)

    rig.run(drive())
    assert [read["words"] for read in reads] == [16, 16, 16, 16, 5]


@pytest.mark.parametrize(
    ("address", "length", "fault"), [(792, 8, 0), (792, 9, 1), (800, 1, 1), (2**28 - 1, 1, 1)]
)
def test_a_read_outside_its_region_is_never_asked_for(address, length, fault):
    rig = Rig()

    def drive():
        yield from rig.send(rig.dut.sink, [dict(address=address, length=length, rows=1, index=77)])
        yield from idle(30)
        assert (yield rig.dut.fault) == fault
        assert not fault or (yield rig.dut.fault_index) == 77

    rig.run(drive())
    assert len(rig.reads) == 1 - fault
