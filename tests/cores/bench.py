"""The core alone under Verilator, with a memory of adjustable latency, speed and stalls behind its port."""

import ctypes
import functools
import hashlib
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from litedram.common import LiteDRAMNativePort
from litex.build.sim import SimPlatform
from litex.gen import LiteXContext, LiteXModule
from litex.gen.fhdl import verilog
from litex.soc.interconnect import csr_bus
from migen import ClockDomain, Signal

from litenpu import cores, formats
from litenpu.cores.hdl.primitives import PORTABLE
from litenpu.cores.npu import NPU
from litenpu.formats.commands import Fault, Region
from tests.kit import ROOT

HARNESS = Path(__file__).with_suffix(".cpp")
BUILDS = ROOT / "build" / "bench"
GUARD = 64
"""Bytes between regions, which no program may change."""


class Top(LiteXModule):
    def __init__(self, config, port_bits, primitives=PORTABLE):
        self.cd_sys, self.cd_npu = ClockDomain("sys"), ClockDomain("npu")
        port = LiteDRAMNativePort("both", 24, port_bits)
        self.npu = npu = NPU(config, port, primitives=primitives)
        csr = csr_bus.Interface(data_width=32)
        self.bank = csr_bus.CSRBank(npu.get_csrs(), bus=csr)
        inputs = {
            "cmd_ready": port.cmd.ready,
            "wdata_ready": port.wdata.ready,
            "rdata_valid": port.rdata.valid,
            "rdata": port.rdata.data,
            "csr_adr": csr.adr,
            "csr_we": csr.we,
            "csr_dat_w": csr.dat_w,
            "bus_adr": npu.bus.adr,
            "bus_cyc": npu.bus.cyc,
        }
        outputs = {
            "cmd_valid": port.cmd.valid,
            "cmd_we": port.cmd.we,
            "cmd_addr": port.cmd.addr,
            "wdata_valid": port.wdata.valid,
            "wdata": port.wdata.data,
            "wdata_we": port.wdata.we,
            "csr_dat_r": csr.dat_r,
            "bus_ack": npu.bus.ack,
            "bus_dat_r": npu.bus.dat_r,
            "irq": npu.ev.irq,
        }
        pins = {name: Signal(len(inner), name_override=name) for name, inner in (inputs | outputs).items()}
        self.comb += [inner.eq(pins[name]) for name, inner in inputs.items()]
        self.comb += [pins[name].eq(inner) for name, inner in outputs.items()]
        self.comb += npu.bus.stb.eq(npu.bus.cyc)
        self.pins = {*pins.values(), self.cd_sys.clk, self.cd_sys.rst, self.cd_npu.clk, self.cd_npu.rst}


def write_verilog(top, folder):
    LiteXContext.top = top
    platform = SimPlatform("sim", [])
    source = verilog.convert(top, top.pins, "bench", platform, regular_comb=False)
    (folder / "bench.v").write_text(str(source))
    (folder / "registers").write_text(" ".join(csr.name for csr in top.npu.get_csrs()))


def verilate(folder, port_bits, sources, optimise="-O1"):
    command = ["verilator", "--cc", "--exe", "--build", "-O3", "--top-module", "bench", "-o", "../bench.so"]
    command += ["-Wno-fatal", "-Wno-lint", "-Wno-style", "-Wno-COMBDLY", "--no-timing", "--x-assign", "fast"]
    command += ["-CFLAGS", f"-fPIC -DPORT_BITS={port_bits}", "-LDFLAGS", "-shared", "--output-split", "0"]
    command += ["-MAKEFLAGS", f"OPT_FAST={optimise} OPT_GLOBAL=-O0", *sources, HARNESS]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stderr[-4000:]
    shutil.rmtree(folder / "obj_dir")


def folder_for(config, port_bits, *more_sources):
    """The folder of a build, which is kept for as long as the sources stay the same."""
    sources = [*sorted(Path(cores.__file__).parent.rglob("*.py")), Path(__file__), HARNESS, *more_sources]
    names = "commands", "config", "functions", "layout", "record"
    sources += [Path(formats.__file__).with_name(f"{name}.py") for name in names]
    key = hashlib.sha256(b"".join(path.read_bytes() for path in sources) + f"{config}{port_bits}".encode())
    folder = BUILDS / key.hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@functools.cache
def build(config, port_bits):
    folder = folder_for(config, port_bits)
    with FileLock(folder / "lock"):
        if not (folder / "bench.so").exists():
            write_verilog(Top(config, port_bits), folder)
            verilate(folder, port_bits, ["bench.v"])
    return folder


class Timing(ctypes.Structure):
    """As in bench.cpp. It may be changed while the bench runs."""

    _fields_ = [
        (name, ctypes.c_uint32)
        for name in ("latency", "word_cycles", "stall_percent", "system_period", "array_period", "dead")
    ]


@dataclass(frozen=True)
class Outcome:
    fault: Fault
    fault_command: int
    cycles: int
    command_crc: int
    data_crc: int


class Bench:
    """`run` has the signature of the emulator's core, so the two can be compared."""

    def __init__(self, folder, *, latency=10, word_cycles=1, stalls=0, periods=(3, 2), seed=0, size=1 << 24):
        self.registers = (folder / "registers").read_text().split()
        self.timing = Timing(latency, word_cycles, stalls, *periods, 0)
        self.memory = np.zeros(size, np.uint8)
        self.library = library = ctypes.CDLL(folder / "bench.so")
        library.bench_open.restype = ctypes.c_void_p
        library.bench_csr.restype = ctypes.c_uint32
        library.bench_peek.restype = library.bench_violations.restype = ctypes.c_int64
        address = ctypes.c_void_p(self.memory.ctypes.data)
        self.handle = ctypes.c_void_p(
            library.bench_open(address, ctypes.c_uint64(size), ctypes.byref(self.timing), seed)
        )
        self.write("enable", 1)

    def __del__(self):
        self.library.bench_close(self.handle)

    def read(self, name):
        return self.library.bench_csr(self.handle, self._address(name), 0, 0)

    def write(self, name, value):
        self.library.bench_csr(self.handle, self._address(name), 1, ctypes.c_uint32(value))

    def _address(self, name):
        return self.registers.index(name if name in self.registers else f"ev_{name}")

    def read_map(self, address, size):
        words = [self.library.bench_peek(self.handle, at // 4) for at in range(address, address + size, 4)]
        assert min(words) >= 0, "the bus reader did not answer"
        return np.array(words, "<u4").tobytes()[:size]

    def start(self, regions, offset, size):
        """Lay the regions out, with guard bytes around each, and start the program."""
        self.places, at = {}, GUARD
        for region in Region:
            data = regions.get(region, b"")
            self.memory[at - GUARD : at + len(data) + GUARD] = 0xA5
            self.memory[at : at + len(data)] = np.frombuffer(data, np.uint8)
            self.write(f"{region.name.lower()}_base", at)
            self.write(f"{region.name.lower()}_size", len(data))
            self.places[region] = slice(at, at + len(data))
            at += -(-len(data) // 8) * 8 + GUARD + 8
        self.before = self.memory[:at].copy()
        self.write("program_offset", offset)
        self.write("program_size", size)
        self.started = self.read("timer")
        self.write("control", 1)

    def wait(self, cycles):
        """Whether the interrupt came within that many system cycles."""
        return bool(self.library.bench_run(self.handle, ctypes.c_uint64(cycles)))

    def reset(self):
        self.write("control", 2)
        assert any(self.read("status") == 0 for _ in range(10_000)), "the soft reset did not end"
        self.write("pending", 1)

    def collect(self, regions):
        """Copy the writable regions back, and check that nothing else has changed."""
        for region in (Region.SCRATCH, Region.OUTPUT, Region.TRACE):
            place = self.places[region]
            self.before[place] = self.memory[place]
            if region in regions:
                regions[region][:] = self.memory[place].tobytes()
        assert np.array_equal(self.before, self.memory[: len(self.before)]), "written outside the regions"
        assert self.library.bench_violations(self.handle) == 0, "the port's protocol was broken"

    def run(self, regions, offset, size, limit=20_000_000):
        self.start(regions, offset, size)
        assert self.wait(limit), f"no interrupt within {limit} cycles"
        cycles = self.read("timer") - self.started
        self.write("pending", 1)
        self.collect(regions)
        status = self.read("status")
        assert not status & 1, "still busy after the interrupt"
        values = (self.read(name) for name in ("fault_command", "command_crc", "data_crc"))
        return Outcome(Fault(status >> 1), next(values), cycles, *values)
