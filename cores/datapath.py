"""The stages that one COMPUTE runs through, from the window reader to the packer."""

from litex.gen import LiteXModule
from migen import Cat, If, Signal

from litenpu.cores import payloads
from litenpu.cores.array.drain import Drain
from litenpu.cores.array.macs import MacArray
from litenpu.cores.array.operands import OperandFetch
from litenpu.cores.array.pacer import Pacer
from litenpu.cores.array.window import WindowReader
from litenpu.cores.functions.unit import FunctionUnit
from litenpu.cores.hdl import Value, copy, register
from litenpu.cores.hdl.primitives import Primitives
from litenpu.cores.memory.ring import WaterLevel
from litenpu.cores.memory.slots import SlotMemory
from litenpu.cores.output.lookup import Lookup
from litenpu.cores.output.packer import Packer
from litenpu.cores.output.partial_sums import PartialSums
from litenpu.cores.output.pool import PoolUnit
from litenpu.cores.output.requantiser import Requantiser
from litenpu.formats.commands import Pool, Target, awaits_ring
from litenpu.formats.config import Config


class Datapath(LiteXModule):
    """`start` runs `command`, which must hold still until `busy`, high from the second cycle on, has fallen.

    `source` gives the results as pieces and cannot stall; while `room` is low no more sums are finished.
    `fills[target]` writes the memories.
    """

    def __init__(self, config: Config, command: Value, primitives: Primitives) -> None:
        self.start = Signal()
        self.room = Signal()
        self.busy = Signal()

        self.level = WaterLevel(command)
        self.reader = WindowReader(config, command)
        self.pacer = Pacer(config, command)
        self.fetch = OperandFetch(config, command)
        self.array = MacArray(config, self.fetch.weights.data, primitives)
        self.drain = Drain(config, command)
        self.slots = SlotMemory(config)
        self.partial = PartialSums(config, command, self.slots, primitives)
        self.requantiser = Requantiser(config, command, primitives)
        self.lookup = Lookup(config, command)
        self.pool = PoolUnit(config, command, self.slots, primitives)
        self.packer = Packer(config, command)

        self.source = self.packer.source
        self.fills = {
            Target.MAP: self.fetch.map.fill,
            Target.WEIGHTS: self.fetch.weights.fill,
            Target.CONSTANTS: self.requantiser.fill,
            Target.SEGMENTS: self.reader.fill,
            Target.TABLES: self.lookup.fill,
        }

        later = register(self, "started", self.start, 1)
        loading = register(self, "loading", awaits_ring(command), 1)
        self.comb += [
            self.reader.walker.start.eq(self.start),
            self.level.start.eq(later & loading),
            [
                stage.start.eq(later)
                for stage in (self.fetch, self.drain, self.partial, self.pool, self.packer)
            ],
            self.reader.walker.rows_written.eq(self.level.written),
            self.level.row_read.eq(self.fetch.row_read),
            self.pacer.room.eq(self.room),
            self.reader.source.connect(self.pacer.sink),
            self.pacer.source.connect(self.fetch.sink),
            self.fetch.source.connect(self.array.sink),
            self.array.source.connect(self.drain.sink),
            self.drain.source.connect(self.partial.sink),
            self.partial.source.connect(self.requantiser.sink),
            self.requantiser.source.connect(self.lookup.sink),
            self.lookup.source.connect(self.pool.sink, omit={"valid"}),
        ]

        pooling = register(self, "pooling", command.pool != Pool.NONE, 1)
        names = ["valid", "last", *payloads.names(payloads.beat(config))]
        self.comb += self.pool.sink.valid.eq(self.lookup.source.valid & pooling)
        self.sync += If(pooling, copy(self.pool.source, self.packer.sink, *names)).Else(
            copy(self.lookup.source, self.packer.sink, *names)
        )
        stages: list[Value] = [
            self.reader,
            self.fetch,
            self.array,
            self.partial,
            self.requantiser,
            self.lookup,
            self.pool,
        ]

        if config.has_functions:
            entry = self.requantiser.entry
            self.function = unit = FunctionUnit(config, command, entry, self.slots, self.lookup, primitives)
            stages.append(unit)
            in_use = register(self, "in_function", command.function, 1)
            self.comb += [
                copy(self.partial.source, unit.sink, *payloads.names(payloads.raw_beat(config))),
                unit.sink.valid.eq(self.partial.source.valid & in_use),
            ]
            self.sync += If(in_use, copy(unit.source, self.packer.sink, *names))

        # A ring's last rows may lie below the last window, and must not arrive during the next command.
        filling = loading & (self.level.written != command.height)
        active = Cat(*(stage.busy for stage in stages), self.packer.sink.valid | self.source.valid, filling)
        self.comb += self.busy.eq(register(self, "active", active, len(active)) != 0)
