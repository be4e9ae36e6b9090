"""Our own simulation models of the two ECP5 cells for which Yosys has none, in the modes that the core uses.

They follow Lattice's documentation, not silicon. Any other mode stops the simulation.
"""


def _pins(name, count):
    return ", ".join(f"{name}{index}" for index in reversed(range(count)))


def _parameters(names):
    return "\n".join(f"parameter {name} = 0;" for name in names)


_REGISTERS = ("INPUTA", "INPUTB", "PIPELINE", "OUTPUT")

MULTIPLIER = f"""
module MULT18X18D(
    input {_pins("A", 18)}, {_pins("B", 18)}, SIGNEDA, SIGNEDB, SOURCEA, SOURCEB, CLK0, CE0, RST0, RST1,
    output {_pins("P", 36)});
{_parameters(f"REG_{name}_{pin}" for name in _REGISTERS for pin in ("CLK", "RST"))}
    reg signed [17:0] a, b;
    reg signed [35:0] pipeline, product;
    function reset(input [31:0] choice); reset = choice == "RST1" ? RST1 : RST0; endfunction
    always @(posedge CLK0) begin
        if (SOURCEA || SOURCEB || {" || ".join(f'REG_{name}_CLK != "CLK0"' for name in _REGISTERS)}) $stop;
        if (!SIGNEDA || !SIGNEDB) $stop;
        if (reset(REG_INPUTA_RST)) a <= 0; else if (CE0) a <= {{{_pins("A", 18)}}};
        if (reset(REG_INPUTB_RST)) b <= 0; else if (CE0) b <= {{{_pins("B", 18)}}};
        if (reset(REG_PIPELINE_RST)) pipeline <= 0; else if (CE0) pipeline <= a * b;
        if (reset(REG_OUTPUT_RST)) product <= 0; else if (CE0) product <= pipeline;
    end
    assign {{{_pins("P", 36)}}} = product;
endmodule
"""


def _ram_port(port):
    """Addresses count in bits of a 16-bit word; widths of 9, 18 and 36 also use each byte's ninth bit."""
    return f"""
    wire [13:0] address{port} = {{{_pins(f"AD{port}", 14)}}};
    wire [35:0] in{port} = {{{_pins("DIB", 18)}, {_pins(f"DI{port}", 18)}}};
    reg [35:0] out{port};
    always @(posedge CLK{port}) if (CE{port}) begin
        if (REGMODE_{port} != "NOREG" || CLK{port}MUX != "CLK{port}") $stop;
        for (integer i = 0; i < DATA_WIDTH_{port}; i++)
            out{port}[i] <= !RST{port} && cells[place(address{port}, DATA_WIDTH_{port}) + i];
    end
    always @(posedge CLK{port}) if (CE{port} && WE{port})
        for (integer i = 0; i < DATA_WIDTH_{port}; i++)
            if (DATA_WIDTH_{port} < 18 || address{port}[i / 9])
                cells[place(address{port}, DATA_WIDTH_{port}) + i] <= in{port}[i];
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

BLOCK_RAM = f"""
module DP16KD(input {_RAM_INPUTS}, output {_pins("DOA", 18)}, {_pins("DOB", 18)});
{_parameters(_RAM_PARAMETERS)}
    reg cells [0:18431];
    function integer place(input [13:0] address, input integer width);
        place = width < 9 ? address / 8 * 9 + address % 8 / width * width : address / (width / 9 * 8) * width;
    endfunction
{_ram_port("A")}
{_ram_port("B")}
    assign {{{_pins("DOB", 18)}, {_pins("DOA", 18)}}} =
        DATA_WIDTH_B == 36 ? outB : {{outB[17:0], outA[17:0]}};
endmodule
"""
