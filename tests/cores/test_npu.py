"""The whole core under Verilator, on programs that no compiler wrote."""

import copy
import zlib
from dataclasses import replace

import numpy as np
import pytest

from litenpu.emulator.core import Core, CoreFault
from litenpu.formats.commands import (
    COUNTERS,
    LONGEST_SEGMENT,
    Compute,
    Fault,
    Load,
    Operand,
    Region,
    Segment,
    Target,
)
from tests.cores.bench import Bench, build
from tests.cores.programs import (
    FOUR_LANES,
    ONE_SUM,
    SMALL,
    WIDE,
    Program,
    copy_program,
    random_function,
    random_program,
)

DATA = np.random.default_rng(0).bytes(2048)


def bench(port_bits=16, **timing):
    return Bench(build(SMALL, port_bits), **timing)


def assert_works(core):
    regions, *program = copy_program(SMALL, DATA).finish(output=len(DATA))
    assert core.run(regions, *program).fault == Fault.NONE
    assert regions[Region.OUTPUT] == DATA


@pytest.mark.parametrize(
    ("config", "port_bits", "timing"),
    [
        (SMALL, 16, dict(stalls=30)),
        (SMALL, 16, dict(periods=(2, 3), latency=1)),
        (SMALL, 128, dict(stalls=60, latency=50, periods=(7, 3))),
        pytest.param(WIDE, 128, dict(stalls=10), marks=pytest.mark.full),
    ],
    ids=["stalls", "slow array", "wide port", "32x32"],
)
def test_random_commands_equal_the_emulator(config, port_bits, timing):
    core, results = Bench(build(config, port_bits), **timing), config.map_bytes // 2
    size = 256 * config.cols
    for seed in range(100):
        program = random_program(config, [port_bits, len(timing), seed])
        job = program.finish(output=size)
        emulator, expected = Core(config), copy.deepcopy(job)
        emulator.run(*expected)
        outcome = core.run(*job)
        assert outcome.fault == Fault.NONE, seed
        assert job == expected, seed
        assert core.read_map(results, size) == emulator.map[results:][:size], seed
        assert (outcome.command_crc, outcome.data_crc) == (
            zlib.crc32(program.packed()),
            emulator.data_crc,
        )


def test_random_functions_equal_the_emulator():
    core = Bench(build(FOUR_LANES, 16), stalls=30)
    for seed in range(200):
        job = random_function(FOUR_LANES, seed).finish(output=1024)
        expected = copy.deepcopy(job)
        Core(FOUR_LANES).run(*expected)
        assert core.run(*job).fault == Fault.NONE, seed
        assert job == expected, seed


@pytest.mark.parametrize(("port_bits", "word_cycles"), [(16, 1), (128, 2)])
def test_the_dma_keeps_the_port_busy_at_128_cycles_of_latency(port_bits, word_cycles):
    size = 1 << 18
    program = Program()
    program.load(Target.NONE, region=Region.INPUT, length=size)
    outcome = bench(port_bits, latency=128, word_cycles=word_cycles).run(*program.finish(input=size))
    system_cycles = outcome.cycles * 2 / 3
    assert size / system_cycles >= 0.95 * port_bits / 8 / word_cycles


def test_a_slow_dram_holds_the_array_back_without_loss():
    job = copy_program(SMALL, DATA, rows=8, height=8, out_row_step=len(DATA)).finish(
        output=8 * len(DATA), trace=24
    )
    assert bench(word_cycles=3).run(*job).fault == Fault.NONE
    assert job[0][Region.OUTPUT] == 8 * DATA
    assert COUNTERS.unpack(job[0][Region.TRACE]).output_wait > 8 * len(DATA)


def test_the_trace_has_the_counters_after_each_compute():
    program = copy_program(SMALL, DATA)
    program.commands.append(program.commands[-1])
    regions, offset, size = job = program.finish(output=len(DATA), trace=2 * COUNTERS.size)
    outcome = bench().run(*job)
    first, second = (COUNTERS.unpack(regions[Region.TRACE], at) for at in (0, COUNTERS.size))
    sums = len(DATA) // SMALL.cols
    assert (first.steps, second.steps) == (sums, 2 * sums)
    assert (first.write_bytes, second.write_bytes) == (len(DATA), 2 * len(DATA))
    assert second.read_bytes == offset + size
    assert first.load_wait > len(DATA) // 2
    assert first.cycles < second.cycles < outcome.cycles < second.cycles + 150


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        (bytes(Compute.SIZE), Fault.BAD_COMMAND),
        (Load(target=7, length=8), Fault.BAD_COMMAND),
        (Load(region=Region.OUTPUT, length=2049), Fault.READ_OUTSIDE_REGION),
        (copy_program(SMALL, DATA, address=1).commands[-1], Fault.WRITE_OUTSIDE_REGION),
        (copy_program(SMALL, DATA, region=Region.IMAGE).commands[-1], Fault.WRITE_OUTSIDE_REGION),
        (copy_program(SMALL, DATA, ring_bytes=8, span=1).commands[-1], Fault.WATCHDOG),
    ],
    ids=["opcode", "target", "read", "write", "read-only", "starved"],
)
def test_a_fault_names_its_command_and_a_soft_reset_recovers(command, fault):
    core, program = bench(), copy_program(SMALL, DATA)
    program.commands += [command, program.commands[-1]]
    outcome = core.run(*program.finish(output=len(DATA)))
    assert (outcome.fault, outcome.fault_command) == (fault, 4)
    core.reset()
    assert_works(core)


def edge_cases():
    """Each field of a good LOAD and COMPUTE at the values around which a rule could change its mind."""
    for good in (
        Load(target=Target.MAP),
        Load(target=Target.RING, ring_rows=1),
        ONE_SUM,
        replace(ONE_SUM, hold=True),
    ):
        for field in good.layout(SMALL).fields:
            values = field.range if field.bits <= 5 else (0, 1)
            if not (field.name == "opcode" and isinstance(good, Load)):
                yield from (replace(good, **{field.name: value}) for value in values)


def test_the_core_and_the_emulator_stop_at_exactly_the_bad_commands():
    core, reasons = bench(), set()
    for command in edge_cases():
        if isinstance(command, Compute) and command.opcode == Load.opcode:
            continue
        program = copy_program(SMALL, DATA[:8])
        program.commands.append(command)
        job = program.finish(output=8, input=8, scratch=8)
        expected = (Fault.BAD_COMMAND, 4) if command.problem(SMALL) else None
        reasons.add(command.problem(SMALL))

        outcome = core.run(*job)
        core.reset()
        assert expected == (
            (outcome.fault, outcome.fault_command) if outcome.fault == Fault.BAD_COMMAND else None
        ), command
        try:
            Core(SMALL).run(*job)
            stop = None
        except CoreFault as error:
            stop = (error.fault, error.index) if error.fault == Fault.BAD_COMMAND else None
        assert stop == expected, command
    assert reasons == {None, *(text for kind in (Load, Compute) for _, text in kind.faults(kind(), SMALL))}


@pytest.mark.parametrize(
    "segment", [Segment(count=0, weight=1), Segment(count=3, weight=1, shift=3)], ids=repr
)
def test_the_emulator_reads_the_edges_of_a_segment_as_the_core_does(segment):
    program = copy_program(SMALL, bytes(range(8)))
    program.commands[-1:-1] = [replace(program.commands[1], address=len(program.data))]
    program.add(replace(segment, operand=Operand.IMMEDIATE).pack(SMALL))
    program.commands[-1] = replace(program.commands[-1], wide_output=True, high=9999)
    job, emulated = program.finish(output=16), program.finish(output=16)
    bench().run(*job)
    Core(SMALL).run(*emulated)
    assert job == emulated
    assert np.frombuffer(job[0][Region.OUTPUT], "<i2")[1] == (0 if segment.count else LONGEST_SEGMENT + 1)


@pytest.mark.parametrize("port_bits", [16, 128])
@pytest.mark.parametrize(("after", "waiting"), [(0, 0), (120, 3), (1800, 3)])
def test_a_port_that_stops_answering_trips_the_watchdog(port_bits, after, waiting):
    core = bench(port_bits)
    core.start(*copy_program(SMALL, DATA, rows=4, height=4).finish(output=len(DATA)))
    assert not core.wait(after)
    core.timing.dead = 1
    assert core.wait(100_000)
    assert core.read("status") >> 1 == Fault.WATCHDOG
    assert core.read("fault_command") == waiting
    core.timing.dead = 0
    core.reset()
    assert_works(core)


@pytest.mark.parametrize("port_bits", [16, 128])
def test_a_soft_reset_in_mid_burst_leaves_nothing_behind(port_bits):
    core = bench(port_bits, latency=100, stalls=20)
    for cycles in range(0, 2600, 97):
        job = copy_program(SMALL, DATA[::-1]).finish(output=len(DATA))
        core.start(*job)
        core.wait(cycles)
        core.reset()
        core.collect(job[0])
        assert_works(core)


def random_stream(seed):
    """Valid commands with bits flipped, or noise. Loop counts stay small enough to be waited for."""
    rng = np.random.default_rng(seed)
    program = random_program(SMALL, seed)
    commands = [program.commands[index] for index in rng.integers(-3, 0, 4)]
    program.commands = [program.commands[3]]
    for command in commands:
        layout = command.layout(SMALL)
        for field in rng.choice(layout.fields, rng.choice([0, 1, 1, 3, len(layout.fields)])):
            counts = field.name in ("rows", "groups", "pixels", "segments")
            value = rng.integers(0, 5) if counts else rng.integers(field.range.start, field.range.stop)
            command = replace(command, **{field.name: value})
        program.commands.append(command)
    return program.finish(output=2048, scratch=64, input=64)


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 1000), marks=pytest.mark.full)])
def test_random_command_streams_never_hang_the_core_or_leave_their_regions(seeds):
    core, faults = bench(stalls=10), set()
    for seed in seeds:
        faults.add(core.run(*random_stream(seed), limit=2_000_000).fault)
        core.reset()
    assert len(faults) >= 4
    assert_works(core)
