"""An instruction's arithmetic: product, rounding shift and addend."""

from litex.gen import LiteXModule
from migen import Array, C, Cat, Mux, Replicate

from litenpu.cores.functions.operands import Operands
from litenpu.cores.hdl import Value, delayed, log2, register, sext, wire
from litenpu.formats.commands import NUDGE_BIT
from litenpu.formats.functions import REGISTER_BITS, VALUE_BITS

PRODUCT_LATENCY = log2(REGISTER_BITS)


class Product(LiteXModule):
    """`value` follows `operands` by `LATENCY` cycles. No DSP is left, so adders multiply."""

    LATENCY = PRODUCT_LATENCY + 6

    def __init__(self, instruction: Value, operands: Operands, enable: Value) -> None:
        self._enable = enable
        product = self._multiply(operands.difference, operands.factor)

        # Where the product is 0, either nudge is lost in the shift.
        negative = delayed(
            self, "negative", operands.difference[-1] ^ operands.factor[-1], PRODUCT_LATENCY - 1, enable
        )
        shift = delayed(self, "shift", operands.shift, PRODUCT_LATENCY - 1, enable)
        twice = instruction.twice & (shift > NUDGE_BIT)
        down, twice = self._stage("down", twice & negative[0], 1), self._stage("twice", twice, 1)
        nudge = Cat(C(0, NUDGE_BIT), twice, Replicate(down, len(product) - NUDGE_BIT - 1))
        product = self._stage("nudged", product + nudge, len(product))

        shift = delayed(self, "late_shift", shift, 2, enable)
        bits, starts = VALUE_BITS + 8, range(0, len(product), 8)
        extended = wire(self, "extended", sext(product, starts[-1] + bits), starts[-1] + bits)
        kept = Array(extended[at : at + bits] for at in starts)[shift[3:-1]]
        kept = self._stage("kept", Mux(shift[-1], Replicate(product[-1], bits), kept), bits)
        halves = self._stage("halves", kept >> self._stage("fine_shift", shift, 3), VALUE_BITS + 1)
        rounded = self._stage("rounded", halves + 1, len(halves))[1:]
        lifted = self._stage("lifted", rounded << instruction.lift, VALUE_BITS)
        addend = delayed(self, "addend", operands.addend, self.LATENCY - 1, enable)
        self.value = self._stage("value", lifted + sext(addend, VALUE_BITS), VALUE_BITS)

    def _stage(self, name: str, value: Value, bits: int) -> Value:
        return register(self, name, value, bits, self._enable)

    def _multiply(self, a: Value, b: Value) -> Value:
        """Each level joins neighbouring terms. The top bit of `b` counts negatively."""
        terms = [wire(self, f"term{bit}", Mux(b[bit], a, 0), len(a)) for bit in range(len(b))]
        for level in range(PRODUCT_LATENCY):
            apart, bits = 1 << level, len(a) + (1 << level)
            pairs = list(zip(terms[::2], terms[1::2], strict=True))
            terms = []
            for index, (low, high) in enumerate(pairs):
                upper, high = sext(low[apart:], bits), sext(high, bits)
                total = upper - high if (level, index) == (0, len(pairs) - 1) else upper + high
                terms.append(self._stage(f"level{level}_sum{index}", Cat(low[:apart], total), apart + bits))
        return terms[0]
