"""The weight memory."""

from litex.gen import LiteXModule
from migen import Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import chunks, delayed, endpoint, log2, register, valid_chain
from litenpu.cores.hdl.primitives import BlockRam
from litenpu.formats.config import WORD_BYTES, Config


class WeightMemory(LiteXModule):
    """One word holds a weight for every MAC.

    `fill` writes a DMA word. `read` at word `address` gives the bytes `data`, `LATENCY` cycles later.
    Neither stalls.
    """

    LATENCY = 4

    def __init__(self, config: Config) -> None:
        self.fill = fill = endpoint(payloads.fill(config))
        self.read = Signal()
        self.address = Signal(config.weight_bits)

        slices = max(1, config.macs // WORD_BYTES)
        depth = config.weight_bytes // WORD_BYTES // slices
        self.rams = [BlockRam(payloads.WORD_BITS, depth, "weights") for _ in range(slices)]
        self.submodules += self.rams

        # Two registers on the way in, because the RAMs lie all over the chip.
        filling = valid_chain(self, "filling", fill.valid, 1)
        word = register(self, "fill_word", fill.address[log2(WORD_BYTES) :], log2(depth * slices))
        data = register(self, "fill_data", fill.data, len(fill.data), fill.valid)
        data = register(self, "write_data", data, len(data))
        row = register(self, "write_row", word[log2(slices) :], log2(depth))
        for index, ram in enumerate(self.rams):
            ram.store(
                register(self, f"storing{index}", filling[1] & (word & slices - 1 == index), 1), row, data
            )

        reading = valid_chain(self, "read", self.read, 2)
        address = register(self, "read_row", self.address, len(self.address), reading[0])
        address = delayed(self, "read_row", address, 1)
        stored = [ram.fetch(reading[2], address[-log2(depth) :]) for ram in self.rams]
        stored = [register(self, f"word{index}", bits, len(bits)) for index, bits in enumerate(stored)]
        self.data = [byte for bits in stored for byte in chunks(bits, 8)]
        if config.macs < WORD_BYTES:
            upper = delayed(self, "upper_half", address[0], 2)
            self.data = [Mux(upper, self.data[config.macs + i], self.data[i]) for i in range(config.macs)]
