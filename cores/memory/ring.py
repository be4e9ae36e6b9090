"""The water level of a ring: a span of the map memory that rows from DRAM go round."""

from litex.gen import LiteXModule
from migen import If, Mux, Signal

from litenpu.cores.hdl import Value, data_signal, sext, signal
from litenpu.cores.payloads import ROW_BITS
from litenpu.formats.commands import COUNT_BITS


class WaterLevel(LiteXModule):
    """Counts the rows that the DMA has written to the ring, and those that the reader has left behind.

    `clear` empties the ring, before its load. `start` begins the COMPUTE that awaits it. `row_written` and
    `row_read` (a row of sums) are pulses. The DMA may write the rows below `freed` plus the ring's slots, and
    the reader may read those below `written`; `level`, for waveforms, is what lies between.
    `written` follows its pulse by one cycle, and `freed` by two. It never stalls.
    """

    def __init__(self, command: Value) -> None:
        self.clear = Signal()
        self.start = Signal()
        self.row_written = Signal()
        self.row_read = Signal()
        self.written = Signal(COUNT_BITS)
        self.freed = Signal(COUNT_BITS)
        self.level = Signal(COUNT_BITS)

        window = data_signal(self, "window_top", ROW_BITS)
        rows_left = signal(self, "rows_left", COUNT_BITS)
        reading = signal(self, "reading")
        self.comb += self.level.eq(Mux(self.written > self.freed, self.written - self.freed, 0))
        self.sync += [
            If(self.row_written, self.written.eq(self.written + 1)),
            If(self.row_read, window.eq(window + command.row_stride), rows_left.eq(rows_left - 1)),
            If(
                reading,
                If(~window[-1], self.freed.eq(window[:COUNT_BITS])),
                If(rows_left == 0, self.freed.eq((1 << COUNT_BITS) - 1), reading.eq(0)),
            ),
            If(
                self.start,
                window.eq(sext(command.top, len(window))),
                rows_left.eq(command.rows),
                reading.eq(1),
            ),
            If(self.clear, self.written.eq(0), self.freed.eq(0), reading.eq(0)),
        ]
