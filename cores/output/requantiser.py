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
from litenpu.cores.hdl.primitives import MULTIPLIER_LATENCY, Primitives
from litenpu.cores.memory.records import RecordMemory
from litenpu.formats.commands import (
    ACCUMULATOR_BITS,
    CONSTANT,
    NUDGE_BIT,
    RESULT_BITS,
    WIDE_MULTIPLIER_BITS,
    Rounding,
)
from litenpu.formats.config import Config

DIGIT = WIDE_MULTIPLIER_BITS
"""Unsigned bits that one multiplier input takes."""

PRODUCT_BITS = CONSTANT["bias"].bits + CONSTANT["multiplier"].bits
KEPT_BITS = RESULT_BITS + 10
"""What is left after shifting by whole bytes. Anything larger saturates, whatever the rest of the shift."""


class Requantiser(LiteXModule):
    """Scales one beat a cycle, as `Rounding` defines it, `LATENCY` cycles from `sink` to `source`.

    `fill` writes the constant memory, and `entry` has each lane's constant two cycles after a beat. It never
    stalls, and holds still while it is empty.
    """

    LATENCY = 3 + MULTIPLIER_LATENCY + 7

    def __init__(self, config: Config, command: Value, primitives: Primitives) -> None:
        self.sink = sink = endpoint(payloads.raw_beat(config))
        self.source = source = endpoint(payloads.scaled_beat(config))
        self.busy = Signal()

        self.constants = RecordMemory(config, CONSTANT, config.lanes, config.constant_entries)
        self.fill = self.constants.fill

        valid = valid_chain(self, "valid", sink.valid, self.LATENCY)
        carry(self, sink, source, self.LATENCY, "last", "count")
        self.comb += [source.valid.eq(valid[-1]), self.busy.eq(any_of(valid))]
        self.enable = register(self, "enable", self.busy, 1)
        wide = register(self, "wide", command.rounding == Rounding.WIDE, 1)

        stored = self.constants.fetch(sink.valid, sink.constant)
        self.entry = []
        for index, (value, bits) in enumerate(zip(members(sink, "value"), stored, strict=True)):
            lane = Lane(command, primitives, self.enable, wide, sink.valid, value, bits)
            self.submodules += lane
            self.comb += [
                members(source, "value")[index].eq(lane.result),
                source.tabled[index].eq(lane.tabled),
            ]
            self.entry.append(lane.stored)


class Lane(LiteXModule):
    """One channel of the requantiser. Its constant, `stored`, comes a cycle after `valid` and `value`."""

    def __init__(
        self,
        command: Value,
        primitives: Primitives,
        enable: Value,
        wide: Value,
        valid: Value,
        value: Value,
        stored: Value,
    ) -> None:
        self._primitives, self._multiplying, self._enable = (
            primitives,
            enable,
            primitives.inner_enable(enable),
        )

        constant = fields(CONSTANT)
        self.stored = self._stage("stored", stored, len(stored))
        self.comb += decode(CONSTANT, constant, self.stored)
        value = register(self, "sum", value, len(value), primitives.inner_enable(valid))
        key = delayed(self, "key", value[:8], Requantiser.LATENCY - 4, self._enable)
        two_sided = register(self, "two_sided", command.two_sided, 1)
        value = self._stage("scaled_part", Mux(two_sided, sext(value[8:], len(value)), value), len(value))

        bias = Cat(constant.bias, constant.multiplier[DIGIT:])[:ACCUMULATOR_BITS]
        total = self._stage("total", value + bias, ACCUMULATOR_BITS)
        twice = self._stage("twice", (command.rounding == Rounding.TWICE) & constant.shift[-1], 1)
        shift = self._stage("shift", constant.shift - 1, len(constant.shift))
        multiplier = self._stage("multiplier", constant.multiplier, len(constant.multiplier))
        product = self._product(total, multiplier, twice, wide)
        shift = delayed(self, "shift", shift, MULTIPLIER_LATENCY + 2, self._enable)
        keyed = self._stage("keyed", two_sided & ~signed_less(key, command.pad_high), 1)
        key = self._stage("late_key", key, len(key))
        self.result = self._result(command, product, shift, keyed, key)
        tabled = self._stage("tabled", Mux(two_sided, keyed, command.lookup), 1)
        self.tabled = delayed(self, "tabled", tabled, 1, self._enable)

    def _stage(self, name: str, value: Value, bits: int) -> Value:
        return register(self, name, value, bits, self._enable)

    def _product(self, total: Value, multiplier: Value, twice: Value, wide: Value) -> Value:
        """total * multiplier, with the nudge, from four multipliers and two more cycles.

        With WIDE the multiplier has no upper digit, which frees the fourth for the total's third digit.
        """
        low, high = total[:DIGIT], Cat(total[DIGIT : 2 * DIGIT], total[2 * DIGIT - 1] & ~wide)
        low_by, high_by = multiplier[:DIGIT], multiplier[DIGIT:]
        bottom, cross_low, cross_high, top = (
            self._primitives.multiply(self, name, a, b, DIGIT + 1, self._multiplying)
            for name, a, b in (
                ("bottom", low, low_by),
                ("cross_low", high, low_by),
                ("cross_high", low, Mux(wide, 0, high_by)),
                ("top", Mux(wide, sext(total[2 * DIGIT :], DIGIT + 1), high), Mux(wide, low_by, high_by)),
            )
        )
        bits, cross_bits = PRODUCT_BITS - DIGIT, len(cross_low) + 1
        down = delayed(self, "down", twice & high[-1], MULTIPLIER_LATENCY, self._enable)
        twice = delayed(self, "twice", twice, MULTIPLIER_LATENCY, self._enable)
        nudge = Cat(C(0, NUDGE_BIT - DIGIT), twice, Replicate(down, PRODUCT_BITS - NUDGE_BIT - 1))
        outer = self._stage("outer", Cat(bottom[DIGIT : 2 * DIGIT], top)[:bits] + nudge, bits)
        cross = self._stage(
            "cross_sum", sext(cross_low, cross_bits) + sext(cross_high, cross_bits), cross_bits
        )
        return Cat(
            delayed(self, "product_low", bottom[:DIGIT], 2, self._enable),
            self._stage("product_high", outer + sext(cross, bits), bits),
        )

    def _result(self, command: Value, product: Value, shift: Value, keyed: Value, key: Value) -> Value:
        """Five cycles, of which `key` takes two. `shift` is one short, and the last bit goes in rounding."""
        starts = range(0, 1 << len(shift), 8)
        extended = wire(self, "extended", sext(product, starts[-1] + KEPT_BITS), starts[-1] + KEPT_BITS)
        kept = self._stage(
            "kept", Array(extended[at : at + KEPT_BITS] for at in starts)[shift[3:]], KEPT_BITS
        )
        negative = self._stage("negative", extended[-1], 1)
        magnitude = wire(self, "magnitude", product ^ Replicate(extended[-1], PRODUCT_BITS), PRODUCT_BITS)
        spills = self._stage(
            "spills", Cat(magnitude >> at + KEPT_BITS - 1 != 0 for at in starts), len(starts)
        )
        shift = self._stage("kept_shift", shift, len(shift))

        halves = self._stage("halves", sext(kept, KEPT_BITS + 7) >> shift[:3], KEPT_BITS)
        huge = self._stage("huge", spills >> shift[3:], 1)

        offset = sext(Cat(1, command.zero_point), KEPT_BITS + 1)
        value = self._stage("rounded", sext(halves, KEPT_BITS + 1) + offset, KEPT_BITS + 1)[1:]
        huge = delayed(self, "huge", huge, 1, self._enable)
        negative = delayed(self, "negative", negative, 2, self._enable)

        below = self._stage("below", Mux(huge | keyed, negative & ~keyed, signed_less(value, command.low)), 1)
        above = self._stage(
            "above", Mux(huge | keyed, ~negative & ~keyed, signed_less(command.high, value)), 1
        )
        value = self._stage("unclamped", Mux(keyed, key, value), RESULT_BITS)
        return self._stage("result", Mux(above, command.high, Mux(below, command.low, value)), RESULT_BITS)
