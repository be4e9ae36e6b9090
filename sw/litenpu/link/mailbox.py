"""The host's side of the mailbox: finds the device, takes its lock, and trades one job for one reply."""

import secrets
import time
from types import SimpleNamespace

from litenpu.errors import DeviceError
from litenpu.formats import protocol
from litenpu.formats.protocol import DESCRIPTOR, DESCRIPTOR_ADDRESS, JOB, MAILBOX_STATUS, REPLY, State
from litenpu.link.bus import Bus, LinkError
from litenpu.link.pace import Forecast, stretched

BUSY_SECONDS = 10
"""How long to wait for another client to give the lock back."""

RESET_SECONDS = 0.2
"""A SoC in reset drops what it is sent."""

_LOCK_POLL_SECONDS = 0.01
LONGEST_POLL_SECONDS = protocol.LEASE_SECONDS / 3


class Mailbox:
    """Reads the descriptor over `bus`. Raises DeviceError unless it shows a LiteNPU that can take jobs."""

    def __init__(self, bus: Bus, where: str) -> None:
        self.bus, self.where = bus, where
        self.descriptor = self._read_descriptor()
        bus.fit(self.descriptor)
        self.ticket: int | None = None
        """The lock's ticket, while this client holds it."""
        self.tested = False
        """Whether the device had passed a self-test when this client last took the lock."""
        self.wanted = False
        """Whether another client is waiting for the lock."""
        self._sequence = secrets.randbits(32)
        self._round_trip = 0.0

    def _read_descriptor(self) -> SimpleNamespace:
        # An address where nothing answers takes long to read, so these two words go first, and alone.
        # What would turn the device away is read twice, in case the link damaged it.
        opening = self.bus.read(DESCRIPTOR_ADDRESS, 8)
        found = DESCRIPTOR.unpack(opening.ljust(DESCRIPTOR.size, b"\0"))
        if (found.magic, found.version) != (protocol.MAGIC, protocol.VERSION):
            if self.bus.read(DESCRIPTOR_ADDRESS, 8) != opening:
                raise LinkError("the descriptor reads differently each time")
            if found.magic != protocol.MAGIC:
                raise DeviceError(
                    f"The SoC behind {self.where} has no LiteNPU: load a bitstream from `litenpu build`, "
                    "and restart litex_server."
                )
            raise DeviceError(
                f"The LiteNPU at {self.where} speaks protocol version {found.version}, and this client "
                f"{protocol.VERSION}: build its bitstream with this version of LiteNPU."
            )
        descriptor = protocol.unseal(DESCRIPTOR, self.bus.read(DESCRIPTOR_ADDRESS, DESCRIPTOR.size))
        if descriptor is None:
            raise LinkError("the descriptor fails its CRC")
        if not descriptor.lock:
            raise DeviceError(
                f"The LiteNPU at {self.where} has no job server: call add_npu with with_server=True."
            )
        return descriptor

    def _read_status(self, address: int) -> SimpleNamespace:
        status = MAILBOX_STATUS.unpack(self.bus.read(address, MAILBOX_STATUS.size))
        if status.mark != protocol.MAILBOX_MARK:
            raise LinkError("the mailbox's status is damaged")
        return status

    def status(self) -> SimpleNamespace:
        return self._read_status(self.descriptor.status)

    def lock(self) -> SimpleNamespace:
        """Take the lock, and return the status as it was then."""
        deadline = time.monotonic() + stretched(BUSY_SECONDS, self.bus.timeout)
        while True:
            asked = time.monotonic()
            if not (status := self._read_status(self.descriptor.lock)).held:
                break
            if time.monotonic() > deadline:
                raise DeviceError(f"The device at {self.where} is busy with another client: try again later.")
            time.sleep(_LOCK_POLL_SECONDS)
        self._round_trip = time.monotonic() - asked
        self.ticket, self.tested = status.ticket, bool(status.tested)
        return status

    def unlock(self) -> None:
        if self.ticket is None:
            return
        ticket, self.ticket = self.ticket, None
        self.bus.write(self.descriptor.unlock, ticket.to_bytes(4, "little"))
        if self.wanted:
            self.wanted = False
            time.sleep(3 * _LOCK_POLL_SECONDS)  # so that the other client gets its turn

    def mark_tested(self) -> None:
        self.bus.write(self.descriptor.tested, (1).to_bytes(4, "little"))

    def reset_soc(self) -> None:
        """Reset the whole SoC, which also frees the lock and forgets every image."""
        if self.descriptor.reset:
            self.ticket = None
            self.bus.write(self.descriptor.reset, (1).to_bytes(4, "little"))
            time.sleep(stretched(RESET_SECONDS, self.bus.timeout))

    def age(self, start: float, asked: float) -> float:
        """How long after `start` the last read reached the SoC. It may have waited behind the writes."""
        return max(asked, time.monotonic() - self._round_trip) - start

    def wait(self, silence: float, limit: float, forecast: Forecast | None = None) -> float:
        """Wait until no job is left: for `limit` seconds in all, and `silence` seconds of an idle core.

        The polls are few, and follow the `forecast`. Returns how long the work was seen to last, or 0.
        """
        forecast = forecast or Forecast(time.monotonic() + self.bus.backlog)
        start, expected, look = forecast.start, forecast.seconds, forecast.first_look
        last_sign, lasted = None, 0.0
        while True:
            time.sleep(min(max(0, start + look - time.monotonic()), LONGEST_POLL_SECONDS))
            asked = time.monotonic()
            status = self.status()
            self.wanted = bool(status.wanted)
            if not has_work(status):
                return lasted
            now, lasted = time.monotonic(), self.age(start, asked)
            # The first poll may have waited long, behind the writes before it.
            last_sign = now if status.core_busy or last_sign is None else last_sign
            if now - last_sign > silence or now - start > limit:
                raise LinkError("the firmware does not answer")
            look = max(forecast.first_look, lasted + max((lasted - expected) / 2, expected / 10))

    def submit(self, **fields: int) -> int:
        """Hand a job over, and return its sequence number."""
        self._sequence = (self._sequence + 1) % 2**32
        self.bus.write(self.descriptor.job, protocol.seal(JOB, sequence=self._sequence, **fields))
        return self._sequence

    def reply(self) -> SimpleNamespace:
        """The reply to the last job, once `wait` has returned."""
        reply = protocol.unseal(REPLY, self.bus.read(self.descriptor.reply, REPLY.size))
        if reply is None or reply.magic != protocol.MAGIC:
            raise LinkError("the reply fails its CRC")
        if reply.sequence != self._sequence:
            raise LinkError("the job was lost")
        return reply


def has_work(status: SimpleNamespace) -> bool:
    return bool(status.waiting) or status.state == State.WORKING
