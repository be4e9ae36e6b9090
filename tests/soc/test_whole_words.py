"""Byte writes through a port whose DRAM writes whole words only."""

import collections
import random
from contextlib import closing
from importlib import import_module

import numpy as np
import pytest
from litedram.common import LiteDRAMNativePort
from litedram.modules import M12L64322A
from litedram.phy import GENSDRPHY
from litex.soc.integration.soc_core import SoCCore

from litenpu.analysis.estimate import estimate
from litenpu.client.session import Session
from litenpu.compiler import compile_graph
from litenpu.formats.boards import BOARDS
from litenpu.soc import add_npu
from litenpu.soc.whole_words import WholeWords
from tests.cores.kit import Stage
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs
from tests.soc.kit import SMALL

WORDS = 6


class Rig(Stage):
    """Behind it is a memory that ignores the masks, and the data handshakes as LiteDRAM's controller does."""

    def __init__(self, stalls):
        self.dram = LiteDRAMNativePort("both", 8, 32)
        super().__init__(WholeWords(self.dram), stalls=stalls)
        self.memory, self.reads, self.answers = [0x01010101 * at for at in range(WORDS)], 0, []
        self.background(self.serve)

    def serve(self):
        dram, port, queue = self.dram, self.dut.port, collections.deque()
        while True:
            due = queue and queue[0][0] < self.cycle and not self.stalled()
            _, writing, at = queue.popleft() if due else (0, 0, 0)
            yield [dram.wdata.ready.eq(writing), dram.rdata.valid.eq(bool(due) and not writing)]
            yield [dram.rdata.data.eq(self.memory[at]), dram.cmd.ready.eq(not self.stalled())]
            yield
            if writing:
                assert (yield dram.wdata.valid)
                self.memory[at] = yield dram.wdata.data
            if (yield dram.cmd.valid) and (yield dram.cmd.ready):
                queue.append((self.cycle + 4, (yield dram.cmd.we), (yield dram.cmd.addr)))
                self.reads += not queue[-1][1]
            if (yield port.rdata.valid):
                self.answers.append((yield port.rdata.data))


@pytest.mark.parametrize("stalls", [0, 0.4])
def test_every_byte_that_a_mask_leaves_out_is_kept(stalls):
    rig, rng = Rig(stalls), random.Random(1)
    memory = [bytearray(word.to_bytes(4, "little")) for word in rig.memory]
    commands = [dict(we=rng.random() < 0.6, addr=rng.randrange(WORDS)) for _ in range(120)]
    commands += [dict(we=0, addr=at) for at in range(WORDS)]
    writes, expected = [], []
    for command in commands:
        word = memory[command["addr"]]
        if command["we"]:
            data, mask = rng.randbytes(4), rng.choice([15, rng.randrange(16)])
            writes.append(dict(data=int.from_bytes(data, "little"), we=mask))
            word[:] = (data[at] if mask >> at & 1 else word[at] for at in range(4))
        else:
            expected.append(int.from_bytes(word, "little"))
    port = rig.dut.port
    rig.run(
        rig.send(port.cmd, commands), rig.send(port.wdata, writes), rig.wait_for(rig.answers, len(expected))
    )
    assert rig.answers == expected
    assert rig.reads == len(expected) + sum(write["we"] != 15 for write in writes)


@pytest.mark.parametrize(("module", "masks"), [("colorlight_i5", False), ("radiona_ulx3s", True)])
def test_add_npu_sees_whether_a_stock_board_has_masks(module, masks):
    platform = import_module(f"litex_boards.platforms.{module}").Platform()
    soc = SoCCore(platform, 50e6, cpu_variant="minimal", integrated_rom_size=0x4000)
    soc.add_sdram("sdram", GENSDRPHY(platform.request("sdram"), 50e6), M12L64322A(50e6, "1:1"))
    add_npu(soc, SMALL)
    assert [isinstance(each, WholeWords) for _, each in soc.sdram.crossbar._submodules].count(True) != masks


LAST_LAYERS = {
    **{f"{n} channels": lambda g, x, n=n: g.conv(x, n, kernel=1) for n in (1, 3, 6, 21, 24)},
    "softmax": lambda g, x: g.softmax(x),
    "into planes": lambda g, x: g.transpose(x, 0, 3, 1, 2),
}


@pytest.mark.full
@pytest.mark.parametrize("name", LAST_LAYERS)
def test_pixels_of_any_size_on_the_colorlight(simulators, name):
    g = GraphBuilder(seed=1)
    graph = g.graph(LAST_LAYERS[name](g, g.input(1, 47, 47, 4)))
    [inputs] = sample_inputs(graph, count=1)
    with closing(simulators("colorlight-i9").connect()) as device:
        assert device.board == BOARDS["colorlight-i9"]
        image = compile_graph(graph, device.board)
        session = Session.load(device, image)
        _, result = session.run(inputs), session.run(inputs)
    np.testing.assert_array_equal(result.outputs, Oracle(graph).run(inputs))
    assert estimate(image, device.board).warm == pytest.approx(result.cycles, rel=0.1, abs=600)
