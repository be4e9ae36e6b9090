"""Keeps a device usable over a link that fails: connects, locks, and after a fault resets and tries again."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import TypeVar

from litenpu.errors import DeviceError, LiteNPUError
from litenpu.formats.protocol import MAILBOX_STATUS
from litenpu.link.bus import Bus, LinkError, NoAnswer, Route
from litenpu.link.mailbox import Mailbox, has_work
from litenpu.link.pace import stretched

_log = logging.getLogger(__name__)

T = TypeVar("T")

ATTEMPTS = 4

SETTLE_SECONDS = 0.2
"""After this long, UARTBone has dropped a command that lost a byte."""


class Connection:
    """One client's use of one device. `descriptor` is the device's, as it was on connecting."""

    def __init__(self, route: Route, timeout: float, restart_server: Callable[[], None] | None) -> None:
        self.where = str(route)
        self.timeout = timeout
        self.epoch = 0
        """Goes up whenever the device may have changed behind this client's back."""
        self.resets = 0
        """How often this client has reset the SoC."""
        self._route, self._restart_server = route, restart_server
        self._mailbox: Mailbox | None = None
        self._next_ticket: int | None = None
        self._lost_ticket: int | None = None
        """The ticket of a lock that was held when the connection was dropped."""
        self._needs_reset = self._has_met = False

        try:
            bus = route.open(timeout)
        except NoAnswer as error:
            raise DeviceError(route.unreachable(error)) from None
        with suppress(LinkError):
            self._mailbox = self._open(bus)
        self.descriptor = self._retrying(self._connected).descriptor
        self._has_met = True

    def close(self) -> None:
        if self._mailbox is not None:
            self._lost_ticket = self._mailbox.ticket
            self._mailbox.bus.close()
            self._mailbox = None

    def call(self, operation: Callable[[Mailbox], T], *, may_reset: bool = True) -> T:
        """Run `operation` under the device's lock, and again from its start after a `LinkError`."""
        return self._retrying(lambda: self._locked(operation, may_reset))

    def status(self) -> SimpleNamespace:
        """The mailbox's status, which needs no lock."""
        return self._retrying(lambda: self._connected().status())

    def _retrying(self, attempt: Callable[[], T]) -> T:
        errors: list[LinkError] = []
        while True:
            try:
                return attempt()
            except LinkError as error:
                self.close()
                errors.append(error)
            last, peer, remedy = errors[-1], self._route.peer, self._route.remedy
            hangs = len(errors) > 1 and all(isinstance(error, NoAnswer) for error in errors[-2:])
            if hangs and self._restart_server is None:
                raise DeviceError(f"{peer} does not answer ({last}): {remedy}.")
            if len(errors) == ATTEMPTS:
                raise DeviceError(f"{peer} failed {ATTEMPTS} times, last because {last}: {remedy}.")
            _log.warning("The link to %s failed (%s); trying again", self.where, last)
            if self._restart_server is not None and (isinstance(last, NoAnswer) or len(errors) > 1):
                self._restart_server()
            time.sleep(stretched(SETTLE_SECONDS, self.timeout))

    def _open(self, bus: Bus) -> Mailbox:
        """If a LiteNPU was there and none shows now, the server is most likely out of step with the SoC."""
        try:
            return Mailbox(bus, self.where)
        except BaseException as error:
            bus.close()
            if self._has_met and isinstance(error, DeviceError):
                raise LinkError("the LiteNPU's descriptor is gone") from None
            raise

    def _connected(self) -> Mailbox:
        if self._mailbox is None:
            self._mailbox = self._open(self._route.open(self.timeout))
            self._mailbox.ticket, self._lost_ticket = self._lost_ticket, None
            self._mailbox.unlock()
        return self._mailbox

    def _locked(self, operation: Callable[[Mailbox], T], may_reset: bool) -> T:
        mailbox = self._connected()
        if mailbox.descriptor != self.descriptor:
            raise DeviceError(f"The device at {self.where} has another bitstream now: connect again.")
        try:
            self._lock(mailbox, may_reset)
            result = operation(mailbox)
        except LinkError:
            # A write may have gone astray, to any address.
            self._needs_reset |= mailbox.ticket is not None
            raise
        except LiteNPUError:
            mailbox.unlock()
            raise
        except BaseException:
            with suppress(LinkError):
                mailbox.unlock()
            self.close()  # an answer may still be on its way
            raise
        mailbox.unlock()
        return result

    def _lock(self, mailbox: Mailbox, may_reset: bool) -> None:
        status = mailbox.lock()
        if self._needs_reset and may_reset and mailbox.descriptor.reset:
            self.resets += 1
            mailbox.reset_soc()
            self._needs_reset, self._next_ticket = False, None
            status = mailbox.lock()
        if status.ticket != self._next_ticket:
            self.epoch += 1
        self._next_ticket = (status.ticket + 1) % MAILBOX_STATUS["ticket"].range.stop
        if has_work(status):  # of a client that died
            mailbox.wait(silence=self.timeout, limit=self.timeout)
