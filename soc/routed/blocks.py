"""What a DSP or a block RAM does in Yosys's netlist and in the routed design, and how the two differ."""

from collections.abc import Iterator
from typing import Any, Protocol

from litenpu.soc.routed.design import HIGH, LOW, Cell, Level, RoutedDesign

Behaviour = dict[str, Level | str | list[int] | None]
"""Each mode of a block and what each of its inputs sees. None is an input that nothing drives."""

DSP_REGISTERS = ("INPUTA", "INPUTB", "PIPELINE", "OUTPUT")


class Block(Protocol):
    def mode(self, name: str, default: str) -> str:
        """The value of a parameter of Lattice's cell, whose `default` that is."""

    def input(self, pin: str) -> Level | None: ...

    def contents(self) -> list[int]:
        """A block RAM's, nine bits an entry."""


def dsp_behaviour(dsp: Block) -> Behaviour:
    """It says which signal a register follows, and not through which of the four pins."""
    modes = {"RESETMODE": "SYNC", "SOURCEB_MODE": "B_SHIFT", "CLK0_DIV": "ENABLED", "REG_INPUTC_CLK": "NONE"}
    behaviour: Behaviour = {name: dsp.mode(name, default) for name, default in modes.items()}
    for register in DSP_REGISTERS:
        is_used = dsp.mode(f"REG_{register}_CLK", "NONE") != "NONE"
        for control in "CLK", "CE", "RST":
            name = f"REG_{register}_{control}"
            behaviour[name] = dsp.input(dsp.mode(name, f"{control}0")) if is_used else "NONE"
    for side in "AB":
        pins = (f"SIGNED{side}", f"SOURCE{side}", *(f"{side}{bit}" for bit in range(18)))
        behaviour |= {pin: dsp.input(pin) for pin in pins}
    return behaviour


def ram_behaviour(ram: Block) -> Behaviour:
    """`CSA0` and its like are high where they select the port."""
    behaviour: Behaviour = {name: ram.mode(name, "SYNC") for name in ("RESETMODE", "ASYNC_RESET_RELEASE")}
    for port in "AB":
        modes = {"DATA_WIDTH": "18", "REGMODE": "NOREG", "WRITEMODE": "NORMAL"}
        behaviour |= {f"{name}_{port}": ram.mode(f"{name}_{port}", usual) for name, usual in modes.items()}
        pins = [f"{pin}{port}" for pin in ("CLK", "CE", "OCE", "WE", "RST")]
        pins += [f"AD{port}{bit}" for bit in range(14)] + [f"DI{port}{bit}" for bit in range(18)]
        behaviour |= {pin: ram.input(pin) for pin in pins}
        for bit, wanted in enumerate(ram.mode(f"CSDECODE_{port}", "0b000")[:1:-1]):
            level = ram.input(f"CS{port}{bit}")
            behaviour[f"CS{port}{bit}"] = level and level.inverted_if(wanted == "0")
    return behaviour | {"contents": ram.contents()}


BEHAVIOURS = {"MULT18X18D": dsp_behaviour, "DP16KD": ram_behaviour}


class Made:
    """A block as the `.config` file has it."""

    def __init__(self, design: RoutedDesign, cell: Cell) -> None:
        self._design, self._cell = design, cell
        self._is_wide = design.setting(cell, "MODE") == "PDPW16KD"

    def mode(self, name: str, default: str) -> str:
        def setting(name: str, unwritten: str = "") -> str:
            return self._design.setting(self._cell, name, unwritten)

        if name.startswith("CSDECODE"):
            return f"0b{setting(name)[::-1]}"
        if self._is_wide and name.startswith("DATA_WIDTH"):
            return "36" if name.endswith("A") else setting("PDPW16KD.DATA_WIDTH_R")
        if name.startswith(("DATA_WIDTH", "WRITEMODE")):
            return setting(f"DP16KD.{name}", default)
        if name == "REG_OUTPUT_CLK" and setting("CIBOUT_BYP") == "ON":
            return "NONE"
        # A choice among four pins is two bits, and where neither is set it falls on the last.
        return setting(name, f"{default[:-1]}3" if default in ("CLK0", "CE0", "RST0") else "")

    def input(self, pin: str) -> Level | None:
        # With 36 bits, port A only writes, port B only reads, and the four lowest address bits enable bytes.
        fixed = {"WEA": HIGH, "WEB": LOW, "ADA4": LOW} if self._is_wide else {}
        return fixed.get(pin) or self._design.input(self._cell, pin)

    def contents(self) -> list[int]:
        return self._design.config.memories[int(self._design.setting(self._cell, "WID")[::-1], 2)]


class _Asked:
    """A block as Yosys's netlist has it. `levels` holds the nets that are constants."""

    def __init__(self, cell: dict[str, Any], levels: dict[int | str, Level]) -> None:
        self._parameters, self._connections, self._levels = cell["parameters"], cell["connections"], levels

    def mode(self, name: str, default: str) -> str:
        value: str = self._parameters.get(name, default)
        return value if value.strip("01") else str(int(value, 2))

    def input(self, pin: str) -> Level | None:
        (bit,) = self._connections.get(pin) or ["x"]
        if bit == "x":
            return None
        return self._levels.get(bit, Level(bit)).inverted_if(self._parameters.get(f"{pin}MUX") == "INV")

    def contents(self) -> list[int]:
        rows = (self._parameters.get(f"INITVAL_{row:02X}", "0").replace("x", "0") for row in range(64))
        # A row has 16 words of 18 bits, each padded to 20.
        return [int(row, 2) >> 20 * (i // 2) + 9 * (i % 2) & 0x1FF for row in rows for i in range(32)]


def differences(asked: dict[str, Any], design: RoutedDesign) -> Iterator[str]:
    """Where the DSPs and block RAMs of `design` depart from `asked`, the top module of Yosys's netlist."""
    bits = {
        name if len(net["bits"]) == 1 else f"{name}[{index}]": bit
        for name, net in asked["netnames"].items()
        for index, bit in enumerate(net["bits"], net.get("offset", 0))
    }
    names = {bit: name for name, bit in bits.items()}
    levels: dict[int | str, Level] = {"0": LOW, "1": HIGH}
    for cell in asked["cells"].values():
        if cell["type"] == "LUT4" and len(table := set(cell["parameters"]["INIT"])) == 1:
            levels[cell["connections"]["Z"][0]] = levels[table.pop()]

    def in_asked_nets(value: Any) -> Any:
        is_net = isinstance(value, Level) and value.net is not None
        return value._replace(net=bits.get(design.names[value.net], -1)) if is_net else value

    def text(value: Any) -> str:
        if not isinstance(value, Level):
            return str(value or "open")
        if value.net is None:
            return str(int(value.inverted))
        return f"{'the inverse of ' * value.inverted}{names.get(value.net, 'a net that nextpnr added')}"

    made_cells = {cell.name: cell for kind in BEHAVIOURS for cell in design.cells[kind]}
    for name, cell in asked["cells"].items():
        if cell["type"] not in BEHAVIOURS:
            continue
        if name not in made_cells:
            yield f"{name} is missing"
            continue
        behaviour = BEHAVIOURS[cell["type"]]
        made = behaviour(Made(design, made_cells[name]))
        for key, wanted in behaviour(_Asked(cell, levels)).items():
            if wanted is not None and (found := in_asked_nets(made[key])) != wanted:
                detail = "differ" if key == "contents" else f"is {text(found)}, not {text(wanted)}"
                yield f"{name}'s {key} {detail}"
