"""The tables that stand for every one-input int8 function."""

from litex.gen import LiteXModule
from migen import Array, Cat, If, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import (
    Value,
    any_of,
    carry,
    chunks,
    delayed,
    endpoint,
    log2,
    members,
    register,
    sext,
    signal,
    valid_chain,
)
from litenpu.cores.hdl.primitives import BlockRam
from litenpu.formats.commands import RESULT_BITS, TABLE_BYTES, TABLE_ENTRIES
from litenpu.formats.config import WORD_BYTES, Config

STORED_BITS = payloads.WORD_BITS // 2
"""The half of a DMA word that holds entries."""


class Lookup(LiteXModule):
    """Replaces each value that is `tabled` by its table entry, in `LATENCY` cycles.

    `fill` writes every lane's copy of the tables. It never stalls.
    """

    WORD_LATENCY = 2
    LATENCY = WORD_LATENCY + 1

    def __init__(self, config: Config, command: Value) -> None:
        self.fill = fill = endpoint(payloads.fill(config))
        self.sink = sink = endpoint(payloads.scaled_beat(config))
        self.source = source = endpoint(payloads.beat(config))
        self.busy = Signal()

        valid = valid_chain(self, "valid", sink.valid, self.LATENCY)
        carry(self, sink, source, self.LATENCY, "last", "count")
        self.comb += [source.valid.eq(valid[-1]), self.busy.eq(any_of(valid))]

        depth = config.tables * TABLE_BYTES // WORD_BYTES
        self.rams = [BlockRam(STORED_BITS, depth, "tables") for _ in range(config.lanes)]
        self.submodules += self.rams
        filling = register(self, "filling", fill.valid, 1)
        row = register(self, "write_row", fill.address[log2(WORD_BYTES) :], log2(depth), fill.valid)
        data = register(self, "write_data", fill.data, STORED_BITS, fill.valid)
        self._asked, self._word = signal(self, "asked"), signal(self, "asked_word", log2(depth))
        tabled, self._words = delayed(self, "tabled", sink.tabled, self.WORD_LATENCY), []
        for lane, ram in enumerate(self.rams):
            value, result = members(sink, "value")[lane], members(source, "value")[lane]
            ram.store(filling, row, data)
            enable, word = sink.valid & sink.tabled[lane], Cat(value[2 : log2(TABLE_ENTRIES)], command.table)
            if lane == 0:
                enable, word = enable | self._asked, Mux(self._asked, self._word, word)
            stored = ram.fetch(enable, word)
            stored = register(self, f"lane{lane}_entries", stored, STORED_BITS)
            self._words.append(stored)
            entries = Array(sext(entry, RESULT_BITS) for entry in chunks(stored, 8))
            for cycle in 0, 1:
                value = register(self, f"lane{lane}_value_d{cycle + 1}", value, RESULT_BITS, valid[cycle])
            self.sync += If(valid[2], result.eq(Mux(tabled[lane], entries[value[:2]], value)))

    def word(self, enable: Value, address: Value) -> Value:
        """For the function unit: four entries as one word, `WORD_LATENCY` cycles later."""
        self.comb += [self._asked.eq(enable), self._word.eq(address)]
        return self._words[0]
