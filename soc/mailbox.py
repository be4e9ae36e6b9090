"""The registers through which hosts share the job server."""

from litex.gen import LiteXModule
from litex.soc.interconnect.csr import CSRField, CSRStatus, CSRStorage
from migen import If, Signal

from litenpu.formats.layout import Layout
from litenpu.formats.protocol import JOB, LEASE_SECONDS, MAILBOX_MARK, MAILBOX_STATUS, REPLY, State

TICK_HZ = 16


def _status_register(name: str, description: str) -> CSRStatus:
    fields = [CSRField(field.name, field.bits, description=field.doc) for field in MAILBOX_STATUS.fields]
    return CSRStatus(fields=fields, name=name, description=description)


class Mailbox(LiteXModule):
    """A lock with a lease, one job and one reply, as `litenpu.formats.protocol` describes them.

    In: `tick` pulses `TICK_HZ` times a second; `transfer` renews the lease; `core_busy` is shown to the host.
    The job waits in registers that the firmware never clears, so one given during start-up is not lost.
    """

    def __init__(self) -> None:
        self.tick = Signal()
        self.transfer = Signal()
        self.core_busy = Signal()

        self.lock = _status_register("lock", "Reading it takes the lock, unless `held` is set.")
        self.status = _status_register("status", "The same fields. Reading it renews the lease.")
        ticket_bits = MAILBOX_STATUS["ticket"].bits
        self.unlock = CSRStorage(ticket_bits, description="Writing the holder's `ticket` frees the lock.")
        self.state = CSRStorage(MAILBOX_STATUS["state"].bits, description="The firmware's `State`.")
        self.waiting = CSRStatus(description="Set by a job's last word, cleared as `state` becomes WORKING.")
        self.tested = CSRStorage(
            reset_less=True, description="Set by a host whose self-test passed. A reset leaves it alone."
        )
        doorbell = self._add_record(JOB)[-1]
        self._add_record(REPLY)

        self.sync += [
            If(self.state.re & (self.state.storage == State.WORKING), self.waiting.status.eq(0)),
            If(doorbell.re, self.waiting.status.eq(1)),
        ]

        held, wanted, ticket = Signal(), Signal(), Signal(ticket_bits)
        age = Signal(max=LEASE_SECONDS * TICK_HZ + 1)
        given_back = self.unlock.re & (self.unlock.storage == ticket)
        self.sync += [
            If(self.tick, age.eq(age + 1)),
            If(~held | self.status.we | self.transfer, age.eq(0)),
            If(self.lock.we, held.eq(1), wanted.eq(held)),
            If(held & (given_back | (age == LEASE_SECONDS * TICK_HZ)), held.eq(0), ticket.eq(ticket + 1)),
        ]

        shown = {
            "state": self.state.storage,
            "waiting": self.waiting.status,
            "core_busy": self.core_busy,
            "held": held,
            "wanted": wanted,
            "tested": self.tested.storage,
            "mark": MAILBOX_MARK,
            "ticket": ticket,
        }
        for register in self.lock, self.status:
            self.comb += [getattr(register.fields, name).eq(value) for name, value in shown.items()]

    def _add_record(self, layout: Layout) -> list[CSRStorage]:
        words = [CSRStorage(32, name=f"{layout.name}_{f.name}", description=f.doc) for f in layout.fields]
        for word in words:
            setattr(self, word.name, word)
        return words
