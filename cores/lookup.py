"""The tables that stand for every one-input int8 function."""

from litex.gen import LiteXModule
from migen import Array, Cat, If, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import (
    Value,
    any_of,
    carry,
    chunks,
    endpoint,
    log2,
    members,
    register,
    sext,
    valid_chain,
)
from litenpu.cores.primitives import BlockRam
from litenpu.formats.commands import TABLE_BYTES
from litenpu.formats.config import WORD_BYTES, Config


class Lookup(LiteXModule):
    """Replaces each value by its table entry if the command says so, in `LATENCY` cycles.

    `fill` writes every lane's copy of the tables. It never stalls.
    """

    LATENCY = 3

    def __init__(self, config: Config, command: Value) -> None:
        self.fill = fill = endpoint(payloads.fill(config))
        self.sink = sink = endpoint(payloads.beat(config))
        self.source = source = endpoint(payloads.beat(config))
        self.busy = Signal()

        valid = valid_chain(self, sink.valid, self.LATENCY)
        carry(self, sink, source, self.LATENCY, "last", "count")
        self.comb += [source.valid.eq(valid[-1]), self.busy.eq(any_of(valid))]

        depth = config.tables * TABLE_BYTES // WORD_BYTES
        self.rams = [BlockRam(32, depth, "tables") for _ in range(config.lanes)]
        self.submodules += self.rams
        filling = register(self, fill.valid, 1)
        row = register(self, fill.address[log2(WORD_BYTES) :], log2(depth), fill.valid)
        data = register(self, fill.data, 32, fill.valid)
        for ram, value, result in zip(
            self.rams, members(sink, "value"), members(source, "value"), strict=True
        ):
            ram.store(filling, row, data)
            stored = ram.fetch(sink.valid & command.lookup, Cat(value[2:8], command.table))
            entries = Array(sext(entry, 16) for entry in chunks(register(self, stored, 32, valid[1]), 8))
            value = register(self, register(self, value, 16, valid[0]), 16, valid[1])
            self.sync += If(valid[2], result.eq(Mux(command.lookup, entries[value[:2]], value)))
