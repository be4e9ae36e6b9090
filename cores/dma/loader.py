"""The reading half of the DMA: checks bursts against their regions, and delivers what comes back."""

from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from migen import Array, If, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.control.regions import Span
from litenpu.cores.dma import bursts
from litenpu.cores.dma.bursts import PROGRAM, LoadSplitter, ProgramFetcher
from litenpu.cores.dma.crc import Crc32
from litenpu.cores.hdl import (
    Value,
    buffer,
    copy,
    data_signal,
    endpoint,
    fired,
    register,
    signal,
    valid_chain,
    wire,
)
from litenpu.cores.hdl.primitives import stored_in
from litenpu.cores.payloads import DRAM_WORD_BITS
from litenpu.formats.commands import LOAD_QUEUE, Region, Target
from litenpu.formats.config import WORD_BYTES, Config

PROGRAM_WORDS = 64
"""How far the program is fetched ahead."""

BURSTS_IN_FLIGHT = 32

SETTLING = 3
"""Cycles from a word's delivery until every memory can be read for it."""


class Loader(LiteXModule):
    """Runs the LOADs given to `sink` in order, and fetches the program into `program` between their bursts.

    `dram_read` can stall. `dram_data` is taken at a word a cycle, and leaves a cycle later on
    `fills[target]`, which cannot stall. `row_done` pulses for each row of a ring and `load_done` for each
    LOAD. A burst outside its region is never asked for: it raises `fault`, with its command in `fault_index`.
    """

    def __init__(
        self, config: Config, spans: dict[Region, Span], program_offset: Value, program_size: Value
    ) -> None:
        self.start = Signal()
        self.dram_read = endpoint(payloads.DRAM_READ)
        self.dram_data = endpoint(payloads.DRAM_DATA)
        self.fills: dict[Target, Value] = {
            target: endpoint(payloads.fill(config), f"to_{target.name.lower()}")
            for target in Target
            if target not in (Target.NONE, Target.RING)
        }
        self.row_done = Signal()
        self.load_done = Signal()
        self.fault = Signal()
        self.fault_index = Signal(payloads.INDEX_BITS)

        self.queue = stored_in(
            "distributed", "queued_loads", stream.SyncFIFO(bursts.queued_load(config), LOAD_QUEUE)
        )
        self.splitter = LoadSplitter(config, spans)
        self.fetcher = ProgramFetcher(config, program_offset, program_size, PROGRAM_WORDS)
        self.deliveries = stored_in(
            "distributed", "deliveries", stream.SyncFIFO(bursts.delivery(config), BURSTS_IN_FLIGHT)
        )
        self.words = stored_in(
            "distributed", "program_words", stream.SyncFIFO(payloads.DRAM_DATA, PROGRAM_WORDS, buffered=True)
        )
        self.crc = Crc32(2)
        self.sink, self.program = self.queue.sink, self.words.source
        self.command_crc, self.data_crc = self.crc.values
        self.comb += [
            self.queue.source.connect(self.splitter.sink),
            self.fetcher.start.eq(self.start),
            self.fetcher.taken.eq(fired(self.program)),
            self.crc.clear.eq(self.start),
        ]
        self._request(config, spans)
        self._deliver(config)

    def _request(self, config: Config, spans: dict[Region, Span]) -> None:
        """Take a burst, the program's first; find its end; check it; ask for it."""
        burst = endpoint(bursts.burst(config), "burst")
        fetch, load = self.fetcher.source, self.splitter.source
        names = payloads.names(bursts.burst(config))
        taken, measured, checked = (signal(self, name) for name in ("taken", "measured", "checked"))
        idle = ~(taken | measured | checked)
        readable = [spans[region] for region in Region if region != Region.TRACE]
        base = register(self, "base", Array(span.base for span in readable)[burst.region], DRAM_WORD_BITS)
        size = register(self, "size", Array(span.size for span in readable)[burst.region], DRAM_WORD_BITS)
        end = register(self, "burst_end", burst.word + burst.words, DRAM_WORD_BITS + 1)
        outside = register(self, "outside", end > size, 1)
        allowed = checked & ~outside
        self.comb += [
            fetch.ready.eq(idle),
            load.ready.eq(idle & ~fetch.valid),
            self.fault.eq(checked & outside),
            self.fault_index.eq(burst.index),
            self.dram_read.valid.eq(allowed & self.deliveries.sink.ready),
            self.dram_read.address.eq(register(self, "address", base + burst.word, DRAM_WORD_BITS)),
            self.dram_read.words.eq(burst.words),
            self.deliveries.sink.valid.eq(allowed & self.dram_read.ready),
            copy(burst, self.deliveries.sink, *payloads.names(bursts.delivery(config))),
        ]
        self.sync += [
            If(idle, If(fetch.valid, copy(fetch, burst, *names)).Else(copy(load, burst, *names))),
            taken.eq(idle & (fetch.valid | load.valid)),
            measured.eq(taken),
            checked.eq(measured | (checked & ~fired(self.dram_read))),
        ]

    def _deliver(self, config: Config) -> None:
        self.current = buffer(bursts.delivery(config))
        delivery, data = self.current.source, self.dram_data
        count = signal(self, "word_number", len(delivery.words), reset=1)
        last = wire(self, "last_word", count == delivery.words, 1)
        arrived = fired(data)
        self.comb += [
            self.deliveries.source.connect(self.current.sink),
            data.ready.eq(delivery.valid),
            delivery.ready.eq(data.valid & last),
        ]
        self.sync += If(arrived, count.eq(Mux(last, 1, count + 1)))

        fill = endpoint(payloads.fill(config), "fill")
        following = data_signal(self, "following", len(fill.address))
        address = Mux(count == 1, delivery.destination, following)
        self.sync += If(
            arrived,
            fill.data.eq(data.data),
            fill.address.eq(address),
            following.eq(address + WORD_BYTES),
            fill.mask.eq(Mux(count == 1, 0xFF << delivery.head, 0xFF) & ~Mux(last, 0xFE << delivery.tail, 0)),
        )

        def pulse(name: str, condition: Value, cycles: int = 1) -> Value:
            return valid_chain(self, name, arrived & condition, cycles)[-1]

        ring = delivery.target == Target.RING
        for target, port in self.fills.items():
            chosen = (delivery.target == target) | (ring if target == Target.MAP else 0)
            self.comb += [
                port.valid.eq(pulse(f"for_{target.name.lower()}", chosen)),
                copy(fill, port, "address", "data", "mask"),
            ]
        self.comb += [
            self.words.sink.valid.eq(pulse("for_program", delivery.target == PROGRAM)),
            self.words.sink.data.eq(fill.data),
            self.crc.data.eq(fill.data),
            self.crc.enables.eq(self.words.sink.valid | pulse("for_crc", delivery.checked) << 1),
            self.row_done.eq(pulse("row_end", last & delivery.row_end & ring, SETTLING)),
            self.load_done.eq(pulse("load_end", last & delivery.load_end, SETTLING)),
        ]
