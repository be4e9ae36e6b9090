"""A Device at the far end of a link. Whatever it returns has passed a CRC."""

import logging
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Self, TypeVar

from litenpu.errors import DeviceError, InputError
from litenpu.formats.commands import Region
from litenpu.formats.config import WORD_BYTES
from litenpu.formats.device import Exam, Findings, Reply
from litenpu.formats.image import VERSION, aligned
from litenpu.formats.program import initial_state
from litenpu.formats.protocol import ALL_STEPS, JOB, MEANINGS, WARM, JobKind, Status, described_board
from litenpu.link.bus import LinkError
from litenpu.link.connection import Connection
from litenpu.link.images import Loaded
from litenpu.link.journal import Journal
from litenpu.link.mailbox import Mailbox
from litenpu.link.pace import TIMEOUT_SECONDS
from litenpu.link.replies import Breakdown, failure, refusal
from litenpu.link.routes import parse_route
from litenpu.link.series import Series
from litenpu.link.server import Server
from litenpu.selftest import run_selftest

_log = logging.getLogger(__name__)

T = TypeVar("T")

SERIES_SECONDS = 3
"""How long a series of runs may keep other clients waiting."""

LOAD_WINDOW = 16
"""Bursts of an image between two signs that the link still answers."""

_LARGE_IMAGE_BYTES = 1 << 18


def _read_checked(mailbox: Mailbox, address: int, size: int, crc: int) -> bytes:
    data = mailbox.bus.read(address, aligned(size))
    if zlib.crc32(data) != crc:
        raise LinkError("what was read fails its CRC")
    return data[:size]


class RemoteDevice:
    """A `formats.device.Device`. It holds the device's lock only during a call, and is for one thread.

    host, port      a litex_server; without a port, `host` is any target that `parse_route` takes
    timeout         seconds for the answer to a read; above 5, all other times grow with it
    restart_server  what to call when the server hangs; without it, the user is told to restart it
    selftest        whether a board that has not passed the short self-test since it started must do so first
    """

    def __init__(
        self,
        host: str,
        port: int | None = None,
        *,
        timeout: float = TIMEOUT_SECONDS,
        restart_server: Callable[[], None] | None = None,
        selftest: bool = True,
    ) -> None:
        self._selftest = selftest
        route = parse_route(host) if port is None else Server(host, port)
        self._connection = Connection(route, timeout, restart_server)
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
        loaded = Loaded.parse(image, self.board)
        if loaded.header.version != VERSION:
            raise refusal(Status.WRONG_VERSION)
        if loaded.header.fingerprint != self.board.config.fingerprint:
            raise refusal(Status.WRONG_CONFIG)
        if len(image) + loaded.other_bytes > self.board.dram_bytes:
            raise refusal(Status.NO_ROOM)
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
        if stop and not (0 <= stop[0] < len(self._loaded(handle).steps) and stop[1] in JOB["size"].range):
            raise refusal(Status.OUT_OF_RANGE)
        [(reply, journal)] = self._run_ahead(handle, [inputs], trace, stop)
        if journal:
            self._journals[handle] = journal
        return reply

    def run_many(self, handle: int, inputs: Sequence[bytes]) -> Iterator[Reply]:
        """The lock is never held while the caller has a reply. A run is a step once its reply is taken."""
        done = 0
        while done < len(inputs):
            for reply, journal in self._run_ahead(handle, inputs[done:]):
                if journal:
                    self._journals[handle] = journal
                done += 1
                yield reply
                if self._journals.get(handle) is not journal:
                    break  # The caller has stepped or reset the model, so what ran ahead is void.

    def read_map(self, address: int, size: int) -> bytes:
        if min(address, size) < 0 or address + size > self.board.config.map_bytes:
            raise refusal(Status.OUT_OF_RANGE)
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
            raise refusal(Status.OUT_OF_RANGE)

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
        self, mailbox: Mailbox, loaded: Loaded, kind: JobKind, *tolerated: Status, **fields: int
    ) -> SimpleNamespace:
        """Have one job done, and return its reply."""
        mailbox.submit(kind=kind, image=loaded.header.crc, **fields)
        mailbox.wait(*loaded.patience(self._connection.timeout))
        reply = mailbox.reply()
        if reply.status not in (Status.OK, *tolerated):
            raise failure(reply)
        return reply

    def _load(self, mailbox: Mailbox, loaded: Loaded) -> None:
        sizes = {"index": loaded.entries - 1, "size": len(loaded.data), "value": loaded.other_bytes}
        room = self._job(mailbox, loaded, JobKind.RESERVE, **sizes)
        if not room.detail:
            self._connection.epoch += 1  # making room may have pushed out this client's other images
            self._send(mailbox, room.value, loaded.data)
        loaded.epoch = None  # opening resets the state
        if self._job(mailbox, loaded, JobKind.OPEN, Status.BAD_IMAGE).status == Status.BAD_IMAGE:
            if mailbox.bus.read(room.value, len(loaded.data)) != loaded.data:
                raise LinkError(MEANINGS[Status.CORRUPT_IMAGE])
            raise refusal(Status.BAD_IMAGE)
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
        for first in range(0, len(journal.inputs), loaded.entries):
            crc = (
                Series(mailbox, loaded, journal.inputs[first : first + loaded.entries], crc).last_reply().step
            )
        if crc != journal.crc:
            raise LinkError("the same steps gave another state")
        loaded.state_crc = crc
        if journal.inputs:
            journal = journal.saving(self._read_state(mailbox, loaded, crc))
        return replace(journal, interval=1) if journal.era else journal

    def _record(
        self, mailbox: Mailbox, loaded: Loaded, journal: Journal, steps: Iterable[tuple[bytes, int]]
    ) -> list[Journal]:
        """The journal after each of the steps that have just run, from its input and its new state's CRC."""
        journals = []
        for inputs, crc in steps:
            journals.append(journal := journal.stepped(inputs, crc, (loaded.boot, self._connection.resets)))
        if journal.is_due:
            journals[-1] = journal.saving(self._read_state(mailbox, loaded, journal.crc))
        return journals

    def _read_state(self, mailbox: Mailbox, loaded: Loaded, crc: int) -> bytes:
        return _read_checked(mailbox, loaded.addresses[Region.SCRATCH], loaded.header.state_bytes, crc)

    def _run_ahead(
        self, handle: int, inputs: Sequence[bytes], trace: bool = False, stop: tuple[int, int] | None = None
    ) -> list[tuple[Reply, Journal | None]]:
        """Run the first inputs in one series. Each reply comes with the journal that would make it a step."""
        loaded, journal, start = self._loaded(handle), self._journals.get(handle), time.perf_counter()
        fitting = max(1, int(SERIES_SECONDS / loaded.pace.wall)) if loaded.pace.wall else 2
        count = min(fitting, loaded.entries, journal.room if journal else fitting)
        untried = [loaded.padded(each) for each in inputs[:count]]

        # Each attempt starts from the same journal, so only the one that succeeds counts.
        def attempt(mailbox: Mailbox) -> tuple[list[Reply], Sequence[Journal | None]]:
            padded = untried.copy()
            del untried[1:]  # A link that fails gets less to carry.
            self._last_run_epoch = None
            if loaded.epoch != self._connection.epoch and not self._locate(mailbox, loaded):
                self._load(mailbox, loaded)
            before = journal and self._restore(mailbox, loaded, journal)
            replies, crcs = self._run(mailbox, loaded, padded, trace, stop)
            after: Sequence[Journal | None] = [before] * len(padded)
            if before and not stop:
                after = self._record(mailbox, loaded, before, zip(padded, crcs, strict=True))
            if len(padded) == 1:  # The regions are those of the first entry.
                self._last_run_epoch = self._connection.epoch
            return replies, after

        replies, journals = self._call_tested(attempt)
        seconds = (time.perf_counter() - start) / len(replies)
        return [
            (replace(reply, seconds=seconds), each) for reply, each in zip(replies, journals, strict=True)
        ]

    def _run(
        self, mailbox: Mailbox, loaded: Loaded, inputs: list[bytes], trace: bool, stop: tuple[int, int] | None
    ) -> tuple[list[Reply], list[int]]:
        """The replies, and the CRC of the state after each."""
        state_crc, loaded.state_crc = loaded.state_crc or 0, None
        results = Series(mailbox, loaded, inputs, state_crc, trace, stop).results()
        crcs = [reply.step for reply, _ in results]
        loaded.state_crc = crcs[-1]
        replies = [Reply(output, reply.value, bool(reply.detail & WARM)) for reply, output in results]
        if trace:
            spans = loaded.trace_spans(replies[0].warm, stop)
            counters = b"".join(self._read_region(mailbox, loaded, Region.TRACE, *span) for span in spans)
            replies = [replace(replies[0], trace=counters)]
        return replies, crcs

    def _examine(self, mailbox: Mailbox, exam: Exam) -> Findings:
        """Only CRCs come back: one for the whole output, and if that is wrong one for each step."""
        loaded = Loaded.parse(exam.image, self.board)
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
        except Breakdown as error:
            finished, fault = exam.answers[: error.step], error.cause
        sizes = [len(answer) for answer in finished]
        return Findings(tuple(crc(sum(sizes[:step]), size) for step, size in enumerate(sizes)), fault)

    def _read_region(self, mailbox: Mailbox, loaded: Loaded, region: Region, offset: int, size: int) -> bytes:
        skipped = offset % WORD_BYTES
        place = self._job(
            mailbox, loaded, JobKind.LOCATE, index=region, value=offset - skipped, size=skipped + size
        )
        return _read_checked(mailbox, place.value, skipped + size, place.data_crc)[skipped:]
