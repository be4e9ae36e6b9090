import numpy as np
import pytest

from litenpu.cores.datapath import Datapath
from litenpu.cores.hdl.primitives import PORTABLE
from litenpu.cores.memory.slots import SlotMemory
from litenpu.cores.output.pool import PoolUnit
from litenpu.formats.commands import Pool, Segment, Target
from litenpu.formats.config import POOL_GAP
from tests.cores.kit import TINY, Stage, command, idle, numbered, pulse, until, values_of


def tflite_average(windows, axis):
    total, count = windows.sum(axis), np.prod([windows.shape[index] for index in axis])
    return np.sign(total) * ((abs(total) + count // 2) // count)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (2, 2), (1, 5), (3, 1)])
@pytest.mark.parametrize(
    ("mode", "reduce", "limit"),
    [(Pool.MAX, np.max, 32768), (Pool.MIN, np.min, 32768), (Pool.AVERAGE, tflite_average, 128)],
)
def test_windows_are_reduced_as_numpy_does(mode, reduce, limit, height, width):
    # Axes: row of results, row in the window, group, pixel, column in the window, beat, lane.
    values = np.random.default_rng(width).integers(-limit, limit, (2, height, 2, 2, width, 2, TINY.lanes))
    geometry = dict(pool_height=height, pool_width=width, groups=2, out_pixels=2)
    scale = dict(reciprocal=2**16 // (height * width) + 1, pool_shift=16)
    slots = SlotMemory(TINY)
    dut = PoolUnit(TINY, command(pool=mode, **geometry, **scale), slots, PORTABLE)
    dut.slots = slots
    stage = Stage(dut, stalls=0.15)
    results = stage.receive(dut.source, handshake=False)
    beats = [
        numbered("value", lanes) | dict(last=index % 2, pause=index % 2 * (POOL_GAP - 2))
        for index, lanes in enumerate(values.reshape(-1, TINY.lanes))
    ]

    def drive():
        yield from pulse(dut.start)
        yield from stage.send(dut.sink, beats, handshake=False)
        yield from idle(dut.LATENCY + 2)

    stage.run(drive())
    expected = reduce(values, axis=(1, 4)).reshape(-1, TINY.lanes).tolist()
    assert [values_of(result, TINY.lanes) for result in results] == expected


@pytest.mark.parametrize("mode", [Pool.NONE, Pool.MAX])
def test_idle_units_keep_their_enables_low(mode):
    ones = ("rows", "groups", "segments", "group_width", "tail", "pool_width", "pool_height")
    dut = Datapath(TINY, command(pool=mode, pixels=2, out_pixels=2, **dict.fromkeys(ones, 1)), PORTABLE)
    stage = Stage(dut)
    units = {
        "pool": [dut.pool.enable, dut.slots.rams[0].read.re, dut.slots.rams[0].write.we],
        "tables": [ram.read.re for ram in dut.lookup.rams],
        "weights": [ram.read.re for ram in dut.fetch.weights.rams],
        "map": [ram.read.re for ram in dut.fetch.map.rams],
        "constants": [ram.read.re for ram in dut.requantiser.constants.rams],
    }
    enabled = set()

    def watch():
        while True:
            for name, enables in units.items():
                if any((yield enables)):
                    enabled.add(name)
            yield

    def drive():
        yield from stage.fill(dut.fills[Target.SEGMENTS], Segment().pack(TINY))
        assert not enabled
        yield dut.room.eq(1)
        yield from pulse(dut.start)
        yield from idle(4)
        yield from until(dut.busy == 0)
        assert enabled == {"weights", "map", "constants"} | ({"pool"} if mode else set())
        yield
        enabled.clear()
        yield from idle(8)
        assert not enabled

    stage.background(watch)
    stage.run(drive())
