"""Writes for a LiteDRAM native port of any width, from masked DMA words."""

from litex.gen import LiteXModule
from migen import Array, Cat, If, Mux

from litenpu.cores import payloads
from litenpu.cores.hdl import Payload, buffer, chunks, endpoint, fired, log2, register, signal, wire
from litenpu.cores.payloads import WORD_BITS
from litenpu.formats.config import WORD_BYTES


def port_write(address_bits: int, port_bits: int) -> Payload:
    return [("addr", address_bits), ("data", port_bits), ("we", port_bits // 8)]


class PortWriter(LiteXModule):
    """From `sink` to port words on `source`, a cycle or more later; both can stall. Fences keep their place.

    A narrow port gets only the parts of a word that have bytes to write. A wide port's word collects DMA
    words until one comes for another address, or a fence does.
    """

    def __init__(self, address_bits: int, port_bits: int) -> None:
        self.held = buffer(payloads.DRAM_WRITE)
        self.sink = self.held.sink
        self.source = endpoint(port_write(address_bits, port_bits))
        if port_bits <= WORD_BITS:
            self._split(port_bits)
        else:
            self._merge(port_bits // WORD_BITS)

    def _split(self, port_bits: int) -> None:
        word, source = self.held.source, self.source
        masks = chunks(word.mask, port_bits // 8)
        sent = signal(self, "sent", len(masks))
        waiting = wire(self, "waiting", Cat(mask != 0 for mask in masks) & ~sent, len(masks))
        part = signal(self, "part", max(1, log2(len(masks))))
        self.comb += [
            [If(waiting[index], part.eq(index)) for index in reversed(range(len(masks)))],
            source.valid.eq(word.valid),
            source.last.eq(word.last),
            source.addr.eq(word.address << log2(len(masks)) | part),
            source.data.eq(Array(chunks(word.data, port_bits))[part]),
            source.we.eq(Array(masks)[part]),
            word.ready.eq(source.ready & (word.last | (waiting >> part == 1))),
        ]
        self.sync += If(fired(source), sent.eq(Mux(word.ready, 0, sent | 1 << part)))

    def _merge(self, words: int) -> None:
        word, source = self.held.source, self.source
        occupied = signal(self, "occupied")
        address = word.address[log2(words) :]

        # Whether a word joins the one before it is worked out as it enters the register in front.
        entering = self.sink.address[log2(words) :]
        previous = register(self, "previous", entering, len(entering), fired(self.sink))
        joins = register(self, "joins", (entering == previous) & ~self.sink.last, 1, fired(self.sink))
        merging = wire(self, "merging", occupied & joins & ~source.last, 1)
        self.comb += [
            source.valid.eq(occupied & (source.last | (word.valid & ~joins))),
            word.ready.eq(~occupied | merging | source.ready),
        ]
        place = word.address[: log2(words)]
        lanes = []
        for index, byte in enumerate(chunks(source.data, 8)):
            at = index % WORD_BYTES
            lanes.append(
                If(
                    (place == index // WORD_BYTES) & word.mask[at],
                    byte.eq(word.data[8 * at :][:8]),
                    source.we[index].eq(1),
                )
            )
        self.sync += [
            If(fired(source), occupied.eq(0)),
            If(
                fired(word),
                occupied.eq(1),
                source.addr.eq(address),
                source.last.eq(word.last),
                If(~merging, source.we.eq(0)),
                lanes,
            ),
        ]
