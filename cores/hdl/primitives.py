"""The one seam to the FPGA vendor: multipliers, and where memories go."""

from typing import Literal, TypeVar

from litex.gen import LiteXModule
from migen import READ_FIRST, ClockSignal, Instance, Memory, Module, Mux

from litenpu.cores.hdl import Value, delayed, register, signal, wire

MULTIPLIER_LATENCY = 3

Style = Literal["block", "distributed"]
ModuleT = TypeVar("ModuleT", bound=Module)


class Primitives:
    """The portable form, which leaves the choice of cells to the synthesis tool."""

    def multiply(
        self, module: Module, name: str, a: Value, b: Value, bits: int, enable: Value, clear: Value = None
    ) -> Value:
        """The product of two signed values of `bits` (18 at most), `MULTIPLIER_LATENCY` cycles later.

        `enable` may be low only while no product is on its way. `clear` replaces the factors by zero.
        """
        a = a if clear is None else Mux(clear, 0, a)
        left, right = (
            register(module, f"{name}_a", a, bits, enable),
            register(module, f"{name}_b", b, bits, enable),
        )
        left.signed = right.signed = True
        return delayed(module, name, register(module, name, left * right, 2 * bits, enable), 1, enable)

    def inner_enable(self, enable: Value) -> Value:
        """The clock enable of a register that changes only when the one before it does. None is always on."""
        return enable


class Ecp5Primitives(Primitives):
    def multiply(
        self, module: Module, name: str, a: Value, b: Value, bits: int, enable: Value, clear: Value = None
    ) -> Value:
        """Yosys infers no DSP registers, and nextpnr times a MULT18X18D only with all three enabled.

        The four DSPs of a block share their control pins. Where they want different signals on one, nextpnr
        moves a signal to another pin without telling all the registers. So each pin has one meaning in the
        whole core: CE0 is always on, RST0 always off, and RST1 is the array's `clear` or left open. CE3 and
        RST3 are the same as CE0 and RST0, for the output registers whose choice nextpnr does not write.
        """
        spare = 18 - bits
        product = signal(module, name, 2 * bits)
        pins = {f"o_P{2 * spare + i}": product[i] for i in range(2 * bits)}
        for pin, value in ("A", a), ("B", b):
            # In the top bits, a factor needs no wires for its sign.
            factor = wire(module, f"{name}_{pin.lower()}", value, bits)
            pins |= {f"i_{pin}{i}": factor[i - spare] if i >= spare else 0 for i in range(18)}
        pins |= {f"p_REG_{name}_CLK": "CLK0" for name in ("INPUTA", "INPUTB", "PIPELINE", "OUTPUT")}
        pins |= {"i_SIGNEDA": 1, "i_SIGNEDB": 1, "i_SOURCEA": 0, "i_SOURCEB": 0}
        pins |= {"i_CLK0": ClockSignal(), "i_CE0": 1, "i_CE3": 1, "i_RST0": 0, "i_RST3": 0}
        if clear is not None:
            pins |= {"i_RST1": clear, "p_REG_INPUTA_RST": "RST1", "p_REG_INPUTB_RST": "RST1"}
        module.specials += Instance("MULT18X18D", **pins)
        return product

    def inner_enable(self, enable: Value) -> Value:
        """Such a register is still anyway in an idle unit, and thousands of enables choke the router."""
        return None


PORTABLE = Primitives()
ECP5 = Ecp5Primitives()


def stored_in(style: Style, name: str, module: ModuleT) -> ModuleT:
    """Put the memories of `module` in block or LUT RAM, and call them `name`.

    No stage uses a word that it reads in the cycle of its write, so block RAM needs no bypass logic.
    """
    memories: list[Value] = [special for special in module._fragment.specials if isinstance(special, Memory)]
    for memory in memories:
        memory.name_override = name
        memory.attr = {("ram_style", style), *([("no_rw_check", 1)] if style == "block" else [])}
    for _, child in module._submodules:
        stored_in(style, name, child)
    return module


class BlockRam(LiteXModule):
    """A write port (`adr`, `dat_w`, `we`) and a read port (`adr`, `re`, and `dat_r` a cycle later)."""

    def __init__(self, width: int, depth: int, name: str) -> None:
        memory = Memory(width, depth)
        self.write = memory.get_port(write_capable=True, mode=READ_FIRST)
        self.read = memory.get_port(has_re=True, mode=READ_FIRST)
        self.specials += memory, self.write, self.read
        stored_in("block", name, self)

    def store(self, enable: Value, address: Value, data: Value) -> None:
        self.comb += [self.write.we.eq(enable), self.write.adr.eq(address), self.write.dat_w.eq(data)]

    def fetch(self, enable: Value, address: Value) -> Value:
        self.comb += [self.read.re.eq(enable), self.read.adr.eq(address)]
        return self.read.dat_r
