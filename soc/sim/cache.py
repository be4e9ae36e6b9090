"""Builds a simulator once, and keeps it until something that went into it changes."""

import hashlib
import logging
import os
import platform
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

import litenpu
from litenpu.errors import DeviceError, InputError
from litenpu.formats.boards import Board
from litenpu.formats.c_header import formats_header
from litenpu.soc import firmware, tools
from litenpu.soc.generate import TOP, generate
from litenpu.soc.sim.options import Options

_log = logging.getLogger(__name__)

LOCK_SECONDS = 1800

_PACKAGE = Path(litenpu.__file__).parent
_HARNESS = Path(__file__).with_name("harness.cpp").resolve()
_LIBRARIES = ("litex", "litedram", "liteeth", "litex_boards", "migen", "pythondata_cpu_vexriscv")
_DESIGN_SOURCES = (
    "cores/**/*.py",
    *(f"formats/{name}.py" for name in ("commands", "config", "layout", "protocol")),
    *(f"soc/{name}.py" for name in ("descriptor", "firmware", "generate", "integration", "mailbox")),
    *(f"soc/{name}.py" for name in ("ethernet", "frame_buffer", "system", "targets")),
    *(f"soc/sim/{name}" for name in ("design.py", "models.py", "harness.cpp")),
)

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


def built_simulator(board: Board, options: Options, program: Sequence[Path] = ()) -> Built:
    """The simulator of a board with the job server in its ROM, or with the C files of `program`."""
    settings = (board, options, _VERILATOR, _OPTIMISATION, [_library_key(name) for name in _LIBRARIES])
    sources = [path for pattern in _DESIGN_SOURCES for path in sorted(_PACKAGE.glob(pattern))]
    design_key = _key(repr(settings), sources)
    design = _cached(f"{board.name}-{design_key}", lambda folder: _build_design(board, options, folder))

    headers = [header for path in program for header in sorted(path.parent.glob("*.h"))]
    sources = [*sorted(path for path in firmware.SOURCES.rglob("*") if path.is_file()), *program, *headers]
    rom_key = _key(design_key + formats_header(), sources)
    rom = _cached(f"rom-{rom_key}", lambda folder: _build_rom(design, program, folder))
    return Built(design / "harness", rom, design / "generated/csr.csv")


def _library_key(name: str) -> str:
    """By its sources, because checkouts of LiteX keep one version number for months."""
    spec = find_spec(name)
    assert spec is not None and spec.origin is not None
    files = Path(spec.origin).parent.rglob("*")
    return _key(name, sorted(path for path in files if path.suffix in (".py", ".c", ".h", ".S", ".v")))


def _key(settings: str, sources: Iterable[Path]) -> str:
    digest = hashlib.sha256(settings.encode())
    for path in sources:
        try:
            digest.update(hashlib.sha256(path.name.encode() + path.read_bytes()).digest())
        except OSError as error:
            raise InputError(f"Cannot read {path} ({error.strerror}): check the name.") from None
    return digest.hexdigest()[:16]


def _cached(name: str, build: Callable[[Path], None]) -> Path:
    """The folder that `build` filled. It gets its name only when it is whole."""
    root = user_cache_path("litenpu")
    folder, draft = root / name, root / f"{name}.draft"
    if folder.is_dir():
        return folder
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f"{name}.lock", timeout=LOCK_SECONDS):
            if not folder.is_dir():
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                build(draft)
                shutil.rmtree(draft / "objects", ignore_errors=True)
                draft.rename(folder)
    except Timeout:
        raise DeviceError(f"Another command has been building {folder} for too long: stop it.") from None
    except OSError as error:
        remedy = "make room there, or set XDG_CACHE_HOME to another folder"
        raise DeviceError(f"Cannot build the simulator in {root} ({error.strerror}): {remedy}.") from None
    return folder


def _build_design(board: Board, options: Options, folder: Path) -> None:
    tools.require("verilator", "make", "g++", *firmware.TOOLS)
    _log.info("Building the simulator of %s, which takes a minute or two the first time", board.name)
    generate("simulator", board, folder, **asdict(options))
    # A copy, because make cannot take a path with a space in it.
    shutil.copy(_HARNESS, folder)
    trace = ["--trace", "--trace-depth", "1"] if options.waveform else []
    sources = [f"{TOP}.v", "cpu.v", _HARNESS.name]
    tools.run("Verilator", ["verilator", *_VERILATOR, *trace, *sources], folder / "verilator.log")
    _log.info("Compiling the simulator")
    cache = f"OBJCACHE={'ccache' if shutil.which('ccache') else ''}"
    make = ["make", "-C", "objects", "-f", f"V{TOP}.mk", f"-j{os.cpu_count()}", cache, *_OPTIMISATION]
    tools.run("Compiling the simulator", make, folder / "make.log")


def _build_rom(design: Path, program: Sequence[Path], folder: Path) -> None:
    _log.info("Compiling the firmware")
    shutil.copytree(design / "generated", folder / "generated")
    firmware.write_formats(folder)
    words = firmware.compile_firmware(folder, program)
    shutil.copy(folder / "objects/firmware.elf", folder)
    for memory in design.glob("*.init"):
        shutil.copy(memory, folder)
    (folder / f"{TOP}_rom.init").write_text("".join(f"{word:08x}\n" for word in words))
