"""The function unit: one instruction on one element a cycle."""

from litex.gen import LiteXModule
from migen import Cat, If, Mux, Replicate, Signal

from litenpu.cores import payloads
from litenpu.cores.functions.operands import Operands
from litenpu.cores.functions.product import Product
from litenpu.cores.functions.result import Result
from litenpu.cores.hdl import (
    Value,
    any_of,
    chunks,
    decode,
    delayed,
    endpoint,
    fields,
    log2,
    members,
    register,
    sext,
    signal,
    valid_chain,
)
from litenpu.cores.hdl.primitives import Primitives
from litenpu.cores.memory.slots import SlotMemory
from litenpu.cores.output.lookup import Lookup
from litenpu.formats.commands import RESULT_BITS
from litenpu.formats.config import Config
from litenpu.formats.functions import REGISTER_BITS, REGISTERS, Instruction, Reduce

ENTRY_LATENCY = 2
"""Cycles from a beat to its entry of the constant memory."""


class FunctionUnit(LiteXModule):
    """Does what `formats.functions` defines, in `LATENCY` cycles from `sink` to `source`. It never stalls.

    `entry` is each lane's constant, `ENTRY_LATENCY` cycles after a beat. The pacer lets the unit run empty
    between two instructions, so an instruction holds still, and no register is read before it is written.
    """

    LATENCY = ENTRY_LATENCY + 1 + Operands.LATENCY + Product.LATENCY + Result.LATENCY

    def __init__(
        self,
        config: Config,
        command: Value,
        entry: list[Value],
        slots: SlotMemory,
        tables: Lookup,
        primitives: Primitives,
    ) -> None:
        self.sink = sink = endpoint(payloads.raw_beat(config))
        self.source = source = endpoint(payloads.beat(config))
        self.busy = Signal()

        valid = valid_chain(self, "valid", sink.valid, self.LATENCY)
        line_ends = valid_chain(self, "line_end", sink.valid & sink.pixel_end, self.LATENCY)
        group_ends = valid_chain(self, "group_end", sink.valid & sink.group_end, self.LATENCY)
        self.sync += self.busy.eq(any_of(valid))
        enable = primitives.inner_enable(self.busy | sink.valid)

        def line(name: str, stage: int) -> Value:
            number = signal(self, name, log2(config.pool_slots))
            self.sync += If(line_ends[stage], number.eq(Mux(group_ends[stage], 0, number + 1)))
            return number

        instruction = fields(Instruction.layout(config))
        self.sync += If(valid[ENTRY_LATENCY], decode(Instruction.layout(config), instruction, entry[0]))
        numbers = register(self, "numbers", entry[1], 2 * REGISTER_BITS, valid[ENTRY_LATENCY])

        columns = [value[:8] for value in members(sink, "value")]
        widths = [sext(Cat(columns[:size]), REGISTER_BITS) for size in (1, 2, 4)]
        element = Mux(sink.count[2], widths[2], Mux(sink.count[1], widths[1], widths[0]))
        element = register(self, "element", element, REGISTER_BITS, enable)
        element = delayed(self, "element", element, ENTRY_LATENCY, enable)
        early = ENTRY_LATENCY + 1 - SlotMemory.LATENCY
        registers = slots.fetch(valid[early], line("read_line", early))

        ready = ENTRY_LATENCY + 1
        values = chunks(Cat(element, numbers, registers), REGISTER_BITS)
        self.operands = Operands(command, instruction, valid[ready:], values, tables, enable)
        self.product = Product(instruction, self.operands, enable)
        reducing = self.LATENCY - Result.LATENCY
        self.result = Result(
            command, instruction, valid[reducing], line_ends[reducing], self.product.value, enable
        )

        result = self.result.value
        into = register(self, "into", Cat(instruction.into == each for each in REGISTERS), len(REGISTERS))
        slots.store(line_ends[-1], line("write_line", -1), Replicate(result, len(REGISTERS)), into)
        due = Mux(instruction.reduce == Reduce.NONE, valid[-2], line_ends[-2])
        self.sync += source.valid.eq(due & (instruction.digits != 0))
        digits = chunks(sext(result, config.lanes * RESULT_BITS), RESULT_BITS)
        self.comb += [
            source.last.eq(1),
            source.count.eq(instruction.digits),
            [value.eq(digit) for value, digit in zip(members(source, "value"), digits, strict=True)],
        ]
