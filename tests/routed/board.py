"""Verilog for a routed design on its board: the fabric, its clocks and pins, and the memory chip on them."""

import re
from typing import NamedTuple

from tests.routed.fabric import Fabric, vector

_MODELLED = {
    *("TRELLIS_COMB", "TRELLIS_FF", "TRELLIS_RAMW", "MULT18X18D", "DP16KD", "TRELLIS_IO", "IOLOGIC"),
    *("SIOLOGIC", "DCCA", "EHXPLLL", "ECLKSYNCB", "CLKDIVF", "TRELLIS_ECLKBUF", "ECLKBRIDGECS", "DDRDLL"),
    "DQSBUFM",
}


class Clock(NamedTuple):
    period_fs: int
    delay_fs: int


class Board(Fabric):
    """`constraints` is the build's LPF file, which has the oscillator's frequency.

    `clocks` are what the harness must put on the port of that name. The Ethernet PHY's clock stands still.
    """

    def __init__(self, design, constraints):
        assert {kind for kind, cells in design.cells.items() if cells} <= _MODELLED
        super().__init__(design)
        self.clocks = []
        self._sites = {
            (cell.place, cell.site[-1]): cell for cell in design.cells["IOLOGIC"] + design.cells["SIOLOGIC"]
        }
        by_net = {pad.pins["B"]: pad for pad in design.cells["TRELLIS_IO"]}
        self.pads = {name: [by_net[net] for net in nets] for name, nets in design.ports.items()}
        """Each port's I/O cells."""

        oscillator, mhz = re.search(r'FREQUENCY PORT "(clk\d+)" ([\d.]+) MHz', constraints).groups()
        self._add_clocks(oscillator, float(mhz))
        inputs = {"serial_rx": "serial_rx", "rst": "1'b0", "rst_n": "1'b1", "cpu_reset_n": "1'b1"}
        for name in inputs.keys() & self.pads.keys():
            self._receive(self.pads[name][0], inputs[name])
        self.lines.append(f"assign serial_tx = {self._sent(self.pads['serial_tx'][0])};")
        if "sdram_dq" in self.pads:
            self._add_sdram()
        else:
            self._add_ddr3()

    def text(self):
        ports = "input [7:0] clocks, input serial_rx, output serial_tx"
        return f"module board({ports});\n{super().text()}\nendmodule\n"

    def _clock(self, mhz, delay_fs):
        self.clocks.append(Clock(round(1e9 / mhz), round(delay_fs)))
        return f"clocks[{len(self.clocks) - 1}]"

    def _add_clocks(self, oscillator, mhz):
        design = self.design
        (pad,) = self.pads[oscillator]
        users = (cell for kind, cells in design.cells.items() if kind != "EHXPLLL" for cell in cells)
        used = {design.level(net).net for cell in users for pin, net in cell.pins.items() if "CLK" in pin}
        if pad.pins["O"] in used:
            self.drive(pad, "O", self._clock(mhz, 0))
        for number, pll in enumerate(design.cells["EHXPLLL"], 1):
            assert design.level(pll.pins["CLKI"]).net == pad.pins["O"], pll
            # Nothing fixes the phase between two PLLs.
            clocks = self._pll_clocks(pll, mhz, used, delay_fs=1_234_567 * number)
            self.instance("pll_lock", clocks[0], self.pin(pll, "RST"), self.outputs(pll, ["LOCK"]))
        for cell in design.cells["ECLKSYNCB"]:
            pins = self.pin(cell, "ECLKI"), self.pin(cell, "STOP")
            self.instance("clock_stop", *pins, self.outputs(cell, ["ECLKO"]))
        for cell in design.cells["CLKDIVF"]:
            self.instance(
                "clock_half", self.pin(cell, "CLKI"), self.pin(cell, "RST"), self.outputs(cell, ["CDIVX"])
            )
        for cell in design.cells["TRELLIS_ECLKBUF"]:
            self.drive(cell, "ECLKO", self.pin(cell, "ECLKI"))
        for cell in design.cells["ECLKBRIDGECS"]:
            self.drive(cell, "ECSOUT", self.pin(cell, "CLK0"))
        for cell in design.cells["DDRDLL"]:
            self.instance(
                "pll_lock", self.pin(cell, "CLK"), self.pin(cell, "RST"), self.outputs(cell, ["LOCK"])
            )

    def _pll_clocks(self, pll, mhz, used, delay_fs):
        column, row = pll.place
        nearby = (self.design.config.settings[column + x, row + y] for x in (-1, 0, 1) for y in (0, 1))
        settings = next(each for each in nearby if each.get("MODE") == "EHXPLLL")

        def number(name):
            return int(settings[name], 2) + name.endswith("DIV")

        feedback = settings["FEEDBK_PATH"].replace("INT_", "CLK")
        vco_mhz = mhz / number("CLKI_DIV") * number("CLKFB_DIV") * number(f"{feedback}_DIV")
        assert 400 <= vco_mhz <= 800, pll
        clocks = []
        for output in "CLKOP", "CLKOS", "CLKOS2", "CLKOS3":
            if pll.pins.get(output, -1) in used:
                divider = number(f"{output}_DIV")
                phase = number(f"{output}_CPHASE") + number(f"{output}_FPHASE") / 8 - (divider - 1)
                clocks.append(self._clock(vco_mhz / divider, delay_fs + phase * 1e9 / vco_mhz))
                self.drive(pll, output, clocks[-1])
        return clocks

    def logic(self, pad):
        """The registers beside a pin, or None."""
        return self._sites.get((pad.place, pad.site[-1]))

    def pad_settings(self, pad):
        """Those of the pin and of its registers, which stand in a tile near it."""
        (column, row), letter = pad.place, pad.site[-1]
        near = [(column, row + 2 * (letter in "CD")), (column + (letter == "B"), max(row, 1))]
        on_a_side = column in (0, max(x for x, _ in self.design.config.tile_types))
        settings = self.design.config.settings[near[not on_a_side]].items()
        own = (f"PIO{letter}.", f"IOLOGIC{letter}.")
        return {name.partition(".")[2]: value for name, value in settings if name.startswith(own)}

    def _pin_register(self, pad, name, data, output):
        logic, settings = self.logic(pad), self.pad_settings(pad)
        side = "I" if name == "FF" else "O"
        modes = settings["MODE"], settings[f"CLK{side}MUX"], settings["CEMUX"], settings["LSRMUX"]
        assert modes == ("IREG_OREG", "CLK", "CE", "LSR"), pad
        self.register(
            logic.pins[output],
            self.pin(logic, "CLK"),
            data,
            enable=self.pin(logic, "CE"),
            reset=self.pin(logic, "LSR"),
            start=int(settings[f"{name}.REGSET"] == "SET"),
        )
        return f"n{logic.pins[output]}"

    def _sent(self, pad):
        logic, settings = self.logic(pad), self.pad_settings(pad)
        if settings.get("DATAMUX_OREG") == "IOLDO":
            return self._pin_register(pad, "OUTREG", self.pin(logic, "TXDATA0"), "IOLDO")
        if settings.get("DATAMUX_ODDR") == "IOLDO":
            pins = (self.pin(logic, pin) for pin in ("CLK", "TXDATA0", "TXDATA1"))
            self.instance("double_rate", *pins, output := self.outputs(logic, ["IOLDO"]))
            return output
        return self.pin(pad, "I")

    def _released(self, pad):
        if self.pad_settings(pad).get("TRIMUX_TSREG") == "IOLTO":
            return self._pin_register(pad, "TSREG", self.pin(self.logic(pad), "TSDATA0"), "IOLTO")
        return self.pin(pad, "T")

    def _receive(self, pad, value):
        if self.pad_settings(pad).get("FF.INREGMODE") == "FF":
            self._pin_register(pad, "FF", value, "INFF")
        else:
            self.drive(pad, "O", value)

    def _add_sdram(self):
        """The ULX3S's, or the Colorlight's, whose board ties some pins and has half the columns."""
        tied = {"cke": "1'b1", "cs_n": "1'b0", "dm": "2'b0"}
        sent = {
            name: vector(map(self._sent, pads)) if (pads := self.pads.get(f"sdram_{name}")) else tied[name]
            for name in ("clock", "cke", "cs_n", "ras_n", "cas_n", "we_n", "a", "ba", "dm")
        }
        parts = len(self.pads["sdram_dq"]) // 16
        for part in range(parts):
            data = self.pads["sdram_dq"][16 * part :][:16]
            self.lines.append(f"wire [15:0] answer{part};")
            pins = vector(map(self._sent, data)), vector(map(self._released, data)), f"answer{part}"
            self.instance(f"sdram #({10 - parts}, {parts}, {part})", *sent.values(), *pins)
            for bit, pad in enumerate(data):
                self._receive(pad, f"answer{part}[{bit}]")

    def _add_ddr3(self):
        def beats(name):
            cells = [self.logic(pad) for pad in self.pads[f"ddram_{name}"]]
            return vector(self.pin(cell, f"TXDATA{beat}") for beat in range(4) for cell in cells)

        data, strobes = [self.logic(pad) for pad in self.pads["ddram_dq"]], self.design.cells["DQSBUFM"]
        self.lines.append("wire [3:0][15:0] answer; wire burst;")
        self.instance(
            "ddr3",
            *(self.pin(strobes[0], pin) for pin in ("SCLK", "READ0")),
            *map(beats, ("cke", "ras_n", "cas_n", "we_n", "a", "ba", "dm", "dq")),
            *(vector(self.pin(cell, "TSDATA0") for cell in data), "answer", "burst"),
        )
        for strobe in strobes:
            self.drive(strobe, "BURSTDET", "burst")
        for bit, cell in enumerate(data):
            for beat in range(4):
                self.drive(cell, f"RXDATA{beat}", f"answer[{beat}][{bit}]")
