"""A cascade by rows: layers take turns on a few rows each, and every map between them is a ring."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from litenpu.compiler.layers import Buffer, Layer, View, Y
from litenpu.compiler.layers.resize import Resize
from litenpu.compiler.plan import Choice, Group, Location, Turn, Unfit, count
from litenpu.compiler.planning.cascades.costs import Costs, Demand
from litenpu.compiler.planning.cascades.rounds import Counts, Rounds
from litenpu.compiler.planning.cascades.staging import check_in_step, staged
from litenpu.compiler.planning.cutting import choose
from litenpu.compiler.planning.grouping import Remote
from litenpu.compiler.planning.resizing import DIRECT, direct_turns, is_direct
from litenpu.compiler.planning.sizing import Site, group_bytes
from litenpu.formats.commands import Target, memory_bytes
from litenpu.formats.config import Config

PASS_SHARE = 8
"""A pass in a cascade has about one part in so many of the weight memory."""


class _Way(NamedTuple):
    """A band, by its place in `Rounds.bands`, and the rows of each ring."""

    band: int
    slots: dict[Buffer, int]
    size: int
    commands: float
    exposed: float
    """The cycles of loads that no computing hides."""


class _Layout(NamedTuple):
    """The members of `rounds` are the `loads`, and then the layers as they read what those bring."""

    loads: Sequence[Layer]
    rounds: Rounds
    ways: Sequence[_Way]


class ByRows:
    """The layers from number `first` on. Those of `inner` are the maps that no others use."""

    def __init__(self, layers: Sequence[Layer], first: int, inner: Sequence[Buffer], costs: Costs) -> None:
        self.layers, self.inner, self._first, self._costs = layers, inner, first, costs
        self._own = costs.layers[first : first + len(layers)]
        written = {layer.writes for layer in layers}
        read = dict.fromkeys(buffer for layer in layers for buffer in layer.reads)
        self._inputs = [buffer for buffer in read if buffer not in written]
        self._kept = [buffer for buffer in read if buffer in written and buffer not in inner]
        self._layout = functools.cache(self._lay_out)

    def __str__(self) -> str:
        return f"by rows, from layer {self.layers[0].name} to layer {self.layers[-1].name}"

    def check(self, config: Config) -> None:
        """Raises Unfit for what rules out any longer cascade too."""
        if any(len(layer.inputs) > 1 and layer.pool_mode for layer in self.layers):
            raise Unfit("a pool over several inputs cannot stop at the end of a ring")
        if any(isinstance(layer, Resize) and not is_direct(layer) for layer in self.layers):
            raise Unfit("a resize whose weights seldom repeat needs tall tiles")
        if sum(bool(cost.data[Target.TABLES]) for cost in self._own) > config.tables:
            raise Unfit("its tables do not fit together")
        for target in (Target.WEIGHTS, Target.CONSTANTS):
            sizes = [cost.data[target] for cost in self._own]
            _check_fit(
                target, sum(sizes), min(max(sizes), memory_bytes(config)[target] // PASS_SHARE), config
            )

    def least(self, remote: Remote) -> Demand:
        """No band does better."""
        demand = self._costs.computing(
            self.layers, self._first, lambda b: b not in self.inner and remote(b), by_rows=True
        )
        return demand.with_commands(len(self.layers), self._costs.board)._replace(at_once=True)

    def demand(self, remote: Remote, room: int) -> Demand:
        return self._best(remote, room)[0]

    def need(self, remote: Remote, config: Config) -> int:
        return min(way.size for way in self._layout(tuple(filter(remote, self._inputs))).ways)

    def plan(self, site: Site) -> Group:
        _, (loads, rounds, _), way = self._best(site.in_dram, len(site.workspace))
        rings, free = {}, site.workspace
        for buffer, rows in way.slots.items():
            size, total = rows * rounds.pitches[buffer], -(-buffer.size // rounds.pitches[buffer])
            why = f"a ring of {rows} of its {total} rows, {size:,} bytes"
            rings[buffer], free = Location(None, free.start, why, size, is_ring=True), free[size:]
        site = replace(site.within(rounds.layers, rings), workspace=free)
        members = zip(
            self.layers, rounds.layers[len(loads) :], rounds.tallest[way.band, len(loads) :], strict=True
        )
        choices = tuple(
            Choice(layer, (), (DIRECT.name,))
            if isinstance(layer, Resize)
            else replace(choose(member, replace(site, band=int(rows))), layer=layer)
            for layer, member, rows in members
        )
        _check_data(choices, site.board.config)
        why = f"in a cascade {self}, which makes {count(int(rounds.tallest[way.band, -1]), 'row')} a round"
        turns = tuple(_turns(choices, loads, rounds, way, site))
        choices = tuple(
            replace(choice, cuts=choice.cuts or tuple(turn.cut for turn in turns if turn.member == member))
            for member, choice in enumerate(choices)
        )
        return Group(choices, turns, rings, why)

    def _best(self, remote: Remote, room: int) -> tuple[Demand, _Layout, _Way]:
        if any(map(remote, self._kept)):
            raise Unfit("a map that it both writes and reads is also needed in DRAM")
        layout = self._layout(tuple(filter(remote, self._inputs)))
        check_in_step(layout.rounds.layers)
        if not (ways := [way for way in layout.ways if way.size <= room]):
            need = min(way.size for way in layout.ways)
            raise Unfit(f"it needs {need:,} bytes of the map memory, and {max(room, 0):,} are free")
        least = self.least(remote).plus(0, sum(self._costs.moving(load.output) for load in layout.loads))
        demands = (least.with_commands(way.commands, self._costs.board).plus(way.exposed) for way in ways)
        demand, way = min(zip(demands, ways, strict=True), key=lambda pair: pair[0].cycles)
        return demand, layout, way

    def _lay_out(self, remote: Sequence[Buffer]) -> _Layout:
        """Each band twice: with room to load the next round's rows early, and without."""
        loads, layers = staged(self.layers, remote.__contains__)
        rounds = Rounds([*loads, *layers], [*(load.writes for load in loads), *self.inner])
        turns = rounds.counts.astype(float)
        for member, layer in enumerate(rounds.layers):
            for use in rounds.ends(member):
                laps = layer.output.height * use.step / rounds.slots[use.view.buffer]
                turns[:, member] += np.maximum(0, laps - 1) * (1 - 1 / rounds.tallest[:, member])
            if isinstance(layer, Resize):
                down, along = layer.phase_counts
                turns[:, member] *= np.minimum(rounds.tallest[:, member], down) * along
        portion = self._costs.board.config.weight_bytes // PASS_SHARE
        passes = [1 + cost.data[Target.WEIGHTS] // portion for cost in self._own]
        commands = turns @ ([0.3] * len(loads) + passes) - len(layers)

        start, stalls, spare = np.zeros(len(rounds.bands)), 0.0, dict[Buffer, Counts]()
        for member, load in enumerate(loads):
            cycles, tallest = self._costs.moving(load.output), rounds.tallest[:, member]
            start += cycles * rounds.slots[load.writes] / load.output.height
            readers = [at for at, layer in enumerate(layers) if load.writes in layer.reads]
            others = *self._own[: readers[0]], *self._own[readers[-1] + 1 :]
            stalls += max(0, cycles - sum(cost.cycles for cost in others) / 2)
            spare[load.writes] = np.minimum(rounds.slots[load.writes] + tallest, load.output.height)
        ways = []
        for slots, exposed in [(rounds.slots | spare, start), (rounds.slots, start + stalls)][
            : 1 + bool(loads)
        ]:
            table = np.array(list(slots.values()), np.int64).reshape(-1, len(rounds.bands)).T
            sizes = table @ np.array([rounds.pitches[buffer] for buffer in slots], np.int64)
            columns = table.tolist(), sizes.tolist(), commands.tolist(), exposed.tolist()
            for band, (rows, *figures) in enumerate(zip(*columns, strict=True)):
                ways.append(_Way(band, dict(zip(slots, rows, strict=True)), *figures))
        return _Layout(loads, rounds, ways)


def _turns(
    choices: Sequence[Choice], loads: Sequence[Layer], rounds: Rounds, way: _Way, site: Site
) -> Iterator[Turn]:
    """Loaded rows come with the next turn that reads their ring, unless later ones have taken their slots."""
    waiting = defaultdict[Layer, list[range]](list)

    def bring(load: Layer) -> Iterator[tuple[View, View]]:
        pending = waiting.pop(load, [])
        for each in pending:
            if rows := range(max(each.start, pending[-1].stop - way.slots[load.writes]), each.stop):
                yield (
                    load.inputs[0].slice(Y, rows.start, len(rows)),
                    load.output.slice(Y, rows.start, len(rows)),
                )

    for member, rows in rounds.turns(way.band, way.slots):
        layer = rounds.layers[member]
        if member < len(loads):
            waiting[layer].append(rows)
            continue
        own = [Turn(0, cut, rows) for cut in choices[member - len(loads)].cuts]
        for turn in direct_turns(layer, rows, site) if isinstance(layer, Resize) else own:
            brings = tuple(pair for load in loads if load.writes in layer.reads for pair in bring(load))
            yield Turn(member - len(loads), turn.cut, turn.rows, brings)


def _check_data(choices: Sequence[Choice], config: Config) -> None:
    cuts = [cut for choice in choices for cut in choice.cuts]
    if any(cut.terms for cut in cuts):
        raise Unfit("a sum takes several commands")
    needs = [(cut, group_bytes(cut.part, cut.steps, config)) for cut in cuts]
    for target in (Target.WEIGHTS, Target.CONSTANTS, Target.SEGMENTS):
        sizes = [len(groups) * need[target] for cut, need in needs for groups in cut.passes]
        _check_fit(target, sum(sizes), max(sizes, default=0), config)


def _check_fit(target: Target, total: int, largest: int, config: Config) -> None:
    """Every round uses all the layers' data, so it must fit together, with one pass's worth to spare."""
    if total + largest > memory_bytes(config)[target]:
        raise Unfit(f"{total:,} bytes of {target.name.lower()} and one more pass do not fit together")
