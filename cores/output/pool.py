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
from litenpu.cores.hdl.primitives import MULTIPLIER_LATENCY, Primitives
from litenpu.cores.memory.slots import SlotMemory
from litenpu.formats.commands import POOL_TOTAL_BITS, RESULT_BITS, Pool
from litenpu.formats.config import POOL_GAP, Config


class PoolUnit(LiteXModule):
    """Reduces `pool_width` consecutive sums of `pool_height` consecutive rows to one result.

    Partial results of all three modes share the slot memory, a slot for each beat of a row of results. A
    window's last beat gives a result on `source`, `LATENCY` cycles later. It never stalls, and needs sums
    `POOL_GAP` cycles apart. `enable`, its clock enable, is low while it is empty.
    """

    LATENCY = POOL_GAP + MULTIPLIER_LATENCY + 2

    def __init__(self, config: Config, command: Value, slots: SlotMemory, primitives: Primitives) -> None:
        self.start = Signal()
        self.sink = sink = endpoint(payloads.beat(config))
        self.source = source = endpoint(payloads.beat(config))
        self.busy = Signal()

        slot, opens, closes = self._walk(config, command)
        valid = valid_chain(self, "valid", sink.valid, self.LATENCY)
        self.enable = enable = register(self, "enable", self.busy, 1)
        carry(self, sink, source, self.LATENCY, "last", "count")
        self.comb += [
            source.valid.eq(valid[-1] & delayed(self, "closes", closes, self.LATENCY)),
            self.busy.eq(any_of(valid)),
        ]

        def stage(name: str, value: Value, bits: int) -> Value:
            return register(self, name, value, bits, enable)

        # A maximum or minimum takes the average's way out, times 2 and shifted by 1.
        average = register(self, "average", command.pool == Pool.AVERAGE, 1)
        minimum = register(self, "minimum", command.pool == Pool.MIN, 1)
        reciprocal = register(
            self, "reciprocal", Mux(average, command.reciprocal, 2), len(command.reciprocal)
        )
        shift = register(self, "shift", Mux(average, command.pool_shift - 1, 0), len(command.pool_shift))

        bits = POOL_TOTAL_BITS
        stored = chunks(slots.fetch(sink.valid, slot), bits)[: config.lanes]
        opens = delayed(self, "opens", opens, 2)
        updates = []
        for index, old in enumerate(stored):
            lane, value = f"lane{index}", members(sink, "value")[index]
            value = register(self, f"{lane}_value_d1", value, RESULT_BITS, sink.valid)
            value = stage(f"{lane}_value_d2", value, RESULT_BITS)
            better = signed_less(old[:RESULT_BITS], value) ^ minimum
            replace = stage(f"{lane}_replace", opens | (~average & better), 1)
            kept = stage(f"{lane}_kept", old + Mux(average, sext(value, bits), 0), bits)
            value = stage(f"{lane}_value_d3", value, RESULT_BITS)
            updates.append(wire(self, f"{lane}_update", Mux(replace, sext(value, bits), kept), bits))

            total = stage(f"{lane}_total", updates[-1], bits)
            product = primitives.multiply(self, f"{lane}_product", total, reciprocal, bits, enable)
            halves = stage(
                f"{lane}_halves", sext(product, RESULT_BITS + (1 << len(shift))) >> shift, RESULT_BITS + 1
            )
            self.comb += members(source, "value")[index].eq(
                stage(f"{lane}_rounded", halves + 1, len(halves))[1:]
            )
        slots.store(valid[POOL_GAP - 1], delayed(self, "slot", slot, POOL_GAP - 1), Cat(updates))

    def _walk(self, config: Config, command: Value) -> tuple[Value, Value, Value]:
        """The slot of the beat at `sink`, and whether it opens and closes its window."""
        across, pixels, groups, down = loops = [
            Loop(self, name, getattr(command, name))
            for name in ("pool_width", "out_pixels", "groups", "pool_height")
        ]
        slot, first_slot = (
            data_signal(self, name, log2(config.pool_slots)) for name in ("slot", "first_slot")
        )
        first_column, first_row = data_signal(self, "first_column"), data_signal(self, "first_row")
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
