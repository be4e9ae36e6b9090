import itertools

import pytest

from litenpu.cores.array.pacer import Pacer
from litenpu.cores.functions.unit import FunctionUnit
from litenpu.formats.commands import Pool
from litenpu.formats.config import FUNCTION_GAP, POOL_GAP, Config
from tests.cores.kit import Stage, command, idle

CONFIG = Config(lanes=2)


@pytest.mark.parametrize("stalls", [0, 0.5])
@pytest.mark.parametrize(("pool", "gaps"), [(Pool.NONE, (7, 2)), (Pool.MAX, (7, POOL_GAP))])
def test_sums_are_as_far_apart_as_their_beats(pool, gaps, stalls):
    dut = Pacer(CONFIG, command(CONFIG, group_width=13, tail=3, pool=pool))
    stage = Stage(dut, stalls=stalls)
    steps = stage.receive(dut.source, handshake=False)

    def drive():
        yield dut.room.eq(1)
        yield from idle(2)
        yield from stage.send(
            dut.sink, [dict(last=1, tail=index % 3 == 2, weight=index) for index in range(20)]
        )
        yield from idle(3)

    stage.run(drive())
    assert [step["weight"] for step in steps] == list(range(20))
    spare = [b["cycle"] - a["cycle"] - gaps[a["tail"]] for a, b in itertools.pairwise(steps)]
    assert min(spare) == 0
    assert stalls or max(spare) == 0


def test_the_function_unit_runs_empty_between_instructions():
    dut = Pacer(Config(), command(Config(), function=1))
    stage = Stage(dut, stalls=0)
    steps = stage.receive(dut.source, handshake=False)

    def drive():
        yield dut.room.eq(1)
        yield from idle(2)
        yield from stage.send(dut.sink, [dict(last=1, group_end=end) for end in (0, 1, 1, 0, 0)])
        yield from idle(3)

    stage.run(drive())
    assert [b["cycle"] - a["cycle"] for a, b in itertools.pairwise(steps)] == [
        1,
        FUNCTION_GAP,
        FUNCTION_GAP,
        1,
    ]
    assert FUNCTION_GAP >= FunctionUnit.LATENCY


def test_no_sum_ends_without_room():
    dut = Pacer(CONFIG, command(CONFIG, group_width=1, tail=1))
    stage = Stage(dut)
    steps = stage.receive(dut.source, handshake=False)

    def make_room():
        yield from idle(40)
        assert len(steps) == 2
        yield dut.room.eq(1)
        yield from idle(5)

    stage.run(stage.send(dut.sink, [dict(last=0), dict(last=0), dict(last=1)]), make_room())
    assert len(steps) == 3
