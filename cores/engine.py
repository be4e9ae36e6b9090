"""Everything in the array's clock domain: sequencer, DMA and datapath, with faults and counters."""

from litex.gen import LiteXModule
from migen import Cat, If, Mux, NextState, Signal

from litenpu.cores import payloads
from litenpu.cores.control.counters import Counters
from litenpu.cores.control.regions import Span
from litenpu.cores.control.sequencer import Sequencer
from litenpu.cores.datapath import Datapath
from litenpu.cores.dma.loader import Loader
from litenpu.cores.hdl import Value, any_of, copy, fired, register, signal, state_machine, valid_chain
from litenpu.cores.hdl.primitives import Primitives
from litenpu.cores.output.writer import Writer
from litenpu.formats.commands import Fault, Region, Target
from litenpu.formats.config import WORD_BYTES, Config

WATCHDOG_BITS = 16
"""A program that makes no progress for 2**WATCHDOG_BITS cycles has a fault."""


class Engine(LiteXModule):
    """A `start` pulse runs the program, given in DMA words, and `done` pulses at its end or at a fault.

    `fault` and `fault_index` then hold until reset. DRAM is behind `loader.dram_read`, `loader.dram_data`,
    `writer.dram` and `writer.flushed`, which may stall it for up to the watchdog's time.
    """

    def __init__(
        self, config: Config, spans: dict[Region, Span], offset: Value, size: Value, primitives: Primitives
    ) -> None:
        self.start = Signal()
        self.done = Signal()
        self.fault = Signal(max=max(Fault) + 1)
        self.fault_index = Signal(payloads.INDEX_BITS)

        self.sequencer = sequencer = Sequencer(config, size)
        self.loader = loader = Loader(config, spans, offset, size)
        self.datapath = datapath = Datapath(config, sequencer.command, primitives)
        self.writer = writer = Writer(config, spans)

        stepping = datapath.pacer.source.valid
        offered = datapath.pacer.sink
        self.counters = Counters(
            {
                "cycles": sequencer.busy,
                "steps": stepping,
                "load_wait": sequencer.busy
                & ~stepping
                & (~sequencer.computing | datapath.reader.walker.starved),
                "output_wait": offered.valid & ~offered.ready,
                "read_bytes": Mux(fired(loader.dram_data), WORD_BYTES, 0),
                "write_bytes": Mux(writer.region == Region.TRACE, 0, writer.bytes_written),
            }
        )
        self.comb += [
            [start.eq(self.start) for start in (sequencer.start, loader.start, self.counters.clear)],
            loader.program.connect(sequencer.sink),
            sequencer.loads.connect(loader.sink),
            sequencer.background.connect(loader.background),
            copy(loader, sequencer, "load_done", "background_done"),
            datapath.start.eq(sequencer.launch),
            datapath.room.eq(writer.room & ~sequencer.halt),
            datapath.level.clear.eq(sequencer.ring_begins),
            datapath.level.row_written.eq(loader.row_done),
            loader.splitter.rows_freed.eq(datapath.level.freed),
        ]
        self._join_memories(config)
        self._run_commands(register(self, "tracing", spans[Region.TRACE].size != 0, 1))
        # The DRAM's side lies across the chip.
        moved = register(self, "moved", fired(loader.dram_data) | fired(writer.dram), 1)
        self._watch(any_of([stepping, moved, fired(writer.fill)]))

    def _join_memories(self, config: Config) -> None:
        """The DMA and the writer share the map memory's write port. The DMA cannot wait, so it goes first."""
        names = ["valid", *payloads.names(payloads.fill(config))]
        for target, fill in self.datapath.fills.items():
            loaded = self.loader.fills[target]
            if target == Target.MAP:
                self.comb += self.writer.fill.ready.eq(~loaded.valid)
                self.sync += If(loaded.valid, copy(loaded, fill, *names)).Else(
                    copy(self.writer.fill, fill, *names)
                )
            else:
                self.comb += copy(loaded, fill, *names)

    def _run_commands(self, tracing: Value) -> None:
        """A COMPUTE is over once its results, and then its trace record, have been written."""
        sequencer, writer, trace = self.sequencer, self.writer, self.counters.source
        names = ["valid", *payloads.names(payloads.piece(WORD_BYTES))]
        self.comb += If(trace.valid, copy(trace, writer.sink, *names)).Else(
            copy(self.datapath.source, writer.sink, *names)
        )

        # `quiet` is two cycles old, so it is disregarded for that long after each change of state.
        self.fsm = fsm = state_machine(self)
        moved = signal(self, "moved")
        settling = any_of(valid_chain(self, "moved", moved, 3)[1:])
        writing = register(self, "writing", writer.busy, 1)
        quiet = register(self, "quiet", ~self.datapath.busy & ~writing, 1) & ~settling

        def go(state: str) -> list[Value]:
            return [moved.eq(1), NextState(state)]

        recorded, defer = writer.region == Region.TRACE, self.loader.defer
        fsm.act("IDLE", If(sequencer.launch, go("WRITE")))
        fsm.act(
            "WRITE",
            If(
                quiet,
                If(writer.to_dram, writer.flush.eq(1), go("FLUSH"))
                .Elif(tracing, go("TRACE"))
                .Else(go("IDLE")),
            ),
        )
        fsm.act("FLUSH", If(quiet, If(tracing & ~recorded, go("TRACE")).Else(go("IDLE"))))
        fsm.act("TRACE", self.counters.record.eq(1), go("WRITE"))
        self.comb += sequencer.computing.eq(sequencer.launch | ~fsm.ongoing("IDLE"))
        self.sync += [
            # Once the array waits for its writes, they have the DRAM to themselves until they have drained.
            defer.eq(writer.to_dram & writing & (defer | ~writer.room | ~self.datapath.busy)),
            If(sequencer.launch, copy(sequencer.command, writer, "to_dram", "region")),
            If(self.counters.record, writer.to_dram.eq(1), writer.region.eq(Region.TRACE)),
        ]

    def _watch(self, progress: Value) -> None:
        sequencer = self.sequencer
        idle_cycles = signal(self, "idle_cycles", WATCHDOG_BITS + 1)
        moving = register(self, "moving", progress | ~sequencer.busy | fired(sequencer.sink), 1)
        running = register(self, "running_index", sequencer.index - 1, payloads.INDEX_BITS, sequencer.launch)
        faults = [
            (Fault.WATCHDOG, idle_cycles[-1], Mux(sequencer.computing, running, sequencer.index)),
            (Fault.BAD_COMMAND, sequencer.fault, sequencer.index),
            (Fault.READ_OUTSIDE_REGION, self.loader.fault, self.loader.fault_index),
            (Fault.WRITE_OUTSIDE_REGION, self.writer.fault, running),
        ]
        raised = register(self, "raised", Cat(condition for _, condition, _ in faults), len(faults))
        working = valid_chain(self, "working", sequencer.busy & ~sequencer.halt, 1)
        self.sync += [
            idle_cycles.eq(Mux(moving, 0, idle_cycles + 1)),
            If(
                ~sequencer.halt,
                sequencer.halt.eq(raised != 0),
                [
                    If(raised[bit], self.fault.eq(code), self.fault_index.eq(index))
                    for bit, (code, _, index) in enumerate(faults)
                ],
            ),
            self.done.eq(working[1] & ~working[0]),
        ]
