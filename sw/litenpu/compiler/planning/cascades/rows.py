"""A cascade by rows: layers take turns on a few rows each, and every map between them is a ring."""

import bisect
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from litenpu.compiler.layers import Layer, View, Y
from litenpu.compiler.plan import Choice, Group, Location, Turn, Unfit, count
from litenpu.compiler.planning.cutting import choose
from litenpu.compiler.planning.grouping import Remote
from litenpu.compiler.planning.sizing import Site, group_bytes
from litenpu.formats.commands import Target, memory_bytes
from litenpu.formats.config import Config

TALLEST_BAND = 32


class ByRows:
    """A band is what the last layer computes in one round. The others compute just what that needs."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = layers
        self._writer = {layer.writes: member for member, layer in enumerate(layers[:-1])}
        self._rounds = functools.cache(self._follow)

    def __str__(self) -> str:
        return f"by rows, from layer {self.layers[0].name} to layer {self.layers[-1].name}"

    @staticmethod
    def can_read(reader: Layer, view: View, written: View) -> bool:
        """Whether `view` takes its rows one by one from those of `written`."""
        if len(reader.inputs) > 1 and reader.pool_mode:  # Its turns could not end where the ring does.
            return False
        within = view.offset % written.row_pitch + view.row_bytes <= written.row_pitch
        return view.height > 1 and view in reader.streams and view.row_pitch == written.row_pitch and within

    def need(self, remote: Remote, config: Config, band: int = 1) -> int:
        _, slots, tallest = self._rounds(band)
        rings = sum(rows * layer.output.row_pitch for rows, layer in zip(slots, self.layers, strict=False))
        return rings + sum(self._tile_room(*pair, remote) for pair in zip(self.layers, tallest, strict=True))

    def commands(self, remote: Remote, room: int, config: Config) -> int:
        """How many turns the layers take in `room`, which is at least their `need`."""
        return sum(1 for _ in self._turns(self._band(remote, room, config)))

    def plan(self, site: Site) -> Group:
        config, free, remote = site.board.config, site.workspace, site.in_dram
        band = self._band(remote, len(free), config)
        _, slots, tallest = self._rounds(band)
        rings = {}
        for layer, rows in zip(self.layers, slots, strict=False):
            size = rows * layer.output.row_pitch
            why = f"a ring of {rows} of its {layer.output.height} rows, {size:,} bytes"
            rings[layer.writes], free = Location(None, free.start, why, size, is_ring=True), free[size:]
        site = site.within(self.layers, rings)
        choices = []
        for layer, rows in zip(self.layers, tallest, strict=True):
            room = self._tile_room(layer, rows, remote)
            choices.append(choose(layer, replace(site, workspace=free[:room], band=rows)))
            free = free[room:]
        check_data(choices, config)
        turns = tuple(
            Turn(member, cut, rows) for member, rows in self._turns(band) for cut in choices[member].cuts
        )
        why = f"in a cascade {self}, which makes {count(band, 'row')} a round"
        return Group(tuple(choices), turns, rings, why)

    def _band(self, remote: Remote, room: int, config: Config) -> int:
        """The tallest that fits."""
        bands = range(1, min(self.layers[-1].output.height, TALLEST_BAND) + 1)
        return bisect.bisect_right(bands, room, key=lambda band: self.need(remote, config, band))

    def _tile_room(self, layer: Layer, rows: int, remote: Remote) -> int:
        """Two buffers for what a layer fetches from DRAM for one turn."""
        views = (
            view.tidy() for view in layer.inputs if view.buffer not in self._writer and remote(view.buffer)
        )
        return 2 * sum(
            min(view.height, layer.reach(Y, rows)) * max(view.row_pitch, view.row_bytes) for view in views
        )

    def _reads(self, layer: Layer, rows: range) -> Iterator[tuple[int, range]]:
        """The earlier members whose results `rows` of `layer` read, with the rows of those."""
        covered = layer.covers(Y, rows)
        for view in layer.inputs:
            low, high = max(covered.start, 0), min(covered.stop, view.height)
            if view.buffer in self._writer and low < high:
                first = view.offset // view.row_pitch
                yield self._writer[view.buffer], range(first + low, first + high)

    def _follow(self, band: int) -> tuple[list[list[range]], list[int], list[int]]:
        """Each layer's rows in each round, the rows that each ring holds, and each layer's tallest turn."""
        layers, height = self.layers, self.layers[-1].output.height
        done, rounds = [0] * len(layers), []
        for end in range(band, height + band, band):
            wanted = [*done[:-1], min(end, height)]
            for member in reversed(range(len(layers))):
                if wanted[member] > done[member]:
                    for writer, rows in self._reads(layers[member], range(done[member], wanted[member])):
                        wanted[writer] = max(wanted[writer], rows.stop)
            rounds.append(list(map(range, done, wanted)))
            done = wanted
        slots = [1] * (len(layers) - 1)
        for turns in rounds:
            for layer, turn in zip(layers, turns, strict=True):
                for writer, rows in self._reads(layer, turn) if turn else ():
                    slots[writer] = max(slots[writer], turns[writer].stop - rows.start)
        return rounds, slots, [max(1, *map(len, turns)) for turns in zip(*rounds, strict=True)]

    def _turns(self, band: int) -> Iterator[tuple[int, range]]:
        """The window reader follows one input round its ring. At any other ring's end, a new turn begins."""
        rounds, slots, _ = self._rounds(band)
        for turns in rounds:
            for member, (layer, rows) in enumerate(zip(self.layers, turns, strict=True)):
                views = [layer.output, *layer.inputs * (len(layer.inputs) > 1)]
                rings = [
                    (v.offset // v.row_pitch, slots[self._writer[v.buffer]])
                    for v in views
                    if v.buffer in self._writer
                ]
                ends = [row for row in rows[1:] if any((first + row) % size == 0 for first, size in rings)]
                for start, stop in zip([rows.start, *ends], [*ends, rows.stop], strict=True):
                    if start < stop:
                        yield member, range(start, stop)


def check_data(choices: Sequence[Choice], config: Config) -> None:
    """Every round uses all the layers' weights, so they must fit together, with one pass's worth to spare."""
    cuts = [cut for choice in choices for cut in choice.cuts]
    if any(cut.terms for cut in cuts):
        raise Unfit("a sum takes several commands")
    needs = [(cut, group_bytes(cut.part, cut.steps, config)) for cut in cuts]
    for target in (Target.WEIGHTS, Target.CONSTANTS, Target.SEGMENTS):
        sizes = [len(groups) * need[target] for cut, need in needs for groups in cut.passes]
        if sum(sizes) + max(sizes) > memory_bytes(config)[target]:
            raise Unfit(
                f"{sum(sizes):,} bytes of {target.name.lower()} and one more pass do not fit together"
            )
