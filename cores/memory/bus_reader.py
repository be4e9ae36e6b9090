"""The bus reader, through which the CPU and the host read the map memory."""

from litex.gen import LiteXModule
from litex.soc.interconnect import wishbone
from migen import Cat, If
from migen.genlib.cdc import PulseSynchronizer

from litenpu.cores.array.operands import OperandFetch
from litenpu.cores.hdl import Value, data_signal, signal


class BusReader(LiteXModule):
    """Answers Wishbone reads on `bus` from the map memory in the `core` domain, in about 15 cycles.

    It ignores writes. Steps go first, so a read during a program disturbs nothing and returns other bytes
    than it asked for.
    """

    def __init__(self, fetch: OperandFetch) -> None:
        bus: Value = wishbone.Interface(data_width=32, address_width=32, addressing="word")
        self.bus = bus

        self.ask = PulseSynchronizer("sys", "core")
        self.answer = PulseSynchronizer("core", "sys")
        asked = signal(self, "asked")
        address = data_signal(self, "peek_address", len(fetch.peek_address))
        self.comb += self.ask.i.eq(bus.cyc & bus.stb & ~asked)
        self.sync += [
            If(self.ask.i, asked.eq(1), address.eq(bus.adr << 2)),
            bus.ack.eq(self.answer.o),
            If(bus.ack, asked.eq(0)),
        ]

        progress = signal(self, "peek_progress", OperandFetch.PEEK_LATENCY + 1)
        data = data_signal(self, "peeked", 32)
        self.comb += [fetch.peek.eq(progress[0]), self.answer.i.eq(progress[-1])]
        self.sync.core += [
            progress.eq(Cat(self.ask.o, progress)),
            If(self.ask.o, fetch.peek_address.eq(address)),
            If(progress[-1], data.eq(Cat(fetch.map.data[:4]))),
        ]
        self.sync += If(self.answer.o, bus.dat_r.eq(data))
