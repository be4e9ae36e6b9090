"""Builds a board's Verilog, its simulator and its ROM, each again only when what went into it has changed."""

import logging
import os
import platform
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from litenpu.formats.boards import Board
from litenpu.formats.c_header import formats_header
from litenpu.soc import firmware, tools
from litenpu.soc.generate import TOP, generate
from litenpu.soc.sim import design
from litenpu.soc.sim.cache import cached
from litenpu.soc.sim.keys import key, library_key, sources_of, verilog_key
from litenpu.soc.sim.options import Options

_log = logging.getLogger(__name__)

_HARNESS = Path(__file__).with_name("harness.cpp").resolve()
_LIBRARIES = ("litex", "litedram", "liteeth", "litex_boards", "migen", "pythondata_cpu_vexriscv")

_VERILATOR = (
    *("--cc", "--exe", "--top-module", TOP, "--Mdir", "objects", "-o", "../harness"),
    *("-O3", "--x-assign", "fast", "--x-initial", "fast", "--no-timing", "--no-decoration"),
    *("-Wno-fatal", "-Wno-lint", "-Wno-style", "-Wno-COMBDLY", "-Wno-INITIALDLY"),
    *("--output-split", "40000", "--output-split-cfuncs", "2000", "-CFLAGS", "-std=c++17"),
)
# The model's code is too long for the CPU's cache of decoded instructions, and Intel's decoders stall on each
# 16-bit constant. Doing 16-bit arithmetic in 32 bits gains a fifth, and the binary still runs on any x86-64.
_TUNING = "-mtune-ctrl=^himode_math" if (platform.system(), platform.machine()) == ("Linux", "x86_64") else ""
_OPTIMISATION = (f"OPT_FAST=-O2 {_TUNING}", "OPT_SLOW=-O0", "OPT_GLOBAL=-O1")


@dataclass(frozen=True)
class Built:
    harness: Path
    memories: Path
    """The folder in which the harness finds the contents of the ROM."""
    csr_csv: Path


@contextmanager
def built_simulator(board: Board, options: Options, program: Sequence[Path] = ()) -> Iterator[Built]:
    """The simulator of a board with the job server in its ROM, or with the C files of `program`."""
    settings = (board, options, [library_key(name) for name in _LIBRARIES])
    design_key = key(repr(settings), sources_of(design.__name__))
    headers = [header for path in program for header in sorted(path.parent.glob("*.h"))]
    sources = [*sorted(path for path in firmware.SOURCES.rglob("*") if path.is_file()), *program, *headers]
    rom_key = key(design_key + formats_header(), sources)
    with cached(f"{board.name}-{design_key}", partial(_build_design, board, options)) as model:
        recipe = (_VERILATOR, _OPTIMISATION, options.waveform, verilog_key(model / f"{TOP}.v"))
        harness_key = key(repr(recipe), [model / "cpu.v", _HARNESS])
        with (
            cached(f"rom-{rom_key}", partial(_build_rom, model, program)) as rom,
            cached(f"harness-{harness_key}", partial(_build_harness, board, options, model)) as compiled,
        ):
            yield Built(compiled / "harness", rom, model / "generated/csr.csv")


def _build_design(board: Board, options: Options, folder: Path) -> None:
    tools.require("verilator", "make", "g++", *firmware.TOOLS)
    _log.info("Generating the SoC of %s", board.name)
    generate(folder, design.write_verilog, board, options)


def _build_harness(board: Board, options: Options, model: Path, folder: Path) -> None:
    tools.require("verilator", "make", "g++")
    _log.info("Building the simulator of %s, which takes a minute or two the first time", board.name)
    # Copies, because make cannot take a path with a space in it.
    sources = [Path(shutil.copy(path, folder)) for path in (model / f"{TOP}.v", model / "cpu.v", _HARNESS)]
    trace = ["--trace", "--trace-depth", "1"] if options.waveform else []
    names = [path.name for path in sources]
    tools.run("Verilator", ["verilator", *_VERILATOR, *trace, *names], folder / "verilator.log")
    _log.info("Compiling the simulator")
    cache = f"OBJCACHE={'ccache' if shutil.which('ccache') else ''}"
    make = ["make", "-C", "objects", "-f", f"V{TOP}.mk", f"-j{os.cpu_count()}", cache, *_OPTIMISATION]
    tools.run("Compiling the simulator", make, folder / "make.log")
    shutil.rmtree(folder / "objects")


def _build_rom(model: Path, program: Sequence[Path], folder: Path) -> None:
    _log.info("Compiling the firmware")
    shutil.copytree(model / "generated", folder / "generated")
    firmware.write_formats(folder)
    words = firmware.compile_firmware(folder, program)
    shutil.copy(folder / "objects/firmware.elf", folder)
    shutil.rmtree(folder / "objects")
    for memory in model.glob("*.init"):
        shutil.copy(memory, folder)
    (folder / f"{TOP}_rom.init").write_text("".join(f"{word:08x}\n" for word in words))
