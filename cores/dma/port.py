"""Shares one LiteDRAM native port between the core's reads and writes."""

from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from migen import If, Mux, ResetInserter, Signal

from litenpu.cores.dma.reads import PortReader
from litenpu.cores.dma.writes import PortWriter
from litenpu.cores.hdl import Value, buffer, copy, fired, register, signal
from litenpu.cores.hdl.primitives import stored_in

PORT_WIDTHS = (16, 32, 64, 128, 256)

TURN_BITS = 8
"""One direction keeps the port for up to 2**TURN_BITS cycles while the other waits: turning round is slow."""


class DramPort(LiteXModule):
    """`reader.sink`, `reader.source` and `writer.sink` speak DMA words, in the port's clock domain.
    All three can stall, and the DRAM sets the latency.

    `flushed` pulses once the controller has taken all that was written before a fence. `abort` drops whatever
    has not reached the port. What has is seen through, so `abort` must last until `idle`.
    """

    def __init__(self, port: Value) -> None:
        if port.mode != "both" or port.clock_domain != "sys" or port.data_width not in PORT_WIDTHS:
            raise ValueError(
                "LiteNPU needs a read-write DRAM port of 16 to 256 bits in the sys domain, "
                f"not a {port.data_width}-bit {port.mode!r} port in {port.clock_domain!r}"
            )
        self.abort = Signal()
        self.flushed = Signal()
        self.idle = Signal()

        self.reader = ResetInserter()(PortReader(port.address_width, port.data_width))
        self.writer = ResetInserter()(PortWriter(port.address_width, port.data_width))
        self.commands = buffer([("we", 1), ("addr", port.address_width)], skid=True)
        # The controller takes write data when it likes, valid or not, so the data is queued with its command.
        write_data = [("data", port.data_width), ("we", port.data_width // 8)]
        self.data = stored_in("distributed", "write_data", stream.SyncFIFO(write_data, 16, buffered=True))

        read, write, command = self.reader.requests, self.writer.source, self.commands.sink
        replied = register(self, "replied", port.rdata.valid, 1)
        writing = signal(self, "writing")
        drained = self.data.level == 0
        storing = writing & write.valid & ~write.last & ~self.abort
        self.comb += [
            self.reader.reset.eq(self.abort),
            self.writer.reset.eq(self.abort),
            command.valid.eq(Mux(writing, storing & self.data.sink.ready, read.valid & ~self.abort)),
            command.we.eq(writing),
            command.addr.eq(Mux(writing, write.addr, read.addr)),
            read.ready.eq(~writing & command.ready),
            write.ready.eq(Mux(write.last, drained, writing & command.ready & self.data.sink.ready)),
            self.data.sink.valid.eq(storing & command.ready),
            copy(write, self.data.sink, "data", "we"),
            self.commands.source.connect(port.cmd, omit={"last"}),
            port.cmd.last.eq(1),
            self.data.source.connect(port.wdata),
            port.rdata.ready.eq(1),
            self.reader.replies.valid.eq(replied),
            self.reader.replies.data.eq(
                register(self, "reply", port.rdata.data, port.data_width, port.rdata.valid)
            ),
        ]

        # A direction is given up after a few cycles without work, which bridges the gap between two bursts.
        wanted = Mux(writing, read.valid, write.valid & ~write.last)
        working = register(self, "working", Mux(writing, write.valid & ~write.last, read.valid), 1)
        held, unused = signal(self, "held", TURN_BITS + 1), signal(self, "unused", 2)
        unanswered = signal(self, "unanswered", 12)
        self.sync += [
            If(working, unused.eq(0)).Elif(~unused[-1], unused.eq(unused + 1)),
            If(wanted, held.eq(held + 1)),
            If(wanted & (held[-1] | (unused[-1] & ~working)), writing.eq(~writing), held.eq(0), unused.eq(0)),
            unanswered.eq(unanswered + register(self, "asked", fired(command) & ~writing, 1) - replied),
            self.idle.eq((unanswered == 0) & drained),
            self.flushed.eq(fired(write) & write.last),
        ]
