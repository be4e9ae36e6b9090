"""Picks an instruction's operands, and finds its entry in the tables."""

from litex.gen import LiteXModule
from migen import Array, C, Mux

from litenpu.cores.hdl import Value, delayed, log2, register, sext
from litenpu.cores.output.lookup import Lookup
from litenpu.formats.commands import RESULT_BITS
from litenpu.formats.functions import FRACTION_BITS, KEY_BITS, REGISTER_BITS, SHIFT_BITS, TABLE_WORDS, Source


class Operands(LiteXModule):
    """From `values` (the element, the two numbers, the registers) to the fields of the product.

    `difference`, `factor`, `addend` and `shift`, which is one short, follow by `LATENCY` cycles.
    `valid[n]` is high n cycles after the values.
    """

    LATENCY = 5 + Lookup.WORD_LATENCY

    def __init__(
        self,
        command: Value,
        instruction: Value,
        valid: list[Value],
        values: list[Value],
        tables: Lookup,
        enable: Value,
    ) -> None:
        element, first, second, *registers = values
        sources = Array([C(0), C(2), element, first, second, C(0), *registers[: len(Source) - Source.R0]])

        def stage(name: str, value: Value, bits: int) -> Value:
            return register(self, name, value, bits, enable)

        def operand(name: str, cycles: int, bits: int = REGISTER_BITS) -> Value:
            return delayed(
                self, name, stage(name, sources[getattr(instruction, name)], bits), cycles - 1, enable
            )

        curve = instruction.curve
        key = stage("key_sum", stage("element", element, KEY_BITS) + operand("key", 1, KEY_BITS), KEY_BITS)
        bits = len(instruction.origin)
        origin = register(self, "origin", instruction.origin + (command.table << log2(TABLE_WORDS)), bits)
        word = tables.word(valid[3], stage("word", origin + Mux(curve, key[FRACTION_BITS:], key), bits))

        found = self.LATENCY - 2
        fraction = delayed(self, "fraction", key[:FRACTION_BITS], found - 2, enable)
        entry = Mux(curve, sext(word[RESULT_BITS:], REGISTER_BITS), word)
        from_table = register(self, "from_table", instruction.left == Source.ENTRY, 1)
        left = stage("minuend", Mux(from_table, entry, operand("left", found)), REGISTER_BITS)
        factor = stage("multiplier", Mux(curve, fraction, operand("factor", found)), REGISTER_BITS)
        base = sext(word[:RESULT_BITS], REGISTER_BITS)
        addend = stage("base", Mux(curve, base, operand("addend", found)), REGISTER_BITS)

        self.difference = stage("difference", left - operand("right", found + 1), REGISTER_BITS)
        self.factor = delayed(self, "multiplier", factor, 1, enable)
        self.addend = delayed(self, "base", addend, 1, enable)
        shift = register(self, "own_shift", instruction.shift - 1, SHIFT_BITS)
        self.shift = stage("shift", shift + operand("shift_by", found + 1, SHIFT_BITS), SHIFT_BITS)
