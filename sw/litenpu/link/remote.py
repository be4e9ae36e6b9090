"""A Device behind a litex_server. Whatever it returns has passed a CRC."""

import logging
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Self, TypeVar

from litenpu.errors import DeviceError, InputError, LiteNPUError
from litenpu.formats.commands import Fault, Region
from litenpu.formats.config import WORD_BYTES
from litenpu.formats.device import Exam, Findings, Reply
from litenpu.formats.image import VERSION, aligned
from litenpu.formats.program import initial_state
from litenpu.formats.protocol import ALL_STEPS, JOB, MEANINGS, JobKind, Status, described_board, explain
from litenpu.link.bus import LinkError
from litenpu.link.connection import Connection
from litenpu.link.images import Loaded
from litenpu.link.journal import Journal
from litenpu.link.mailbox import Mailbox
from litenpu.link.pace import TIMEOUT_SECONDS, Pace, stretched
from litenpu.selftest import run_selftest

_log = logging.getLogger(__name__)

T = TypeVar("T")

SILENT_TIMEOUTS = 3
"""How many timeouts long a job may leave the core idle, beside the time of its CPU kernels."""

CPU_SECONDS_A_BYTE = 0.01
"""What a CPU kernel may take for a byte of its input, on a slow simulator."""

JOB_SECONDS = 2 * 3600
"""The longest job, on a slow simulator. A model that has run gets `SLOWDOWN` times its longest run."""
SLOWDOWN = 50

LOAD_WINDOW = 16
"""Bursts of an image between two signs that the link still answers."""

_LARGE_IMAGE_BYTES = 1 << 18


class _Breakdown(DeviceError):
    """The device's own report that its core or its DRAM has failed, for that `cause`, in that `step`."""

    def __init__(self, message: str, cause: str, step: int = 0) -> None:
        super().__init__(message)
        self.cause, self.step = cause, step


def _refusal(status: Status) -> InputError:
    return InputError(f"The device cannot do this, because {explain(status)}.")


def _failure(reply: SimpleNamespace) -> LiteNPUError | LinkError:
    """The error for a reply's status. What damage on the link would explain is a `LinkError`."""
    if reply.status == Status.CORE_FAULT:
        fault = Fault(reply.detail)
        remedy = "check the DRAM, or compile" if fault is Fault.WATCHDOG else "compile"
        place = f"command {reply.value} of step {reply.step}"
        message = f"The core stopped with {fault.name} at {place}: {remedy} the model again."
        return _Breakdown(message, f"the core stopped with {fault.name}", reply.step)
    if reply.status in (Status.DRAM_FAILED, Status.TIMEOUT, Status.KERNEL_FAILED):
        cause, message = MEANINGS[reply.status], f"On the device, {explain(reply.status)}."
        return _Breakdown(message, cause) if reply.status == Status.DRAM_FAILED else DeviceError(message)
    if reply.status in (Status.NO_ROOM, Status.OUT_OF_RANGE):
        return _refusal(Status(reply.status))
    return LinkError(MEANINGS.get(reply.status, "the reply has an unknown status"))


def _read_checked(mailbox: Mailbox, address: int, size: int, crc: int) -> bytes:
    data = mailbox.bus.read(address, aligned(size))
    if zlib.crc32(data) != crc:
        raise LinkError("what was read fails its CRC")
    return data[:size]


class RemoteDevice:
    """A `formats.device.Device`. It holds the device's lock only during a call, and is for one thread.

    timeout         seconds that litex_server has to answer a read; above 5, all other times grow with it
    restart_server  what to call when the server hangs; without it, the user is told to restart it
    selftest        whether a board that has not passed the short self-test since it started must do so first
    """

    def __init__(
        self,
        host: str,
        port: int,
        *,
        timeout: float = TIMEOUT_SECONDS,
        restart_server: Callable[[], None] | None = None,
        selftest: bool = True,
    ) -> None:
        self._selftest = selftest
        self._connection = Connection(host, port, timeout, restart_server)
        self._images: dict[int, Loaded] = {}
        self._journals: dict[int, Journal] = {}
        """One for each handle of a model with state."""
        self._last_run_epoch: int | None = None
        self.board = described_board(self._connection.descriptor)
        try:
            if selftest and not self._connection.status().tested:
                self._connection.call(self._require_tested)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._images.clear()
        self._journals.clear()
        self._connection.close()

    def load(self, image: bytes) -> int:
        loaded = Loaded.parse(image)
        if loaded.header.version != VERSION:
            raise _refusal(Status.WRONG_VERSION)
        if loaded.header.fingerprint != self.board.config.fingerprint:
            raise _refusal(Status.WRONG_CONFIG)
        if len(image) + loaded.other_bytes > self.board.dram_bytes:
            raise _refusal(Status.NO_ROOM)
        handle: int = loaded.header.crc
        loaded = self._images.get(handle, loaded)
        self._call_tested(lambda mailbox: self._load(mailbox, loaded))
        if loaded.header.state_bytes:
            handle += len(self._journals) << 32 if handle in self._images else 0
            self._journals[handle] = Journal.starting(initial_state(image))
        self._images[handle] = loaded
        return handle

    def reset(self, handle: int) -> None:
        loaded = self._loaded(handle)
        if handle in self._journals:
            self._journals[handle] = Journal.starting(initial_state(loaded.data))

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
        journal = self._journals.get(handle)

        def step(mailbox: Mailbox) -> tuple[Reply, Journal | None]:
            self._last_run_epoch = None
            if loaded.epoch != self._connection.epoch and not self._locate(mailbox, loaded):
                self._load(mailbox, loaded)
            before = journal and self._restore(mailbox, loaded, journal)
            reply = self._run(mailbox, loaded, padded, trace, stop)
            after = self._record(mailbox, loaded, before, padded) if before and not stop else before
            self._last_run_epoch = self._connection.epoch
            return reply, after

        # Each attempt starts from the same journal, so only the one that succeeds is a step.
        reply, journal = self._call_tested(step)
        if journal:
            self._journals[handle] = journal
        return reply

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

    def examine(self, exam: Exam) -> Findings:
        return self._connection.call(partial(self._examine, exam=exam))

    def _call_tested(self, operation: Callable[[Mailbox], T]) -> T:
        """The board may have been started afresh since the last call."""

        def tested(mailbox: Mailbox) -> T:
            self._require_tested(mailbox)
            return operation(mailbox)

        return self._connection.call(tested)

    def _require_tested(self, mailbox: Mailbox) -> None:
        if mailbox.tested or not self._selftest:
            return
        report = run_selftest(partial(self._examine, mailbox), self.board.config, full=False)
        if not report.passed:
            raise DeviceError(
                f"The device at {self._connection.where} failed its self-test in {report.diagnosis}: run "
                "`litenpu selftest` on it for every check."
            )
        mailbox.mark_tested()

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
        pace: Pace | None = None,
        **fields: int,
    ) -> SimpleNamespace:
        """Have one job done, and return its reply. `pace` knows the jobs like it, and learns from this."""
        pace, timeout = pace or Pace(), self._connection.timeout
        silence = SILENT_TIMEOUTS * timeout + stretched(CPU_SECONDS_A_BYTE * loaded.cpu_bytes, timeout)
        known = max(pace.longest, pace.counted)
        limit = 4 * silence + SLOWDOWN * known if known else stretched(JOB_SECONDS, timeout)
        mailbox.submit(kind=kind, image=loaded.header.crc, **fields)
        pace.note(mailbox.wait(silence, limit, pace.expected))
        reply = mailbox.reply()
        if reply.status not in (Status.OK, *tolerated):
            raise _failure(reply)
        return reply

    def _load(self, mailbox: Mailbox, loaded: Loaded) -> None:
        room = self._job(mailbox, loaded, JobKind.RESERVE, size=len(loaded.data), value=loaded.other_bytes)
        if not room.detail:
            self._connection.epoch += 1  # making room may have pushed out this client's other images
            self._send(mailbox, room.value, loaded.data)
        loaded.epoch = None  # opening resets the state
        if self._job(mailbox, loaded, JobKind.OPEN, Status.BAD_IMAGE).status == Status.BAD_IMAGE:
            if mailbox.bus.read(room.value, len(loaded.data)) != loaded.data:
                raise LinkError(MEANINGS[Status.CORRUPT_IMAGE])
            raise _refusal(Status.BAD_IMAGE)
        if not self._locate(mailbox, loaded):
            raise LinkError(MEANINGS[Status.NOT_LOADED])

    def _send(self, mailbox: Mailbox, address: int, image: bytes) -> None:
        if len(image) > _LARGE_IMAGE_BYTES:
            _log.info("Sending %.1f MB to the device", len(image) / 1e6)
        mailbox.bus.write(address, image, LOAD_WINDOW)

    def _locate(self, mailbox: Mailbox, loaded: Loaded) -> bool:
        """Learn where the image's regions lie and which state it has, if the device holds it."""
        sizes = {Region.INPUT: 0, Region.OUTPUT: 0}
        if loaded.header.state_bytes:
            sizes[Region.SCRATCH] = loaded.header.state_bytes
        for region, size in sizes.items():
            reply = self._job(mailbox, loaded, JobKind.LOCATE, Status.NOT_LOADED, index=region, size=size)
            if reply.status != Status.OK:
                return False
            loaded.addresses[region] = reply.value
        loaded.epoch, loaded.boot, loaded.state_crc = self._connection.epoch, reply.step, reply.data_crc
        return True

    def _restore(self, mailbox: Mailbox, loaded: Loaded, journal: Journal) -> Journal:
        """Bring the device to the journal's state."""
        if journal.is_void(loaded.boot, self._connection.resets):
            raise DeviceError(
                f"The model's state is lost, because the device at {self._connection.where} was reset: "
                "start again from the first step (in Python, call the model's reset())."
            )
        if loaded.state_crc == journal.crc:
            return journal
        loaded.state_crc = None
        mailbox.bus.write(loaded.addresses[Region.SCRATCH], journal.saved, LOAD_WINDOW)
        crc = zlib.crc32(journal.saved)
        for inputs in journal.inputs:
            crc = self._submit_run(mailbox, loaded, inputs, crc).step
        if crc != journal.crc:
            raise LinkError("the same steps gave another state")
        loaded.state_crc = crc
        if journal.inputs:
            journal = journal.saving(self._read_state(mailbox, loaded, crc))
        return replace(journal, interval=1) if journal.era else journal

    def _record(self, mailbox: Mailbox, loaded: Loaded, journal: Journal, inputs: bytes) -> Journal:
        """Note the step that has just run."""
        assert loaded.state_crc is not None
        journal = journal.stepped(inputs, loaded.state_crc, (loaded.boot, self._connection.resets))
        return journal.saving(self._read_state(mailbox, loaded, journal.crc)) if journal.is_due else journal

    def _read_state(self, mailbox: Mailbox, loaded: Loaded, crc: int) -> bytes:
        return _read_checked(mailbox, loaded.addresses[Region.SCRATCH], loaded.header.state_bytes, crc)

    def _submit_run(
        self,
        mailbox: Mailbox,
        loaded: Loaded,
        inputs: bytes,
        state_crc: int,
        kind: JobKind = JobKind.RUN,
        stop: tuple[int, int] | None = None,
    ) -> SimpleNamespace:
        loaded.state_crc = None
        mailbox.bus.write(loaded.addresses[Region.INPUT], inputs)
        last_step, program_bytes = stop or (ALL_STEPS, 0)
        crcs, pace = (zlib.crc32(inputs) + state_crc) % 2**32, None if stop else loaded.pace
        reply = self._job(mailbox, loaded, kind, pace=pace, index=last_step, size=program_bytes, value=crcs)
        loaded.state_crc = reply.step
        return reply

    def _run(
        self, mailbox: Mailbox, loaded: Loaded, inputs: bytes, trace: bool, stop: tuple[int, int] | None
    ) -> Reply:
        kind = JobKind.TRACE if trace else JobKind.RUN
        reply = self._submit_run(mailbox, loaded, inputs, loaded.state_crc or 0, kind, stop)
        warm = bool(reply.detail)
        if warm and not stop:
            loaded.pace.counted = reply.value / (1e6 * self.board.array_mhz)

        output = _read_checked(
            mailbox, loaded.addresses[Region.OUTPUT], loaded.header.output_bytes, reply.data_crc
        )
        spans = loaded.trace_spans(warm, stop) if trace else ()
        counters = b"".join(self._read_region(mailbox, loaded, Region.TRACE, *span) for span in spans)
        return Reply(output, reply.value, warm, counters)

    def _examine(self, mailbox: Mailbox, exam: Exam) -> Findings:
        """Only CRCs come back: one for the whole output, and if that is wrong one for each step."""
        loaded = Loaded.parse(exam.image)
        self._last_run_epoch = None

        def crc(offset: int, size: int) -> int:
            place = self._job(mailbox, loaded, JobKind.LOCATE, index=Region.OUTPUT, value=offset, size=size)
            return int(place.data_crc)

        finished, fault = exam.answers, ""
        try:
            self._load(mailbox, loaded)
            mailbox.bus.write(loaded.addresses[Region.OUTPUT], exam.background)
            if crc(0, len(exam.background)) != zlib.crc32(exam.background):
                raise LinkError(MEANINGS[Status.CORRUPT_INPUT])
            reply = self._job(mailbox, loaded, JobKind.RUN, index=ALL_STEPS, value=zlib.crc32(b""))
            if reply.data_crc == zlib.crc32(b"".join(exam.answers)):
                return Findings(tuple(map(zlib.crc32, exam.answers)))
        except _Breakdown as error:
            finished, fault = exam.answers[: error.step], error.cause
        sizes = [len(answer) for answer in finished]
        return Findings(tuple(crc(sum(sizes[:step]), size) for step, size in enumerate(sizes)), fault)

    def _read_region(self, mailbox: Mailbox, loaded: Loaded, region: Region, offset: int, size: int) -> bytes:
        skipped = offset % WORD_BYTES
        place = self._job(
            mailbox, loaded, JobKind.LOCATE, index=region, value=offset - skipped, size=skipped + size
        )
        return _read_checked(mailbox, place.value, skipped + size, place.data_crc)[skipped:]
