"""The sequencer: decodes the program and dispatches its commands in order."""

from litex.gen import LiteXModule
from migen import Cat, If, Mux, NextState, NextValue, Replicate, Signal

from litenpu.cores import payloads
from litenpu.cores.dma.bursts import OFFSET_BITS, background_load, queued_load
from litenpu.cores.hdl import (
    Value,
    any_of,
    chunks,
    copy,
    data_signal,
    endpoint,
    fields,
    fired,
    gather,
    register,
    signal,
    state_machine,
    valid_chain,
)
from litenpu.cores.payloads import INDEX_BITS, WORD_BITS
from litenpu.formats.commands import Compute, Load, Opcode, Target
from litenpu.formats.config import WORD_BYTES, Config

FAULTS_AT_ONCE = 3
"""Rules that one register checks."""


class Sequencer(LiteXModule):
    """After `start`, takes `size` words from `sink`, and stays `busy` until their commands have finished.

    A LOAD leaves on `loads` or `background`. A COMPUTE is decoded while the one before it runs; it is copied
    to `command`, and `launch` pulses, once `computing` is low and enough `load_done` and `background_done`
    pulses have come. `computing` must rise with `launch`. A bad command raises `fault`, and is number `index`
    of the program.

    The streams can stall. A command leaves four or five cycles after its last word, at the earliest.
    """

    def __init__(self, config: Config, size: Value) -> None:
        self.start = Signal()
        self.halt = Signal()
        self.sink = sink = endpoint(payloads.DRAM_DATA)
        self.loads = loads = endpoint(queued_load(config))
        self.background = background = endpoint(background_load(config))
        self.load_done = Signal()
        self.background_done = Signal()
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

        is_load = register(self, "is_load", load.opcode == Opcode.LOAD, 1)
        ring = register(self, "ring", load.target == Target.RING, 1)
        held = register(self, "held", (load.barrier | ring), 1)
        bad_load = self._broken("load", [bad for bad, _ in Load.faults(load, config)])
        bad_compute = self._broken("compute", [bad for bad, _ in Compute.faults(compute, config)])

        # This is negative once the last word has been taken.
        left = signal(self, "words_after", len(size) + 1)
        exhausted = left[-1]
        self.sync += [
            If(self.start | fired(sink), left.eq(Mux(self.start, size, left) - 1)),
            self.ring_begins.eq(fired(loads) & ring),
        ]
        unfinished = self._tally("unfinished", len(compute.wait), fired(loads), self.load_done)
        backlog = self._tally("backlog", len(compute.backlog), fired(background), self.background_done)
        loaded = register(self, "loaded", (unfinished <= compute.wait) & (backlog <= compute.backlog), 1)
        drained = register(self, "drained", (unfinished == 0) & (backlog == 0), 1)
        self.comb += [
            copy(load, loads, *(field.name for field in Load.layout(config).fields)),
            copy(load, background, "target", "checked", "region", "destination"),
            background.word.eq(load.address[OFFSET_BITS:]),
            background.words.eq(load.length[OFFSET_BITS:]),
            [queue.index.eq(self.index) for queue in (loads, background)],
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
        complete = Mux(is_load, position[Load.SIZE // WORD_BYTES - 1], position[-1])
        self.fsm = fsm = state_machine(self)
        fsm.act("IDLE", If(self.start, NextValue(self.index, 0), NextState("FETCH")))
        fsm.act(
            "FETCH",
            If(sink.valid, NextValue(position, position << 1), If(complete, NextState("CHECK"))),
            If(exhausted, If(position[0], NextState("FINISH")).Else(NextState("FAULT"))),
        )
        fsm.act("CHECK", NextState("JUDGE"))
        fsm.act("JUDGE", If(is_load, NextState("LOAD")).Else(NextState("COMPUTE")))
        fsm.act(
            "LOAD",
            If(bad_load, NextState("FAULT")).Elif(
                ~self.halt & ~(held & self.computing) & ~unfinished[-1],
                NextValue(loads.valid, ~load.background),
                NextValue(background.valid, load.background),
                NextState("QUEUE"),
            ),
        )
        fsm.act(
            "QUEUE",
            If(
                fired(loads) | fired(background),
                [NextValue(queue.valid, 0) for queue in (loads, background)],
                NextState("NEXT"),
            ),
        )
        fsm.act(
            "COMPUTE",
            If(bad_compute, NextState("FAULT")).Elif(
                loaded & ~self.computing & ~self.halt, NextValue(accepted, 1), NextState("NEXT")
            ),
        )
        fsm.act(
            "NEXT",
            NextValue(accepted, 0),
            NextValue(self.index, self.index + 1),
            NextValue(position, 1),
            NextState("FETCH"),
        )
        fsm.act("FINISH", If(~self.computing & drained, NextState("IDLE")))
        fsm.act("FAULT", self.fault.eq(1))
        self.comb += [self.busy.eq(~fsm.ongoing("IDLE")), sink.ready.eq(fsm.ongoing("FETCH"))]

    def _broken(self, kind: str, faults: list[Value]) -> Value:
        """Whether any of a command's faults was there two cycles ago."""
        groups = [
            register(self, f"{kind}_faults{at}", any_of(group), 1)
            for at, group in enumerate(chunks(faults, FAULTS_AT_ONCE))
        ]
        return register(self, f"bad_{kind}", any_of(groups), 1)

    def _tally(self, name: str, bits: int, begun: Value, done: Value) -> Value:
        """The loads of a queue that have not finished, a cycle late."""
        count = signal(self, name, bits + 1)
        added = valid_chain(self, f"{name}_added", begun, 1)[1]
        self.sync += count.eq(count + Cat(added ^ done, Replicate(done & ~added, bits)))
        return count
