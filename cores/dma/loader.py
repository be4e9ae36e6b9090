"""The reading half of the DMA: checks bursts against their regions, and delivers what comes back."""

from litex.gen import LiteXModule
from migen import Array, Cat, If, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.control.regions import Span
from litenpu.cores.dma import bursts
from litenpu.cores.dma.bursts import PROGRAM, RUN_AHEAD, RUN_BURST, LoadSplitter, RunSplitter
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
from litenpu.cores.hdl.queue import Queue
from litenpu.cores.payloads import DRAM_WORD_BITS, WORD_BITS
from litenpu.formats.commands import LOAD_QUEUE, Region, Target, background_queue
from litenpu.formats.config import WORD_BYTES, Config

BURSTS_IN_FLIGHT = 32

SETTLING = 3
"""Cycles from a word's delivery until every memory can be read for it."""


class Loader(LiteXModule):
    """Runs the LOADs given to `sink` in order, and those given to `background` in the gaps. The program goes
    before both, into `program`. While `defer` is high, only the program and a ring are read.

    `dram_read` can stall. `dram_data` is taken at a word a cycle, and leaves two cycles later on
    `fills[target]`; neither stalls. `row_done` pulses for each row of a ring, and `load_done` or
    `background_done` for each LOAD. A burst outside its region is never asked for: it raises `fault`, with
    its command in `fault_index`.
    """

    def __init__(
        self, config: Config, spans: dict[Region, Span], program_offset: Value, program_size: Value
    ) -> None:
        self.start = Signal()
        self.defer = Signal()
        self.dram_read = endpoint(payloads.DRAM_READ)
        self.dram_data = endpoint(payloads.DRAM_DATA)
        self.fills: dict[Target, Value] = {
            target: endpoint(payloads.fill(config), f"to_{target.name.lower()}")
            for target in Target
            if target not in (Target.NONE, Target.RING)
        }
        self.row_done = Signal()
        self.load_done = Signal()
        self.background_done = Signal()
        self.fault = Signal()
        self.fault_index = Signal(payloads.INDEX_BITS)

        self.loads = Queue("queued_loads", bursts.queued_load(config), LOAD_QUEUE)
        self.splitter = LoadSplitter(config, spans)
        self.refills = Queue("background_loads", bursts.background_load(config), background_queue(config))
        self.refiller = RunSplitter(config, bursts.background_load(config), background=True)
        self.deliveries = Queue("deliveries", [*bursts.delivery(config), ("single", 1)], BURSTS_IN_FLIGHT)
        self.crc = Crc32(2)
        self.sink, self.background = self.loads.sink, self.refills.sink
        self.command_crc, self.data_crc = self.crc.values
        self.comb += [
            self.loads.source.connect(self.splitter.sink),
            self.refills.source.connect(self.refiller.sink),
            [splitter.defer.eq(self.defer) for splitter in (self.splitter, self.refiller)],
            self.crc.clear.eq(self.start),
        ]
        self._fetch(config, program_offset, program_size)
        self._request(config, spans)
        self._deliver(config)

    def _fetch(self, config: Config, offset: Value, size: Value) -> None:
        """A burst of the program is retired once its last word has left the queue."""
        self.fetcher = RunSplitter(config, bursts.run(config, len(offset), len(size)), background=False)
        self.words = Queue("program_words", [*payloads.DRAM_DATA, ("burst_end", 1)], RUN_AHEAD * RUN_BURST)
        self.next_word = buffer(self.words.source.description.payload_layout)
        run, word = self.fetcher.sink, self.next_word.source
        self.program = endpoint(payloads.DRAM_DATA)
        self.comb += [
            run.valid.eq(self.start & register(self, "any_words", size != 0, 1)),
            run.target.eq(PROGRAM),
            run.region.eq(Region.IMAGE),
            run.word.eq(offset),
            run.words.eq(size),
            self.words.source.connect(self.next_word.sink),
            word.connect(self.program, omit={"burst_end"}),
        ]
        self.sync += self.fetcher.retired.eq(fired(word) & word.burst_end)

    def _request(self, config: Config, spans: dict[Region, Span]) -> None:
        """Take the most urgent burst; find its end; check it; ask for it."""
        burst = endpoint(bursts.burst(config), "burst")
        fetch, load, refill = self.fetcher.source, self.splitter.source, self.refiller.source
        names = payloads.names(bursts.burst(config))
        idle = signal(self, "idle", reset=1)
        taken, measured, checked = (signal(self, name) for name in ("taken", "measured", "checked"))
        readable = [spans[region] for region in Region if region != Region.TRACE]
        base = register(self, "base", Array(span.base for span in readable)[burst.region], DRAM_WORD_BITS)
        size = register(self, "size", Array(span.size for span in readable)[burst.region], DRAM_WORD_BITS)
        end = register(self, "burst_end", burst.word + burst.words, DRAM_WORD_BITS + 1)
        outside = register(self, "outside", end > size, 1)
        offered, noted = fetch.valid | load.valid | refill.valid, self.deliveries.sink
        self.comb += [
            fetch.ready.eq(idle),
            load.ready.eq(idle & ~fetch.valid),
            refill.ready.eq(idle & ~fetch.valid & ~load.valid),
            noted.valid.eq(measured),
            noted.single.eq(register(self, "single", burst.words == 1, 1)),
            copy(burst, noted, *payloads.names(bursts.delivery(config))),
            self.fault.eq(checked & outside),
            self.fault_index.eq(burst.index),
            self.dram_read.valid.eq(checked & ~outside),
            self.dram_read.address.eq(register(self, "address", base + burst.word, DRAM_WORD_BITS)),
            self.dram_read.words.eq(burst.words),
        ]
        self.sync += [
            If(
                idle,
                If(fetch.valid, copy(fetch, burst, *names))
                .Elif(load.valid, copy(load, burst, *names))
                .Else(copy(refill, burst, *names)),
            ),
            taken.eq(idle & offered),
            measured.eq(taken | (measured & ~noted.ready)),
            checked.eq(fired(noted) | (checked & ~fired(self.dram_read))),
            idle.eq((idle & ~offered) | fired(self.dram_read)),
        ]

    def _deliver(self, config: Config) -> None:
        """A burst is noted before it is asked for, so it is in `current` by the time that its words come."""
        noted, current = self.deliveries.source, endpoint(bursts.delivery(config), "current")
        first, last = data_signal(self, "first_word"), data_signal(self, "last_word")
        arrived = valid_chain(self, "arrived", self.dram_data.valid, 1)[1]
        data = register(self, "data", self.dram_data.data, WORD_BITS)
        self.comb += [self.dram_data.ready.eq(1), noted.ready.eq(~current.valid | (arrived & last))]
        self.sync += If(
            noted.ready,
            copy(noted, current, "valid", *payloads.names(bursts.delivery(config))),
            first.eq(1),
            last.eq(noted.single),
        ).Elif(
            arrived,
            current.words.eq(current.words - 1),
            current.destination.eq(current.destination + WORD_BYTES),
            first.eq(0),
            last.eq(current.words == 2),
        )

        fill = endpoint(payloads.fill(config), "fill")
        self.sync += [
            fill.data.eq(data),
            fill.address.eq(current.destination),
            fill.mask.eq(Mux(first, 0xFF << current.head, 0xFF) & ~Mux(last, 0xFE << current.tail, 0)),
        ]

        def pulse(name: str, condition: Value, cycles: int = 1) -> Value:
            return valid_chain(self, name, arrived & condition, cycles)[-1]

        ring, fetched = current.target == Target.RING, current.target == PROGRAM
        for target, port in self.fills.items():
            chosen = (current.target == target) | (ring if target == Target.MAP else 0)
            self.comb += [
                port.valid.eq(pulse(f"for_{target.name.lower()}", chosen)),
                copy(fill, port, "address", "data", "mask"),
            ]
        ended = wire(self, "ended", last & current.load_end & ~fetched, 1)
        self.sync += self.words.sink.burst_end.eq(last)
        self.comb += [
            self.words.sink.valid.eq(pulse("for_program", fetched)),
            self.words.sink.data.eq(fill.data),
            self.crc.data.eq(fill.data),
            self.crc.enables.eq(Cat(self.words.sink.valid, pulse("for_crc", current.checked))),
            self.refiller.retired.eq(pulse("refilled", last & current.background)),
            self.row_done.eq(pulse("row_end", last & current.row_end & ring, SETTLING)),
            self.load_done.eq(pulse("load_end", ended & ~current.background, SETTLING)),
            self.background_done.eq(pulse("background_end", ended & current.background, SETTLING)),
        ]
