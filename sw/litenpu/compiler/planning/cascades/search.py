"""Finds the runs of layers that promise to gain from a cascade."""

from collections import Counter
from collections.abc import Iterator, Sequence

from litenpu.compiler import timing
from litenpu.compiler.layers import Buffer, Layer
from litenpu.compiler.plan import Plan, Unfit
from litenpu.compiler.planning.cascades.channels import ByChannels
from litenpu.compiler.planning.cascades.rows import ByRows, check_data
from litenpu.compiler.planning.grouping import check_room
from litenpu.formats.commands import Compute, Region

LONGEST = 6
"""Most layers in a cascade."""

Cascade = ByRows | ByChannels


def find_cascades(alone: Plan) -> tuple[dict[int, Cascade], dict[Buffer, str]]:
    """The cascades that promise to save the most over a plan without any, by their first layer; and for each
    map that could be in one, what to say if it ends up in none.

    The promise is rough: the DRAM traffic of the inner maps, less the overhead of the added commands.
    """
    layers, config, rate = alone.layers, alone.board.config, timing.bandwidth(alone.board)
    uses = Counter(buffer for layer in layers for buffer in (*layer.reads, layer.writes))

    def remote(buffer: Buffer) -> bool:
        return alone.locations[buffer].region is not None

    def gain(cascade: Cascade, first: int) -> float:
        inner = [layer.writes for layer in cascade.layers[:-1]]
        outer = {b for layer in cascade.layers for b in (*layer.reads, layer.writes) if b not in inner}
        # A map that takes most of the map memory sends its neighbour to DRAM, which is as bad.
        crowding = any(alone.locations[buffer].region is Region.SCRATCH for buffer in (*inner, *outer))
        wide = [b for b in inner if remote(b) or (crowding and 2 * b.size > config.map_bytes)]
        room = config.map_bytes - sum(
            b.size for b in outer if not remote(b) and 2 * b.size <= config.map_bytes
        )
        if not wide:
            raise Unfit("its maps fit on chip when every layer runs alone")
        check_room(cascade, remote, room, config)
        commands = cascade.commands(remote, room, config)
        if isinstance(cascade, ByRows):
            check_data([group.choices[0] for group in alone.groups[first : first + len(inner) + 1]], config)
        saved = sum(buffer.size * uses[buffer] for buffer in wide) / rate
        return saved - (commands - len(cascade.layers)) * (timing.COMMAND_GAP + Compute.SIZE / rate)

    # best[n] is the most that the first n layers can gain, and the last cascade in that.
    best: list[tuple[float, int, Cascade | None]] = [(0, 0, None)]
    reasons: list[tuple[Cascade, str]] = []
    for stop in range(1, len(layers) + 1):
        options: list[tuple[float, int, Cascade | None]] = [(best[-1][0], stop - 1, None)]
        for first in range(max(0, stop - LONGEST), stop - 1):
            run = [layer for layer in layers[first:stop] if isinstance(layer, Layer)]
            if len(run) == stop - first and all(_may_be_inner(alone, layer) for layer in run[:-1]):
                for each in _possible(run, uses):
                    try:
                        options.append((best[first][0] + (saved := gain(each, first)), first, each))
                        why = "other cascades promise more" if saved > 0 else "its commands cost too much"
                    except Unfit as unfit:
                        why = str(unfit)
                    reasons.append((each, why))
        best.append(max(options, key=lambda option: option[0]))
    found, stop = {}, len(layers)
    while stop:
        _, stop, cascade = best[stop]
        if cascade:
            found[stop] = cascade
    reasons.sort(key=lambda pair: len(pair[0].layers))
    tried = [(cascade, "it was tried, and was no faster or did not fit") for cascade in found.values()]
    return found, {
        layer.writes: f"no cascade {cascade}: {why}"
        for cascade, why in reversed(tried + reasons)
        for layer in cascade.layers[:-1]
    }


def _may_be_inner(alone: Plan, layer: Layer) -> bool:
    return layer.output.is_whole and alone.locations[layer.writes].region in (None, Region.SCRATCH)


def _possible(run: Sequence[Layer], uses: Counter[Buffer]) -> Iterator[Cascade]:
    """Each map between the layers must be theirs alone, and be read in a way that suits the cascade."""
    written = {layer.writes: layer.output.tidy() for layer in run[:-1]}
    reads = [(layer, view) for layer in run for view in layer.inputs if view.buffer in written]
    inside = Counter(view.buffer for _, view in reads)
    if len(written) < len(run) - 1 or any(not 0 < inside[buffer] == uses[buffer] - 1 for buffer in written):
        return
    if all(ByRows.can_read(layer, view, written[view.buffer]) for layer, view in reads):
        yield ByRows(run)
    chain = [view.buffer for _, view in reads] == list(written) and not run[0].function
    if chain and all(ByChannels.can_read(layer, view, written[view.buffer]) for layer, view in reads):
        yield ByChannels(run)
