"""Byte writes on a DRAM without byte masks, such as the Colorlight's: read the word, and write it whole."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from litedram.common import LiteDRAMNativePort
from litedram.core.crossbar import LiteDRAMCrossbar
from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from migen import Cat, If, Mux, Signal

from litenpu.cores.hdl import chunks, fired
from litenpu.cores.hdl.primitives import stored_in


class WholeWords(LiteXModule):
    """`port` is a native port in front of `dram`, on which every write has all its bytes.

    Reads and whole words pass at one a cycle. A part of a word holds the port until the word has been read.
    A write's data is taken only with its command, so whoever sees the data gone knows that it has its turn.
    No other port may write the same word meanwhile.
    """

    def __init__(self, dram: Any) -> None:
        self.port = port = LiteDRAMNativePort("both", dram.address_width, dram.data_width)
        # A master may send a write's data only after its command, and the controller takes it at will.
        self.held = stream.Buffer(port.cmd.description)
        self.words = stored_in("distributed", "whole_words", stream.SyncFIFO([("data", dram.data_width)], 16))
        command, write, words = self.held.source, port.wdata, self.words

        old, asked, known, unanswered = Signal(dram.data_width), Signal(), Signal(), Signal(8)
        whole = known | (write.we == (1 << len(write.we)) - 1)
        storing = command.we & write.valid & whole & words.sink.ready
        asking = command.we & write.valid & ~whole & ~asked & (unanswered == 0)
        merged = zip(write.we, chunks(write.data, 8), chunks(old, 8), strict=True)
        self.comb += [
            port.cmd.connect(self.held.sink),
            dram.cmd.valid.eq(command.valid & (~command.we | storing | asking)),
            dram.cmd.we.eq(command.we & whole),
            dram.cmd.addr.eq(command.addr),
            dram.cmd.last.eq(1),
            command.ready.eq(dram.cmd.ready & (~command.we | storing)),
            write.ready.eq(fired(command) & command.we),
            words.sink.valid.eq(write.ready),
            words.sink.data.eq(Cat(Mux(*choice) for choice in merged)),
            words.source.connect(dram.wdata),
            dram.wdata.we.eq(-1),
            dram.rdata.ready.eq(1),
            port.rdata.valid.eq(dram.rdata.valid & ~asked),
            port.rdata.data.eq(dram.rdata.data),
        ]
        self.sync += [
            unanswered.eq(unanswered + (fired(command) & ~command.we) - port.rdata.valid),
            If(fired(dram.cmd) & asking, asked.eq(1)),
            If(asked & dram.rdata.valid, old.eq(dram.rdata.data), known.eq(1)),
            If(write.ready, asked.eq(0), known.eq(0)),
        ]


def in_whole_words(crossbar: Any, dram: Any) -> Any:
    """A port that takes byte masks, in front of one of the crossbar's."""
    front = WholeWords(dram)
    crossbar.submodules += front
    return front.port


def ports_in_whole_words() -> AbstractContextManager[Any]:
    """Meanwhile every new port of a crossbar is one. LiteX makes the CPU's deep inside `add_sdram`."""
    plain: Any = LiteDRAMCrossbar.get_port
    return patch.object(LiteDRAMCrossbar, "get_port", lambda self: in_whole_words(self, plain(self)))
