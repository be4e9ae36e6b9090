"""The Wishbone window on the map memory."""

from litex.gen import LiteXModule
from litex.soc.interconnect import wishbone
from migen import Cat, If, Signal
from migen.genlib.cdc import PulseSynchronizer

from litenpu.cores.hdl import Value, data_signal
from litenpu.cores.operands import OperandFetch


class MapWindow(LiteXModule):
    """Answers reads on `bus` from the map memory in the `core` domain, in about 15 cycles; ignores writes.

    Steps go first, so a read during a program disturbs nothing and returns other bytes than it asked for.
    """

    def __init__(self, fetch: OperandFetch) -> None:
        bus: Value = wishbone.Interface(data_width=32, address_width=32, addressing="word")
        self.bus = bus

        self.ask = PulseSynchronizer("sys", "core")
        self.answer = PulseSynchronizer("core", "sys")
        asked = Signal()
        address = data_signal(len(fetch.peek_address), "address")
        self.comb += self.ask.i.eq(bus.cyc & bus.stb & ~asked)
        self.sync += [
            If(self.ask.i, asked.eq(1), address.eq(bus.adr << 2)),
            bus.ack.eq(self.answer.o),
            If(bus.ack, asked.eq(0)),
        ]

        progress = Signal(OperandFetch.PEEK_LATENCY + 1)
        data = data_signal(32, "data")
        self.comb += [fetch.peek.eq(progress[0]), self.answer.i.eq(progress[-1])]
        self.sync.core += [
            progress.eq(Cat(self.ask.o, progress)),
            If(self.ask.o, fetch.peek_address.eq(address)),
            If(progress[-1], data.eq(Cat(fetch.line_buffer.data[:4]))),
        ]
        self.sync += If(self.answer.o, bus.dat_r.eq(data))
