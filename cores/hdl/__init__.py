"""Small idioms that the stages share.

Every signal is unsigned, and signs are extended by hand: Migen's simulator and the Verilog that LiteX
writes disagree about slices of signed signals.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

from litex.soc.interconnect import stream
from migen import FSM, Cat, If, Module, Record, Replicate, ResetInserter, Signal
from migen.fhdl.tools import list_targets

from litenpu.formats.layout import Layout

Value: TypeAlias = Any
"""A Migen expression."""

Statement: TypeAlias = Any
"""A Migen statement, or a nested list of them."""

Payload: TypeAlias = list[tuple[str, int]]


def log2(size: int) -> int:
    """Bits of an index below `size`, which is a power of two."""
    return size.bit_length() - 1


def sext(value: Value, bits: int) -> Value:
    """`value`, in two's complement, widened or cut to `bits`."""
    return value[:bits] if len(value) >= bits else Cat(value, Replicate(value[-1], bits - len(value)))


def signed_less(left: Value, right: Value) -> Value:
    bits = max(len(left), len(right))
    return Cat(sext(left, bits - 1), ~left[-1]) < Cat(sext(right, bits - 1), ~right[-1])


def tree(operation: Callable[[Value, Value], Value], values: Sequence[Value]) -> Value:
    """Reduce `values` with logarithmic depth."""
    half = len(values) // 2
    return operation(tree(operation, values[:half]), tree(operation, values[half:])) if half else values[0]


def any_of(values: Sequence[Value]) -> Value:
    return tree(lambda left, right: left | right, values)


def chunks(value: Value, bits: int) -> list[Value]:
    return [value[start : start + bits] for start in range(0, len(value), bits)]


def signal(module: Module, name: str, bits: int = 1, reset: int = 0) -> Value:
    """A signal whose name in the Verilog is its module's path and then `name`.

    Left to itself, Migen guesses names from the bytecode. That is right only for `self.name = Signal()`.
    """
    made = Signal(bits, name=name, reset=reset)
    *path, own = (step for step in made.backtrace if step[0].isidentifier())
    # The variable that holds the module may have its class's name. What follows the two is not the path.
    owned = [at for at, (step, _) in enumerate(path) if step == type(module).__name__.lower()] or [len(path)]
    made.backtrace = [*path[: owned[0] + 1 + (owned[0] + 1 in owned)], own]
    return made


def data_signal(module: Module, name: str, bits: int = 1) -> Value:
    """A signal that reset leaves alone, which keeps the reset net small."""
    made = signal(module, name, bits)
    made.reset_less = True
    return made


def wire(module: Module, name: str, value: Value, bits: int) -> Value:
    made = signal(module, name, bits)
    module.comb += made.eq(value)
    return made


def register(module: Module, name: str, value: Value, bits: int, enable: Value = None) -> Value:
    """`value`, one enabled cycle later."""
    made = data_signal(module, name, bits)
    module.sync += made.eq(value) if enable is None else If(enable, made.eq(value))
    return made


def delayed(module: Module, name: str, value: Value, cycles: int, enable: Value = None) -> Value:
    """`value` after `cycles` registers, which are `name_d1`, `name_d2` and so on."""
    for cycle in range(1, cycles + 1):
        value = register(module, f"{name}_d{cycle}", value, len(value), enable)
    return value


def valid_chain(module: Module, name: str, valid: Value, cycles: int, enable: Value = 1) -> list[Value]:
    """`valid` after 0 to `cycles` cycles, named as by `delayed`. Reset clears the chain."""
    chain = [valid, *(signal(module, f"{name}_d{cycle}") for cycle in range(1, cycles + 1))]
    module.sync += If(enable, [later.eq(earlier) for earlier, later in pairwise(chain)])
    return chain


def state_machine(module: Module) -> Value:
    """An FSM whose state is named after `module`, and not numbered across the whole SoC."""
    names = {name: signal(module, name).backtrace for name in ("state", "next_state")}

    class Machine(FSM):
        def do_finalize(self) -> None:
            FSM.do_finalize(self)
            for name, backtrace in names.items():
                getattr(self, name).backtrace = backtrace

    return Machine()  # type: ignore[no-untyped-call]


class OwnReset(ResetInserter):
    """Gives a module a `reset` that is its only one, so that no gate stands before thousands of registers."""

    def transform_fragment_insert(self, module: Module, fragment: Any, resets: Any) -> None:
        super().transform_fragment_insert(module, fragment, resets)  # type: ignore[no-untyped-call]
        for target in list_targets(fragment.sync["sys"]):
            target.reset_less = True


def fields(layout: Layout, name: str | None = None) -> Value:
    """A record with the fields of `layout`."""
    record = Record([(field.name, field.bits) for field in layout.fields], name=name or layout.name)
    stream.set_reset_less(record)
    return record


def decode(layout: Layout, record: Value, bits: Value) -> Statement:
    """Assign each field of `record` from its place in `bits`."""
    return [getattr(record, field.name).eq(bits[at : at + field.bits]) for field, at in layout.positions()]


def endpoint(payload: Payload, name: str | None = None) -> Value:
    """A LiteX stream endpoint whose payload has no reset."""
    port = stream.Endpoint(payload, name=name)
    stream.set_reset_less(port.payload)
    return port


def fired(port: Value) -> Value:
    return port.valid & port.ready


def copy(source: Value, sink: Value, *names: str) -> Statement:
    return [getattr(sink, name).eq(getattr(source, name)) for name in names]


def buffer(payload: Payload, *, skid: bool = False) -> Value:
    """A register stage in a stream. With `skid`, `ready` is registered too."""
    stage = stream.Buffer(payload, pipe_valid=True, pipe_ready=skid)
    stream.set_reset_less(stage.pipe_valid.source.payload)
    return stage


class Loop:
    """One level of a loop nest that runs `count` times. `last` is a register, so nests stay shallow."""

    def __init__(self, module: Module, name: str, count: Value) -> None:
        self.count = count
        self.left = data_signal(module, f"{name}_left", len(count))
        self.last = data_signal(module, f"{name}_last")

    def restart(self) -> Statement:
        return [self.left.eq(self.count), self.last.eq(self.count == 1)]

    def advance(self) -> Statement:
        """Go to the next iteration, or from the last to the first."""
        return If(self.last, self.restart()).Else(self.left.eq(self.left - 1), self.last.eq(self.left == 2))


def members(port: Value, name: str) -> list[Value]:
    """The numbered fields `name0`, `name1`, ... of an endpoint."""
    names = [field for field, *_ in port.description.payload_layout]
    return [getattr(port, field) for field in names if field.rstrip("0123456789") == name]


def carry(module: Module, sink: Value, source: Value, cycles: int, *names: str) -> None:
    """Pass fields from `sink` to `source` beside a pipeline of `cycles` stages."""
    module.comb += [
        getattr(source, name).eq(delayed(module, name, getattr(sink, name), cycles)) for name in names
    ]


def gather(layout: Layout, record: Value, words: Sequence[Value]) -> Statement:
    """As `decode`, from a list of equally wide words."""
    width = len(words[0])
    statements = []
    for field, at in layout.positions():
        touched = range(at // width, (at + field.bits - 1) // width + 1)
        parts = [words[i][max(0, at - i * width) : at + field.bits - i * width] for i in touched]
        statements.append(getattr(record, field.name).eq(Cat(parts)))
    return statements
