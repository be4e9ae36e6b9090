"""Verilog for the LUTs, flip-flops, DSPs and block RAMs of a routed design, as its `.config` file sets them.

Net 12 is the wire `n12`. A mode that is not modelled fails an assertion.
"""

import json
from collections import defaultdict

from litenpu.soc.routed.blocks import DSP_REGISTERS, Made, dsp_behaviour, ram_behaviour


def wire(level):
    return f"1'b{level.inverted:d}" if level.net is None else f"{'~' * level.inverted}n{level.net}"


def vector(bits):
    """The lowest bit comes first."""
    return "{" + ", ".join(reversed(list(bits))) + "}"


class Fabric:
    def __init__(self, design):
        self.design = design
        self.lines = []
        self.registers = {}
        """The nets that flip-flops drive, and the value with which each starts."""
        self.memories = {}
        """Files that the block RAMs read."""
        self._clocked = defaultdict(list)
        for kind, add in ("TRELLIS_COMB", self._lut), ("TRELLIS_RAMW", self._ram_writer):
            for cell in design.cells[kind]:
                add(cell)
        for kind, add in ("TRELLIS_FF", self._flip_flop), ("MULT18X18D", self._dsp), ("DP16KD", self._ram):
            for cell in design.cells[kind]:
                add(cell)

    def pin(self, cell, name, idle=None):
        if name not in cell.pins and idle is not None:
            return f"1'b{idle}"
        return wire(self.design.level(cell.pins[name]))

    def drive(self, cell, pin, value):
        if pin in cell.pins:
            self.lines.append(f"assign n{cell.pins[pin]} = {value};")

    def outputs(self, cell, pins):
        """A wire for a model's port, which drives those of `pins` that are in use."""
        name = f"{cell.site.replace('.', '_')}_{cell.place[0]}_{cell.place[1]}_{pins[0]}"
        self.lines.append(f"wire [{len(pins) - 1}:0] {name};")
        for bit, pin in enumerate(pins):
            self.drive(cell, pin, f"{name}[{bit}]")
        return name

    def instance(self, model, *ports):
        self.lines.append(f"{model} instance{len(self.lines)}({', '.join(ports)});")

    def register(self, net, clock, data, *, enable="1'b1", reset="1'b0", start=0, asynchronous=False):
        self.registers[net] = start
        update = f"if ({reset}) n{net} <= {start}; else if ({enable}) n{net} <= {data};"
        if asynchronous and reset != "1'b0":
            self.lines.append(f"always @(posedge {clock} or posedge {reset}) {update}")
        else:
            self._clocked[clock].append(update)

    def text(self):
        nets = (
            f"reg n{net} = {self.registers[net]};" if net in self.registers else f"wire n{net};"
            for net in self.design.names
        )
        # Verilator's time grows faster than the length of a block.
        blocks = (
            "\n".join([f"always @(posedge {clock}) begin", *updates[start : start + 64], "end"])
            for clock, updates in self._clocked.items()
            for start in range(0, len(updates), 64)
        )
        return "\n".join([*nets, *self.lines, *blocks])

    def _slice_input(self, cell, letter, half):
        """The router permutes a LUT's inputs, and its table with them, so these are the chip's own wires."""
        name = cell.site[:6]
        if self.design.settings(cell).get(f"{name}.{letter}{half}MUX") == "1":
            return "1'b1"
        number = 2 * "ABCD".index(name[-1]) + half
        return wire(self.design.level(self.design.wires[cell.place, f"{letter}{number}"]))

    def _lut(self, cell):
        settings, name, half = self.design.settings(cell), cell.site[:6], int(cell.site[-1])
        mode = settings[f"{name}.MODE"]
        if mode == "RAMW":
            return
        assert "OFX" not in cell.pins, cell
        inputs = [self._slice_input(cell, letter, half) for letter in "ABCD"]
        table = f"16'b{self.design.setting(cell, 'INIT')}"
        if mode == "DPRAM":
            assert (settings["SLICEA.WREMUX"], settings["CLK1.CLKMUX"]) == ("WRE", "CLK"), cell
            contents, table = table, f"table{len(self.lines)}"
            address = vector(self.pin(cell, f"WAD{bit}") for bit in (3, 1, 2, 0))
            self.lines.append(f"reg [15:0] {table} = {contents};")
            self._clocked[self.pin(cell, "WCK")].append(
                f"if ({self.pin(cell, 'WRE')}) {table}[{address}] <= {self.pin(cell, 'WD')};"
            )
        value = f"1'({table} >> {vector(inputs)})"
        if mode == "CCU2":
            carry = self.pin(cell, "FCI", idle=0)
            is_first = settings[f"{name}.CCU2.INJECT1_{half}"] == "YES"
            generated = "1'b0" if is_first else f"1'({table} >> {vector(inputs[:2])})"
            self.drive(cell, "FCO", f"{value} ? {carry} : {generated}")
            value = value if is_first else f"{value} ^ {carry}"
        self.drive(cell, "F", value)

    def _ram_writer(self, cell):
        for name, half, letters in ("WADO", 0, "DBCA"), ("WDO", 1, "CADB"):
            for bit, letter in enumerate(letters):
                if name == "WADO" or f"{letter}{half}" in cell.pins:  # a narrow memory leaves data pins open
                    self.drive(cell, f"{name}{bit}", self._slice_input(cell, letter, half))

    def _flip_flop(self, cell):
        settings, name, half = self.design.settings(cell), cell.site[:6], cell.site[-1]

        def shared(pin, setting, unwired=None):
            """A tile has two clock wires and two reset wires, each with settings of its own."""
            if pin not in cell.pins:
                return unwired
            wires = (f"{pin}{i}" for i in (0, 1))
            mine = [wire for wire in wires if self.design.wires.get((cell.place, wire)) == cell.pins[pin]]
            (value,) = {settings[f"{wire}.{setting}"] for wire in mine}
            return value

        assert (shared("CLK", "CLKMUX"), settings[f"{name}.REG{half}.LSRMODE"]) == ("CLK", "LSR"), cell
        enable = settings[f"{name}.CEMUX"]
        self.register(
            cell.pins["Q"],
            self.pin(cell, "CLK"),
            self.pin(cell, "DI" if settings[f"{name}.REG{half}.SD"] == "1" else "M"),
            enable=f"1'b{enable}" if enable in "01" else "~" * (enable == "INV") + self.pin(cell, "CE"),
            reset="~" * (shared("LSR", "LSRMUX") == "INV") + self.pin(cell, "LSR", idle=0),
            start=int(settings[f"{name}.REG{half}.REGSET"] == "SET"),
            asynchronous=shared("LSR", "SRMODE") == "ASYNC",
        )

    def _dsp(self, cell):
        dsp = dsp_behaviour(Made(self.design, cell))
        (clock,) = {dsp[f"REG_{register}_CLK"] for register in DSP_REGISTERS}
        assert dsp["RESETMODE"] == "SYNC" and wire(dsp["SOURCEA"]) == wire(dsp["SOURCEB"]) == "1'b0", cell

        def controls(name, idle):
            levels = (dsp[f"REG_{register}_{name}"] for register in DSP_REGISTERS)
            return vector(wire(level) if level else idle for level in levels)

        self.instance(
            "dsp",
            *(wire(clock), controls("CE", "1'b1"), controls("RST", "1'b0")),
            *(vector(wire(dsp[f"{side}{bit}"]) for bit in range(18)) for side in "AB"),
            *(wire(dsp[f"SIGNED{side}"]) for side in "AB"),
            self.outputs(cell, [f"P{bit}" for bit in range(36)]),
        )

    def _ram(self, cell):
        ram = ram_behaviour(Made(self.design, cell))
        for port in "AB":
            assert {wire(ram[f"CS{port}{bit}"]) for bit in range(3)} == {"1'b1"}, cell
            assert ram["RESETMODE"] == "SYNC" or wire(ram[f"RST{port}"]) == "1'b0", cell
        entries, file = ram["contents"], f"ram{len(self.memories)}.hex"
        words = (
            sum(entry << 9 * i for i, entry in enumerate(entries[at : at + 4])) for at in range(0, 2048, 4)
        )
        self.memories[file] = "".join(f"{word:09x}\n" for word in words)
        modes = [ram[f"DATA_WIDTH_{port}"] for port in "AB"] + [
            json.dumps(ram[f"{mode}_{p}"]) for mode in ("WRITEMODE", "REGMODE") for p in "AB"
        ]
        self.instance(
            f'ram #({", ".join(modes)}, "{file}")',
            *(wire(ram[f"{pin}{port}"]) for port in "AB" for pin in ("CLK", "CE", "OCE", "WE", "RST")),
            *(vector(wire(ram[f"AD{port}{bit}"]) for bit in range(14)) for port in "AB"),
            *(vector(wire(ram[f"DI{port}{bit}"]) for bit in range(18)) for port in "AB"),
            *(self.outputs(cell, [f"DO{port}{bit}" for bit in range(18)]) for port in "AB"),
        )
