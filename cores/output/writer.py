"""The writer: queues results, and takes them to the map memory or to DRAM."""

from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from migen import Array, If, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.control.regions import Span
from litenpu.cores.hdl import (
    Value,
    any_of,
    buffer,
    chunks,
    copy,
    data_signal,
    endpoint,
    fired,
    log2,
    register,
    signal,
    valid_chain,
    wire,
)
from litenpu.cores.hdl.primitives import stored_in
from litenpu.cores.memory.maps import rotate
from litenpu.cores.payloads import DRAM_WORD_BITS
from litenpu.formats.commands import ADDRESS_BITS, Region
from litenpu.formats.config import WORD_BYTES, Config

QUEUE_DEPTH = 512
IN_FLIGHT = 64
"""More pieces than the pipeline between the pacer and the queue can hold."""

WRITABLE = (Region.SCRATCH, Region.OUTPUT, Region.TRACE)


class Writer(LiteXModule):
    """`sink` never stalls, provided that no sum is begun while `room` is low. `fill` and `dram` can stall.

    `to_dram` and `region` say where pieces go, and change only while `busy` is low. A piece outside the
    region raises `fault` and stays unwritten. `flush` sends a fence, and `busy` lasts until `flushed`.
    A piece reaches `fill` in three cycles at the least, and `dram` in six.
    """

    def __init__(self, config: Config, spans: dict[Region, Span]) -> None:
        self.to_dram = Signal()
        self.region = Signal(payloads.REGION_BITS)
        self.room = Signal()
        self.fill = fill = endpoint(payloads.fill(config))
        self.dram = endpoint(payloads.DRAM_WRITE)
        self.flush = Signal()
        self.flushed = Signal()
        self.bytes_written = Signal(WORD_BYTES.bit_length())
        self.fault = Signal()
        self.busy = Signal()

        pieces = payloads.piece(payloads.piece_bytes(config))
        self.queue = stored_in(
            "block", "storage_of_pieces", stream.SyncFIFO(pieces, QUEUE_DEPTH, buffered=True)
        )
        self.head = buffer(payloads.piece(WORD_BYTES), skid=True)
        self._cut(self.queue.source, self.head.sink)
        self.sink = self.queue.sink
        self.sync += self.room.eq(self.queue.level < QUEUE_DEPTH - IN_FLIGHT)

        piece = self.head.source
        mask = wire(self, "mask", ~(0x1FF << piece.size), WORD_BYTES)
        advance = signal(self, "advance")
        self.comb += [
            fill.valid.eq(piece.valid & ~self.to_dram),
            copy(piece, fill, "address", "data"),
            fill.mask.eq(mask),
            piece.ready.eq(Mux(self.to_dram, advance, fill.ready)),
        ]

        # One cycle: turn the bytes to their places in a word, and find the piece's last word.
        valid = valid_chain(self, "valid", piece.valid & self.to_dram, 2, advance)
        offset = piece.address[: log2(WORD_BYTES)]
        taken = advance & valid[0]
        turned = rotate(chunks(piece.data, 8), wire(self, "backwards", -offset, len(offset)))
        turned = [register(self, f"turned{at}", byte, 8, taken) for at, byte in enumerate(turned)]
        masks = register(self, "masks", mask << offset, 2 * WORD_BYTES, taken)
        word = register(self, "word", piece.address[len(offset) :], ADDRESS_BITS - len(offset), taken)
        self.sync += self.bytes_written.eq(Mux(taken, piece.size, 0))

        # One cycle: check it against the region.
        sizes = Array(spans[region].size if region in WRITABLE else 0 for region in Region)
        size = register(self, "region_size", sizes[self.region], DRAM_WORD_BITS)
        final = register(self, "final_word", size - 1, DRAM_WORD_BITS)
        base = register(
            self, "region_base", Array(spans[region].base for region in Region)[self.region], DRAM_WORD_BITS
        )
        self.output = buffer(payloads.DRAM_WRITE, skid=True)
        out = self.output.sink
        spill, outside = data_signal(self, "spill", WORD_BYTES), data_signal(self, "outside")
        spills = data_signal(self, "spills")
        self.sync += If(
            advance,
            out.address.eq(base + word),
            [place.eq(byte) for place, byte in zip(chunks(out.data, 8), turned, strict=True)],
            out.mask.eq(masks[:WORD_BYTES]),
            spill.eq(masks[WORD_BYTES:]),
            spills.eq(masks[WORD_BYTES]),
            outside.eq((word >= size) | (masks[WORD_BYTES] & (word == final))),
        ).Elif(
            fired(out),
            out.address.eq(out.address + 1),
            out.mask.eq(spill),
            spills.eq(0),
        )

        # A piece that spills over its word is written twice.
        fence, fenced = signal(self, "fence"), signal(self, "fenced")
        self.comb += [
            self.fault.eq(valid[2] & outside),
            out.valid.eq((valid[2] & ~outside) | fence),
            out.last.eq(fence),
            advance.eq(~valid[2] | (out.ready & ~outside & ~spills)),
            self.output.source.connect(self.dram),
            self.busy.eq(any_of([self.sink.valid, self.queue.level != 0, piece.valid, *valid[1:], fenced])),
        ]
        self.sync += [
            If(out.ready, fence.eq(0)),
            If(self.flushed, fenced.eq(0)),
            If(self.flush, fence.eq(1), fenced.eq(1)),
        ]

    def _cut(self, piece: Value, word: Value) -> None:
        """Pass pieces on. Those of a core with many lanes may be two DMA words, and then take two cycles."""
        if len(piece.data) == len(word.data):
            self.comb += piece.connect(word)
            return
        second = signal(self, "second_word")
        more = ~second & (piece.size > WORD_BYTES)
        low, high = chunks(piece.data, len(word.data))
        self.comb += [
            word.valid.eq(piece.valid),
            word.address.eq(piece.address + Mux(second, WORD_BYTES, 0)),
            word.data.eq(Mux(second, high, low)),
            word.size.eq(Mux(more, WORD_BYTES, piece.size - Mux(second, WORD_BYTES, 0))),
            piece.ready.eq(word.ready & ~more),
        ]
        self.sync += If(fired(word), second.eq(more))
