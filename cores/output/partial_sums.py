"""Joins the parts of sums that take several commands."""

from litex.gen import LiteXModule
from migen import Cat, If, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import (
    Value,
    any_of,
    carry,
    chunks,
    data_signal,
    delayed,
    endpoint,
    log2,
    members,
    register,
    valid_chain,
)
from litenpu.cores.hdl.primitives import Primitives
from litenpu.cores.memory.slots import SlotMemory
from litenpu.formats.commands import ACCUMULATOR_BITS
from litenpu.formats.config import Config


class PartialSums(LiteXModule):
    """Each beat has the next slot. With `resume` that is added, and with `hold` the beat ends there.

    `start` goes back to slot 0. `source` follows `sink` by `LATENCY` cycles. It never stalls.
    """

    LATENCY = SlotMemory.LATENCY + 2

    def __init__(self, config: Config, command: Value, slots: SlotMemory, primitives: Primitives) -> None:
        self.start = Signal()
        self.sink = sink = endpoint(payloads.raw_beat(config))
        self.source = source = endpoint(payloads.raw_beat(config))
        self.busy = Signal()

        valid = valid_chain(self, "valid", sink.valid, self.LATENCY)
        carry(
            self,
            sink,
            source,
            self.LATENCY,
            "last",
            "count",
            "constant",
            *payloads.names(payloads.LINE_FLAGS),
        )
        holding = valid_chain(self, "holding", valid[-2] & command.hold, 1)[1]
        self.comb += self.busy.eq(any_of(valid))
        self.sync += source.valid.eq(valid[-2] & ~command.hold)

        read, write = (
            data_signal(self, name, log2(config.pool_slots)) for name in ("read_slot", "write_slot")
        )
        self.sync += [
            If(sink.valid, read.eq(read + 1)),
            If(holding, write.eq(write + 1)),
            If(self.start, read.eq(0), write.eq(0)),
        ]
        resuming = register(self, "resuming", command.resume, 1)
        stored = chunks(slots.fetch(sink.valid & resuming, read), ACCUMULATOR_BITS)
        enable = primitives.inner_enable(self.busy)
        for lane, (value, held) in enumerate(zip(members(sink, "value"), stored, strict=True)):
            value = delayed(self, f"lane{lane}_value", value, self.LATENCY - 1, enable)
            held = register(self, f"lane{lane}_held", Mux(resuming, held, 0), len(held), enable)
            total = register(self, f"lane{lane}_total", value + held, len(held), enable)
            self.comb += members(source, "value")[lane].eq(total)
        slots.store(holding, write, Cat(members(source, "value")))
