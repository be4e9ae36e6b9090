"""The slot memory, which holds partial pools, partial sums or a function's registers."""

from litex.gen import LiteXModule
from migen import Cat, Mux, Replicate

from litenpu.cores.hdl import Value, any_of, chunks, data_signal, wire
from litenpu.cores.hdl.primitives import BlockRam
from litenpu.formats.commands import ACCUMULATOR_BITS
from litenpu.formats.config import Config
from litenpu.formats.functions import REGISTER_BITS


class SlotMemory(LiteXModule):
    """Any number of units may `fetch` and `store`, since a command uses only one of them. Neither stalls.

    A slot has a sum for each lane, and is written in parts of a register's size.
    """

    LATENCY = 2

    def __init__(self, config: Config) -> None:
        self._data = data_signal(self, "slot_data", config.lanes * ACCUMULATOR_BITS)
        self.rams = [
            BlockRam(len(part), config.pool_slots, "slots") for part in chunks(self._data, REGISTER_BITS)
        ]
        self.submodules += self.rams
        self._reads: list[tuple[Value, Value]] = []
        self._writes: list[tuple[Value, Value, Value, Value]] = []

    def fetch(self, enable: Value, slot: Value) -> Value:
        """The slot's bits, `LATENCY` cycles later."""
        self._reads.append((enable, slot))
        return self._data

    def store(self, enable: Value, slot: Value, data: Value, parts: Value = None) -> None:
        """A fetch in the next cycle sees it. `parts` has a bit for each part to write, by default all."""
        self._writes.append((enable, slot, data, Replicate(1, len(self.rams)) if parts is None else parts))

    def do_finalize(self) -> None:
        def chosen(name: str, users: list[tuple[Value, ...]], at: int, bits: int) -> Value:
            return wire(self, name, any_of([Mux(user[0], user[at], 0) for user in users]), bits)

        bits = len(self.rams[0].read.adr)
        reading, read_slot = (
            any_of([enable for enable, _ in self._reads]),
            chosen("read", self._reads, 1, bits),
        )
        slot, parts = chosen("write", self._writes, 1, bits), chosen("parts", self._writes, 3, len(self.rams))
        data = chunks(chosen("write_data", self._writes, 2, len(self._data)), REGISTER_BITS)
        for index, ram in enumerate(self.rams):
            ram.store(parts[index], slot, data[index])
        self.sync += self._data.eq(Cat(ram.fetch(reading, read_slot) for ram in self.rams))
