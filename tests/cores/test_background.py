"""The background queue of the whole core, under Verilator."""

import copy
from dataclasses import replace

import pytest

from litenpu.emulator.core import Core
from litenpu.formats.commands import COUNTERS, Fault, Load, Region, Target
from tests.cores.bench import Bench, build
from tests.cores.programs import SMALL, Program, copy_program, random_program

IDLE_LOAD = Load(background=True, region=Region.INPUT, length=SMALL.weight_bytes)


@pytest.mark.parametrize(
    ("port_bits", "timing"), [(16, dict(stalls=30)), (128, dict(periods=(2, 3), latency=1))]
)
def test_random_commands_equal_the_emulator_with_their_data_in_the_background(port_bits, timing):
    core = Bench(build(SMALL, port_bits), **timing)
    for seed in range(30):
        program = random_program(SMALL, [port_bits, seed])
        noise, fills, rows, computes = (program.commands[at] for at in (0, slice(1, 5), 5, slice(6, None)))
        program.commands = [
            replace(noise, checked=False),
            *(replace(fill, background=True) for fill in fills),
            *[IDLE_LOAD] * (seed % 3),
            rows,
            *(replace(compute, backlog=seed % 3) for compute in computes),
        ]
        job = program.finish(output=256 * SMALL.cols, input=IDLE_LOAD.length)
        emulator, expected = Core(SMALL), copy.deepcopy(job)
        emulator.run(*expected)
        outcome = core.run(*job)
        assert (outcome.fault, outcome.data_crc) == (Fault.NONE, emulator.data_crc), seed
        assert job == expected, seed


def test_a_compute_and_its_map_overtake_a_long_backlog():
    program, backlog = copy_program(SMALL, bytes(range(256)), backlog=16), [IDLE_LOAD] * 16
    program.commands[:0] = backlog
    job = program.finish(output=256, input=IDLE_LOAD.length, trace=COUNTERS.size)
    outcome = Bench(build(SMALL, 16)).run(*job)
    assert job[0][Region.OUTPUT] == bytes(range(256))
    assert COUNTERS.unpack(job[0][Region.TRACE]).cycles < outcome.cycles / 10


@pytest.mark.parametrize(("port_bits", "word_cycles", "latency"), [(16, 1, 128), (128, 2, 24)])
def test_background_loads_keep_the_port_busy(port_bits, word_cycles, latency):
    program = Program()
    program.commands = [IDLE_LOAD] * 40
    core = Bench(build(SMALL, port_bits), latency=latency, word_cycles=word_cycles)
    system_cycles = core.run(*program.finish(input=IDLE_LOAD.length)).cycles * 2 / 3
    assert 40 * IDLE_LOAD.length / system_cycles >= 0.95 * port_bits / 8 / word_cycles


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (dict(address=8), Fault.READ_OUTSIDE_REGION),
        (dict(address=4), Fault.BAD_COMMAND),
        (dict(length=12), Fault.BAD_COMMAND),
        (dict(length=2 * SMALL.weight_bytes), Fault.BAD_COMMAND),
        (dict(rows=2), Fault.BAD_COMMAND),
        (dict(target=Target.RING, ring_rows=1), Fault.BAD_COMMAND),
    ],
    ids=str,
)
def test_a_bad_background_load_names_its_command(change, fault):
    program = Program()
    program.commands = [IDLE_LOAD, replace(IDLE_LOAD, **change), IDLE_LOAD]
    outcome = Bench(build(SMALL, 16)).run(*program.finish(input=IDLE_LOAD.length))
    assert (outcome.fault, outcome.fault_command) == (fault, 1)
