"""The client, the mailbox and the job server together, on a link that works."""

import gc
import socket
import struct
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest

from litenpu.compiler import compile_graph, compile_together
from litenpu.emulator import Emulator
from litenpu.errors import DeviceError, InputError
from litenpu.formats import protocol
from litenpu.formats.commands import COUNTERS, Compute, Load, Region, Target
from litenpu.formats.image import HEADER, STEP, StepKind, aligned
from litenpu.formats.protocol import JOB, MAILBOX_STATUS, REPLY, JobKind, State, Status
from litenpu.link import pace
from litenpu.link.mailbox import Mailbox
from litenpu.soc.sim import Options, Simulator
from tests.kit.patience import PATIENCE_SECONDS
from tests.soc.kit import (
    LOOPBACK,
    SMALL,
    classifier,
    open_bus,
    resealed,
    small_board,
    steps_of,
    with_program,
    write_register,
)


def words_written(traffic):
    return sum(words for kind, _, words in traffic if kind == "write")


def test_the_device_describes_its_board(device):
    assert device.board == small_board()


def test_the_first_run_is_cold_and_later_ones_are_warm_and_shorter(device):
    case = classifier()
    handle = device.load(case.image.device)
    cold, *warm = [case.check(device, handle, index) for index in range(5)]
    assert not cold.warm
    assert all(reply.warm and 0 < reply.cycles < cold.cycles for reply in warm)


def test_models_in_turn_never_use_each_others_weights(device):
    cases = [classifier(seed) for seed in range(3)]
    handles = [device.load(case.image.device) for case in cases]
    order = [0, 1, 1, 2, 0, 0, 2]
    replies = [cases[i].check(device, handles[i], run) for run, i in enumerate(order)]
    assert [reply.warm for reply in replies] == [False, False, True, False, False, True, False]


def test_models_compiled_together_stay_warm_until_a_stranger_runs(device):
    cases = [classifier(seed) for seed in range(3)]
    compiled = compile_together([(Path("net"), case.oracle.graph) for case in cases[:2]], small_board())
    images = [*(each.image for each in compiled), cases[2].image]
    handles = [device.load(image.device) for image in images]
    replies = [cases[i].check(device, handles[i], run) for run, i in enumerate([0, 1, 0, 1, 2, 1, 0, 1])]
    assert [reply.warm for reply in replies] == [False, False, True, True, False, False, False, True]


def test_a_model_that_the_device_holds_is_not_sent_again(soc, device, traffic):
    case = classifier()
    device.load(case.image.device)
    assert words_written(traffic) > len(case.image.device) // 4
    traffic.clear()
    with soc.connect() as second:
        handle = second.load(case.image.device)
        assert words_written(traffic) < 40
        assert not case.check(second, handle).warm


def test_a_warm_inference_costs_its_input_its_output_and_two_reads(device, quick_board, traffic):
    case = classifier()
    handle = device.load(case.image.device)
    case.check(device, handle)
    traffic.clear()
    reply = case.check(device, handle, 1)
    payload = (aligned(len(case.inputs())) + aligned(len(reply.output))) // 4
    assert [kind for kind, *_ in traffic] == ["read", "write", "write", "read", "write"]
    assert sum(words for *_, words in traffic) - payload == 17
    assert reply.warm and reply.seconds > 0


def test_every_region_starts_on_a_whole_word_of_the_widest_port(device):
    for seed in range(2):
        handle = device.load(classifier(seed).image.device)
        assert [address % 32 for address in device._images[handle].addresses.values()] == [0, 0]


def with_scratch(image, size):
    return resealed(
        HEADER.pack(**vars(HEADER.unpack(image)) | {"scratch_bytes": size}) + image[HEADER.size :]
    )


@pytest.mark.parametrize(("count", "scratch"), [(17, 4096), (3, 12 << 20)], ids=["slots", "dram"])
def test_a_model_that_was_pushed_out_is_loaded_again(device, traffic, count, scratch):
    first, other = classifier(0), classifier(1)
    handle = device.load(with_scratch(first.image.device, scratch))
    others = [device.load(with_scratch(other.image.device, scratch + 8 * i)) for i in range(count - 1)]
    traffic.clear()
    first.check(device, handle)
    assert words_written(traffic) > len(first.image.device) // 4
    other.check(device, others[-1])


def test_a_trace_has_a_record_for_each_compute(device):
    case = classifier()
    handle = device.load(case.image.device)
    for _ in range(2):
        reply = case.check(device, handle, trace=True)
        assert len(reply.trace) == COUNTERS.size * sum(layer.computes for layer in case.image.layers)
        records = [COUNTERS.unpack(reply.trace, at) for at in range(0, len(reply.trace), COUNTERS.size)]
        assert all(0 < record.steps < record.cycles < reply.cycles for record in records)


def test_the_firmware_adds_few_cycles_to_a_program(device):
    case = classifier()
    graph = case.oracle.graph
    image = compile_graph(
        replace(graph, outputs=graph.outputs[1:], operators=graph.operators[:-1]), small_board()
    )
    handle = device.load(image.device)
    _, traced, plain = [device.run(handle, case.inputs(), trace=trace) for trace in (False, True, False)]
    program = COUNTERS.unpack(traced.trace, len(traced.trace) - COUNTERS.size)
    assert 0 < plain.cycles - program.cycles < 800


def test_a_run_can_stop_after_each_layer(device):
    case, emulator = classifier(), Emulator(small_board())
    handles = {target: target.load(case.image.device) for target in (device, emulator)}

    def result(target, layer):
        target.run(handles[target], case.inputs(), stop=(layer.step, layer.end))
        place = layer.output
        if place.region is None:
            return place.select(target.read_map(place.offset, place.size))
        return place.select(target.read_region(handles[target], place.region, place.offset, place.size))

    assert {layer.output.region is None for layer in case.image.layers} == {True, False}
    for layer in case.image.layers:
        assert result(device, layer) == result(emulator, layer), layer.name
    assert device.read_region(handles[device], Region.INPUT, 3, 10) == case.inputs()[3:13]
    case.check(device, handles[device])


def test_calls_that_make_no_sense_are_refused(device):
    case = classifier()
    image = case.image.device
    handle = device.load(image)
    case.check(device, handle)
    other_core = compile_graph(case.oracle.graph, replace(small_board(), config=replace(SMALL, rows=8)))
    stray_step = bytearray(image)
    place = HEADER.unpack(image).steps
    stray_step[place : place + STEP.size] = STEP.pack(kind=StepKind.CORE, offset=len(image), size=8)
    calls = [
        ("takes 1.. bytes of input, not 3", lambda: device.run(handle, b"abc")),
        ("not loaded", lambda: device.run(handle + 1, case.inputs())),
        ("outside the image's own", lambda: device.run(handle, case.inputs(), stop=(99, 0))),
        ("outside the image's own", lambda: device.run(handle, case.inputs(), stop=(1, 1 << 20))),
        ("outside the image's own", lambda: device.read_map(SMALL.map_bytes, 4)),
        ("another configuration", lambda: device.load(other_core.device)),
        ("do not fit the DRAM", lambda: device.load(with_scratch(image, 32 << 20))),
        ("malformed", lambda: device.load(image[:-8])),
        ("fails its CRC", lambda: device.load(image[:-1] + bytes([image[-1] ^ 1]))),
        ("malformed", lambda: device.load(resealed(stray_step))),
    ]
    for message, call in calls:
        with pytest.raises(InputError, match=message):
            call()
    case.check(device, handle)
    with pytest.raises(InputError, match="outside the image's own"):
        device.read_region(handle, Region.OUTPUT, 0, 4096)


GOOD_LOAD = Load(target=Target.MAP, region=Region.INPUT, length=8).pack(SMALL)


def write_past_the_output(image):
    """A COMPUTE whose result would land on the first bytes after the output region."""
    address = aligned(HEADER.unpack(image).output_bytes)
    return Compute(to_dram=True, region=Region.OUTPUT, address=address).pack(SMALL)


@pytest.mark.parametrize(
    ("fault", "command"),
    [
        ("BAD_COMMAND", lambda image: bytes(Load.SIZE)),
        ("READ_OUTSIDE_REGION", lambda image: Load(region=Region.INPUT, length=4096).pack(SMALL)),
        ("WRITE_OUTSIDE_REGION", write_past_the_output),
    ],
)
def test_a_fault_names_its_command_and_the_next_job_works(soc, device, traffic, fault, command):
    case = classifier()
    good = device.load(case.image.device)
    image, step = with_program(case.image.device, GOOD_LOAD + command(case.image.device))
    bad = device.load(image)
    header = HEADER.unpack(image)
    after_output = device._images[bad].addresses[Region.OUTPUT] + aligned(header.output_bytes)
    with open_bus(soc) as bus:
        bus.write(after_output, b"untouched bytes.")
        with pytest.raises(DeviceError, match=f"{fault} at command 1 of step {step}"):
            device.run(bad, case.inputs())
        assert bus.read(after_output, 16) == b"untouched bytes."
    traffic.clear()
    assert not case.check(device, good).warm
    assert words_written(traffic) < len(image) // 4, "a soft reset is enough, and keeps the images"


def test_a_dead_dram_port_trips_the_watchdog(soc, device):
    case = classifier()
    handle = device.load(case.image.device)
    case.check(device, handle)
    write_register(soc, "faults_dram", 0b10)
    for _ in range(2):  # The second finds the core still in its reset.
        with pytest.raises(DeviceError, match="WATCHDOG at command 0"):
            device.run(handle, case.inputs())
    write_register(soc, "faults_dram", 0)
    case.check(device, handle)


def test_a_failed_memory_test_reaches_the_host(soc, device):
    write_register(soc, "faults_dram", 0b01)
    write_register(soc, "ctrl_reset", 1)
    with pytest.raises(DeviceError, match="the DRAM failed its memory test"):
        device.load(classifier().image.device)


@pytest.mark.parametrize("part", ["steps", "program", "weights", "kernel"])
def test_damage_to_a_loaded_image_is_found_and_mended(soc, device, caplog, part):
    case = classifier()
    image = case.image.device
    handle = device.load(image)
    setup, program, kernel = steps_of(image)
    offset = {
        "steps": HEADER.unpack(image).steps + 2 * STEP.size + 24,
        "program": program.offset + program.size - 8,
        "weights": Load.unpack(SMALL, image, setup.offset).address,
        "kernel": kernel.offset + kernel.size // 8 * 4,
    }[part]
    with open_bus(soc) as bus:
        address = Mailbox(bus, "").descriptor.dram + offset
        assert bus.read(address, 4) == image[offset : offset + 4]
        bus.write(address, bytes([image[offset] ^ 4]) + image[offset + 1 : offset + 4])
        bus.read(address, 4)
    case.check(device, handle)
    assert "the image in DRAM fails its CRC" in caplog.text


def uartbone(command, address, words):
    return struct.pack(">BBI", command, words, address // 4)


def test_a_job_in_the_first_cycles_after_reset_is_answered(soc):
    with open_bus(soc) as bus:
        places = Mailbox(bus, "").descriptor
    job = protocol.seal(JOB, sequence=77, kind=JobKind.RESERVE, size=64)
    reset = uartbone(1, places.reset, 1) + struct.pack(">I", 1)
    submit = uartbone(1, places.job, len(job) // 4) + struct.pack(">7I", *struct.unpack("<7I", job))
    soc.stop_server()
    with socket.create_connection((LOOPBACK, soc.serial_port), PATIENCE_SECONDS) as serial:
        serial.sendall(reset + submit + uartbone(2, places.status, 1))
        status = MAILBOX_STATUS.unpack(serial.recv(4, socket.MSG_WAITALL)[::-1])
    assert (status.state, status.waiting) == (State.BOOTING, 1)

    soc.restart_server()
    with open_bus(soc) as bus:
        Mailbox(bus, "").wait(silence=PATIENCE_SECONDS, limit=PATIENCE_SECONDS)
        reply = protocol.unseal(REPLY, bus.read(places.reply, REPLY.size))
    assert (reply.sequence, reply.status, reply.value) == (77, Status.OK, places.dram)


def test_a_damaged_job_is_not_done(soc):
    with open_bus(soc) as bus:
        mailbox = Mailbox(bus, "")
        job = protocol.seal(JOB, kind=JobKind.RESERVE, size=64)
        bus.write(mailbox.descriptor.job, job[:16] + b"\x48" + job[17:])
        mailbox.wait(silence=PATIENCE_SECONDS, limit=PATIENCE_SECONDS)
        assert REPLY.unpack(bus.read(mailbox.descriptor.reply, REPLY.size)).status == Status.BAD_JOB


@pytest.mark.parametrize("runs", [40, pytest.param(2000, marks=pytest.mark.full)])
def test_many_runs_keep_their_answers_their_cycles_and_the_hosts_memory(device, runs, monkeypatch):
    monkeypatch.setattr(pace, "WATCHED_EVERY", 1)  # so that no early read takes the DRAM from the core
    case = classifier()
    handle = device.load(case.image.device)
    low = high = [case.check(device, handle).cycles for _ in range(3)][-1]
    tracemalloc.start()
    try:
        for _ in range(runs):
            cycles = case.check(device, handle).cycles
            low, high = min(low, cycles), max(high, cycles)
        gc.collect()
        grown, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert high - low <= max(200, 0.02 * low)
    assert grown < 16_000


@pytest.mark.full
def test_the_job_server_works_behind_caches(whole_series, caplog):
    with Simulator(small_board(), options=Options(caches=True)) as soc, soc.connect() as device:
        cases = [classifier(seed) for seed in range(2)]
        handles = [device.load(case.image.device) for case in cases]
        for run, i in enumerate([0, 0, 1, 0]):
            cases[i].check(device, handles[i], run)
        cases[0].check_many(device, handles[0], 6)
    assert "failed" not in caplog.text
