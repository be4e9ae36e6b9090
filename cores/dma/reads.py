"""Reads for a LiteDRAM native port of any width, from bursts of DMA words."""

from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from migen import Array, If, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import buffer, chunks, data_signal, endpoint, fired, log2, signal, wire
from litenpu.cores.hdl.primitives import stored_in
from litenpu.cores.payloads import WORD_BITS

BUFFER_DEPTH = 256
"""Entries of a DMA word or a port word, whichever is wider. That covers over 200 cycles of latency."""


class PortReader(LiteXModule):
    """Turns each burst on `sink` into port `requests`, and the port's `replies` into DMA words on `source`.

    `replies` cannot stall, so no request is made before its room in the buffer is reserved. The rest can.
    A request follows its burst by a cycle, and a word its reply by three or four.
    """

    def __init__(self, address_bits: int, port_bits: int, depth: int = BUFFER_DEPTH) -> None:
        self.sink = sink = endpoint(payloads.DRAM_READ)
        self.requests = requests = endpoint([("addr", address_bits)])
        self.replies = endpoint([("data", port_bits)])
        self.source = source = endpoint(payloads.DRAM_DATA)

        entry_bits = max(port_bits, WORD_BITS)
        words, beats = entry_bits // WORD_BITS, entry_bits // port_bits
        self.widen = stream.Converter(port_bits, entry_bits)
        self.buffer = stored_in(
            "block", "storage_of_reads", stream.SyncFIFO([("data", entry_bits)], depth, buffered=True)
        )
        self.head = buffer([("data", entry_bits)])
        entry = self.head.source
        self.comb += [
            self.replies.connect(self.widen.sink),
            self.widen.source.connect(self.buffer.sink, omit={"first", "last"}),
            self.buffer.source.connect(self.head.sink),
        ]

        # `room` is a cycle old, so it keeps one request in hand.
        self.reserved = reserved = Signal(max=depth * beats + 1)
        room, active = signal(self, "room"), signal(self, "active")
        self.sync += [
            reserved.eq(reserved + fired(requests) - Mux(fired(entry), beats, 0)),
            room.eq(reserved < depth * beats - 1),
        ]

        skipped = sink.address & words - 1
        extent = wire(self, "extent", skipped + sink.words - 1, len(sink.words))
        left = data_signal(self, "requests_left", len(sink.words) + log2(beats))
        self.comb += [sink.ready.eq(~active), requests.valid.eq(active & room)]
        self.sync += If(
            ~active,
            active.eq(sink.valid),
            requests.addr.eq(sink.address >> log2(words) << log2(beats)),
            left.eq((extent >> log2(words) << log2(beats)) | beats - 1),
        ).Elif(
            fired(requests),
            active.eq(left != 0),
            requests.addr.eq(requests.addr + 1),
            left.eq(left - 1),
        )

        if words == 1:
            self.comb += entry.connect(source)
            return

        # A wide port's word may begin before the burst and end after it.
        bounds = [("begin", log2(words)), ("end", log2(words))]
        self.wanted = stored_in("distributed", "read_bounds", stream.SyncFIFO(bounds, depth, buffered=True))
        noted, wanted = self.wanted.sink, self.wanted.source
        end, passed = data_signal(self, "last_word", log2(words)), signal(self, "passed", log2(words))
        index = wire(self, "index", wanted.begin + passed, log2(words))
        self.sync += [
            If(~active, noted.begin.eq(skipped), end.eq(extent)).Elif(fired(requests), noted.begin.eq(0)),
            If(fired(source), passed.eq(Mux(entry.ready, 0, passed + 1))),
        ]
        self.comb += [
            noted.valid.eq(fired(requests)),
            noted.end.eq(Mux(left == 0, end, words - 1)),
            source.valid.eq(entry.valid),
            source.data.eq(Array(chunks(entry.data, WORD_BITS))[index]),
            entry.ready.eq(source.ready & (index == wanted.end)),
            wanted.ready.eq(fired(entry)),
        ]
