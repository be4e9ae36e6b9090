"""The map memory, which holds rings of rows and whole maps, and the water level of the ring."""

from litex.gen import LiteXModule
from migen import Array, Cat, If, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import (
    Value,
    chunks,
    data_signal,
    delayed,
    endpoint,
    log2,
    register,
    sext,
    valid_chain,
    wire,
)
from litenpu.cores.primitives import BlockRam
from litenpu.formats.config import WORD_BYTES, Config


def rotate(values: list[Value], amount: Value) -> list[Value]:
    """Item i of the result is values[i + amount], around the end."""
    return [Array(values[i:] + values[:i])[amount] for i in range(len(values))]


class LineBuffer(LiteXModule):
    """A dual-port memory of byte-wide banks, so that both ports work at any byte address.

    `fill` writes up to a DMA word, which a read three cycles later sees. `read` at `address` gives
    `config.fetch_bytes` bytes in `data`, `LATENCY` cycles later. Neither stalls; addresses wrap.
    """

    LATENCY = 5

    def __init__(self, config: Config) -> None:
        self.fill = fill = endpoint(payloads.fill(config))
        self.read = Signal()
        self.address = Signal(log2(config.map_bytes))

        banks = config.fetch_bytes
        depth = config.map_bytes // banks
        self.rams = [BlockRam(8, depth, "map") for _ in range(banks)]
        self.submodules += self.rams

        def bank_rows(address: Value) -> list[Value]:
            """Banks below the first byte's hold their part of an access one row further on."""
            first, row = address[: log2(banks)], address[log2(banks) :]
            following = wire(self, row + 1, log2(depth))
            return [register(self, Mux(first > bank, following, row), log2(depth)) for bank in range(banks)]

        backwards = wire(self, -fill.address, log2(WORD_BYTES))
        stored = [register(self, byte, 8) for byte in rotate(chunks(fill.data, 8), backwards)]
        spread = wire(self, fill.mask << fill.address[: log2(banks)], 2 * banks)
        enables = register(self, Mux(fill.valid, spread[:banks] | spread[banks:], 0), banks)
        for bank, row in enumerate(bank_rows(fill.address)):
            self.rams[bank].store(enables[bank], row, stored[bank % WORD_BYTES])

        reading = valid_chain(self, self.read, 1)[1]
        first = delayed(self, self.address[: log2(banks)], 3)
        rows = bank_rows(self.address)
        data = [register(self, ram.fetch(reading, row), 8) for ram, row in zip(self.rams, rows, strict=True)]
        data = [register(self, Array((data + data)[i : i + 4])[first[:2]], 8) for i in range(banks)]
        coarse = delayed(self, first[2:], 1)
        self.data = [register(self, Array((data + data)[i : i + banks : 4])[coarse], 8) for i in range(banks)]


class WaterLevel(LiteXModule):
    """Counts the rows that the DMA has written to the ring, and those that the reader has left behind.

    `clear` empties the ring, before its load. `start` begins the COMPUTE that awaits it. `row_written` and
    `row_read` (a row of sums) are pulses. The DMA may write the rows below `freed` plus the ring's slots, and
    the reader may read those below `written`; `level`, for waveforms, is what lies between.
    """

    def __init__(self, command: Value) -> None:
        self.clear = Signal()
        self.start = Signal()
        self.row_written = Signal()
        self.row_read = Signal()
        self.written = Signal(16)
        self.freed = Signal(16)
        self.level = Signal(16)

        window = data_signal(18, "window")
        rows_left = Signal(16)
        reading = Signal()
        self.comb += self.level.eq(Mux(self.written > self.freed, self.written - self.freed, 0))
        self.sync += [
            If(self.row_written, self.written.eq(self.written + 1)),
            If(self.row_read, window.eq(window + command.row_stride), rows_left.eq(rows_left - 1)),
            If(
                reading,
                If(~window[-1], self.freed.eq(Cat(window[:16]))),
                If(rows_left == 0, self.freed.eq(0xFFFF), reading.eq(0)),
            ),
            If(
                self.start,
                window.eq(sext(command.top, len(window))),
                rows_left.eq(command.rows),
                reading.eq(1),
            ),
            If(self.clear, self.written.eq(0), self.freed.eq(0), reading.eq(0)),
        ]
