"""A Device behind a litex_server. Whatever it returns has passed a CRC."""

import logging
import time
import zlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Self

from litenpu.device import Reply
from litenpu.errors import DeviceError, InputError, LiteNPUError
from litenpu.formats.commands import Fault, Region
from litenpu.formats.config import WORD_BYTES
from litenpu.formats.image import VERSION, aligned
from litenpu.formats.protocol import ALL_STEPS, JOB, MEANINGS, JobKind, Status, described_board
from litenpu.link.bus import LinkError
from litenpu.link.connection import Connection
from litenpu.link.images import Loaded
from litenpu.link.mailbox import Mailbox

_log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 5.0

SILENT_TIMEOUTS = 3
"""How many timeouts long a job may leave the core idle, beside the time of its CPU kernels."""

CPU_SECONDS_A_BYTE = 0.01
"""What a CPU kernel may take for a byte of its input, on a slow simulator."""

JOB_SECONDS = 2 * 3600
"""The longest job, on a slow simulator. A model that has run warm gets `SLOWDOWN` times what that took."""
SLOWDOWN = 50

LOAD_WINDOW = 16
"""Bursts of an image between two signs that the link still answers."""

_LARGE_IMAGE_BYTES = 1 << 18

_CALLER_REMEDIES = {
    Status.NO_ROOM: "use a board with more memory",
    Status.BAD_IMAGE: "compile the model again",
    Status.WRONG_VERSION: "compile the model again",
    Status.WRONG_CONFIG: "compile the model for this device",
    Status.OUT_OF_RANGE: "check the call",
}
_DEVICE_REMEDIES = {
    Status.DRAM_FAILED: "check the board, and that the bitstream is the one for it",
    Status.TIMEOUT: "check the array's clock and the DRAM",
    Status.KERNEL_FAILED: "compile the model again",
}


def _refusal(status: Status) -> InputError:
    return InputError(f"The device cannot do this, because {MEANINGS[status]}: {_CALLER_REMEDIES[status]}.")


def _failure(reply: SimpleNamespace) -> LiteNPUError | LinkError:
    """The error for a reply's status. What damage on the link would explain is a `LinkError`."""
    if reply.status == Status.CORE_FAULT:
        fault = Fault(reply.detail)
        remedy = "check the DRAM, or compile" if fault is Fault.WATCHDOG else "compile"
        place = f"command {reply.value} of step {reply.step}"
        return DeviceError(f"The core stopped with {fault.name} at {place}: {remedy} the model again.")
    if reply.status in _DEVICE_REMEDIES:
        return DeviceError(f"On the device, {MEANINGS[reply.status]}: {_DEVICE_REMEDIES[reply.status]}.")
    if reply.status in (Status.NO_ROOM, Status.OUT_OF_RANGE):
        return _refusal(Status(reply.status))
    return LinkError(MEANINGS.get(reply.status, "the reply has an unknown status"))


def _read_checked(mailbox: Mailbox, address: int, size: int, crc: int) -> bytes:
    data = mailbox.bus.read(address, aligned(size))
    if zlib.crc32(data) != crc:
        raise LinkError("what was read fails its CRC")
    return data[:size]


class RemoteDevice:
    """See `litenpu.device.Device`. It holds the device's lock only during a call, and is for one thread.

    timeout         seconds that litex_server has to answer a read
    restart_server  what to call when the server hangs; without it, the user is told to restart it
    """

    def __init__(
        self,
        host: str,
        port: int,
        *,
        timeout: float = TIMEOUT_SECONDS,
        restart_server: Callable[[], None] | None = None,
    ) -> None:
        self._connection = Connection(host, port, timeout, restart_server)
        self._images: dict[int, Loaded] = {}
        self._last_run_epoch: int | None = None
        self.board = described_board(self._connection.descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._images.clear()
        self._connection.close()

    def load(self, image: bytes) -> int:
        loaded = Loaded.parse(image)
        if loaded.header.version != VERSION:
            raise _refusal(Status.WRONG_VERSION)
        if loaded.header.fingerprint != self.board.config.fingerprint:
            raise _refusal(Status.WRONG_CONFIG)
        if len(image) + loaded.other_bytes > self.board.dram_bytes:
            raise _refusal(Status.NO_ROOM)
        self._connection.call(lambda mailbox: self._load(mailbox, loaded))
        handle: int = loaded.header.crc
        self._images[handle] = loaded
        return handle

    def run(
        self, handle: int, inputs: bytes, *, trace: bool = False, stop: tuple[int, int] | None = None
    ) -> Reply:
        loaded = self._loaded(handle)
        expected = loaded.header.input_bytes
        if len(inputs) != expected:
            raise InputError(
                f"The model takes {expected} bytes of input, not {len(inputs)}: check its shape."
            )
        if stop and not (0 <= stop[0] < len(loaded.steps) and stop[1] in JOB["size"].range):
            raise _refusal(Status.OUT_OF_RANGE)
        padded = inputs.ljust(aligned(expected), b"\0")
        return self._connection.call(lambda mailbox: self._run(mailbox, loaded, padded, trace, stop))

    def read_map(self, address: int, size: int) -> bytes:
        if min(address, size) < 0 or address + size > self.board.config.map_bytes:
            raise _refusal(Status.OUT_OF_RANGE)
        skipped = address % WORD_BYTES

        def read_twice(mailbox: Mailbox) -> bytes:
            self._require_last_run()
            span = (mailbox.descriptor.map + address - skipped, aligned(skipped + size))
            data = mailbox.bus.read(*span)
            if mailbox.bus.read(*span) != data:
                raise LinkError("the map memory reads differently each time")
            return data[skipped : skipped + size]

        return self._connection.call(read_twice, may_reset=False)

    def read_region(self, handle: int, region: Region, offset: int, size: int) -> bytes:
        loaded = self._loaded(handle)
        if min(offset, size) < 0 or offset + size > self.board.dram_bytes:
            raise _refusal(Status.OUT_OF_RANGE)

        def read(mailbox: Mailbox) -> bytes:
            self._require_last_run()
            return self._read_region(mailbox, loaded, region, offset, size)

        return self._connection.call(read, may_reset=False)

    def _loaded(self, handle: int) -> Loaded:
        if handle not in self._images:
            raise InputError("The model is not loaded on this connection, or that was closed: load it again.")
        return self._images[handle]

    def _require_last_run(self) -> None:
        if self._last_run_epoch != self._connection.epoch:
            where = self._connection.where
            raise DeviceError(f"The device at {where} no longer holds this client's last run: run again.")

    def _job(
        self,
        mailbox: Mailbox,
        loaded: Loaded,
        kind: JobKind,
        *tolerated: Status,
        expected: float = 0,
        **fields: int,
    ) -> SimpleNamespace:
        """Have one job done, which is `expected` to take that many seconds, and return its reply."""
        silence = SILENT_TIMEOUTS * self._connection.timeout + CPU_SECONDS_A_BYTE * loaded.cpu_bytes
        mailbox.submit(kind=kind, image=loaded.header.crc, **fields)
        mailbox.wait(silence, 4 * silence + SLOWDOWN * expected if expected else JOB_SECONDS, expected)
        reply = mailbox.reply()
        if reply.status not in (Status.OK, *tolerated):
            raise _failure(reply)
        return reply

    def _load(self, mailbox: Mailbox, loaded: Loaded) -> None:
        room = self._job(mailbox, loaded, JobKind.RESERVE, size=len(loaded.data), value=loaded.other_bytes)
        if not room.detail:
            self._connection.epoch += 1  # making room may have pushed out this client's other images
            if len(loaded.data) > _LARGE_IMAGE_BYTES:
                _log.info("Sending %.1f MB to the device", len(loaded.data) / 1e6)
            mailbox.bus.write(room.value, loaded.data, LOAD_WINDOW)
        if self._job(mailbox, loaded, JobKind.OPEN, Status.BAD_IMAGE).status == Status.BAD_IMAGE:
            if mailbox.bus.read(room.value, len(loaded.data)) != loaded.data:
                raise LinkError(MEANINGS[Status.CORRUPT_IMAGE])
            raise _refusal(Status.BAD_IMAGE)
        if not self._locate(mailbox, loaded):
            raise LinkError(MEANINGS[Status.NOT_LOADED])

    def _locate(self, mailbox: Mailbox, loaded: Loaded) -> bool:
        """Learn where the image's input and output lie, if the device holds it."""
        for region in Region.INPUT, Region.OUTPUT:
            reply = self._job(mailbox, loaded, JobKind.LOCATE, Status.NOT_LOADED, index=region)
            if reply.status != Status.OK:
                return False
            loaded.addresses[region] = reply.value
        loaded.epoch = self._connection.epoch
        return True

    def _run(
        self, mailbox: Mailbox, loaded: Loaded, inputs: bytes, trace: bool, stop: tuple[int, int] | None
    ) -> Reply:
        self._last_run_epoch = None
        if loaded.epoch != self._connection.epoch and not self._locate(mailbox, loaded):
            self._load(mailbox, loaded)
        mailbox.bus.write(loaded.addresses[Region.INPUT], inputs)

        started = time.monotonic()
        last_step, program_bytes = stop or (ALL_STEPS, 0)
        reply = self._job(
            mailbox,
            loaded,
            JobKind.TRACE if trace else JobKind.RUN,
            expected=0 if stop else loaded.seconds,
            index=last_step,
            size=program_bytes,
            value=zlib.crc32(inputs),
        )
        warm = bool(reply.detail)
        if warm and not stop:
            loaded.seconds = time.monotonic() - started

        output = _read_checked(
            mailbox, loaded.addresses[Region.OUTPUT], loaded.header.output_bytes, reply.data_crc
        )
        spans = loaded.trace_spans(warm, stop) if trace else ()
        counters = b"".join(self._read_region(mailbox, loaded, Region.TRACE, *span) for span in spans)
        self._last_run_epoch = self._connection.epoch
        return Reply(output, reply.value, warm, counters)

    def _read_region(self, mailbox: Mailbox, loaded: Loaded, region: Region, offset: int, size: int) -> bytes:
        skipped = offset % WORD_BYTES
        place = self._job(
            mailbox, loaded, JobKind.LOCATE, index=region, value=offset - skipped, size=skipped + size
        )
        return _read_checked(mailbox, place.value, skipped + size, place.data_crc)[skipped:]
