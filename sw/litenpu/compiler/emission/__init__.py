"""From a plan to the compiler's fourth form: programs of typed commands, and the data that they load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from litenpu.compiler.emission.linking import Linked, in_order, share_out
from litenpu.compiler.emission.packing import Written
from litenpu.compiler.emission.residency import Refill, Residency
from litenpu.compiler.layers import Buffer, CpuKernel
from litenpu.compiler.plan import Location, Plan
from litenpu.formats.commands import Command, Load, Region, Target, fill_bits
from litenpu.formats.config import Config
from litenpu.formats.image import LINE_BYTES, StepKind, aligned
from litenpu.formats.program import dma_spans


class Store:
    """The bytes of an image, from its start. Equal data is stored once.

    Each piece begins a line, so that no two bursts of a background load share a word of a wide DRAM port.
    """

    def __init__(self, start: bytes) -> None:
        self.data = bytearray(start)
        self._offsets: dict[bytes, int] = {}

    def add(self, data: bytes) -> int:
        if data not in self._offsets:
            self.data += bytes(-len(self.data) % LINE_BYTES)
            self._offsets[data] = len(self.data)
            self.data += data.ljust(aligned(len(data)), b"\0")
        return self._offsets[data]

    def load(self, target: Target, data: bytes, destination: int) -> Load:
        address, length = self.add(data), aligned(len(data))
        return Load(target=target, checked=True, address=address, length=length, destination=destination)

    def refill(self, refill: Refill, locations: Mapping[Buffer, Location]) -> Load:
        data, part = refill.data, refill.part
        if isinstance(data, Written):
            address = locations[data.view.buffer].address(data.view)
            whole = Load(target=refill.target, region=Region.SCRATCH, address=address)
        else:
            whole = self.load(refill.target, data, refill.address)
        return replace(
            whole,
            background=True,
            address=whole.address + part.start,
            length=aligned(len(part)),
            destination=refill.address + part.start,
        )


@dataclass(frozen=True)
class Program:
    """What the core runs in one go."""

    kind: StepKind
    commands: Sequence[Command]
    layers: Sequence[int] = ()
    """For each command of a CORE program, the layer of the COMPUTE that it is or leads."""

    def __str__(self) -> str:
        return "\n  ".join([self.kind.name, *map(str, self.commands)])


@dataclass(frozen=True)
class Code:
    steps: Sequence[Program | CpuKernel]
    data: bytes
    """The start of the image: room for the header, the constant buffers, and all that the programs load."""
    weights: Sequence[tuple[int, range, bool]]
    """Each layer's spans of the weight memory, and whether they stay there."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.steps))


def emit(plans: Sequence[Plan]) -> list[Code]:
    """The code of models that take turns. None overwrites what stays on chip for another."""
    models = list(map(Linked, plans))
    return list(map(_code, plans, models, share_out(models)))


def _code(plan: Plan, linked: Linked, chosen: Sequence[Residency]) -> Code:
    store, refills = Store(bytes(plan.sizes[Region.IMAGE])), linked.refills(chosen)
    for buffer, location in plan.locations.items():
        if buffer.data is not None:
            store.data[location.offset : location.offset + len(buffer.data)] = buffer.data

    def program(span: range) -> Program:
        commands, layers = list[Command](), list[int]()
        for index in span:
            draft, fetches = linked.drafts[index], linked.fetches[index]
            for load, barrier in in_order(fetches, refills[index]):
                own = store.refill(load, plan.locations) if isinstance(load, Refill) else load
                commands.append(replace(own, barrier=barrier))
            weight, constant, segment, table = (each.place(index) for each in chosen)
            commands.append(
                replace(
                    draft.command,
                    wait=fetches.unfinished,
                    backlog=refills[index].unfinished,
                    weight=weight,
                    constant=constant,
                    segment=segment,
                    table=table,
                )
            )
            layers += [draft.layer] * (len(commands) - len(layers))
        commands = _checked_in_one_queue(commands, plan.board.config)
        return Program(StepKind.CORE, commands, layers + layers[-1:] * (len(commands) - len(layers)))

    setup = [store.load(each.memory.target, *piece) for each in chosen for piece in each.setup()]
    steps: list[Program | CpuKernel] = [Program(StepKind.SETUP, setup)] if setup else []
    steps += (program(step) if isinstance(step, range) else step for step in linked.steps)
    weights = []
    for index, address in chosen[0].addresses.items():
        draft = linked.drafts[index]
        data = draft.blobs[Target.WEIGHTS].data
        weights.append((draft.layer, range(address, address + len(data)), data in chosen[0].resident))
    return Code(steps, bytes(store.data), list(dict.fromkeys(weights)))


def _checked_in_one_queue(commands: list[Command], config: Config) -> list[Command]:
    """Where both queues read the image, the background reads again at the end what the foreground did.

    The order in which two queues' words reach the data CRC would depend on the timing.
    """
    checked = [each for each in commands if isinstance(each, Load) and each.checked]
    fetches = {each for each in checked if not each.background}
    if len({each.background for each in checked}) < 2:
        return commands
    runs: list[range] = []
    for start, stop in sorted({(span.start, span.stop) for load in fetches for span in dma_spans(load)}):
        if runs and start <= runs[-1].stop:
            runs[-1] = range(runs[-1].start, max(stop, runs[-1].stop))
        else:
            runs.append(range(start, stop))
    longest = 1 << fill_bits(config)
    again = (
        Load(background=True, checked=True, address=at, length=min(longest, run.stop - at))
        for run in runs
        for at in run[::longest]
    )
    unchecked = (
        replace(each, checked=False) if isinstance(each, Load) and each in fetches else each
        for each in commands
    )
    return [*unchecked, *again]


def plan_cycles(plan: Plan) -> float:
    """The cost of a plan: the cycles of the core until its last layer has finished."""
    linked = Linked(plan)
    return linked.cycles(*share_out([linked]))
