"""Cuts LOAD commands and the program itself into bursts for the DMA."""

from litex.gen import LiteXModule
from migen import Array, C, Cat, If, Mux, NextState, NextValue, Signal

from litenpu.cores.control.regions import Span
from litenpu.cores.hdl import (
    Payload,
    copy,
    data_signal,
    endpoint,
    fields,
    fired,
    log2,
    register,
    signal,
    state_machine,
    wire,
)
from litenpu.cores.payloads import BURST_WORDS, DRAM_WORD_BITS, INDEX_BITS, names
from litenpu.formats.commands import ADDRESS_BITS, COUNT_BITS, Load, Region, Target, fill_bits
from litenpu.formats.config import WORD_BYTES, Config

OFFSET_BITS = log2(WORD_BYTES)

PHASE_BITS = 2
"""Bits of a DMA word's place in a word of the widest port."""

PROGRAM = max(Target) + 1
"""The target of the program's own words."""

RUN_BURST = 16
"""Words in a burst of the program or of a background load."""

RUN_AHEAD = 4
"""Most bursts of either that are under way. That covers the DRAM's latency, and delays a ring little."""


def queued_load(config: Config) -> Payload:
    return [*((field.name, field.bits) for field in Load.layout(config).fields), ("index", INDEX_BITS)]


def run(config: Config, word_bits: int, count_bits: int) -> Payload:
    """A row of whole DMA words."""
    return [*_purpose(config), *_origin(config, word_bits), ("words", count_bits)]


def background_load(config: Config) -> Payload:
    return run(config, ADDRESS_BITS - OFFSET_BITS, fill_bits(config) + 1 - OFFSET_BITS)


def _purpose(config: Config) -> Payload:
    return [("target", PROGRAM.bit_length()), ("checked", 1), ("destination", fill_bits(config))]


def _origin(config: Config, word_bits: int = DRAM_WORD_BITS) -> Payload:
    return [("region", Load.layout(config)["region"].bits), ("word", word_bits), ("index", INDEX_BITS)]


def delivery(config: Config) -> Payload:
    """Where a burst's words go. The outermost bytes are `head` of the first word and `tail` of the last."""
    return [
        ("words", BURST_WORDS.bit_length()),
        *_purpose(config),
        ("head", OFFSET_BITS),
        ("tail", OFFSET_BITS),
        ("row_end", 1),
        ("load_end", 1),
        ("background", 1),
    ]


def burst(config: Config) -> Payload:
    return [*delivery(config), *_origin(config)]


class LoadSplitter(LiteXModule):
    """From queued loads to bursts, one every four cycles; both sides can stall.

    A row for the ring waits until `rows_freed` has made a slot for it, and any other burst until `defer` is
    low. A row's first burst is cut short to end with a word of the widest port, so that no later one shares
    a port word with its neighbour.
    """

    def __init__(self, config: Config, spans: dict[Region, Span]) -> None:
        self.sink = sink = endpoint(queued_load(config))
        self.source = source = endpoint(burst(config))
        self.rows_freed = Signal(COUNT_BITS)
        self.defer = Signal()

        load = fields(Load.layout(config))
        address = data_signal(self, "address", ADDRESS_BITS + 2)
        # A row's last byte, counted from the end of the burst in hand: negative once it lies in that burst.
        beyond = data_signal(self, "beyond", ADDRESS_BITS + 2)
        final, stride = beyond[-1], BURST_WORDS * WORD_BYTES
        destination = data_signal(self, "destination", len(load.destination))
        row, slot = data_signal(self, "row", COUNT_BITS), data_signal(self, "slot", COUNT_BITS)
        overhang = register(self, "overhang", load.length - (stride + 1), len(beyond))
        ring = register(self, "ring", load.target == Target.RING, 1)
        limit = register(self, "limit", self.rows_freed + load.ring_rows, COUNT_BITS + 1)
        wraps = register(self, "wraps", ring & (slot == load.ring_rows), 1)
        last_row = register(self, "last_row", row == load.rows, 1)
        blocked = register(self, "blocked", ring & (row >= limit), 1)
        bases = Array(spans[region].base for region in Region)
        base = register(self, "base_phase", bases[load.region], PHASE_BITS)
        phase = wire(self, "phase", address[OFFSET_BITS:][:PHASE_BITS] + base, PHASE_BITS)
        correction = data_signal(self, "correction", len(source.words))
        last_word = wire(
            self, "last_word", Mux(final, beyond[OFFSET_BITS:], BURST_WORDS - 1), log2(BURST_WORDS)
        )

        self.fsm = fsm = state_machine(self)
        fsm.act("IDLE", sink.ready.eq(1), If(sink.valid, NextState("SETTLE")))
        self.sync += If(
            fsm.ongoing("IDLE"),
            copy(sink, load, *(field.name for field in Load.layout(config).fields)),
            copy(sink, source, "target", "checked", "region", "index"),
            address.eq(sink.address),
            destination.eq(sink.destination),
            row.eq(0),
            slot.eq(0),
        )
        fsm.act("SETTLE", NextState("LIMIT"))
        fsm.act("LIMIT", NextState("ROW"))
        fsm.act(
            "ROW",
            NextValue(source.word, address[OFFSET_BITS:]),
            NextValue(source.head, address[:OFFSET_BITS]),
            NextValue(source.destination, destination - address[:OFFSET_BITS]),
            NextValue(correction, 1 - phase),
            NextValue(beyond, overhang + Cat(address[:OFFSET_BITS], phase)),
            If(~blocked, NextValue(row, row + 1), NextValue(slot, slot + 1), NextState("MEASURE")),
        )
        fsm.act(
            "MEASURE",
            NextValue(source.words, last_word + correction),
            NextValue(source.tail, Mux(final, beyond[:OFFSET_BITS], WORD_BYTES - 1)),
            NextValue(source.row_end, final),
            If(ring | ~self.defer, NextValue(source.valid, 1), NextState("BURST")),
        )
        self.comb += source.load_end.eq(source.row_end & last_row)
        fsm.act(
            "BURST",
            If(
                source.ready,
                NextValue(source.valid, 0),
                If(source.row_end, NextState("NEXT_ROW")).Else(NextState("NEXT_BURST")),
            ),
        )
        fsm.act(
            "NEXT_BURST",
            NextValue(source.word, source.word + source.words),
            NextValue(source.head, 0),
            NextValue(correction, 1),
            NextValue(source.destination, source.destination + (source.words << OFFSET_BITS)),
            NextValue(beyond, beyond - stride),
            NextState("MEASURE"),
        )
        fsm.act(
            "NEXT_ROW",
            NextValue(address, address + load.pitch),
            NextValue(destination, Mux(wraps, load.destination, destination + load.destination_pitch)),
            If(wraps, NextValue(slot, 0)),
            If(last_row, NextState("IDLE")).Else(NextState("ROW")),
        )


class RunSplitter(LiteXModule):
    """From runs of one word or more to bursts, one every three cycles; both sides can stall.

    `retired` pulses for each burst that has been used. No burst is begun while `RUN_AHEAD` others have not
    been, or while `defer` is high.
    """

    def __init__(self, config: Config, runs: Payload, background: bool) -> None:
        self.sink = sink = endpoint(runs)
        self.source = source = endpoint(burst(config))
        self.retired = Signal()
        self.defer = Signal()

        # The last word, counted from the end of the burst in hand: negative once it lies in that burst.
        beyond = data_signal(self, "beyond", max(len(sink.words), RUN_BURST.bit_length()) + 1)
        busy, first, following, measuring = (
            signal(self, name) for name in ("busy", "first", "following", "measuring")
        )
        ahead = signal(self, "ahead", RUN_AHEAD.bit_length())
        begun = wire(self, "begun", measuring & ~ahead[-1] & ~self.defer, 1)
        self.comb += [
            sink.ready.eq(~busy),
            source.tail.eq(WORD_BYTES - 1),
            source.background.eq(background),
        ]
        self.sync += [
            first.eq(fired(sink)),
            following.eq(fired(source) & ~source.load_end),
            measuring.eq(first | following | (measuring & ~begun)),
            source.valid.eq(begun | (source.valid & ~source.ready)),
            ahead.eq(ahead + begun - self.retired),
            If(fired(source) & source.load_end, busy.eq(0)),
            If(
                following,
                source.word.eq(source.word + RUN_BURST),
                source.destination.eq(source.destination + RUN_BURST * WORD_BYTES),
            ),
            If(first | following, beyond.eq(beyond - Cat(first, C(RUN_BURST // 2)))),
            If(
                measuring,
                source.words.eq(Mux(beyond[-1], beyond[: log2(RUN_BURST)] + 1, RUN_BURST)),
                source.load_end.eq(beyond[-1]),
            ),
            If(
                ~busy,
                busy.eq(sink.valid),
                copy(sink, source, *names([*_purpose(config), *_origin(config)])),
                beyond.eq(sink.words),
            ),
        ]
