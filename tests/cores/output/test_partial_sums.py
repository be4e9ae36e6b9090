import numpy as np

from litenpu.cores.hdl.primitives import PORTABLE
from litenpu.cores.memory.slots import SlotMemory
from litenpu.cores.output.partial_sums import PartialSums
from tests.cores.kit import TINY, Stage, command, idle, numbered, pulse, values_of


def test_the_parts_of_sums_add_up_in_their_slots():
    parts = np.random.default_rng(0).integers(-(2**37), 2**37, (4, TINY.pool_slots, TINY.lanes))
    fields, slots = command(), SlotMemory(TINY)
    dut = PartialSums(TINY, fields, slots, PORTABLE)
    dut.slots = slots
    stage = Stage(dut)
    results = stage.receive(dut.source, handshake=False)

    def drive():
        for part, (hold, resume) in zip(parts, [(1, 0), (1, 1), (0, 1), (0, 0)], strict=True):
            yield [fields.hold.eq(hold), fields.resume.eq(resume)]
            yield from pulse(dut.start)
            yield from stage.send(dut.sink, [numbered("value", beat) for beat in part], handshake=False)
            yield from idle(dut.LATENCY + 2)

    stage.run(drive())
    expected = parts[:3].sum(axis=0).tolist() + parts[3].tolist()
    assert [values_of(result, TINY.lanes, 40) for result in results] == expected
