"""Runs of one image, sent without a pause: the device computes one while the next input is on its way."""

import time
import zlib
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace

from litenpu.formats.commands import Region
from litenpu.formats.image import aligned
from litenpu.formats.protocol import ALL_STEPS, REPLY, WANTED, JobKind, Status, unseal
from litenpu.link.bus import LinkError
from litenpu.link.images import Loaded
from litenpu.link.mailbox import LONGEST_POLL_SECONDS, Mailbox
from litenpu.link.pace import Pace
from litenpu.link.replies import failure


class Series:
    """Sends an input for each of the image's first entries. Only the last reply vouches for all of them.

    `trace` and `stop` are those of `Device.run`, for a single input.
    """

    def __init__(
        self,
        mailbox: Mailbox,
        loaded: Loaded,
        inputs: Sequence[bytes],
        state_crc: int,
        trace: bool = False,
        stop: tuple[int, int] | None = None,
    ) -> None:
        self._mailbox, self._loaded = mailbox, loaded
        self._pace = pace = Pace() if stop else loaded.pace
        self._sequences: list[int] = []
        self._began = end = time.monotonic()

        last_step, program_bytes = stop or (ALL_STEPS, 0)
        job = {"kind": JobKind.TRACE if trace else JobKind.RUN, "index": last_step, "size": program_bytes}
        check = state_crc
        for entry, data in enumerate(inputs):
            mailbox.bus.write(loaded.addresses[Region.INPUT] + entry * loaded.input_stride, data)
            check = (check + zlib.crc32(data)) % 2**32
            self._sequences.append(mailbox.submit(image=loaded.header.crc, value=check, **job))
            end = max(end, time.monotonic() + mailbox.bus.backlog) + pace.counted
            job, check = {"kind": JobKind.SERIES, "index": entry + 1}, 3 * check

        self._forecast = pace.forecast(end - len(inputs) * pace.counted, len(inputs))
        if trace:  # A read of the DRAM that came too early would show in the counters.
            self._forecast = replace(self._forecast, is_sure=False)

    def last_reply(self) -> SimpleNamespace:
        """For runs whose outputs nobody needs."""
        self._wait()
        return _good(self._mailbox.reply())

    def results(self) -> list[tuple[SimpleNamespace, bytes]]:
        """Each run's reply and output. If the forecast holds, nothing else is read."""
        results: list[tuple[SimpleNamespace, bytes]] = []
        forecast, runs, lasted = self._forecast, len(self._sequences), 0.0
        pause = forecast.start + forecast.first_look - time.monotonic()
        if forecast.is_sure and pause <= LONGEST_POLL_SECONDS:
            time.sleep(max(0, pause))
            asked = time.monotonic()
            self._collect(results)
            lasted = max(forecast.first_look, self._mailbox.age(forecast.start, asked))

        was_late = len(results) < runs
        if was_late:
            lasted = max(lasted, self._wait())
            self._collect(results)
        if len(results) < runs:
            _good(self._mailbox.reply())
            raise LinkError("the reply fails its CRC")

        self._pace.counted = self._loaded.job_seconds(results[-1][0].value)
        self._pace.wall = (time.monotonic() - self._began) / runs
        if was_late:
            self._pace.note(lasted / runs)
        return results

    def _wait(self) -> float:
        mailbox, known = self._mailbox, max(self._pace.longest, self._pace.counted)
        patience = self._loaded.patience(mailbox.bus.timeout, len(self._sequences), known)
        return mailbox.wait(*patience, self._forecast)

    def _collect(self, results: list[tuple[SimpleNamespace, bytes]]) -> None:
        """Add those that are there. A reply is written after its output, and read before it."""
        bus, loaded, waiting = self._mailbox.bus, self._loaded, self._sequences[len(results) :]
        address = loaded.addresses[Region.OUTPUT] - REPLY.size + len(results) * loaded.output_stride
        data, whole = bytearray(), loaded.results_bytes(len(waiting))

        def fetch(start: int, size: int) -> bytes:
            if start + size > len(data):
                end = min(whole, aligned(start + size, bus.medium.read_bytes))
                data.extend(bus.read(address + len(data), end - len(data)))
            return bytes(data[start : start + size])

        for entry, sequence in enumerate(waiting):
            reply = unseal(REPLY, fetch(entry * loaded.output_stride, REPLY.size))
            if reply is None or reply.sequence != sequence:
                return
            _good(reply)
            output = fetch(entry * loaded.output_stride + REPLY.size, aligned(loaded.header.output_bytes))
            if zlib.crc32(output) != reply.data_crc:
                raise LinkError("what was read fails its CRC")
            self._mailbox.wanted |= bool(reply.detail & WANTED)
            results.append((reply, output[: loaded.header.output_bytes]))


def _good(reply: SimpleNamespace) -> SimpleNamespace:
    if reply.status != Status.OK:
        raise failure(reply)
    return reply
