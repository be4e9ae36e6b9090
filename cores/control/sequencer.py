"""The sequencer: decodes the program and dispatches its commands in order."""

from litex.gen import LiteXModule
from migen import If, Mux, NextState, NextValue, Signal

from litenpu.cores import payloads
from litenpu.cores.dma.bursts import queued_load
from litenpu.cores.hdl import (
    Value,
    any_of,
    copy,
    data_signal,
    endpoint,
    fields,
    fired,
    gather,
    register,
    signal,
    state_machine,
)
from litenpu.cores.payloads import INDEX_BITS, WORD_BITS
from litenpu.formats.commands import LOAD_QUEUE, Compute, Load, Opcode, Target
from litenpu.formats.config import WORD_BYTES, Config


class Sequencer(LiteXModule):
    """After `start`, takes `size` words from `sink`, and stays `busy` until their commands have finished.

    A LOAD leaves on `loads`. A COMPUTE is decoded while the one before it runs; it is copied to `command`,
    and `launch` pulses, once `computing` is low and enough `load_done` pulses have come. `computing` must
    rise with `launch`. A bad command raises `fault`, and is number `index` of the program.

    Both streams can stall. A command leaves two or three cycles after its last word, at the earliest.
    """

    def __init__(self, config: Config, size: Value) -> None:
        self.start = Signal()
        self.halt = Signal()
        self.sink = sink = endpoint(payloads.DRAM_DATA)
        self.loads = loads = endpoint(queued_load(config))
        self.load_done = Signal()
        self.ring_begins = Signal()
        self.command = fields(Compute.layout(config), "command")
        self.launch = Signal()
        self.computing = Signal()
        self.index = Signal(INDEX_BITS)
        self.fault = Signal()
        self.busy = Signal()

        words = [data_signal(self, f"word{at}", WORD_BITS) for at in range(Compute.SIZE // WORD_BYTES)]
        position = signal(self, "position", len(words), reset=1)
        self.sync += [If(sink.ready & position[at], word.eq(sink.data)) for at, word in enumerate(words)]
        load, compute = fields(Load.layout(config)), fields(Compute.layout(config))
        self.comb += [
            gather(Load.layout(config), load, words),
            gather(Compute.layout(config), compute, words),
        ]

        is_load = load.opcode == Opcode.LOAD
        ring = load.target == Target.RING
        bad_load = register(self, "bad_load", any_of([bad for bad, _ in Load.faults(load, config)]), 1)
        bad_compute = register(
            self, "bad_compute", any_of([bad for bad, _ in Compute.faults(compute, config)]), 1
        )

        left = signal(self, "words_left", len(size))
        exhausted = signal(self, "exhausted")
        unfinished = signal(self, "unfinished", LOAD_QUEUE.bit_length() + 1)
        self.sync += [
            If(fired(sink), left.eq(left - 1), exhausted.eq(left == 1)),
            If(self.start, left.eq(size), exhausted.eq(size == 0)),
            unfinished.eq(unfinished + fired(loads) - self.load_done),
            self.ring_begins.eq(fired(loads) & ring),
        ]
        loaded = register(self, "loaded", unfinished <= compute.wait, 1)
        held = register(self, "held", (load.barrier | ring), 1)
        self.comb += [
            copy(load, loads, *(field.name for field in Load.layout(config).fields)),
            loads.index.eq(self.index),
        ]

        # `accepted` is a register of its own, because it enables every bit of `command`.
        accepted = signal(self, "accepted")
        self.sync += [
            If(
                accepted,
                copy(compute, self.command, *(field.name for field in Compute.layout(config).fields)),
            ),
            self.launch.eq(accepted),
        ]
        dispatched = [NextValue(self.index, self.index + 1), NextValue(position, 1), NextState("FETCH")]
        complete = Mux(is_load, position[Load.SIZE // WORD_BYTES - 1], position[-1])
        self.fsm = fsm = state_machine(self)
        fsm.act("IDLE", If(self.start, NextValue(self.index, 0), NextState("FETCH")))
        fsm.act(
            "FETCH",
            sink.ready.eq(1),
            If(sink.valid, NextValue(position, position << 1), If(complete, NextState("CHECK"))),
            If(exhausted, If(position[0], NextState("FINISH")).Else(NextState("FAULT"))),
        )
        fsm.act("CHECK", If(is_load, NextState("LOAD")).Else(NextState("COMPUTE")))
        fsm.act(
            "LOAD",
            loads.valid.eq(~bad_load & ~self.halt & ~(held & self.computing) & ~unfinished[-1]),
            If(fired(loads), dispatched),
            If(bad_load, NextState("FAULT")),
        )
        fsm.act(
            "COMPUTE",
            If(bad_compute, NextState("FAULT")).Elif(
                loaded & ~self.computing & ~self.halt, NextValue(accepted, 1), NextState("LAUNCH")
            ),
        )
        fsm.act("LAUNCH", NextValue(accepted, 0), dispatched)
        fsm.act("FINISH", If(~self.computing & (unfinished == 0), NextState("IDLE")))
        fsm.act("FAULT", self.fault.eq(1))
        self.comb += self.busy.eq(~fsm.ongoing("IDLE"))
