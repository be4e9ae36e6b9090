"""With no L2 cache, many writes to the ECPIX-5's DDR3 are masked, and the simulator's model has no PHY.

So this follows writes through LiteDRAM's ECP5 PHY, to the cells that drive the pins.
"""

import random

from litedram.phy import ECP5DDRPHY
from litex_boards.platforms import lambdaconcept_ecpix5
from migen import Cat, Instance, run_simulation
from migen.fhdl.specials import Tristate

from litenpu.formats.boards import BOARDS

WORD_BYTES = 16


def bit_of(wire):
    return (wire.value.duid, wire.start) if hasattr(wire, "start") else wire.duid


def test_each_byte_and_its_mask_reach_their_pins_in_the_same_beat():
    pads = lambdaconcept_ecpix5.Platform().request("ddram")
    phy = ECP5DDRPHY(pads, BOARDS["ecpix5"].system_mhz * 1e6)
    logic, phases = phy.get_fragment(), phy.dfi.phases

    buffer_at = {bit_of(each.target): each for each in logic.specials if isinstance(each, Tristate)}
    cells = [each for each in logic.specials if getattr(each, "of", "") in ("ODDRX2DQA", "TSHX2DQA")]
    cell_at = {bit_of(cell.get_io("Q")): cell for cell in cells}
    buffers = [buffer_at[bit_of(pads.dq[bit])] for bit in range(16)]
    data_cells = [cell_at[bit_of(buffer.o)] for buffer in buffers]
    mask_cells = [cell_at[bit_of(pads.dm[lane])] for lane in range(2)]
    released = cell_at[bit_of(buffers[0].oe.operands[0])].get_io("T0")
    logic.specials = {each for each in logic.specials if not isinstance(each, Instance | Tristate)}

    chance = random.Random(0)
    enables = [*(1 << byte for byte in range(WORD_BYTES)), 0, 0xFFFF, *chance.sample(range(1 << 16), 6)]
    # A burst takes two cycles. Some follow at once, and some after a pause.
    starts = [2 * index + 3 * (index // 4) for index in range(len(enables))]
    writes = {
        start: (chance.randbytes(WORD_BYTES), bits) for start, bits in zip(starts, enables, strict=True)
    }
    on_pins = []

    def run():
        for cycle in range(starts[-1] + 10):
            word, enable = writes.get(cycle - phy.settings.write_latency, (bytes(WORD_BYTES), 0))
            yield phases[phy.settings.wrphase].wrdata_en.eq(cycle in writes)
            yield Cat(phase.wrdata for phase in phases).eq(int.from_bytes(word, "little"))
            yield Cat(phase.wrdata_mask for phase in phases).eq(enable ^ 0xFFFF)
            yield
            for beat in () if (yield released[0]) else ("D0", "D1", "D2", "D3"):
                lanes = (yield Cat(cell.get_io(beat) for cell in data_cells)).to_bytes(2, "little")
                masks = yield [cell.get_io(beat) for cell in mask_cells]
                on_pins.extend(None if masked else byte for byte, masked in zip(lanes, masks, strict=True))

    run_simulation(logic, run(), clocks={"sys": 10, "init": 10})
    assert on_pins == [
        byte if enable >> place & 1 else None
        for word, enable in writes.values()
        for place, byte in enumerate(word)
    ]
