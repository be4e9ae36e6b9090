"""The lanes: bias, multiplier, rounding shift, zero point and clamp."""

from litex.gen import LiteXModule
from migen import Array, C, Cat, Mux, Replicate, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import (
    Value,
    any_of,
    carry,
    decode,
    delayed,
    endpoint,
    fields,
    members,
    register,
    sext,
    signed_less,
    valid_chain,
    wire,
)
from litenpu.cores.primitives import MULTIPLIER_LATENCY, Primitives
from litenpu.cores.records import RecordMemory
from litenpu.formats.commands import ACCUMULATOR_BITS, CONSTANT, Rounding
from litenpu.formats.config import Config

DIGIT = 17
"""Unsigned bits that one multiplier input takes."""

PRODUCT_BITS = CONSTANT["bias"].bits + CONSTANT["multiplier"].bits
KEPT_BITS = 26
"""What is left after shifting by whole bytes. Anything larger saturates, whatever the rest of the shift."""


class Requantiser(LiteXModule):
    """Scales one beat a cycle, as `Rounding` defines it, `LATENCY` cycles from `sink` to `source`.

    `fill` writes the constant memory. It never stalls, and holds still while it is empty.
    """

    LATENCY = 3 + MULTIPLIER_LATENCY + 7

    def __init__(self, config: Config, command: Value, primitives: Primitives) -> None:
        self.sink = sink = endpoint(payloads.raw_beat(config))
        self.source = source = endpoint(payloads.beat(config))
        self.busy = Signal()

        self.constants = RecordMemory(config, CONSTANT, config.lanes, config.constant_entries)
        self.fill = self.constants.fill

        valid = valid_chain(self, sink.valid, self.LATENCY)
        carry(self, sink, source, self.LATENCY, "last", "count")
        self.comb += [source.valid.eq(valid[-1]), self.busy.eq(any_of(valid))]
        self._multiplying = register(self, self.busy, 1)
        self._enable = primitives.inner_enable(self._multiplying)
        self._wide = register(self, command.rounding == Rounding.WIDE, 1)
        self._primitives = primitives

        stored = self.constants.fetch(sink.valid, sink.constant)
        for value, bits, result in zip(members(sink, "value"), stored, members(source, "value"), strict=True):
            constant = fields(CONSTANT)
            self.comb += decode(CONSTANT, constant, self._stage(bits, len(bits)))
            value = self._stage(
                register(self, value, len(value), primitives.inner_enable(sink.valid)), len(value)
            )

            bias = Cat(constant.bias, constant.multiplier[DIGIT:])[:ACCUMULATOR_BITS]
            total = self._stage(value + bias, ACCUMULATOR_BITS)
            twice = self._stage((command.rounding == Rounding.TWICE) & constant.shift[5], 1)
            shift = self._stage(constant.shift - 1, 6)
            product = self._product(total, self._stage(constant.multiplier, len(constant.multiplier)), twice)
            shift = delayed(self, shift, MULTIPLIER_LATENCY + 2, self._enable)
            self.comb += result.eq(self._result(command, product, shift))

    def _stage(self, value: Value, bits: int) -> Value:
        return register(self, value, bits, self._enable)

    def _product(self, total: Value, multiplier: Value, twice: Value) -> Value:
        """total * multiplier, with the nudge, from four multipliers and two more cycles.

        With WIDE the multiplier has no upper digit, which frees the fourth for the total's third digit.
        """
        wide = self._wide
        low, high = total[:DIGIT], Cat(total[DIGIT : 2 * DIGIT], total[2 * DIGIT - 1] & ~wide)
        low_by, high_by = multiplier[:DIGIT], multiplier[DIGIT:]
        bottom, cross_low, cross_high, top = (
            self._primitives.multiply(self, a, b, DIGIT + 1, self._multiplying)
            for a, b in (
                (low, low_by),
                (high, low_by),
                (low, Mux(wide, 0, high_by)),
                (Mux(wide, sext(total[2 * DIGIT :], DIGIT + 1), high), Mux(wide, low_by, high_by)),
            )
        )
        bits = PRODUCT_BITS - DIGIT
        twice, down = (
            delayed(self, flag, MULTIPLIER_LATENCY, self._enable) for flag in (twice, twice & high[-1])
        )
        nudge = Cat(C(0, 30 - DIGIT), twice, Replicate(down, PRODUCT_BITS - 31))
        outer = self._stage(Cat(bottom[DIGIT : 2 * DIGIT], top)[:bits] + nudge, bits)
        cross = self._stage(sext(cross_low, 37) + sext(cross_high, 37), 37)
        return Cat(
            delayed(self, bottom[:DIGIT], 2, self._enable), self._stage(outer + sext(cross, bits), bits)
        )

    def _result(self, command: Value, product: Value, shift: Value) -> Value:
        """Five cycles. `shift` is one short, and the last bit goes in rounding."""
        extended = wire(self, sext(product, 56 + KEPT_BITS), 56 + KEPT_BITS)
        starts = range(0, 64, 8)
        kept = self._stage(Array(extended[at : at + KEPT_BITS] for at in starts)[shift[3:]], KEPT_BITS)
        negative = self._stage(extended[-1], 1)
        magnitude = wire(self, product ^ Replicate(extended[-1], PRODUCT_BITS), PRODUCT_BITS)
        spills = self._stage(Cat(magnitude >> at + KEPT_BITS - 1 != 0 for at in starts), len(starts))
        shift = self._stage(shift, 6)

        halves = self._stage(sext(kept, KEPT_BITS + 7) >> shift[:3], KEPT_BITS)
        huge = self._stage(spills >> shift[3:], 1)

        offset = sext(Cat(1, command.zero_point), KEPT_BITS + 1)
        value = self._stage(sext(halves, KEPT_BITS + 1) + offset, KEPT_BITS + 1)[1:]
        huge, negative = self._stage(huge, 1), delayed(self, negative, 2, self._enable)

        below = self._stage(Mux(huge, negative, signed_less(value, command.low)), 1)
        above = self._stage(Mux(huge, ~negative, signed_less(command.high, value)), 1)
        return self._stage(Mux(above, command.high, Mux(below, command.low, self._stage(value, 16))), 16)
