"""A memory of segments or constants, which the DMA fills two words a record."""

from litex.gen import LiteXModule
from migen import Cat

from litenpu.cores import payloads
from litenpu.cores.hdl import Value, endpoint, log2, register
from litenpu.cores.hdl.primitives import BlockRam
from litenpu.formats.config import WORD_BYTES, Config
from litenpu.formats.layout import Layout


class RecordMemory(LiteXModule):
    """`depth` entries of `lanes` records. `fill` never stalls; a record is stored a cycle after it."""

    def __init__(self, config: Config, layout: Layout, lanes: int, depth: int) -> None:
        self.fill = fill = endpoint(payloads.fill(config))

        second = fill.address[log2(WORD_BYTES)]
        index = fill.address[log2(layout.size) :]
        words = [register(self, "low", fill.data, len(fill.data), fill.valid & ~second)]
        if layout.bits > len(fill.data):
            words.append(register(self, "high", fill.data, layout.bits - len(fill.data), fill.valid))
        entry = register(self, "entry", index >> log2(lanes), log2(depth), fill.valid)
        self.rams = [BlockRam(layout.bits, depth, f"{layout.name}s") for _ in range(lanes)]
        self.submodules += self.rams
        for lane, ram in enumerate(self.rams):
            storing = register(self, f"storing{lane}", fill.valid & second & (index & lanes - 1 == lane), 1)
            ram.store(storing, entry, Cat(words))

    def fetch(self, enable: Value, entry: Value) -> list[Value]:
        """The bits of each lane's record, a cycle later."""
        return [ram.fetch(enable, entry) for ram in self.rams]
