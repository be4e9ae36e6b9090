"""The peripheral: registers, interrupt, bus reader and DRAM port around the engine."""

from litex.gen import LiteXModule
from litex.soc.interconnect.csr import CSRField, CSRStatus, CSRStorage
from litex.soc.interconnect.csr_eventmanager import EventManager, EventSourcePulse
from migen import ClockDomainsRenamer, If, ResetInserter
from migen.genlib.cdc import GrayCounter, GrayDecoder, MultiReg, PulseSynchronizer

from litenpu.cores.control.regions import Span
from litenpu.cores.dma.crossing import Crossing
from litenpu.cores.dma.port import DramPort
from litenpu.cores.engine import Engine
from litenpu.cores.hdl import OwnReset, Value, log2, register, signal
from litenpu.cores.hdl.primitives import PORTABLE, Primitives
from litenpu.cores.memory.bus_reader import BusReader
from litenpu.cores.payloads import INDEX_BITS
from litenpu.formats.commands import Fault, Region
from litenpu.formats.config import WORD_BYTES, Config

RESET_CYCLES = 32
"""System cycles for which a soft reset is held, and after which it has worn off, in both domains."""


class NPU(LiteXModule):
    """The LiteNPU core, on one LiteDRAM native `port`, with its array in `clock_domain`.

    `bus` reads the map memory, and `ev.done` is raised when a program ends or faults. Registers that describe
    a program must not be written, and those of its outcome not read, while `status.busy` is set: they cross
    the clock domains as they stand.
    """

    def __init__(
        self, config: Config, port: Value, clock_domain: str = "npu", primitives: Primitives = PORTABLE
    ) -> None:
        self.config = config
        self._add_registers()
        self.ev = EventManager()
        self.ev.done = EventSourcePulse(description="A program has ended, or has stopped with a fault.")
        self.ev.finalize()

        def words(name: str) -> Value:
            return getattr(self, name).storage[log2(WORD_BYTES) :]

        spans = {r: Span(words(f"{r.name.lower()}_base"), words(f"{r.name.lower()}_size")) for r in Region}
        engine = Engine(config, spans, words("program_offset"), words("program_size"), primitives)
        self.engine = ClockDomainsRenamer(clock_domain)(OwnReset()(engine))  # type: ignore[no-untyped-call]
        in_domains = ClockDomainsRenamer({"core": clock_domain})
        self.crossing = crossing = in_domains(ResetInserter(["sys", "core"])(Crossing()))
        self.bus_reader = in_domains(BusReader(engine.datapath.fetch))
        self.dram = dram = DramPort(port)
        self.bus = self.bus_reader.bus

        self.started = PulseSynchronizer("sys", clock_domain)
        self.ended = PulseSynchronizer(clock_domain, "sys")
        self.flushed = PulseSynchronizer("sys", clock_domain)
        self.comb += [
            engine.loader.dram_read.connect(crossing.reads.sink),
            crossing.reads.source.connect(dram.reader.sink),
            dram.reader.source.connect(crossing.data.sink),
            crossing.data.source.connect(engine.loader.dram_data),
            engine.writer.dram.connect(crossing.writes.sink),
            crossing.writes.source.connect(dram.writer.sink),
            self.flushed.i.eq(dram.flushed),
            engine.writer.flushed.eq(self.flushed.o),
            self.ended.i.eq(engine.done),
        ]
        array_sync = getattr(self.sync, clock_domain)
        array_sync += engine.start.eq(self.started.o)
        self._control(clock_domain)
        self._count_cycles(clock_domain)

    def _add_registers(self) -> None:
        self.control: Value = CSRStorage(
            fields=[
                CSRField(
                    "start", pulse=True, description="Run the program. Ignored while busy or after a fault."
                ),
                CSRField(
                    "reset",
                    pulse=True,
                    description="Stop, and clear the fault. On-chip memory counts as lost.",
                ),
            ]
        )
        self.status: Value = CSRStatus(
            fields=[
                CSRField("busy", description="A program or a reset is under way."),
                CSRField(
                    "fault",
                    size=max(Fault).bit_length(),
                    description="Why the last program stopped.",
                    values=[(str(fault.value), fault.name) for fault in Fault],
                ),
            ]
        )
        self.fault_command = CSRStatus(
            INDEX_BITS, description="Index in the program of the command at fault."
        )
        self.program_offset = CSRStorage(32, description="Offset of the program in the image region.")
        self.program_size = CSRStorage(32, description="Size of the program in bytes.")
        for region in (region.name.lower() for region in Region):
            for part, meaning in ("base", "Offset in DRAM"), ("size", "Size in bytes"):
                name = f"{region}_{part}"
                description = f"{meaning} of the {region} region, a multiple of {WORD_BYTES}."
                setattr(self, name, CSRStorage(32, name=name, description=description))
        self.command_crc = CSRStatus(32, description="CRC-32 of the last program, as it was fetched.")
        self.data_crc = CSRStatus(32, description="CRC-32 of what its checked loads read.")
        self.timer = CSRStatus(32, description="Cycles of the array's clock. It never stops, and wraps.")

    def _control(self, clock_domain: str) -> None:
        engine, control, status = self.engine, self.control.fields, self.status.fields
        running, aborting, array_aborting = (
            signal(self, name) for name in ("running", "aborting", "array_aborting")
        )
        countdown = signal(self, "reset_countdown", (2 * RESET_CYCLES).bit_length())
        resetting = countdown != 0
        self.specials += MultiReg(aborting, array_aborting, clock_domain, n=3)
        engine_reset = signal(self, "engine_reset", reset=1)  # The domain's reset sets it too.
        array_sync = getattr(self.sync, clock_domain)
        array_sync += engine_reset.eq(array_aborting)
        self.comb += [
            [reset.eq(aborting) for reset in (self.dram.abort, self.crossing.reset_sys)],
            self.crossing.reset_core.eq(array_aborting),
            engine.reset.eq(engine_reset),
            status.busy.eq(running | resetting | control.start | control.reset),
            self.started.i.eq(control.start & ~running & ~resetting & (status.fault == Fault.NONE)),
            self.ev.done.trigger.eq(register(self, "program_ended", self.ended.o & running, 1)),
            self.fault_command.status.eq(engine.fault_index),
            self.command_crc.status.eq(engine.loader.command_crc),
            self.data_crc.status.eq(engine.loader.data_crc),
        ]
        self.sync += [
            If(self.started.i, running.eq(1)),
            If(self.ended.o & running, running.eq(0), status.fault.eq(engine.fault)),
            If(resetting & ((countdown != RESET_CYCLES) | self.dram.idle), countdown.eq(countdown - 1)),
            aborting.eq(countdown >= RESET_CYCLES),
            If(control.reset, countdown.eq(2 * RESET_CYCLES), running.eq(0), status.fault.eq(Fault.NONE)),
        ]

    def _count_cycles(self, clock_domain: str) -> None:
        self.counter = ClockDomainsRenamer(clock_domain)(GrayCounter(32))
        self.decoder = GrayDecoder(32)
        self.specials += MultiReg(self.counter.q, self.decoder.i)
        self.comb += [self.counter.ce.eq(1), self.timer.status.eq(self.decoder.o)]
