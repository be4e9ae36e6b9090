"""A board, its line and a clock that are all made up, for tests of the client's timing."""

import zlib

from litenpu.formats import protocol
from litenpu.formats.commands import Region
from litenpu.formats.image import HEADER, LINE_BYTES, aligned
from litenpu.formats.protocol import JOB, MAILBOX_STATUS, REPLY, JobKind, State
from litenpu.link import bus, connection, mailbox, series, server
from litenpu.link.media import Uart
from tests.soc.kit import Clock, resealed, small_board

REGISTERS = {"lock": 0x10, "unlock": 0x14, "status": 0x18, "reset": 0x1C, "job": 0x100, "reply": 0x200}
OUTPUT, INPUT = 0x1000_0000, 0x2000_0000


def with_sizes(image, input_bytes, output_bytes):
    sizes = {"input_bytes": input_bytes, "output_bytes": output_bytes}
    return resealed(HEADER.pack(**vars(HEADER.unpack(image)) | sizes) + image[HEADER.size :])


class _Line(bus.Bus):
    """Writes return at once and queue, and a read waits behind them."""

    def __init__(self, device, timeout):
        super().__init__(device.medium, timeout)
        self._device = device

    def _carry(self, traffic):
        device = self._device
        seconds = device.slowdown * traffic.bytes / self.medium.bytes_a_second
        device.free_at = max(device.free_at, device.clock.now) + seconds
        return device.free_at

    def _store(self, address, data):
        self._device.write(self._carry(self.medium.writing(len(data))), address, data)

    def _fetch(self, address, size):
        device, traffic = self._device, self.medium.reading(size)
        data = device.read(max(device.free_at, device.clock.now), address, size)
        device.clock.now = self._carry(traffic) + traffic.round_trips * device.latency
        return data

    def close(self):
        pass


class MadeUpDevice:
    """Answers for any litex_server. A run takes `run_seconds`, counts `cycles` and gives zeros."""

    def __init__(self, monkeypatch):
        self.clock, self.board, self.medium = Clock(), small_board(), Uart(through_server=True)
        self.latency, self.slowdown, self.run_seconds, self.cycles, self.core_busy = 0.0002, 1, 0, 1000, True
        self.reads, self.resets, self.longest_silence, self.longest_hold = 0, [], 0, 0
        self.free_at = self.held_until = self._ticket = self._locked_at = self._heard_at = 0
        self.restart()
        for module in bus, connection, mailbox, series:
            monkeypatch.setattr(module, "time", self.clock)
        monkeypatch.setattr(server.Server, "open", lambda route, timeout: _Line(self, timeout))

    def holding(self, image):
        self._output = bytes(aligned(HEADER.unpack(image).output_bytes))
        return image

    def restart(self):
        self._done_at, self._entries = 0, []

    def _hear(self, now):
        self.longest_silence, self._heard_at = max(self.longest_silence, now - self._heard_at), now

    def write(self, now, address, data):
        self._hear(now)
        if address == REGISTERS["job"]:
            job = JOB.unpack(data)
            runs = job.kind in (JobKind.RUN, JobKind.SERIES)
            self._done_at = max(now, self._done_at) + self.run_seconds * runs
            value = self.cycles if runs else OUTPUT if job.index == Region.OUTPUT else INPUT
            fields = {"magic": protocol.MAGIC, "sequence": job.sequence, "value": value, "detail": 1}
            self._reply = protocol.seal(REPLY, **fields, data_crc=zlib.crc32(self._output))
            if job.kind != JobKind.SERIES:
                self._entries = []
            self._entries.append((self._done_at, self._reply))
        elif address == REGISTERS["unlock"]:
            self._ticket += 1
            self.longest_hold = max(self.longest_hold, now - self._locked_at)
        elif address == REGISTERS["reset"]:
            self.resets.append(now)
            self.restart()

    def read(self, now, address, size):
        self._hear(now)
        self.reads += 1
        if address >= protocol.DESCRIPTOR_ADDRESS:
            descriptor = protocol.describe(self.board, **REGISTERS, etherbone_words=256)
            return descriptor[address - protocol.DESCRIPTOR_ADDRESS :][:size]
        if address >= OUTPUT - REPLY.size:
            stride = REPLY.size + aligned(len(self._output), LINE_BYTES)
            done = b"".join(reply.ljust(stride, b"\0") for at, reply in self._entries if at <= now)
            return done[address - OUTPUT + REPLY.size :][:size].ljust(size, b"\0")
        if address == REGISTERS["reply"]:
            return self._reply
        if address == REGISTERS["lock"]:
            self._locked_at = now
        return MAILBOX_STATUS.pack(
            state=State.WORKING if now < self._done_at else State.IDLE,
            core_busy=now < self._done_at and self.core_busy,
            held=now < self.held_until,
            tested=1,
            ticket=self._ticket,
            mark=protocol.MAILBOX_MARK,
        )
