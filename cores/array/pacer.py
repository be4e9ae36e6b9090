"""The pacer: the last place where a step can wait."""

from litex.gen import LiteXModule
from migen import If, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import Value, copy, endpoint, fired, log2, register, signal, wire
from litenpu.formats.commands import Pool
from litenpu.formats.config import FUNCTION_GAP, POOL_GAP, Config


class Pacer(LiteXModule):
    """Holds back a step that ends a sum until the lanes will be free for it and the writer has `room`.

    After an instruction of a function, it waits for that unit to run empty. `sink` can stall. `source`
    follows a cycle later, and nothing behind it stalls.
    """

    def __init__(self, config: Config, command: Value) -> None:
        self.sink = sink = endpoint(payloads.step(config))
        self.source = source = endpoint(payloads.step(config))
        self.room = Signal()

        gap = FUNCTION_GAP if config.has_functions else POOL_GAP
        bits = (max(config.cols // config.lanes, gap) - 1).bit_length()

        def pause_after(name: str, columns: Value) -> Value:
            beats_less_one = wire(self, f"{name}_last_column", columns - 1, log2(config.cols)) >> log2(
                config.lanes
            )
            too_soon = (command.pool != Pool.NONE) & (beats_less_one < POOL_GAP - 1)
            return register(self, f"{name}_pause", Mux(too_soon, POOL_GAP - 1, beats_less_one), bits)

        pauses = pause_after("tail", command.tail), pause_after("group", command.group_width)
        instant = [register(self, f"instant{at}", pause == 0, 1) for at, pause in enumerate(pauses)]
        emptying = command.function & sink.group_end if config.has_functions else 0
        pause = wire(self, "pause", Mux(emptying, gap - 1, Mux(sink.tail, *pauses)), bits)
        remaining, free = signal(self, "remaining", bits), signal(self, "free")
        self.comb += sink.ready.eq(~sink.last | free)
        self.sync += [
            If(remaining != 0, remaining.eq(remaining - 1)),
            free.eq(self.room & (remaining[1:] == 0)),
            If(
                fired(sink) & sink.last,
                remaining.eq(pause),
                free.eq(self.room & Mux(emptying, 0, Mux(sink.tail, *instant))),
            ),
            source.valid.eq(fired(sink)),
            If(sink.valid, copy(sink, source, "first", "last", *payloads.names(payloads.step(config)))),
        ]
