"""The core's RTL with registers that plant a fault in any multiplier or block RAM, so one build has all."""

import functools
import json
import zlib
from enum import IntEnum
from io import BytesIO
from pathlib import Path
from unittest import mock

from filelock import FileLock
from litex.soc.interconnect.csr import CSRStorage
from migen import If, Mux, Signal

from litenpu.cores.functions.product import Product
from litenpu.cores.hdl import register, wire
from litenpu.cores.hdl.primitives import BlockRam, Primitives
from litenpu.cores.npu import NPU
from litenpu.formats.commands import Region
from litenpu.formats.device import Findings
from litenpu.formats.image import HEADER
from litenpu.formats.program import read_steps
from tests.cores import bench

UNITS = {
    "MacArray": "multipliers",
    "Lane": "lanes",
    "PoolUnit": "pool",
    "segments": "segment memory",
    "map": "map memory",
    "weights": "weight memory",
    "constants": "constant memory",
    "tables": "tables",
    "slots": "pool memory",
}


class Kind(IntEnum):
    """A multiplier's product, one of its factors, or its enable; a memory's data, or its address."""

    NONE = 0
    OUTPUT = 1
    FIRST = 2
    SECOND = 3
    ENABLE = 4
    ADDRESS = 5


class Planter(Primitives):
    """At `site`, bits `low` up to `high` are stuck at `level`: in a memory, for words `first` to `last`."""

    def __init__(self):
        names = ("site", "kind", "low", "high", "level", "first", "last")
        self.csrs = {name: CSRStorage(16, name=f"planted_{name}") for name in names}
        self.mask = Signal(80)
        self.wrong_enables = {unit: Signal() for unit in ("multipliers", "lanes", "pool")}
        self.sites = []

    def __getitem__(self, name):
        return self.csrs[name].storage

    def _new_site(self, module, **description):
        here = register(
            module, "planted_kind", Mux(self["site"] == len(self.sites), self["kind"], Kind.NONE), 3
        )
        self.sites.append(description)
        return here

    def _stuck(self, module, value, bits, active):
        mask = wire(module, "planted_mask", Mux(active, self.mask[:bits], 0), bits)
        return wire(module, "planted", Mux(self["level"][0], value | mask, value & ~mask), bits)

    def multiply(self, module, name, a, b, bits, enable, clear=None):
        unit = UNITS[type(module).__name__]
        kind = self._new_site(module, unit=unit, bits=bits)
        a, b = (self._stuck(module, v, bits, kind == k) for v, k in ((a, Kind.FIRST), (b, Kind.SECOND)))
        enable = wire(module, "planted_enable", Mux(kind == Kind.ENABLE, self.wrong_enables[unit], enable), 1)
        product = super().multiply(module, name, a, b, bits, enable, clear)
        return self._stuck(module, product, 2 * bits, kind == Kind.OUTPUT)

    def block_ram(self):
        """A patch that gives every `BlockRam` a site. Some get their ports only after it has ended."""
        create, store, fetch = BlockRam.__init__, BlockRam.store, BlockRam.fetch

        def created(ram, width, depth, name):
            create(ram, width, depth, name)
            ram.kind = self._new_site(ram, unit=UNITS[name], bits=width, depth=depth)
            ram.store, ram.fetch = functools.partial(stored, ram), functools.partial(fetched, ram)

        def misled(ram, address):
            return self._stuck(ram, address, len(ram.read.adr), ram.kind == Kind.ADDRESS)

        def stored(ram, enable, address, data):
            store(ram, enable, misled(ram, address), data)

        def fetched(ram, enable, address):
            data, word = fetch(ram, enable, misled(ram, address)), Signal(16)
            ram.sync += If(enable, word.eq(ram.read.adr))
            within = (self["first"] <= word) & (word <= self["last"])
            return self._stuck(ram, data, len(data), (ram.kind == Kind.OUTPUT) & within)

        return mock.patch.object(BlockRam, "__init__", created)

    def adder_tree(self):
        """A patch that gives a site to the function unit's multiplier, which is no DSP."""
        multiply = Product._multiply

        def multiplied(module, a, b):
            kind = self._new_site(module, unit="function unit", bits=len(a))
            a, b = (self._stuck(module, v, len(v), kind == k) for v, k in ((a, Kind.FIRST), (b, Kind.SECOND)))
            return self._stuck(module, multiply(module, a, b), 2 * len(a), kind == Kind.OUTPUT)

        return mock.patch.object(Product, "_multiply", multiplied)

    def core(self, config, port, primitives):
        with self.block_ram(), self.adder_tree():
            npu = NPU(config, port, primitives=self)
        for csr in self.csrs.values():
            setattr(npu, csr.name, csr)
        datapath = npu.engine.datapath
        npu.sync += [bit.eq((self["low"] <= at) & (at < self["high"])) for at, bit in enumerate(self.mask)]
        npu.comb += [
            self.wrong_enables["multipliers"].eq(datapath.requantiser.enable),
            self.wrong_enables["lanes"].eq(datapath.pool.enable),
            self.wrong_enables["pool"].eq(datapath.requantiser.enable),
        ]
        return npu


@functools.cache
def build(config, port_bits):
    folder = bench.folder_for(config, port_bits, Path(__file__))
    with FileLock(folder / "lock"):
        if not (folder / "bench.so").exists():
            planter = Planter()
            with mock.patch.object(bench, "NPU", planter.core):
                bench.write_verilog(bench.Top(config, port_bits), folder)
            (folder / "sites").write_text(json.dumps(planter.sites))
            bench.verilate(folder, port_bits, ["bench.v"])
    return folder


class FaultyCore:
    """Runs exams as the firmware does. `sites` describes each multiplier, and with a `depth` each memory."""

    def __init__(self, config, port_bits=16):
        folder = build(config, port_bits)
        self.config = config
        self.sites = json.loads((folder / "sites").read_text())
        self.bench = bench.Bench(folder)

    def plant(self, site=0, kind=Kind.NONE, bits=range(0), level=0, words=range(1 << 16)):
        values = {"site": site, "kind": kind, "level": level, "low": bits.start, "high": bits.stop}
        for name, value in (values | {"first": words[0], "last": words[-1]}).items():
            self.bench.write(f"planted_{name}", value)

    def examine(self, exam):
        output = bytearray(exam.background.ljust(HEADER.unpack(exam.image).output_bytes, b"\0"))
        regions = {Region.IMAGE: exam.image, Region.OUTPUT: output}
        finished, fault = 0, ""
        for step in read_steps(exam.image):
            outcome = self.bench.run(regions, step.offset, step.size)
            if outcome.fault:
                fault = outcome.fault.name
                self.bench.reset()
                break
            assert (outcome.command_crc, outcome.data_crc) == (step.command_crc, step.data_crc)
            finished += 1
        parts = BytesIO(output)
        return Findings(tuple(zlib.crc32(parts.read(len(a))) for a in exam.answers[:finished]), fault)
