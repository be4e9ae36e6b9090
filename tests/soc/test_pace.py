"""When the client polls and when it gives up, on a device and a clock that are both made up."""

import zlib
from types import SimpleNamespace

import pytest

from litenpu.errors import DeviceError
from litenpu.formats import protocol
from litenpu.formats.image import HEADER, aligned
from litenpu.formats.protocol import DESCRIPTOR, JOB, MAILBOX_STATUS, REPLY, JobKind, State
from litenpu.link import RemoteDevice, connection, mailbox
from tests.soc.kit import LOOPBACK, Clock, classifier, small_board

REGISTERS = {"lock": 0x10, "unlock": 0x14, "status": 0x18, "reset": 0x1C, "job": 0x100, "reply": 0x200}


class MadeUpDevice:
    """Stands for a `Bus`. A run takes `run_seconds` and counts `cycles`, and a read takes `latency`."""

    def __init__(self, clock):
        self.clock, self.polls, self.resets = clock, 0, []
        self.latency, self.run_seconds, self.cycles, self.core_busy = 0.0002, 0, 1000, True
        self.done_at = self.held_until = self.ticket = 0

    def connect(self, host, port, timeout):
        self.timeout = timeout
        return self

    def __getattr__(self, name):
        return lambda *arguments: None

    def write(self, address, data, *options):
        if address == REGISTERS["job"]:
            self.job = JOB.unpack(data)
            self.done_at = self.clock.now + self.run_seconds * (self.job.kind == JobKind.RUN)
        elif address == REGISTERS["unlock"]:
            self.ticket += 1
        elif address == REGISTERS["reset"]:
            self.resets.append(self.clock.now)
            self.done_at = 0

    def read(self, address, size):
        working = self.clock.now < self.done_at
        self.clock.sleep(self.latency)
        self.polls += address == REGISTERS["status"]
        if address == protocol.DESCRIPTOR_ADDRESS:
            return protocol.describe(small_board(), **REGISTERS)[: min(size, DESCRIPTOR.size)]
        if address == REGISTERS["reply"]:
            return protocol.seal(
                REPLY,
                magic=protocol.MAGIC,
                sequence=self.job.sequence,
                value=self.cycles if self.job.kind == JobKind.RUN else 0x1000,
                detail=1,
                data_crc=zlib.crc32(bytes(aligned(HEADER.unpack(classifier().image.device).output_bytes))),
            )
        if address in REGISTERS.values():
            return MAILBOX_STATUS.pack(
                state=State.WORKING if working else State.IDLE,
                core_busy=working and self.core_busy,
                held=self.clock.now < self.held_until,
                tested=1,
                ticket=self.ticket,
                mark=protocol.MAILBOX_MARK,
            )
        return bytes(size)


@pytest.fixture
def made_up(monkeypatch):
    device = MadeUpDevice(Clock())
    monkeypatch.setattr(mailbox, "time", device.clock)
    monkeypatch.setattr(connection, "time", device.clock)
    monkeypatch.setattr(connection, "Bus", device.connect)
    return device


def runs(made_up, durations, timeout=5):
    """What each run took the client, and how often it polled."""
    case, results = classifier(), []
    with RemoteDevice(LOOPBACK, 0, timeout=timeout) as device:
        handle = device.load(case.image.device)
        for made_up.run_seconds in durations:
            start, made_up.polls = made_up.clock.now, 0
            device.run(handle, case.inputs())
            results.append(SimpleNamespace(seconds=made_up.clock.now - start, polls=made_up.polls))
    return results


@pytest.mark.parametrize("slow", [0, 1, 5])
def test_one_slow_run_does_not_slow_the_next(made_up, slow):
    durations = [2 if index == slow else 0.02 for index in range(10)]
    assert max(run.seconds for run in runs(made_up, durations)[slow + 1 :]) < 0.035


def test_after_a_slow_spell_one_run_is_late(made_up):
    assert max(run.seconds for run in runs(made_up, [0.5] * 10 + [0.02] * 10)[11:]) < 0.035


@pytest.mark.parametrize("latency", [0.0002, 0.016])
def test_a_board_costs_its_cycles_and_its_reads(made_up, latency):
    made_up.latency, made_up.cycles = latency, 30_000
    for run in runs(made_up, [0.0003] * 10)[1:]:
        assert run.polls <= 2
        assert run.seconds < 0.0005 + 5 * latency


def test_a_simulator_is_polled_seldom_and_in_time(made_up):
    for run in runs(made_up, [0.4] * 30)[5:]:
        assert run.polls <= 4
        assert run.seconds < 0.45


SLOW_TIMEOUT = 3000


@pytest.mark.parametrize(
    ("core_busy", "seconds"), [(True, 3 * 3600), (False, 3 * SLOW_TIMEOUT + 20)], ids=["core", "CPU kernel"]
)
def test_a_longer_timeout_gives_a_job_longer(made_up, core_busy, seconds):
    made_up.core_busy = core_busy
    with pytest.raises(DeviceError, match="the firmware does not answer"):
        runs(made_up, [seconds])
    made_up.done_at, made_up.resets = 0, []
    [run] = runs(made_up, [seconds], SLOW_TIMEOUT)
    assert run.seconds >= seconds
    assert not made_up.resets


def test_a_longer_timeout_waits_longer_for_the_lock(made_up):
    made_up.held_until = 60
    with pytest.raises(DeviceError, match="busy with another client"):
        runs(made_up, [0])
    assert runs(made_up, [0], SLOW_TIMEOUT)
