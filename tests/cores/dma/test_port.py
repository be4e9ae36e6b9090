import collections
import random

import pytest
from litedram.common import LiteDRAMNativePort

from litenpu.cores.dma.port import DramPort
from tests.cores.kit import Stage, until
from tests.cores.output.test_writer import masked_bytes


class Rig(Stage):
    """The port, with a memory behind it that ignores the data handshakes as LiteDRAM's controller does."""

    def __init__(self, bits):
        self.port = LiteDRAMNativePort("both", 16, bits)
        super().__init__(DramPort(self.port), seed=bits)
        self.memory, self.size = bytearray(random.Random(0).randbytes(512)), bits // 8
        self.commands = self.receive(self.port.cmd)
        self.background(self.serve)

    def serve(self):
        port, queue, seen = self.port, collections.deque(), 0
        while True:
            queue += self.commands[seen:]
            seen = len(self.commands)
            command = queue.popleft() if queue and not self.stalled() else None
            writing = bool(command and command["we"])
            yield [port.wdata.ready.eq(writing), port.rdata.valid.eq(bool(command) and not writing)]
            if command:
                at = command["addr"] * self.size
                yield port.rdata.data.eq(int.from_bytes(self.memory[at : at + self.size], "little"))
            yield
            if writing:
                valid, data, mask = yield [port.wdata.valid, port.wdata.data, port.wdata.we]
                assert valid
                for index in range(self.size):
                    if mask >> index & 1:
                        self.memory[at + index] = data >> 8 * index & 0xFF


@pytest.mark.parametrize("bits", [16, 32, 64, 128, 256])
def test_reads_and_writes_share_a_port_of_any_width(bits):
    rig, rng = Rig(bits), random.Random(bits)
    words = rig.receive(rig.dut.reader.source)
    reads = [dict(address=rng.randrange(20), words=rng.randint(1, 9)) for _ in range(6)]
    addresses = [*range(33, 42), *(rng.randrange(32, 64) for _ in range(12))]
    writes = [
        dict(address=at, data=rng.getrandbits(64), mask=rng.choice([255, rng.randint(1, 255)]))
        for at in addresses
    ]
    expected = bytearray(rig.memory)
    for at, byte in masked_bytes(writes, 8):
        expected[at] = byte

    def write():
        yield from rig.send(rig.dut.writer.sink, [*writes, dict(last=1)])
        yield from until(rig.dut.flushed)
        assert rig.memory == expected

    total = sum(read["words"] for read in reads)
    rig.run(write(), rig.send(rig.dut.reader.sink, reads), rig.wait_for(words, total))
    assert b"".join(word["data"].to_bytes(8, "little") for word in words) == b"".join(
        expected[8 * read["address"] :][: 8 * read["words"]] for read in reads
    )


@pytest.mark.parametrize(("mode", "bits"), [("both", 8), ("both", 512), ("read", 32)])
def test_other_ports_are_refused(mode, bits):
    with pytest.raises(ValueError, match="16 to 256 bits"):
        DramPort(LiteDRAMNativePort(mode, 16, bits))
