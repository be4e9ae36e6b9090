"""The pooling unit: maximum, minimum and average over windows of the lanes' stream."""

from litex.gen import LiteXModule
from migen import Cat, If, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import (
    Loop,
    Value,
    any_of,
    carry,
    chunks,
    data_signal,
    delayed,
    endpoint,
    log2,
    members,
    register,
    sext,
    signed_less,
    valid_chain,
    wire,
)
from litenpu.cores.primitives import MULTIPLIER_LATENCY, BlockRam, Primitives
from litenpu.formats.commands import Pool
from litenpu.formats.config import POOL_GAP, Config

TOTAL_BITS = 18


class PoolUnit(LiteXModule):
    """Reduces `pool_width` consecutive sums of `pool_height` consecutive rows to one result.

    Partial results of all three modes share one line buffer, a slot for each beat of a row of results. A
    window's last beat gives a result on `source`, `LATENCY` cycles later. It never stalls, and needs sums
    `POOL_GAP` cycles apart. `enable`, its clock enable, and those of its RAM are low while it is empty.
    """

    LATENCY = POOL_GAP + MULTIPLIER_LATENCY + 2

    def __init__(self, config: Config, command: Value, primitives: Primitives) -> None:
        self.start = Signal()
        self.sink = sink = endpoint(payloads.beat(config))
        self.source = source = endpoint(payloads.beat(config))
        self.busy = Signal()

        slot, opens, closes = self._walk(config, command)
        valid = valid_chain(self, sink.valid, self.LATENCY)
        self.enable = enable = register(self, self.busy, 1)
        carry(self, sink, source, self.LATENCY, "last", "count")
        self.comb += [
            source.valid.eq(valid[-1] & delayed(self, closes, self.LATENCY)),
            self.busy.eq(any_of(valid)),
        ]

        def stage(value: Value, bits: int) -> Value:
            return register(self, value, bits, enable)

        # A maximum or minimum takes the average's way out, times 2 and shifted by 1.
        average = register(self, command.pool == Pool.AVERAGE, 1)
        minimum = register(self, command.pool == Pool.MIN, 1)
        reciprocal = register(self, Mux(average, command.reciprocal, 2), len(command.reciprocal))
        shift = register(self, Mux(average, command.pool_shift - 1, 0), len(command.pool_shift))

        self.ram = BlockRam(TOTAL_BITS * config.lanes, config.pool_slots, "partials")
        stored = chunks(self.ram.fetch(sink.valid, slot), TOTAL_BITS)
        opens = delayed(self, opens, 2)
        updates = []
        for value, old, result in zip(members(sink, "value"), stored, members(source, "value"), strict=True):
            value, old = stage(register(self, value, 16, sink.valid), 16), stage(old, TOTAL_BITS)
            replace = stage(opens | (~average & (signed_less(old[:16], value) ^ minimum)), 1)
            kept = stage(old + Mux(average, sext(value, TOTAL_BITS), 0), TOTAL_BITS)
            updates.append(wire(self, Mux(replace, sext(stage(value, 16), TOTAL_BITS), kept), TOTAL_BITS))

            product = primitives.multiply(
                self, stage(updates[-1], TOTAL_BITS), reciprocal, TOTAL_BITS, enable
            )
            halves = stage(sext(product, 48) >> shift, 17)
            self.comb += result.eq(stage(halves + 1, 17)[1:])
        self.ram.store(valid[POOL_GAP - 1], delayed(self, slot, POOL_GAP - 1), Cat(updates))

    def _walk(self, config: Config, command: Value) -> tuple[Value, Value, Value]:
        """The slot of the beat at `sink`, and whether it opens and closes its window."""
        across, pixels, groups, down = loops = [
            Loop(count)
            for count in (command.pool_width, command.out_pixels, command.groups, command.pool_height)
        ]
        slot, first_slot = (data_signal(log2(config.pool_slots), name) for name in ("slot", "first_slot"))
        first_column, first_row = data_signal(1, "first_column"), data_signal(1, "first_row")
        rewind = [slot.eq(0), first_slot.eq(0)]
        next_window = [
            pixels.advance(),
            first_slot.eq(slot + 1),
            If(
                pixels.last,
                groups.advance(),
                If(groups.last, down.advance(), first_row.eq(down.last), rewind),
            ),
        ]
        self.sync += [
            If(
                self.sink.valid,
                slot.eq(slot + 1),
                If(
                    self.sink.last,
                    across.advance(),
                    first_column.eq(across.last),
                    If(across.last, next_window).Else(slot.eq(first_slot)),
                ),
            ),
            If(self.start, [loop.restart() for loop in loops], rewind, first_column.eq(1), first_row.eq(1)),
        ]
        return slot, first_column & first_row, across.last & down.last
