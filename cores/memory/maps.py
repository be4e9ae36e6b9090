"""The map memory, which holds whole maps and rings of rows."""

from collections.abc import Iterable

from litex.gen import LiteXModule
from migen import Array, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import (
    Value,
    chunks,
    delayed,
    endpoint,
    log2,
    register,
    valid_chain,
    wire,
)
from litenpu.cores.hdl.primitives import BlockRam
from litenpu.formats.config import WORD_BYTES, Config


def rotate(values: list[Value], amount: Value) -> list[Value]:
    """Item i of the result is values[i + amount], around the end."""
    return [Array(values[i:] + values[:i])[amount] for i in range(len(values))]


class MapMemory(LiteXModule):
    """A dual-port memory of byte-wide banks, so that both ports work at any byte address.

    `fill` writes up to a DMA word, which a read three cycles later sees. `read` at `address` gives
    `config.fetch_bytes` bytes in `data`, `LATENCY` cycles later. Neither stalls; addresses wrap.
    """

    LATENCY = 5

    def __init__(self, config: Config) -> None:
        self.fill = fill = endpoint(payloads.fill(config))
        self.read = Signal()
        self.address = Signal(config.map_bits)

        banks = config.fetch_bytes
        depth = config.map_bytes // banks
        self.rams = [BlockRam(8, depth, "map") for _ in range(banks)]
        self.submodules += self.rams

        def bank_rows(port: str, address: Value) -> list[Value]:
            """Banks below the first byte's hold their part of an access one row further on."""
            first, row = address[: log2(banks)], address[log2(banks) :]
            following = wire(self, f"{port}_next_row", row + 1, log2(depth))
            rows = (Mux(first > bank, following, row) for bank in range(banks))
            return [register(self, f"{port}_row{bank}", row, log2(depth)) for bank, row in enumerate(rows)]

        def stage(name: str, values: Iterable[Value]) -> list[Value]:
            return [register(self, f"{name}{index}", value, 8) for index, value in enumerate(values)]

        backwards = wire(self, "backwards", -fill.address, log2(WORD_BYTES))
        stored = stage("write_byte", rotate(chunks(fill.data, 8), backwards))
        spread = wire(self, "spread", fill.mask << fill.address[: log2(banks)], 2 * banks)
        enables = register(self, "write_enables", Mux(fill.valid, spread[:banks] | spread[banks:], 0), banks)
        for bank, row in enumerate(bank_rows("write", fill.address)):
            self.rams[bank].store(enables[bank], row, stored[bank % WORD_BYTES])

        # The bytes are turned into place in two cycles: by up to three, and then by fours.
        reading = valid_chain(self, "read", self.read, 1)[1]
        first = delayed(self, "first_bank", self.address[: log2(banks)], 3)
        rows = bank_rows("read", self.address)
        data = stage("read_byte", [ram.fetch(reading, row) for ram, row in zip(self.rams, rows, strict=True)])
        data = stage("turned", [Array((data + data)[i : i + 4])[first[:2]] for i in range(banks)])
        fours = register(self, "fours", first[2:], len(first) - 2)
        self.data = stage("data", [Array((data + data)[i : i + banks : 4])[fours] for i in range(banks)])
