"""Builds the firmware for a SoC: its headers from LiteX's exporter, then the C sources by meson."""

import inspect
import struct
from collections.abc import Sequence
from pathlib import Path

import litex.soc
from litedram.init import get_sdram_phy_c_header
from litex.soc.integration import export

import litenpu
from litenpu.formats.c_header import formats_header
from litenpu.soc import tools
from litenpu.soc.integration import SoC

SOURCES = (Path(litenpu.__file__).parent / "firmware").resolve()
TOOLS = ("meson", "ninja", "riscv64-unknown-elf-gcc")

ROM_STEP_WORDS = 4096
"""The ROM shrinks to its contents in such steps, so that a change of firmware leaves the routing alone."""

_CROSS_FILE = """\
[binaries]
c = 'riscv64-unknown-elf-gcc'
ar = 'riscv64-unknown-elf-ar'
strip = 'riscv64-unknown-elf-strip'
objcopy = 'riscv64-unknown-elf-objcopy'

[host_machine]
system = 'none'
cpu_family = 'riscv32'
cpu = 'riscv32'
endian = 'little'

[built-in options]
c_args = {flags}
c_link_args = {link_flags}

[project options]
litex = {litex!r}
cpu = {cpu!r}
"""


def write_headers(soc: SoC, folder: str | Path) -> None:
    """Finalise the SoC, and write what its firmware includes to `folder` and its `generated`."""
    soc.finalize()
    dram = soc.sdram.controller.settings
    flags = soc.cpu.gcc_flags.split()
    registers, constants, memories = soc.csr.regions, soc.constants, soc.bus.regions
    files = {
        "csr.h": export.get_csr_header(registers, constants, csr_base=memories["csr"].origin),
        "mem.h": export.get_mem_header(memories),
        "soc.h": export.get_soc_header(constants),
        "sdram_phy.h": get_sdram_phy_c_header(dram.phy, dram.timing, dram.geom),
        "regions.ld": export.get_linker_regions(memories),
        "csr.csv": export.get_csr_csv(csr_regions=registers, constants=constants, mem_regions=memories),
        "cross.ini": _CROSS_FILE.format(
            flags=flags,
            # GCC picks its own library only by an architecture's name without versions.
            link_flags=[flag.replace("2p0_", "").replace("2p0", "") for flag in flags],
            litex=str(Path(litex.soc.__file__).parent / "software"),
            cpu=str(Path(inspect.getfile(type(soc.cpu))).parent),
        ),
    }
    generated = Path(folder) / "generated"
    generated.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (generated / name).write_text(text)
    write_formats(Path(folder))


def write_formats(folder: Path) -> None:
    """Write the one header that is the same for every SoC."""
    (folder / "litenpu_formats.h").write_text(formats_header())


def compile_firmware(folder: Path, program: Sequence[Path] = ()) -> list[int]:
    """Build the job server, or the C files of `program`, in the folder of the headers. Returns the ROM."""
    tools.require(*TOOLS)
    folder = folder.resolve()
    options = [f"-Dheaders={folder}", f"-Dprogram={[str(path.resolve()) for path in program]}"]
    setup = ["meson", "setup", "--wipe", "--cross-file", "generated/cross.ini", *options]
    tools.run("Configuring the firmware", [*setup, "objects", SOURCES], folder / "meson.log")
    tools.run("Compiling the firmware", ["ninja", "-C", "objects"], folder / "ninja.log")
    return [word for (word,) in struct.iter_unpack("<I", (folder / "objects/firmware.bin").read_bytes())]


def add_firmware(soc: SoC, folder: str | Path, program: Sequence[str | Path] = ()) -> None:
    """Finalise the SoC and fill its ROM with the job server, or with the C files of `program`."""
    if not program and not hasattr(soc, "npu_mailbox"):
        raise ValueError("The job server needs its mailbox: call add_npu with with_server=True.")
    if (soc.cpu.family, soc.cpu.data_width) != ("riscv", 32):
        raise ValueError(f"The firmware is built for 32-bit RISC-V CPUs, which {soc.cpu.name} is not.")
    write_headers(soc, folder)
    words = compile_firmware(Path(folder), [Path(path) for path in program])
    room = soc.bus.regions["rom"].size // 4 - len(words)
    soc.init_rom("rom", words + [0] * min(-len(words) % ROM_STEP_WORDS, room))
