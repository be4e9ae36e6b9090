import pytest
from migen import C

from litenpu.cores.control.sequencer import Sequencer
from litenpu.formats.commands import Target
from tests.cores.kit import TINY, Stage, idle, pulse, until
from tests.cores.programs import Program


def start(program, cut=0):
    data = program.packed()
    words = [{"data": int.from_bytes(data[at : at + 8], "little")} for at in range(0, len(data) - cut, 8)]
    stage = Stage(Sequencer(TINY, C(len(words), 29)))

    def feed():
        yield from pulse(stage.dut.start)
        yield from stage.send(stage.dut.sink, words)

    stage.background(feed)
    return stage, stage.dut, stage.receive(stage.dut.loads)


def test_commands_wait_for_what_they_depend_on_and_no_more():
    program = Program(TINY)
    program.load(Target.MAP, length=1)
    program.load(Target.MAP, length=2)
    program.compute(wait=1, out_pixel_step=12345)
    program.load(Target.MAP, length=3)
    program.load(Target.MAP, length=4, barrier=1)
    stage, dut, loads = start(program)

    def drive():
        yield from idle(80)
        assert (len(loads), (yield dut.command.out_pixel_step)) == (2, 0)
        yield from pulse(dut.load_done)
        yield from until(dut.launch)
        yield dut.computing.eq(1)
        yield from idle(50)
        assert (len(loads), (yield dut.command.out_pixel_step)) == (3, 12345)
        yield dut.computing.eq(0)
        for _ in range(3):
            yield from idle(15)
            assert (yield dut.busy)
            yield from pulse(dut.load_done)
        yield from idle(4)
        assert not (yield dut.busy)

    stage.run(drive())
    assert [(load["length"], load["index"]) for load in loads] == [(1, 0), (2, 1), (3, 3), (4, 4)]


def test_each_queue_has_a_count_of_its_own():
    program = Program(TINY)
    program.load(Target.MAP, length=1)
    for words in 1, 2, 3:
        program.load(Target.WEIGHTS, background=True, address=80, length=8 * words)
    program.compute(wait=1, backlog=2)
    stage, dut, loads = start(program)
    background = stage.receive(dut.background)

    def drive():
        yield from idle(100)
        yield from pulse(dut.load_done)
        yield from idle(10)
        assert (yield dut.index) == 4
        for _ in range(3):
            assert (yield dut.busy)
            yield from pulse(dut.background_done)
            yield from idle(10)
            assert (yield dut.index) == 5
        assert not (yield dut.busy)

    stage.run(drive())
    assert len(loads) == 1
    assert [(run["word"], run["words"], run["index"]) for run in background] == [
        (10, n, n) for n in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    ("change", "cut"),
    [
        ({"opcode": 0}, 0),
        ({"opcode": 9}, 0),
        ({"pixels": 0}, 0),
        ({"group_width": 5}, 0),
        ({"rounding": 3}, 0),
        ({}, 8),
    ],
)
def test_a_bad_or_cut_command_is_a_fault(change, cut):
    program = Program(TINY)
    program.load(Target.NONE, length=1)
    program.compute(**change, wait=1)
    stage, dut, _ = start(program, cut)

    def drive():
        yield from until(dut.fault)
        assert (yield [dut.index, dut.command.opcode]) == [1, 0]

    stage.run(drive(), limit=200)
