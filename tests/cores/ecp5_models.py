"""The two ECP5 cells for which Yosys has no simulation model, as wrappers of our own in `CELLS`.

A mode that the core does not use stops the simulation.
"""

from tests.routed.simulation import CELLS


def _pins(name, count):
    return ", ".join(f"{name}{index}" for index in reversed(range(count)))


def _parameters(names):
    return "\n".join(f"parameter {name} = 0;" for name in names)


_REGISTERS = ("OUTPUT", "PIPELINE", "INPUTB", "INPUTA")
_RESETS = ", ".join(f'REG_{name}_RST == "RST1" ? RST1 : RST0' for name in _REGISTERS)

_MULTIPLIER = f"""
module MULT18X18D(
    input {_pins("A", 18)}, {_pins("B", 18)}, SIGNEDA, SIGNEDB, SOURCEA, SOURCEB,
    input CLK0, CE0, CE3, RST0, RST1, RST3, output {_pins("P", 36)});
{_parameters(f"REG_{name}_{pin}" for name in _REGISTERS for pin in ("CLK", "RST"))}
    always @(posedge CLK0)
        if (SOURCEA || SOURCEB || {" || ".join(f'REG_{name}_CLK != "CLK0"' for name in _REGISTERS)}) $stop;
    dsp model(CLK0, {{4{{CE0}}}}, {{{_RESETS}}}, {{{_pins("A", 18)}}}, {{{_pins("B", 18)}}}, SIGNEDA, SIGNEDB,
        {{{_pins("P", 36)}}});
endmodule
"""

_RAM_INPUTS = ", ".join(
    f"{_pins(f'DI{p}', 18)}, {_pins(f'AD{p}', 14)}, {_pins(f'CS{p}', 3)}, "
    f"CE{p}, OCE{p}, CLK{p}, WE{p}, RST{p}"
    for p in "AB"
)
_RAM_PARAMETERS = [
    *(f"{name}_{port}" for name in ("DATA_WIDTH", "REGMODE", "CSDECODE", "WRITEMODE") for port in "AB"),
    *("CLKAMUX", "CLKBMUX", "RESETMODE", "ASYNC_RESET_RELEASE", "GSR"),
    *(f"INITVAL_{index:02X}" for index in range(64)),
]
_RAM_BUSES = ", ".join(
    f"{{{_pins(name + port, bits)}}}" for name, bits in (("AD", 14), ("DI", 18), ("DO", 18)) for port in "AB"
)

_BLOCK_RAM = f"""
module DP16KD(input {_RAM_INPUTS}, output {_pins("DOA", 18)}, {_pins("DOB", 18)});
{_parameters(_RAM_PARAMETERS)}
    initial if (CLKAMUX != "CLKA" || CLKBMUX != "CLKB") $stop;
    ram #(DATA_WIDTH_A, DATA_WIDTH_B, WRITEMODE_A, WRITEMODE_B, REGMODE_A, REGMODE_B) model(
        CLKA, CEA, OCEA, WEA, RSTA, CLKB, CEB, OCEB, WEB, RSTB, {_RAM_BUSES});
endmodule
"""

VERILOG = CELLS.read_text() + _MULTIPLIER + _BLOCK_RAM
