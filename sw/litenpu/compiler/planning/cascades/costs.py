"""A rough cost of a group, quick enough to try every grouping. `timing` then judges the plans that result."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from litenpu.compiler import timing
from litenpu.compiler.emission.drafts import Draft, drafts
from litenpu.compiler.layers import Buffer, Layer, View, Y
from litenpu.compiler.layers.resize import Resize
from litenpu.compiler.plan import Location, Plan, Unfit
from litenpu.compiler.planning.cutting import choose
from litenpu.compiler.planning.grouping import Remote
from litenpu.compiler.planning.resizing import direct_turns, is_direct
from litenpu.compiler.planning.sizing import Site
from litenpu.formats.boards import Board
from litenpu.formats.commands import Compute, Region, Target

FRICTION = 0.15
"""The share of the shorter of computing and traffic that does not hide behind the longer."""

AHEAD_SHARE = 0.8
"""The share of the weight memory that loads can fill ahead."""


class Cost(NamedTuple):
    """A layer's cycles without waits, those of writing its result to DRAM, and the bytes of its data."""

    cycles: float
    write_cycles: float
    data: Counter[Target]
    by_rows: tuple[float, float]
    """The first two in a form that keeps its rows."""


class Demand(NamedTuple):
    """The cycles for which a group keeps the array and DRAM busy, its weights aside."""

    busy: float
    traffic: float
    weight_bytes: int = 0
    at_once: bool = False
    """Whether it needs all its weights from the start."""

    @property
    def cycles(self) -> float:
        return max(self.busy, self.traffic) + FRICTION * min(self.busy, self.traffic)

    def plus(self, busy: float, traffic: float = 0) -> "Demand":
        return Demand(self.busy + busy, self.traffic + traffic, self.weight_bytes, self.at_once)

    def with_commands(self, commands: float, board: Board) -> "Demand":
        return self.plus(commands * timing.COMMAND_GAP, commands * Compute.SIZE / timing.bandwidth(board))


class Clock(NamedTuple):
    """The cycles so far, and those of the loads of weights that have run ahead meanwhile."""

    cycles: float = 0
    ahead: float = 0

    @property
    def rank(self) -> float:
        return self.cycles - self.ahead / 2


class Costs:
    """The costs of each layer, from a plan in which all run alone."""

    def __init__(self, alone: Plan) -> None:
        self.board, self._rate = alone.board, timing.bandwidth(alone.board)
        self.layers: list[Cost] = []
        for group in alone.groups:
            layer, every = group.choices[0].layer, list(drafts(group.turns, alone.locations, alone.board))
            data = Counter[Target]()
            for target, blob in {pair for draft in every for pair in draft.blobs.items()}:
                data[target] += blob.size
            cycles, writing = _cycles(every), sum(draft.cost.write_cycles for draft in every)
            by_rows = None
            if isinstance(layer, Layer):
                writing, output = max(writing, self.moving(layer.output)), layer.output
                parts = (turn.cut.part.output for turn in group.turns)
                if isinstance(layer, Resize):
                    by_rows = _resize_by_rows(layer, alone.board)
                elif group.locations and layer.kind != "product":  # A cascade gathers no results.
                    by_rows = _by_rows(layer, alone.board, Location(Region.SCRATCH, 0, ""))
                elif (
                    layer.kind != "product"
                    and output.height > 1
                    and any(part.row_pitch != output.row_pitch for part in parts)
                ):
                    by_rows = (_by_rows(layer, alone.board) or [cycles])[0], writing
            self.layers.append(Cost(cycles, writing, data, by_rows or (cycles, writing)))
        weights = sum(cost.data[Target.WEIGHTS] for cost in self.layers)
        self._memory = alone.board.config.weight_bytes
        self._per_weight = (
            (1 - AHEAD_SHARE * self._memory / weights) / self._rate if weights > self._memory else 0
        )

    def moving(self, view: View) -> float:
        """The cycles that DRAM takes over a view."""
        return view.height * view.width * view.pixel_bytes / self._rate

    def computing(self, layers: Sequence[Layer], first: int, remote: Remote, by_rows: bool = False) -> Demand:
        """The layers from number `first` on, apart from their inputs. Each waits for its own writes."""
        busy = traffic = 0.0
        weights = 0
        for layer, cost in zip(layers, self.layers[first : first + len(layers)], strict=True):
            cycles, writing = cost.by_rows if by_rows else (cost.cycles, cost.write_cycles)
            writing *= remote(layer.writes)
            busy, traffic = busy + max(cycles, writing), traffic + writing
            weights += cost.data[Target.WEIGHTS]
        return Demand(busy, traffic, weights)

    def alone(self, layer: Layer, number: int, remote: Remote, room: int) -> Demand:
        """An input from DRAM stays for all passes over the weights if it has room, or else comes for each."""
        demand = self.computing([layer], number, remote).with_commands(1, self.board)
        skipped = layer.window.stride[Y] if layer.window.kernel[Y] == 1 else 1
        reading = sum(self.moving(view) for view in layer.inputs if remote(view.buffer)) / skipped
        if not reading:
            return demand
        if reading * self._rate <= room and demand.weight_bytes * self._per_weight > reading / 4:
            return demand.plus(reading, reading)
        passes = -(-2 * demand.weight_bytes // self._memory) if demand.weight_bytes > self._memory else 1
        # Weights that take over half their memory in one piece find little of it free beforehand.
        wait = (
            demand.weight_bytes * self._per_weight / 2
            if passes == 1 and 2 * demand.weight_bytes > self._memory
            else 0
        )
        return demand.plus(timing.DRAM_LATENCY + wait, reading * passes)._replace(at_once=passes == 1)

    def after(self, clock: Clock, demand: Demand) -> Clock:
        weights, cycles = demand.weight_bytes * self._per_weight, demand.cycles
        late, free = max(0.0, weights - clock.ahead), AHEAD_SHARE * self._memory
        if demand.at_once:
            cycles, free = cycles + late, min(free, self._memory - demand.weight_bytes)
        else:
            cycles += max(0.0, late - max(0.0, demand.busy - demand.traffic))
        ahead = min(clock.ahead + cycles - demand.traffic - weights, free * self._per_weight)
        return Clock(clock.cycles + cycles, max(0.0, ahead))


def _cycles(every: Sequence[Draft]) -> float:
    return sum(draft.cost.cycles - draft.cost.overhead for draft in every)


def _on_chip(layer: Layer, board: Board) -> dict[Buffer, Location]:
    return dict.fromkeys((*layer.reads, layer.writes), Location(None, 0, "", board.config.map_bytes))


def _resize_by_rows(layer: Resize, board: Board) -> tuple[float, float] | None:
    if not is_direct(layer):
        return None
    places = _on_chip(layer, board) | {layer.writes: Location(Region.SCRATCH, 0, "")}
    turns = direct_turns(layer, range(layer.output.height), Site(board, places, range(0), crowded=False))
    try:
        every = list(drafts(turns, places, board))
    except Unfit:
        return None
    return _cycles(every), sum(draft.cost.write_cycles for draft in every)


def _by_rows(layer: Layer, board: Board, result: Location | None = None) -> tuple[float, float] | None:
    """The cycles of computing and of writing, from one row, with all its maps but the `result` on chip."""
    places = _on_chip(layer, board) | ({layer.writes: result} if result else {})
    site = Site(board, places, range(0), crowded=False, band=1)
    try:
        row = list(drafts(site.turns(choose(layer, site).cuts), places, board))
    except Unfit:
        return None
    rows = layer.output.height
    return rows * _cycles(row), rows * sum(draft.cost.write_cycles for draft in row)
