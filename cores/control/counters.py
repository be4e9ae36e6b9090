"""The performance counters, and the records that a traced program leaves of them."""

from litex.gen import LiteXModule
from migen import Array, Cat, If, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import Value, data_signal, endpoint, register, signal
from litenpu.formats.commands import COUNTERS
from litenpu.formats.config import WORD_BYTES


class Counters(LiteXModule):
    """Adds `increments[name]` to each field of `COUNTERS`, a cycle late. `clear` zeroes them.

    A `record` pulse appends them to the trace, as pieces on `source`, which cannot stall.
    """

    def __init__(self, increments: dict[str, Value]) -> None:
        self.clear = Signal()
        self.record = Signal()
        self.source = source = endpoint(payloads.piece(WORD_BYTES))

        totals = [data_signal(self, field.name, field.bits) for field in COUNTERS.fields]
        for field, total in zip(COUNTERS.fields, totals, strict=True):
            increment = register(
                self, f"{field.name}_increment", increments[field.name], WORD_BYTES.bit_length()
            )
            self.sync += [total.eq(total + increment), If(self.clear, total.eq(0))]

        words = Array(Cat(pair) for pair in zip(totals[::2], totals[1::2], strict=True))
        index = signal(self, "word", (len(words) - 1).bit_length())
        sending = self.record | (index != 0)
        self.comb += source.size.eq(WORD_BYTES)
        self.sync += [
            source.valid.eq(sending),
            If(
                sending,
                source.data.eq(words[index]),
                index.eq(index + 1),
                If(index == len(words) - 1, index.eq(0)),
            ),
            If(source.valid, source.address.eq(source.address + WORD_BYTES)),
            If(self.clear, source.address.eq(0)),
        ]
