"""Puts the output enables of an SDRAM's data pins in the pins' own registers.

LiteX 2024.12 drives them all from one flip-flop in the fabric, on a path that nextpnr does not time.
"""

from typing import Any

from litex.build.io import SDRInput, SDROutput, SDRTristate
from migen import Instance, Module, Signal


class _RegisteredTristate:
    @staticmethod
    def lower(pin: Any) -> Module:
        data, released, received = Signal(), Signal(), Signal()
        module = Module()
        module.specials += [
            SDROutput(pin.o, data, pin.clk),
            # The pin's register has no inverter behind it, so it holds the enable's complement.
            SDROutput(~pin.oe, released, pin.clk),
            SDRInput(received, pin.i, pin.clk),
            Instance("TRELLIS_IO", p_DIR="BIDIR", io_B=pin.io, i_I=data, i_T=released, o_O=received),
        ]
        return module


def register_output_enables(platform: Any) -> None:
    """Later releases of LiteX do so themselves, and keep their own way."""
    toolchain = platform.toolchain
    toolchain.special_overrides = {SDRTristate: _RegisteredTristate, **toolchain.special_overrides}
