"""Cuts LOAD commands and the program itself into bursts for the DMA."""

from litex.gen import LiteXModule
from migen import Array, If, Mux, NextState, NextValue, Signal

from litenpu.cores.control.regions import Span
from litenpu.cores.hdl import (
    Payload,
    Value,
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
from litenpu.cores.payloads import BURST_WORDS, DRAM_WORD_BITS, INDEX_BITS
from litenpu.formats.commands import ADDRESS_BITS, COUNT_BITS, Load, Region, Target, fill_bits
from litenpu.formats.config import WORD_BYTES, Config

OFFSET_BITS = log2(WORD_BYTES)

PHASE_BITS = 2
"""Bits of a DMA word's place in a word of the widest port."""

PROGRAM = max(Target) + 1
"""The target of the program's own words."""

PROGRAM_BURST = 16


def queued_load(config: Config) -> Payload:
    return [*((field.name, field.bits) for field in Load.layout(config).fields), ("index", INDEX_BITS)]


def delivery(config: Config) -> Payload:
    """Where a burst's words go. The outermost bytes are `head` of the first word and `tail` of the last."""
    return [
        ("words", BURST_WORDS.bit_length()),
        ("target", PROGRAM.bit_length()),
        ("checked", 1),
        ("destination", fill_bits(config)),
        ("head", OFFSET_BITS),
        ("tail", OFFSET_BITS),
        ("row_end", 1),
        ("load_end", 1),
    ]


def burst(config: Config) -> Payload:
    region = Load.layout(config)["region"]
    return [*delivery(config), ("region", region.bits), ("word", DRAM_WORD_BITS), ("index", INDEX_BITS)]


class LoadSplitter(LiteXModule):
    """From queued loads to bursts, one every two cycles; both sides can stall.

    A row for the ring waits until `rows_freed` has made a slot for it. A row's first burst is cut short
    to end with a word of the widest port, so that no later one shares a port word with its neighbour.
    """

    def __init__(self, config: Config, spans: dict[Region, Span]) -> None:
        self.sink = sink = endpoint(queued_load(config))
        self.source = source = endpoint(burst(config))
        self.rows_freed = Signal(COUNT_BITS)

        load = fields(Load.layout(config))
        address = data_signal(self, "address", ADDRESS_BITS + 2)
        extent = data_signal(self, "extent", ADDRESS_BITS + 1)
        words_after = extent[OFFSET_BITS:]
        destination = data_signal(self, "destination", len(load.destination))
        row, slot = data_signal(self, "row", COUNT_BITS), data_signal(self, "slot", COUNT_BITS)
        length_less_one = register(self, "length_less_one", load.length - 1, len(load.length))
        ring = register(self, "ring", load.target == Target.RING, 1)
        limit = register(self, "limit", self.rows_freed + load.ring_rows, COUNT_BITS + 1)
        last_slot = register(self, "last_slot", slot == load.ring_rows, 1)
        last_row = register(self, "last_row", row == load.rows, 1)
        blocked = register(self, "blocked", ring & (row >= limit), 1)
        bases = Array(spans[region].base for region in Region)
        base = register(self, "base_phase", bases[load.region], PHASE_BITS)
        phase = data_signal(self, "phase", PHASE_BITS)
        start = wire(self, "start", address + (base << OFFSET_BITS), OFFSET_BITS + PHASE_BITS)
        final = wire(self, "final_burst", words_after[log2(BURST_WORDS) :] == 0, 1)

        self.fsm = fsm = state_machine(self)
        fsm.act(
            "IDLE",
            sink.ready.eq(1),
            If(sink.valid, NextState("SETTLE")),
        )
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
            NextValue(phase, start[OFFSET_BITS:]),
            NextValue(extent, length_less_one + start),
            If(~blocked, NextValue(row, row + 1), NextValue(slot, slot + 1), NextState("MEASURE")),
        )
        fsm.act(
            "MEASURE",
            NextValue(source.words, Mux(final, words_after[: log2(BURST_WORDS)] + 1, BURST_WORDS) - phase),
            NextValue(phase, 0),
            NextValue(source.tail, Mux(final, extent[:OFFSET_BITS], WORD_BYTES - 1)),
            NextValue(source.row_end, final),
            NextState("BURST"),
        )
        wraps = ring & last_slot
        self.comb += source.load_end.eq(source.row_end & last_row)
        fsm.act(
            "BURST",
            source.valid.eq(1),
            If(
                source.ready,
                NextValue(source.word, source.word + source.words),
                NextValue(source.head, 0),
                NextValue(source.destination, source.destination + (source.words << OFFSET_BITS)),
                NextValue(extent, extent - BURST_WORDS * WORD_BYTES),
                NextState("MEASURE"),
                If(
                    source.row_end,
                    NextValue(address, address + load.pitch),
                    NextValue(
                        destination, Mux(wraps, load.destination, destination + load.destination_pitch)
                    ),
                    If(wraps, NextValue(slot, 0)),
                    If(last_row, NextState("IDLE")).Else(NextState("ROW")),
                ),
            ),
        )


class ProgramFetcher(LiteXModule):
    """After `start`, asks for the `size` words from word `offset` of the image, never more than `room` ahead.

    `taken` pulses for each word that leaves the buffer. `source` can stall.
    """

    def __init__(self, config: Config, offset: Value, size: Value, room: int) -> None:
        self.start = Signal()
        self.taken = Signal()
        self.source = source = endpoint(burst(config))

        left = signal(self, "words_left", len(size))
        reserved = signal(self, "reserved", room.bit_length())
        self.comb += [source.target.eq(PROGRAM), source.region.eq(Region.IMAGE)]
        self.sync += [
            reserved.eq(reserved + Mux(fired(source), source.words, 0) - self.taken),
            If(
                ~source.valid,
                source.valid.eq((left != 0) & (reserved <= room - PROGRAM_BURST)),
                source.words.eq(Mux(left[log2(PROGRAM_BURST) :] != 0, PROGRAM_BURST, left)),
            ).Elif(
                source.ready,
                source.valid.eq(0),
                source.word.eq(source.word + PROGRAM_BURST),
                left.eq(left - source.words),
            ),
            If(self.start, source.word.eq(offset), left.eq(size)),
        ]
