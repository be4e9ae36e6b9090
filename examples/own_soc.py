"""Adds LiteNPU and its job server to a stock target of litex-boards, and writes the vendor's project.

python examples/own_soc.py ulx3s build/own
python examples/own_soc.py arty build/own --build     (needs Vivado)
"""

import argparse
from pathlib import Path

from litex.soc.integration.builder import Builder
from litex_boards.targets import digilent_arty, radiona_ulx3s
from migen import ClockDomain

from litenpu.soc import Config, add_firmware, add_npu

CORE = Config(rows=8, cols=8, lanes=2, weight_bytes=64 * 1024, map_bytes=32 * 1024)

# The serial port goes to UARTBone, and the console to `litex_term crossover`.
LINK = {"with_uartbone": True, "uart_baudrate": 1_000_000, "uart_name": "crossover"}
ROM = {"integrated_rom_size": 32 * 1024}


def ulx3s():
    """The array gets a faster clock than the CPU, from the board's PLL."""
    soc = radiona_ulx3s.BaseSoC(device="LFE5U-85F", sys_clk_freq=40e6, **LINK, **ROM)
    soc.crg.cd_npu = ClockDomain("npu")
    soc.crg.pll.create_clkout(soc.crg.cd_npu, 60e6)
    add_npu(soc, CORE, clk_freq=60e6, with_server=True)
    return soc


def arty():
    """The array runs on the system's clock."""
    soc = digilent_arty.BaseSoC(variant="a7-100", sys_clk_freq=100e6, **LINK, **ROM)
    add_npu(soc, CORE, with_server=True)
    return soc


def main():
    boards = {"ulx3s": ulx3s, "arty": arty}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("board", choices=boards)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--build", action="store_true", help="also run the vendor's tools")
    arguments = parser.parse_args()

    soc = boards[arguments.board]()
    add_firmware(soc, arguments.folder / "firmware")
    Builder(soc, output_dir=arguments.folder, compile_software=False).build(run=arguments.build)


if __name__ == "__main__":
    main()
